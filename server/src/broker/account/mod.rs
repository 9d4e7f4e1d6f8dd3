//! An account: one subject space, with a lock of its own.

mod attachment;
mod directory;
mod handle;
mod key_index;
mod leaves;
mod reply_paths;
mod rules;
mod subscription;
mod tables;
mod watches;

pub(crate) use attachment::{Attachment, PublishOptions};
pub(super) use directory::Directory;
pub(crate) use handle::Account;
pub(super) use key_index::KeyIndex;
pub(super) use leaves::{Detour, LeafInterest};
pub(super) use reply_paths::PathId;
pub(crate) use rules::AccountSpec;
pub(super) use rules::{JETSTREAM_API, Rules, Service, StreamImport};
pub(super) use subscription::{Shadow, Sid, Sink, Subscription};
pub(super) use tables::{RemoteInterest, Tables};
