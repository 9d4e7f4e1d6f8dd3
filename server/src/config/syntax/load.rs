//! What one loading of a configuration may touch and spend, and the warnings that it gathers.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

const MAX_FILE_SIZE: u64 = 16 << 20;
/// For all files and values together, with each use of a variable counted anew.
const MAX_TOTAL_SIZE: usize = 64 << 20;
const MAX_WARNINGS: usize = 100;

/// Whether a configuration may reach beyond its own text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::config) enum Access {
    /// It may read files and the environment.
    System,
    /// No file can be read and no environment variable is set.
    None,
}

/// The state of one loading, which every span leads to.
pub(in crate::config) struct Load {
    pub access: Access,
    pub ignore_unsupported: bool,
    spent: Cell<usize>,
    warnings: RefCell<Vec<String>>,
}

impl Load {
    pub fn new(access: Access, ignore_unsupported: bool) -> Rc<Self> {
        Rc::new(Self {
            access,
            ignore_unsupported,
            spent: Cell::new(0),
            warnings: RefCell::default(),
        })
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        if self.access == Access::None {
            return Err(io::Error::other("files may not be read here"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_SIZE {
            return Err(io::Error::other(format!("it is over {} MiB", MAX_FILE_SIZE >> 20)));
        }
        // An empty file has a price too, or files that each include the next twice would be free.
        self.spend(bytes.len().max(4096)).map_err(io::Error::other)?;
        Ok(bytes)
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let value = (self.access == Access::System).then(|| std::env::var_os(name))??;
        Some(value.to_string_lossy().into_owned())
    }

    pub(super) fn spend(&self, bytes: usize) -> Result<(), String> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > MAX_TOTAL_SIZE {
            return Err(format!("the configuration expands to over {} MiB", MAX_TOTAL_SIZE >> 20));
        }
        Ok(())
    }

    pub fn warn(&self, warning: impl FnOnce() -> String) {
        if self.warnings.borrow().len() < MAX_WARNINGS {
            let warning = warning();
            self.warnings.borrow_mut().push(warning);
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }
}
