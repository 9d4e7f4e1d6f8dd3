//! The rules for names, descriptions and metadata that streams and consumers share.

use std::collections::BTreeMap;

use midge_proto::Headers;

pub(crate) use crate::client::API_LEVEL;
use crate::client::PROTOCOL_VERSION;

pub(crate) const MAX_NAME: usize = 255;
pub(crate) const MAX_DESCRIPTION: usize = 4096;
pub(crate) const MAX_METADATA: usize = 128 * 1024;

pub(crate) type Metadata = BTreeMap<String, String>;

/// Whether `name` can be one literal token of a subject.
pub(crate) fn is_valid_name(name: &str) -> bool {
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || ".*>".contains(c);
    !name.is_empty() && !name.contains(is_forbidden)
}

/// Names never become paths here, but they do in nats-server and in the CLI's backups.
pub(crate) fn has_path_separator(name: &str) -> bool {
    name.contains(['/', '\\'])
}

/// Whether a request's `Nats-Required-Api-Level` is one that midge cannot meet.
pub(crate) fn needs_later_level(headers: Headers<'_>) -> bool {
    headers.get("Nats-Required-Api-Level").is_some_and(|level| {
        let level = str::from_utf8(level).ok().and_then(|level| level.parse::<u8>().ok());
        level.is_none_or(|level| level > API_LEVEL)
    })
}

pub(crate) fn metadata_size(metadata: &Metadata) -> usize {
    metadata.iter().map(|(key, value)| key.len() + value.len()).sum()
}

/// Drops what [`with_levels`] adds, since tools send a config back as they got it.
pub(crate) fn strip_reserved(metadata: &mut Metadata) {
    metadata.retain(|key, _| !["_nats.req.level", "_nats.level", "_nats.ver"].contains(&&**key));
}

/// Metadata as replies show it, for a config that needs the API level `required`.
pub(crate) fn with_levels(metadata: &Metadata, required: u8) -> Metadata {
    let mut shown = metadata.clone();
    shown.insert("_nats.req.level".into(), required.to_string());
    shown.insert("_nats.level".into(), API_LEVEL.to_string());
    shown.insert("_nats.ver".into(), PROTOCOL_VERSION.into());
    shown
}
