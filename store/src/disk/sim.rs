//! A disk in memory that fails in the ways that real ones do, as its seed decides.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::{mem, sync::Arc};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::traits::{Disk, DiskFile};

/// Writes tear at multiples of this. It is smaller than a real sector, so that small records tear.
const SECTOR: usize = 32;

/// A simulated [`Disk`] for crash tests. Clones are the same disk.
///
/// The same seed and the same calls give the same failures.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

struct Machine {
    rng: Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<NameChange>,
    /// Counts restarts. Files that were opened before the last one are dead.
    process: u64,
    operations_left: Option<u64>,
    fail_next_sync: bool,
    skipped_syncs: Option<String>,
    capacity: Option<u64>,
}

#[derive(Default)]
struct Inode {
    current: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

/// A creation, a removal, or both at once: a rename.
struct NameChange {
    removed: Option<String>,
    added: Option<(String, usize)>,
}

impl SimDisk {
    /// An empty disk of unlimited size.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            rng: Rng::with_seed(seed),
            inodes: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            process: 0,
            operations_left: None,
            fail_next_sync: false,
            skipped_syncs: None,
            capacity: None,
        })))
    }

    /// Lets so many more writes, syncs and changes of names succeed. All later ones fail, until
    /// [`SimDisk::power_cycle`] or [`SimDisk::kill`].
    pub fn cut_power_after(&self, operations: u64) {
        self.0.lock().operations_left = Some(operations);
    }

    /// Ends the process, as `kill -9` does: open files are dead, and unsynced data stays unsynced.
    pub fn kill(&self) {
        let mut machine = self.0.lock();
        machine.process += 1;
        machine.operations_left = None;
        machine.fail_next_sync = false;
    }

    /// Restarts the machine. Any part of what was not synced may be lost, in any order.
    pub fn power_cycle(&self) {
        self.kill();
        let machine = &mut *self.0.lock();
        let share = machine.surviving_share();
        machine.persist_names(share);
        machine.names = machine.durable_names.clone();
        for inode in 0..machine.inodes.len() {
            let share = machine.surviving_share();
            machine.persist(inode, share);
            let inode = &mut machine.inodes[inode];
            inode.current.clone_from(&inode.durable);
        }
    }

    /// Makes the next sync of a file fail. As on Linux, what it did not save is still read back,
    /// and no later sync saves it.
    pub fn fail_next_sync(&self) {
        self.0.lock().fail_next_sync = true;
    }

    /// Makes syncs do nothing for files whose names start with `prefix`, to show that a test
    /// notices. The folder's own name is `"."`.
    pub fn skip_syncs(&self, prefix: &str) {
        self.0.lock().skipped_syncs = Some(prefix.into());
    }

    /// Limits the sum of the files' lengths. Files cannot grow while it is reached.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// Flips one bit of a file, counted from its start. Does nothing if there is no such bit.
    pub fn flip_bit(&self, name: &str, bit: u64) {
        let machine = &mut *self.0.lock();
        let Some(&inode) = machine.names.get(name) else { return };
        let inode = &mut machine.inodes[inode];
        for bytes in [&mut inode.current, &mut inode.durable] {
            if let Some(byte) = bytes.get_mut((bit / 8) as usize) {
                *byte ^= 1 << (bit % 8);
            }
        }
    }

    /// Every file's name and contents, sorted by name.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        let machine = self.0.lock();
        let files = machine.names.iter();
        files.map(|(name, &inode)| (name.clone(), machine.inodes[inode].current.clone())).collect()
    }
}

