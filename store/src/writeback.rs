//! The work behind the journal: writing segments, making checkpoints durable, and then freeing
//! what they no longer need. Nothing is removed or overwritten before the checkpoint that
//! gave it up is in both copies of the catalog.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::catalog::Catalog;
use crate::error::unless_full;
use crate::folder::{self, Name};
use crate::jobs::{BlockWrite, Checkpoint, Job};
use crate::journal::Journal;
use crate::record::{Header, Kind};
use crate::storage::Storage;
use crate::{Error, LogId, Result};

/// One log's unfinished jobs. Its checkpoints become durable together, after its writes.
#[derive(Default)]
struct Pending {
    writes: VecDeque<BlockWrite>,
    checkpoints: Vec<Checkpoint>,
    is_deleted: bool,
}

impl Pending {
    fn makes_room(&self) -> bool {
        self.is_deleted || self.checkpoints.iter().any(|c| !c.snapshot.dead_segments.is_empty())
    }
}

pub struct Writeback {
    storage: Arc<Storage>,
    journal: Arc<Journal>,
    catalog: Catalog,
    next_log: Arc<AtomicU64>,
    pending: BTreeMap<LogId, Pending>,
    /// The segment that each log has written to since its last checkpoint. Earlier ones are synced.
    unsynced: BTreeMap<LogId, u32>,
    has_new_files: bool,
    /// Files that no checkpoint needs any more.
    garbage: Vec<Name>,
    deleted_logs: BTreeSet<LogId>,
    has_reserve: bool,
    buffer: Vec<u8>,
}

impl Writeback {
    pub fn new(
        storage: Arc<Storage>,
        journal: Arc<Journal>,
        catalog: Catalog,
        next_log: Arc<AtomicU64>,
    ) -> Self {
        Self {
            storage,
            journal,
            catalog,
            next_log,
            pending: BTreeMap::new(),
            unsynced: BTreeMap::new(),
            has_new_files: false,
            garbage: Vec::new(),
            deleted_logs: BTreeSet::new(),
            has_reserve: false,
            buffer: Vec::new(),
        }
    }

    /// Does all that can be done now. With `tidy`, that includes the chores that are too costly
    /// for every turn: overwriting erased messages in the journal, and removing spare files.
    pub fn run(&mut self, tidy: bool) -> Result<()> {
        let health = self.storage.health.clone();
        health.check_running()?;
        let result = self.work(tidy).map_err(|error| self.journal.report(error));
        if result.is_ok() && health.is_full() {
            health.clear_full();
            self.journal.wake_all();
        }
        self.journal.wake_paced();
        result
    }

    pub fn has_chores(&self) -> bool {
        self.catalog.root.needs_scrub || self.journal.has_surplus_files()
    }

    /// The reserve is given up only for work that makes room or that the journal is stuck on, since
    /// other programs may take whatever is free. Until it is back, no other block is written.
    fn work(&mut self, tidy: bool) -> Result<()> {
        unless_full(self.restore_reserve())?;
        if unless_full(self.attempt(tidy))? && self.has_reserve && !self.storage.health.is_full() {
            return Ok(());
        }
        self.journal.remove_surplus_files()?;
        let is_stuck = !unless_full(self.journal.flush(false))?;
        if is_stuck || self.pending.values().any(Pending::makes_room) {
            self.has_reserve = false;
            self.storage.folder.remove(Name::Reserve)?;
            unless_full(self.journal.flush(false))?;
            unless_full(self.attempt(false))?;
            self.journal.remove_surplus_files()?;
        }
        self.restore_reserve()?;
        self.attempt(false)?;
        self.journal.flush(false)
    }

    /// Takes each step even if an earlier one found the disk full, since a later one may free room.
    fn attempt(&mut self, tidy: bool) -> Result<()> {
        let steps: [fn(&mut Self) -> Result<()>; 5] = [
            |this| if this.has_reserve { this.journal.ensure_spare() } else { Ok(()) },
            Self::write_blocks,
            Self::commit_round,
            Self::free,
            |this| if this.catalog.is_sparse() { this.catalog.rewrite(false) } else { Ok(()) },
        ];
        self.take_jobs();
        let mut result = Ok(());
        for step in steps {
            if !unless_full(step(self))? {
                result = Err(Error::Full);
            }
        }
        if tidy && result.is_ok() { self.tidy() } else { result }
    }

