//! The `jetstream` blocks of the server and of an account.

use std::path::PathBuf;
use std::time::Duration;

use super::table::{Table, keys, same};
use crate::config::syntax::Value;
use crate::config::{AccountJetStream, ConfigError, JetStream, JetStreamLimits, Options, Result};

#[derive(Default)]
pub(super) struct Draft {
    jetstream: JetStream,
    is_enabled: bool,
    /// Refused only if the block is enabled.
    encryption: Option<Value>,
}

fn of(options: &Options) -> JetStream {
    options.jetstream.clone().unwrap_or_default()
}

pub(super) const KEYS: Table<Draft> = keys! { |draft, value|
    /// `false` turns JetStream off in spite of the block.
    "enabled enable".default("true").fixed(same!(|o| o.jetstream.is_some()))
        => draft.is_enabled = switch(value)?;
    /// The folder in which the store, `jetstream`, is made.
    "store_dir store storedir".default("[the user's data folder](streams.md#the-store)")
        .fixed(same!(|o| of(o).store_dir))
        => draft.jetstream.store_dir = value.string()?.map(Into::into);
    /// Bytes in all memory streams. 0 forbids them.
    "max_memory_store max_mem_store max_mem".default("75% of memory")
        => draft.jetstream.max_memory = size(value)?;
    /// Bytes in all file streams. 0 forbids them.
    "max_file_store max_file".default("75% of the free disk")
        => draft.jetstream.max_storage = size(value)?;
    /// `always`, or how long acknowledged writes may stay [unsynced](streams.md#what-an-acknowledgement-means).
    "sync_interval sync".default("always").fixed(same!(|o| of(o).sync_interval))
        => draft.jetstream.sync_interval = sync_interval(value)?;
    /// One token, which makes `$JS.<domain>.API` a second prefix of the API.
    "domain".fixed(same!(|o| of(o).domain)) => draft.jetstream.domain = value.name()?;
    /// Refuse requests that have unknown fields. Otherwise those are logged and ignored.
    "strict".default("true") => draft.jetstream.strict = value.boolean()?;
    /// Bytes of publishes that may wait for one stream before their senders are paced.
    "max_buffered_size".default("4MB").fixed(same!(|o| of(o).max_buffered_size))
        => value.count_into(&mut draft.jetstream.max_buffered_size)?;
    /// API calls of one account that may wait for its streams before more are refused.
    "request_queue_limit".default("100000")
        => value.count_into(&mut draft.jetstream.request_queue_limit)?;
    /// A tag prefix, such as `az:`. Each copy of a stream gets a node with [another such tag](replication.md#placement).
    "unique_tag".fixed(same!(|o| of(o).unique_tag)) => draft.jetstream.unique_tag = value.name()?;
    /// A block of [limits](#jetstream-limits) on streams and consumers.
    "limits" => draft.jetstream.limits = value.read(LIMIT_KEYS)?;
    /// Encryption at rest. midge lacks it, so a key is always refused.
    "key ek encryption_key prev_key prev_ek prev_encryption_key tpm" => {
        if !value.text().is_ok_and(str::is_empty) {
            draft.encryption = Some(value.clone());
        }
    };
    /// It only matters beside `key`.
    "cipher".meaningless();
    /// Publishers are paced by bytes, and no message is dropped.
    "max_buffered_msgs".meaningless();
    /// These tune the insides of nats-server.
    "extension_hint max_outstanding_catchup info_queue_limit meta_compact meta_compact_size meta_compact_sync max_concurrent_io"
        .meaningless();
};

pub(super) const LIMIT_KEYS: Table<JetStreamLimits> = keys! { |draft, value|
    /// The longest `duplicate_window` of a stream, which also lowers its default.
    "duplicate_window".default("no limit") => draft.duplicate_window = value.duration()?;
    /// The highest `max_ack_pending` of a consumer, which also lowers its default.
    "max_ack_pending".default("no limit") => draft.max_ack_pending = value.limit()?;
    /// The highest `max_batch` of a pull consumer, and its default.
    "max_request_batch".default("no limit") => draft.max_request_batch = value.limit()?;
    /// Consumers of one stream, unless the stream or its account has a limit.
    "default_max_consumers".default("no limit") => draft.default_max_consumers = value.limit()?;
    /// Copies of replicated streams that a cluster may put on this node.
    "max_ha_assets".default("no limit") => draft.max_ha_assets = value.limit()?;
    /// There are no atomic batches.
    "batch".meaningless();
};

