//! Which journal files exist: those in use, and after them the spare ones.
//!
//! A spare file is allocated ahead of need, so that the journal can finish what it has accepted
//! when the disk fills. Retired files become spares, since a sync of blocks that were written
//! before changes no metadata and is faster.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::Result;
use crate::folder::{self, File, Folder, Name};
use crate::options::{JOURNAL_FILES, Sizes};

pub struct Files {
    folder: Arc<Folder>,
    sizes: Sizes,
    first: u32,
    /// The file being written.
    current: u32,
    last: u32,
    /// The spares that hold old records.
    recycled: BTreeSet<u32>,
}

impl Files {
    pub fn new(folder: Arc<Folder>, sizes: Sizes, first: u32, current: u32) -> Self {
        Self { folder, sizes, first, current, last: current, recycled: BTreeSet::new() }
    }

    pub fn first(&self) -> u32 {
        self.first
    }

    pub fn ensure_spare(&mut self) -> Result<()> {
        if self.last == self.current {
            self.folder.create(Name::Journal(self.last + 1))?.allocate(self.sizes.files(1))?;
            self.folder.sync()?;
            self.last += 1;
        }
        Ok(())
    }

    /// Moves on to the first spare. Gives it, and whether all of it was written before.
    pub fn advance(&mut self) -> Result<(File, bool)> {
        self.ensure_spare()?;
        let file = self.folder.create(Name::Journal(self.current + 1))?;
        file.allocate(self.sizes.files(1))?;
        self.current += 1;
        Ok((file, self.recycled.remove(&self.current)))
    }

    /// Takes the oldest file out of use. Gives its name if the caller is to remove it.
    pub fn retire_first(&mut self, may_recycle: bool) -> Result<Option<Name>> {
        let name = Name::Journal(self.first);
        let size = self.folder.open(name)?.map(|file| file.size()).transpose()?;
        let is_wanted =
            self.last == self.current || may_recycle && self.last - self.current < JOURNAL_FILES;
        if !is_wanted || size != Some(self.sizes.files(1)) {
            self.first += 1;
            return Ok(Some(name));
        }
        self.folder.rename(name, Name::Journal(self.last + 1))?;
        self.folder.sync()?;
        self.first += 1;
        self.last += 1;
        self.recycled.insert(self.last);
        Ok(None)
    }

    pub fn has_surplus(&self) -> bool {
        self.last > self.current + 1
    }

    /// Removes one spare, unless it is the only one.
    pub fn remove_surplus(&mut self) -> Result<bool> {
        if !self.has_surplus() {
            return Ok(false);
        }
        self.folder.remove(Name::Journal(self.last))?;
        self.recycled.remove(&self.last);
        self.last -= 1;
        Ok(true)
    }

    /// Overwrites one spare that holds old records, if there is any.
    pub fn wipe_spare(&mut self) -> Result<bool> {
        let Some(&number) = self.recycled.first() else { return Ok(false) };
        folder::wipe(&self.folder.create(Name::Journal(number))?)?;
        Ok(self.recycled.remove(&number))
    }
}
