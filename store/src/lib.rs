#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod block;
mod cache;
mod catalog;
mod codec;
mod disk;
mod error;
mod folder;
mod format;
mod health;
mod jobs;
mod journal;
mod log;
mod messages;
mod options;
mod record;
mod recovery;
mod storage;
mod store;
mod writeback;

pub use disk::{Disk, DiskFile, SimDisk, free_space};
pub use error::{Error, Result};
pub use folder::LogId;
pub use format::FORMAT_VERSION;
pub use journal::Entry;
pub use log::Log;
pub use messages::{
    Appended, Lost, Message, MessageLog, Meta, Selector, State, SubjectId, SubjectState,
};
pub use midge_proto::Filter;
pub use options::Options;
pub use recovery::Recovered;
pub use store::Store;