pub(super) const ACCOUNT_KEYS: Table<AccountJetStream> = keys! { |draft, value|
    /// Bytes in the account's memory streams. 0 forbids them.
    "max_memory max_mem mem memory".default("no limit") => draft.max_memory = size(value)?;
    /// Bytes in the account's file streams. 0 forbids them.
    "max_store max_file max_disk store disk".default("no limit") => draft.max_storage = size(value)?;
    /// Streams.
    "max_streams streams".default("no limit") => draft.max_streams = value.limit()?;
    /// Consumers of one stream.
    "max_consumers consumers".default("no limit") => draft.max_consumers = value.limit()?;
    /// The highest `max_ack_pending` of a consumer, which also lowers its default.
    "max_ack_pending".default("no limit") => draft.max_ack_pending = value.limit()?;
    /// Every stream must have a `max_bytes`.
    "max_bytes_required max_stream_bytes max_bytes".default("false")
        => draft.max_bytes_required = value.boolean()?;
    /// The highest `max_bytes` of a memory stream.
    "mem_max_stream_bytes memory_max_stream_bytes".default("no limit")
        => draft.memory_max_stream_bytes = size(value)?.filter(|size| *size > 0);
    /// The highest `max_bytes` of a file stream.
    "disk_max_stream_bytes store_max_stream_bytes".default("no limit")
        => draft.storage_max_stream_bytes = size(value)?.filter(|size| *size > 0);
    /// Replication has connections of its own, and uses no account.
    "cluster_traffic".meaningless();
};

fn switch(value: &Value) -> Result<bool> {
    let words = [("enabled", true), ("enable", true), ("disabled", false), ("disable", false)];
    value.boolean().or_else(|_| value.choice(&words))
}

/// A negative size is no limit. A lone `K`, `M`, `G` or `T` is a power of 1024 if it is in quotes,
/// as in nats-server, where only these keys take such a string.
fn size(value: &Value) -> Result<Option<u64>> {
    let text = value.text()?.trim();
    let binary = text.char_indices().next_back().filter(|_| value.span.is_quoted()).and_then(
        |(at, unit)| {
            let power = "KMGT".find(unit.to_ascii_uppercase())? as u32 + 1;
            text[..at].parse::<u64>().ok()?.checked_mul(1024u64.pow(power))
        },
    );
    binary.map_or_else(|| value.limit_from_zero(), |size| Ok(Some(size)))
}

fn sync_interval(value: &Value) -> Result<Option<Duration>> {
    if value.text()?.trim().eq_ignore_ascii_case("always") { Ok(None) } else { value.duration() }
}

pub(super) fn read(value: &Value) -> Result<Draft> {
    if value.is_block() {
        value.read_into(Draft { is_enabled: true, ..Draft::default() }, KEYS)
    } else {
        Ok(Draft { is_enabled: switch(value)?, ..Draft::default() })
    }
}

pub(super) fn read_account(value: &Value) -> Result<Option<AccountJetStream>> {
    if value.is_block() {
        value.read(ACCOUNT_KEYS).map(Some)
    } else {
        Ok(switch(value)?.then(AccountJetStream::default))
    }
}

impl Draft {
    /// `store_dir` is the top-level key, which the flag also sets.
    pub fn finish(self, store_dir: Option<PathBuf>, options: &mut Options) -> Result<()> {
        let Self { mut jetstream, is_enabled, encryption } = self;
        if !is_enabled {
            return Ok(());
        } else if let Some(key) = encryption {
            let error =
                key.span.error("midge does not support encryption at rest").in_key("jetstream");
            return Err(error.advise("remove the key, and put the store on an encrypted volume"));
        } else if store_dir.is_some() && jetstream.store_dir.is_some() {
            let error = ConfigError::new("the store's folder is named twice").in_key("jetstream");
            return Err(
                error.advise("keep `store_dir` in the block, or --store_dir or the top-level key")
            );
        }
        jetstream.store_dir = jetstream.store_dir.or(store_dir);
        options.jetstream = Some(jetstream);
        Ok(())
    }
}
