//! Finds and opens the folder where a node keeps its streams.

use std::env;
use std::path::{Path, PathBuf};

use midge_store::{Error, Recovered, Store};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::config::JetStream;

/// What a server's name cannot keep when it names a folder.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Why a node cannot use its JetStream store.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StoreError(#[from] Problem);

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("JetStream needs a folder, and this user has no home: name one with --store_dir")]
    NoFolder,
    #[error("the JetStream store {0} is in use by another server; give each its own --store_dir")]
    InUse(PathBuf),
    #[error(
        "{0} holds files that are not midge's, such as nats-server's streams, and was left as it \
         is. midge cannot read those: give it another --store_dir, and copy the messages over from \
         a running nats-server (see \"Coming from nats-server\" in docs/streams.md)"
    )]
    Foreign(PathBuf),
    #[error("cannot open the JetStream store {0}: {1}")]
    Unusable(PathBuf, Error),
}

/// `jetstream` within the configured folder, or else within the user's data folder.
pub(super) fn locate(
    options: &JetStream,
    server_name: Option<&str>,
) -> Result<PathBuf, StoreError> {
    let parent = match &options.store_dir {
        Some(folder) => folder.clone(),
        None => {
            let name = utf8_percent_encode(server_name.unwrap_or("default"), ESCAPED);
            data_home().ok_or(Problem::NoFolder)?.join("midge").join(name.to_string())
        }
    };
    Ok(parent.join("jetstream"))
}

fn data_home() -> Option<PathBuf> {
    let configured = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    configured.or_else(|| Some(env::home_dir()?.join(".local/share")))
}

/// A clustered node sets a store that it cannot read aside, and is refilled by its peers.
pub(super) fn open(
    folder: &Path,
    options: &JetStream,
    is_clustered: bool,
) -> Result<(Store, Vec<Recovered>), StoreError> {
    let nats_default = env::temp_dir().join("nats/jetstream");
    if options.store_dir.is_none() && nats_default.is_dir() {
        let path = nats_default.display();
        tracing::warn!(
            "nats-server has a store in {path}. midge does not read it, and uses its own"
        );
    }
    let open = || {
        let sync_interval = options.sync_interval;
        Store::open(folder, midge_store::Options { sync_interval, ..Default::default() })
    };
    let mut opened = open();
    if let Err(error @ Error::Corrupt(_)) = &opened
        && is_clustered
    {
        let aside =
            folder.with_extension(format!("damaged-{}", jiff::Timestamp::now().as_second()));
        tracing::error!("The JetStream store is set aside as {}: {error}", aside.display());
        opened = std::fs::rename(folder, aside).map_err(Error::from).and_then(|()| open());
    }
    opened.map_err(|error| {
        StoreError(match error {
            Error::Locked => Problem::InUse(folder.into()),
            Error::NotAStore => Problem::Foreign(folder.into()),
            error => Problem::Unusable(folder.into(), error),
        })
    })
}