    fn take_jobs(&mut self) {
        let jobs = std::mem::take(&mut *self.storage.jobs.lock());
        for (log, job) in jobs {
            let pending = self.pending.entry(log).or_default();
            match job {
                Job::Write(write) => pending.writes.push_back(write),
                Job::Checkpoint(checkpoint) => pending.checkpoints.push(*checkpoint),
                Job::Delete => pending.is_deleted = true,
            }
        }
    }

    fn write_blocks(&mut self) -> Result<()> {
        let mut all = std::mem::take(&mut self.pending);
        let mut result = Ok(());
        for (&log, pending) in &mut all {
            match self.write_blocks_of(log, pending) {
                Ok(()) => {}
                Err(Error::Full) => result = Err(Error::Full),
                Err(error) => {
                    result = Err(error);
                    break;
                }
            }
        }
        all.retain(|_, log| {
            !log.writes.is_empty() || !log.checkpoints.is_empty() || log.is_deleted
        });
        self.pending = all;
        self.storage.is_blocked.store(result.is_err(), SeqCst);
        result
    }

    fn write_blocks_of(&mut self, log: LogId, pending: &mut Pending) -> Result<()> {
        let is_gone = pending.is_deleted || self.journal.with_log(log, |_| ()).is_none();
        if !(self.has_reserve || is_gone || pending.makes_room() || pending.writes.is_empty()) {
            return Err(Error::Full);
        }
        let dead = pending.checkpoints.iter().flat_map(|saved| &saved.snapshot.dead_segments);
        let dead: BTreeSet<_> = dead.collect();
        while let Some(BlockWrite { location, block }) = pending.writes.front() {
            if !is_gone && !dead.contains(&location.segment) {
                if self.unsynced.get(&log) != Some(&location.segment) {
                    self.sync_segment(log)?;
                    self.has_new_files |= location.offset == 0;
                }
                self.buffer.clear();
                block.encode(location.seed(log), &mut self.buffer);
                let file = self.storage.folder.create(Name::Segment(log, location.segment))?;
                file.write_at(&self.buffer, location.offset.into())?;
                self.unsynced.insert(log, location.segment);
                self.storage.written.insert(block.clone());
            }
            let len = block.shape().encoded_len() as u64;
            self.storage.health.segment_backlog.fetch_sub(len, SeqCst);
            pending.writes.pop_front();
        }
        self.buffer.clear();
        self.buffer.shrink_to(1 << 20);
        self.journal.wake_paced();
        Ok(())
    }

    fn sync_segment(&mut self, log: LogId) -> Result<()> {
        if let Some(&segment) = self.unsynced.get(&log) {
            let file = self.storage.folder.open(Name::Segment(log, segment))?;
            file.as_ref().map_or(Ok(()), folder::sync)?;
            self.unsynced.remove(&log);
        }
        Ok(())
    }