impl Machine {
    fn operate(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.operations_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the power is cut"))?;
        }
        Ok(())
    }

    fn surviving_share(&mut self) -> f32 {
        [0.0, 0.5, 0.9, 0.99, 1.0][self.rng.usize(..5)]
    }

    fn persist(&mut self, inode: usize, share: f32) {
        let Inode { durable, unsynced, .. } = &mut self.inodes[inode];
        for change in mem::take(unsynced) {
            match change {
                Change::Resize(size) if self.rng.f32() < share => durable.resize(size, 0),
                Change::Resize(_) => {}
                Change::Write(offset, bytes) if share == 1.0 => overwrite(durable, offset, &bytes),
                Change::Write(mut offset, bytes) => {
                    let (head, rest) = bytes.split_at(bytes.len().min(SECTOR - offset % SECTOR));
                    for sector in [head].into_iter().chain(rest.chunks(SECTOR)) {
                        if self.rng.f32() < share {
                            overwrite(durable, offset, sector);
                        }
                        offset += sector.len();
                    }
                }
            }
        }
    }

    fn persist_names(&mut self, share: f32) {
        for change in mem::take(&mut self.unsynced_names) {
            if self.rng.f32() < share {
                change.apply(&mut self.durable_names);
            }
        }
    }

    fn change_name(&mut self, change: NameChange) -> io::Result<()> {
        self.operate()?;
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
        Ok(())
    }

    fn inode(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn check_room(&self, inode: usize, size: usize) -> io::Result<()> {
        let growth = size.saturating_sub(self.inodes[inode].current.len());
        let used = || self.names.values().map(|&at| self.inodes[at].current.len()).sum::<usize>();
        match self.capacity {
            Some(capacity) if growth > 0 && (used() + growth) as u64 > capacity => {
                Err(ErrorKind::StorageFull.into())
            }
            _ => Ok(()),
        }
    }

    fn resize(&mut self, inode: usize, size: usize) -> io::Result<()> {
        self.operate()?;
        self.check_room(inode, size)?;
        self.inodes[inode].current.resize(size, 0);
        self.inodes[inode].unsynced.push(Change::Resize(size));
        Ok(())
    }

    fn skips(&self, name: &str) -> bool {
        self.skipped_syncs.as_ref().is_some_and(|prefix| name.starts_with(prefix))
    }
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        if let Some(name) = &self.removed {
            names.remove(name);
        }
        if let Some((name, inode)) = &self.added {
            // A rename may outlive an earlier one of the same file, which still has one name.
            names.retain(|_, other| other != inode);
            names.insert(name.clone(), *inode);
        }
    }
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    file.resize(end.max(file.len()), 0);
    file[offset..end].copy_from_slice(bytes);
}

impl Disk for SimDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().names.keys().cloned().collect())
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Arc<dyn DiskFile>> {
        let mut machine = self.0.lock();
        if create && !machine.names.contains_key(name) {
            let added = Some((name.into(), machine.inodes.len()));
            machine.change_name(NameChange { removed: None, added })?;
            machine.inodes.push(Inode::default());
        }
        let (inode, process) = (machine.inode(name)?, machine.process);
        Ok(Arc::new(SimFile { disk: self.clone(), name: name.into(), inode, process }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.0.lock();
        let added = Some((to.into(), machine.inode(from)?));
        machine.change_name(NameChange { removed: Some(from.into()), added })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut machine = self.0.lock();
        machine.inode(name)?;
        machine.change_name(NameChange { removed: Some(name.into()), added: None })
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.0.lock();
        machine.operate()?;
        if !machine.skips(".") {
            machine.persist_names(1.0);
        }
        Ok(())
    }

    fn random(&self) -> u64 {
        self.0.lock().rng.u64(..)
    }
}

struct SimFile {
    disk: SimDisk,
    name: String,
    inode: usize,
    process: u64,
}

impl SimFile {
    fn machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.disk.0.lock();
        let is_alive = machine.process == self.process;
        is_alive.then_some(machine).ok_or_else(|| io::Error::other("the process has ended"))
    }
}

impl DiskFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.machine()?.inodes[self.inode].current.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let machine = self.machine()?;
        let range = offset as usize..offset as usize + buffer.len();
        let bytes = machine.inodes[self.inode].current.get(range);
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut machine = self.machine()?;
        machine.operate()?;
        machine.check_room(self.inode, offset as usize + bytes.len())?;
        let inode = &mut machine.inodes[self.inode];
        overwrite(&mut inode.current, offset as usize, bytes);
        inode.unsynced.push(Change::Write(offset as usize, bytes.to_vec()));
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        if size <= self.size()? {
            return Ok(());
        }
        self.machine()?.resize(self.inode, size as usize)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.machine()?.resize(self.inode, size as usize)
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.machine()?;
        machine.operate()?;
        if mem::take(&mut machine.fail_next_sync) {
            // The file system's own journal keeps the length, whatever happens to the data.
            let size = machine.inodes[self.inode].current.len();
            let share = machine.surviving_share();
            machine.persist(self.inode, share);
            machine.inodes[self.inode].unsynced.push(Change::Resize(size));
            return Err(io::Error::other("the sync failed"));
        }
        if !machine.skips(&self.name) {
            machine.persist(self.inode, 1.0);
        }
        Ok(())
    }
}
