//! The store's files: their names, and a bounded set of open ones.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::{fmt, ops::Range, sync::Arc};

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::{Disk, DiskFile, Error, Result};

const MAX_OPEN_FILES: usize = 128;

/// Identifies a log in its store. The id of a log that has committed anything is never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId(pub u64);

pub type File = Arc<dyn DiskFile>;

/// Every name is made from numbers, so no caller's text becomes a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    Format,
    NewFormat,
    Catalog(u8),
    NewCatalog(u8),
    Reserve,
    Journal(u32),
    Segment(LogId, u32),
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let name = match text.split('-').collect::<Vec<_>>()[..] {
            ["format"] => Self::Format,
            ["format", "new"] => Self::NewFormat,
            ["catalog", copy, "new"] => Self::NewCatalog(copy.parse().ok()?),
            ["catalog", copy] => Self::Catalog(copy.parse().ok()?),
            ["reserve"] => Self::Reserve,
            ["journal", number] => Self::Journal(number.parse().ok()?),
            ["segment", log, number] => {
                Self::Segment(LogId(log.parse().ok()?), number.parse().ok()?)
            }
            _ => return None,
        };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Format => f.write_str("format"),
            Self::NewFormat => f.write_str("format-new"),
            Self::Catalog(copy) => write!(f, "catalog-{copy}"),
            Self::NewCatalog(copy) => write!(f, "catalog-{copy}-new"),
            Self::Reserve => f.write_str("reserve"),
            Self::Journal(number) => write!(f, "journal-{number:08}"),
            Self::Segment(LogId(log), number) => write!(f, "segment-{log}-{number:08}"),
        }
    }
}

pub struct Folder {
    pub disk: Box<dyn Disk>,
    open: Mutex<OpenFiles>,
}

#[derive(Default)]
struct OpenFiles {
    by_name: HashMap<Name, File>,
    oldest_first: VecDeque<Name>,
    /// Counts removals and renames, so that a file opened during one is not kept.
    forgotten: u64,
}

impl Folder {
    pub fn new(disk: impl Disk) -> Self {
        Self { disk: Box::new(disk), open: Mutex::default() }
    }

    /// The store's own files, sorted.
    pub fn list(&self) -> Result<Vec<Name>> {
        let mut names: Vec<_> = self.disk.list()?.iter().filter_map(|n| Name::parse(n)).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// Opens a file, creating it if it is missing.
    pub fn create(&self, name: Name) -> Result<File> {
        Ok(self.open_with(name, true)?)
    }

    pub fn open(&self, name: Name) -> Result<Option<File>> {
        unless_missing(self.open_with(name, false))
    }

    fn open_with(&self, name: Name, create: bool) -> io::Result<File> {
        let forgotten = {
            let open = self.open.lock();
            if let Some(file) = open.by_name.get(&name) {
                return Ok(file.clone());
            }
            open.forgotten
        };
        let file = self.disk.open(&name.to_string(), create)?;
        let mut open = self.open.lock();
        if open.forgotten == forgotten && open.by_name.insert(name, file.clone()).is_none() {
            open.oldest_first.push_back(name);
            if open.oldest_first.len() > MAX_OPEN_FILES {
                let oldest = open.oldest_first.pop_front();
                oldest.and_then(|name| open.by_name.remove(&name));
            }
        }
        Ok(file)
    }

    /// Reads a part of a file, or gives `None` if the file is missing or too short.
    pub fn read(&self, name: Name, offset: u64, len: usize) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.open(name)? else { return Ok(None) };
        let mut bytes = vec![0; len];
        Ok(unless_missing(file.read_at(&mut bytes, offset))?.map(|()| bytes))
    }

    pub fn rename(&self, from: Name, to: Name) -> Result<()> {
        self.disk.rename(&from.to_string(), &to.to_string())?;
        self.forget(from);
        self.forget(to);
        Ok(())
    }

    /// Removes a file if it exists.
    pub fn remove(&self, name: Name) -> Result<()> {
        let result = unless_missing(self.disk.remove(&name.to_string()));
        self.forget(name);
        result.map(drop)
    }

    pub fn sync(&self) -> Result<()> {
        self.disk.sync().map_err(sync_failed)
    }

    fn forget(&self, name: Name) {
        let mut open = self.open.lock();
        open.forgotten += 1;
        open.oldest_first.retain(|other| *other != name);
        let file = open.by_name.remove(&name);
        // Closing a removed file frees its blocks, which readers of other files must not wait for.
        drop(open);
        drop(file);
    }
}

fn unless_missing<T>(result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// Syncs a file. A failure is final whatever its cause, a full disk too: the system may have
/// dropped the data, and would report success the next time.
pub fn sync(file: &File) -> Result<()> {
    file.sync().map_err(sync_failed)
}

fn sync_failed(error: io::Error) -> Error {
    Error::Failed(format!("a sync failed: {error}").into())
}

pub fn write_zeros(file: &File, range: Range<u64>) -> Result<()> {
    const CHUNK: u64 = 256 << 10;
    let zeros = vec![0; range.end.saturating_sub(range.start).min(CHUNK) as usize];
    for offset in range.clone().step_by(CHUNK as usize) {
        file.write_at(&zeros[..(range.end - offset).min(CHUNK) as usize], offset)?;
    }
    Ok(())
}

/// Overwrites a whole file with zeros, durably.
pub fn wipe(file: &File) -> Result<()> {
    write_zeros(file, 0..file.size()?)?;
    sync(file)
}
