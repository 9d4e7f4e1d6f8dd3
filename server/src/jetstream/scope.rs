//! What the streams of one account know of that account and of the node.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::group_view::{ClusterInfo, GroupView};

/// A reload replaces it as a whole.
#[derive(Debug, Clone, Default)]
pub(crate) struct Scope {
    pub account: String,
    pub server_name: String,
    pub domain: Option<String>,
    pub max_payload: usize,
    /// The bytes of publishes that may wait for one stream before their senders are paced.
    pub max_buffered: usize,
    /// The most that a batched direct get sends, which a client's connection must be able to hold.
    pub max_batch_bytes: u64,
    pub limits: ConsumerLimits,
    pub calls: Arc<CallCounts>,
    /// Set in the scope of one stream on a clustered node.
    pub group: Option<Arc<GroupView>>,
}

impl Scope {
    pub fn cluster_info(&self) -> ClusterInfo {
        self.group
            .as_ref()
            .map_or_else(|| ClusterInfo::alone(&self.server_name), |it| it.describe())
    }
}

/// The server's and the account's limits on consumers.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ConsumerLimits {
    /// The account's limit for each stream.
    pub max_consumers: Option<u64>,
    /// Holds if neither the account nor the stream has a limit.
    pub default_max_consumers: Option<u64>,
    /// The lower of the server's and the account's.
    pub max_ack_pending: Option<u64>,
    pub max_request_batch: Option<u64>,
}

/// An account's audited API calls.
#[derive(Debug, Default)]
pub(crate) struct CallCounts {
    pub total: AtomicU64,
    pub errors: AtomicU64,
}