    /// Adds the checkpoints and deletions that are ready to the catalog.
    fn commit_round(&mut self) -> Result<()> {
        let ready = self.pending.iter().filter(|(_, pending)| pending.writes.is_empty());
        let pin = |pending: &Pending| {
            pending.checkpoints.last().filter(|_| !pending.is_deleted).map(|last| last.pin)
        };
        let pins: BTreeMap<_, _> = ready.map(|(&log, pending)| (log, pin(pending))).collect();
        for (&log, _) in pins.iter().filter(|(_, pin)| pin.is_some()) {
            self.sync_segment(log)?;
        }
        if !pins.is_empty() {
            if std::mem::take(&mut self.has_new_files) {
                self.storage.folder.sync()?;
            }
            self.flush_journal()?;
        }
        let mut root = self.catalog.root.clone();
        root.first_file = root.first_file.max(self.journal.first_needed_file(&pins));
        if pins.is_empty() && root.first_file == self.catalog.root.first_file {
            return Ok(());
        }
        root.synced = self.journal.synced();
        root.next_log = self.next_log.load(SeqCst);

        let mut records = Vec::new();
        for &log in pins.keys() {
            let Pending { checkpoints, is_deleted, .. } = &self.pending[&log];
            for Checkpoint { snapshot, .. } in checkpoints {
                root.needs_scrub |= snapshot.has_erased;
                root.wipes.extend_from_slice(&snapshot.wipes);
                if !is_deleted {
                    let body = &snapshot.changes[..];
                    let header = Header::new(Kind::IndexChanges, log, snapshot.serial, 0, body)?;
                    records.push((header, body));
                }
            }
            records.push(match checkpoints.last().filter(|_| !is_deleted) {
                Some(Checkpoint { applied, body, snapshot, .. }) => {
                    (Header::new(Kind::Checkpoint, log, *applied, snapshot.keep_from, body)?, body)
                }
                None => {
                    let file = self.journal.with_log(log, |log| log.last_record.file).unwrap_or(0);
                    (Header::new(Kind::Delete, log, file.into(), 0, &[])?, &[])
                }
            });
        }
        self.catalog.commit(&records, root)?;
        self.journal.note_round(self.catalog.round);

        for (log, pin) in pins {
            let checkpoints = self.pending.remove(&log).unwrap_or_default().checkpoints;
            let dead = checkpoints.iter().flat_map(|saved| &saved.snapshot.dead_segments);
            self.garbage.extend(dead.map(|&segment| Name::Segment(log, segment)));
            if let Some(pin) = pin {
                self.journal.finish_checkpoints(log, checkpoints.len() as u64, pin);
            } else {
                self.unsynced.remove(&log);
                self.deleted_logs.insert(log);
                self.journal.finish_deletion(log);
            }
        }
        self.flush_journal()
    }

    /// A journal that waits for room must not hold up the work that makes room.
    fn flush_journal(&self) -> Result<()> {
        unless_full(self.journal.flush(false)).map(drop)
    }

    /// Overwrites and removes what the catalog has given up.
    fn free(&mut self) -> Result<()> {
        let (folder, root) = (&self.storage.folder, &mut self.catalog.root);
        let wiped = root.wipes.chunk_by(|a, b| (a.log, a.segment) == (b.log, b.segment));
        for wipes in wiped {
            let name = Name::Segment(wipes[0].log, wipes[0].segment);
            let Some(file) = folder.open(name)? else { continue };
            let size = file.size()?;
            for wipe in wipes {
                folder::write_zeros(&file, wipe.range.start..wipe.range.end.min(size))?;
            }
            folder::sync(&file)?;
        }
        root.wipes.clear();
        if !self.deleted_logs.is_empty() {
            let is_deleted = |name: &Name| matches!(name, Name::Segment(log, _) if self.deleted_logs.contains(log));
            self.garbage.extend(folder.list()?.into_iter().filter(is_deleted));
            self.deleted_logs.clear();
        }
        while let Some(name) = self.garbage.pop() {
            folder.remove(name)?;
        }
        self.journal.retire(root.first_file, root.wipe_before)
    }

    fn tidy(&mut self) -> Result<()> {
        if self.catalog.root.needs_scrub {
            self.journal.wipe_spares()?;
            self.catalog.rewrite(true)?;
            // The next round saves this. Should the store stop first, the next start scrubs again.
            self.catalog.root.wipe_before = self.journal.start_afresh();
            self.catalog.root.needs_scrub = false;
            self.flush_journal()?;
            self.commit_round()?;
            self.free()?;
        }
        self.journal.remove_surplus_files()
    }

    fn restore_reserve(&mut self) -> Result<()> {
        if !self.has_reserve {
            self.storage.folder.create(Name::Reserve)?.allocate(self.storage.sizes.files(2))?;
            self.has_reserve = true;
        }
        Ok(())
    }
}
