//! What the store needs from a disk.

use std::hash::{BuildHasher, RandomState};
use std::{io, sync::Arc};

/// One flat folder that the store has to itself. The store chooses every name.
///
/// A new, changed or removed name may be undone by a power cut until [`Disk::sync`] returns.
pub trait Disk: Send + Sync + 'static {
    /// The names of all files.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Opens a file for reading and writing. With `create`, a missing one is made, empty.
    fn open(&self, name: &str, create: bool) -> io::Result<Arc<dyn DiskFile>>;

    /// Renames a file atomically, replacing any other of that name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes the folder's names durable.
    fn sync(&self) -> io::Result<()>;

    /// Lets another store use the folder.
    fn unlock(&self) {}

    /// A number that no client can guess. A new store salts its checksums with it.
    fn random(&self) -> u64 {
        RandomState::new().hash_one(0)
    }
}

/// An open file.
///
/// Until [`DiskFile::sync`] returns, a power cut may keep any part of a write. It must not change
/// bytes outside the write.
pub trait DiskFile: Send + Sync {
    /// The file's length.
    fn size(&self) -> io::Result<u64>;

    /// Fills `buffer`, or fails with [`io::ErrorKind::UnexpectedEof`] if the file is too short.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Writes all of `bytes`, extending the file as needed.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Extends the file with zeros to at least `size`, and reserves the room for them.
    fn allocate(&self, size: u64) -> io::Result<()>;

    /// Shortens the file to `size`.
    fn truncate(&self, size: u64) -> io::Result<()>;

    /// Makes the file's contents and length durable.
    fn sync(&self) -> io::Result<()>;
}
