//! JetStream: where streams are kept, and the limits on them.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::{Destination, Mapping, Transform};

/// JetStream on this node. The default syncs every write, and keeps it in the user's data folder.
///
/// ```
/// use midge_server::config::{JetStream, Options};
///
/// # let folder = tempfile::tempdir()?;
/// let jetstream = JetStream { store_dir: Some(folder.path().into()), ..JetStream::default() };
/// let options = Options { port: 0, jetstream: Some(jetstream), ..Options::default() };
/// let node = midge_server::start(options)?;
/// # futures::executor::block_on(node.shutdown());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JetStream {
    /// The store is the folder `jetstream` in here. `None` is `midge/<server name>` in the user's
    /// data folder.
    pub store_dir: Option<PathBuf>,
    /// Bytes in all memory streams; `None` is three quarters of the memory the process may use.
    pub max_memory: Option<u64>,
    /// Bytes in all file streams; `None` is three quarters of the disk's free space.
    pub max_storage: Option<u64>,
    /// `None` syncs before every acknowledgement. With an interval, a power cut may take what was
    /// acknowledged within it.
    pub sync_interval: Option<Duration>,
    /// One token, which makes `$JS.<domain>.API` a second prefix of the API.
    pub domain: Option<String>,
    /// Whether an unknown field in a request is an error.
    pub strict: bool,
    /// Bytes of publishes that may wait for one stream before their senders are paced.
    pub max_buffered_size: usize,
    /// API calls of one account that may wait for its streams before more are refused.
    pub request_queue_limit: usize,
    /// In a cluster, no two copies of a stream are put on nodes that share a tag with this prefix.
    pub unique_tag: Option<String>,
    /// Limits on the configs of streams and consumers.
    pub limits: JetStreamLimits,
}

impl Default for JetStream {
    fn default() -> Self {
        Self {
            store_dir: None,
            max_memory: None,
            max_storage: None,
            sync_interval: None,
            domain: None,
            strict: true,
            max_buffered_size: 4 << 20,
            request_queue_limit: 100_000,
            unique_tag: None,
            limits: JetStreamLimits::default(),
        }
    }
}

impl JetStream {
    /// The mappings by which every account reaches its API, buckets and objects under the domain.
    pub(super) fn domain_mappings(&self) -> Vec<Mapping> {
        let Some(domain) = &self.domain else { return Vec::new() };
        let rewrites = [("$KV.>", "$KV.>"), ("$OBJ.>", "$OBJ.>"), (">", "$JS.API.>")];
        rewrites
            .into_iter()
            .filter_map(|(tail, to)| mapping(&format!("$JS.{domain}.API.{tail}"), to))
            .collect()
    }
}

/// The mappings by which an account without JetStream uses that of `domain`.
pub(super) fn mappings_into(domain: &str) -> impl Iterator<Item = Mapping> {
    let rewrites = [("$KV.>", "$KV.>"), ("$OBJ.>", "$OBJ.>"), ("$JS.API.>", ">")];
    rewrites
        .into_iter()
        .filter_map(move |(from, tail)| mapping(from, &format!("$JS.{domain}.API.{tail}")))
}

fn mapping(from: &str, to: &str) -> Option<Mapping> {
    let transform = Transform::new(from, to).ok()?;
    let source = transform.source().clone();
    Some(Mapping {
        source,
        destinations: vec![Destination { transform, weight: 100, cluster: None }],
    })
}

/// Ceilings for every account's streams and consumers; `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct JetStreamLimits {
    /// The longest `duplicate_window` of a stream.
    pub duplicate_window: Option<Duration>,
    /// The highest `max_ack_pending` of a consumer.
    pub max_ack_pending: Option<u64>,
    /// The highest `max_batch` of a pull consumer.
    pub max_request_batch: Option<u64>,
    /// Consumers of one stream, unless the stream or its account has a limit.
    pub default_max_consumers: Option<u64>,
    /// Copies of replicated streams that a cluster may put on this node.
    pub max_ha_assets: Option<u64>,
}

/// JetStream in one account; `None` leaves only the node's limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct AccountJetStream {
    /// Bytes in its memory streams.
    pub max_memory: Option<u64>,
    /// Bytes in its file streams.
    pub max_storage: Option<u64>,
    /// Its streams.
    pub max_streams: Option<u64>,
    /// Consumers of one stream.
    pub max_consumers: Option<u64>,
    /// The highest `max_ack_pending` of a consumer.
    pub max_ack_pending: Option<u64>,
    /// Whether every stream must have a `max_bytes`.
    pub max_bytes_required: bool,
    /// The highest `max_bytes` of a memory stream.
    pub memory_max_stream_bytes: Option<u64>,
    /// The highest `max_bytes` of a file stream.
    pub storage_max_stream_bytes: Option<u64>,
    /// Whether these limits are one of several tiers, as an account JWT may have them.
    pub tiers: Tiers,
}

/// An account's limits may differ by a stream's number of replicas. Only the tier `R1` is used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tiers {
    /// The limits are for all streams.
    #[default]
    None,
    /// The limits are those of the tier `R1`.
    SingleReplica,
    /// There are tiers, but no `R1`, so no stream can be made.
    OnlyReplicated,
}
