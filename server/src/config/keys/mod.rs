//! What each key means: from a tree of values to [`Options`].
//!
//! Each kind of block has one table, in which an option is declared once with its spellings,
//! description, default, reloadability and effect. Reading, suggestions, the check of a reload
//! and the reference in the manual all come from these tables. A table fills a draft, and what
//! depends on several keys is settled when the draft is finished.

mod account_hash;
mod accounts;
mod address;
mod auth;
mod callout;
mod cluster;
mod imports;
mod interfaces;
mod jetstream;
mod leaf_remotes;
mod leafnodes;
mod mappings;
mod operator;
mod permissions;
mod reference;
mod scalar;
mod server;
mod table;
mod tls;
mod warnings;
mod websocket;

pub(crate) use account_hash::{AccountHashes, resolve_leaf_hashes};
pub(super) use reference::{check_reload, reference};

use super::syntax::Value;
use super::{ConfigError, Options, Result};

/// Reads and validates a whole configuration. On a reload, `running` is the one in force.
pub(super) fn read(root: &Value, running: Option<&Options>) -> Result<Options> {
    let load = root.span.load();
    let finished = root.read(server::KEYS).and_then(|draft| draft.finish(load, running));
    let options = finished.and_then(|options| options.validate().map(|()| options));
    let options = options.map_err(|error| locate(reference::advise_on_home(error), root))?;
    Ok(Options { warnings: load.take_warnings(), ..options })
}

/// Points an error about a top-level key at the entry that set it.
fn locate(error: ConfigError, root: &Value) -> ConfigError {
    let key = server::KEYS.iter().find(|key| Some(key.about.name()) == error.key());
    let entries = root.entries().unwrap_or_default();
    match key.and_then(|key| entries.iter().rfind(|entry| key.about.is_spelt(&entry.key))) {
        Some(entry) => entry.value.span.blame(error),
        None => error,
    }
}
