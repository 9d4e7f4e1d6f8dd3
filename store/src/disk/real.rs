//! A locked folder of the file system.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FallocateFlags, StatVfs};
use rustix::io::Errno;

use super::traits::{Disk, DiskFile};
use crate::{Error, Result};

/// The bytes that this user may still write to the file system that holds `path`.
pub fn free_space(path: impl AsRef<Path>) -> io::Result<u64> {
    Ok(available(&rustix::fs::statvfs(path.as_ref())?))
}

fn available(stats: &StatVfs) -> u64 {
    stats.f_bavail.saturating_mul(stats.f_frsize)
}

pub struct RealDisk {
    path: PathBuf,
    /// The lock is on the folder itself, so that taking it changes nothing.
    folder: File,
}

impl RealDisk {
    /// Creates the folder if it is missing, and locks it.
    pub fn lock(path: &Path) -> Result<Self> {
        let path = path::absolute(path)?;
        let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        for parent in missing.into_iter().filter_map(Path::parent) {
            File::open(parent)?.sync_all()?;
        }
        let folder = File::open(&path)?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { path, folder }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

impl Disk for RealDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        let names = fs::read_dir(&self.path)?;
        names.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Arc<dyn DiskFile>> {
        let mut options = File::options();
        options.read(true).write(true).create(create).mode(0o600);
        Ok(Arc::new(RealFile(options.open(self.path.join(name))?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.folder.sync_all()
    }

    fn unlock(&self) {
        // Closing the folder releases the lock in any case.
        _ = self.folder.unlock();
    }
}

impl Drop for RealDisk {
    /// A child process that is being started shares the descriptor, and would keep the lock.
    fn drop(&mut self) {
        self.unlock();
    }
}

struct RealFile(File);

impl DiskFile for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, offset)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let old = self.size()?;
        if size <= old {
            return Ok(());
        }
        // A `fallocate` that fails keeps what it got, and so takes the last room from others.
        // File systems without a fixed size report no blocks at all.
        let stats = rustix::fs::fstatvfs(&self.0)?;
        if stats.f_blocks > 0 && available(&stats) < size - old {
            return Err(io::ErrorKind::StorageFull.into());
        }
        match rustix::fs::fallocate(&self.0, FallocateFlags::empty(), old, size - old) {
            Err(Errno::OPNOTSUPP) => self.0.set_len(size),
            result => Ok(result?),
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}
