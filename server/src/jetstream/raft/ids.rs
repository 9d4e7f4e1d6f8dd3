//! What names a node, a run of its process, and a group.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// A node's lasting identity, which follows from its name. It prints as the `peer` id of infos.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct NodeId(pub u64);

impl NodeId {
    /// Stands for no node. A vote for it uses up a term.
    pub(super) const NOBODY: Self = Self(0);

    pub fn of(server_name: &str) -> Self {
        Self((hash(server_name.as_bytes()) >> 24).max(1))
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        data_encoding::BASE32_NOPAD.encode_write(&self.0.to_be_bytes()[3..], f)
    }
}

/// Random for each start of a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunId(pub u64);

/// Names a group on all of its nodes. It is never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct GroupId(pub u64);

impl GroupId {
    pub const META: Self = Self(0);
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::META { f.write_str("_meta_") } else { write!(f, "{:016x}", self.0) }
    }
}

/// Random for each founding of a group. Replicas of different lineages share no history, so they
/// take nothing from each other.
pub(super) type Lineage = u64;

/// The same on every node and in every release.
pub(super) fn hash(bytes: &[u8]) -> u64 {
    let digest = digest(&SHA256, bytes);
    u64::from_be_bytes(*digest.as_ref().first_chunk().expect("a digest has 32 bytes"))
}
