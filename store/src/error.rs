//! What can go wrong, by what the caller should do about it.

use std::{io, sync::Arc};

/// The result of a call to the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to the store failed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The disk is full. The store recovers by itself once there is room.
    #[error("the disk is full")]
    Full,
    /// A write or a sync failed, or the store was closed. Nothing commits until it is opened again.
    #[error("the store has stopped: {0}")]
    Failed(Arc<str>),
    /// Some of these messages or journal entries fail their checksum or are missing from the disk.
    #[error("records between {first} and {last} are damaged")]
    Damaged {
        /// The lowest sequence or index that may be affected.
        first: u64,
        /// The highest.
        last: u64,
    },
    /// Every copy of something that the store cannot open without is damaged.
    #[error("the store is damaged: {0}")]
    Corrupt(String),
    /// The folder is open in another process, or elsewhere in this one.
    #[error("the folder is in use by another store")]
    Locked,
    /// A later release wrote the folder.
    #[error("the folder has format {0}, which only a newer release can read")]
    NewerFormat(u32),
    /// The folder holds files, and is not a store.
    #[error("the folder holds other files, and is not a midge store")]
    NotAStore,
    /// The arguments break a rule of the call. Nothing was changed.
    #[error("{0}")]
    Invalid(&'static str),
    /// The system refused a call, and may accept it later.
    #[error(transparent)]
    Io(Arc<io::Error>),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Io(Arc::new(error)),
        }
    }
}

/// Says whether a step succeeded, and passes on any failure but a full disk.
pub(crate) fn unless_full(result: Result<()>) -> Result<bool> {
    match result {
        Err(Error::Full) => Ok(false),
        other => other.map(|()| true),
    }
}
