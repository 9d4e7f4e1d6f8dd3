//! The state of one load of a configuration: its access rights, size limits and warnings.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

const MAX_FILE_SIZE: u64 = 16 << 20;
/// The limits for all files together, with the variables written out at each use.
const MAX_TOTAL_SIZE: usize = 64 << 20;
const MAX_VALUES: usize = 8_000_000;
const MAX_WARNINGS: usize = 100;

/// Whether a configuration may reach beyond its own text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::config) enum Access {
    /// It may read files and the environment.
    System,
    /// No file can be read and no environment variable is set.
    None,
}

/// The state of one load. Every span refers to it.
pub(in crate::config) struct Load {
    pub access: Access,
    pub ignore_unsupported: bool,
    bytes: Cell<usize>,
    values: Cell<usize>,
    warnings: RefCell<Vec<String>>,
}

impl Load {
    pub fn new(access: Access, ignore_unsupported: bool) -> Rc<Self> {
        Rc::new(Self {
            access,
            ignore_unsupported,
            bytes: Cell::new(0),
            values: Cell::new(0),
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
        // Small files count for more, which bounds the number of includes.
        self.count_bytes(bytes.len().max(4096)).map_err(io::Error::other)?;
        Ok(bytes)
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let value = (self.access == Access::System).then(|| std::env::var_os(name))??;
        Some(value.to_string_lossy().into_owned())
    }

    /// Counts one value with `bytes` of text towards the limits.
    pub(super) fn count_value(&self, bytes: usize) -> Result<(), String> {
        self.values.set(self.values.get() + 1);
        if self.values.get() > MAX_VALUES {
            return Err(format!("the configuration expands to over {MAX_VALUES} keys and values"));
        }
        self.count_bytes(bytes)
    }

    fn count_bytes(&self, bytes: usize) -> Result<(), String> {
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        if self.bytes.get() > MAX_TOTAL_SIZE {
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
