//! The entries of `remotes` in the `leafnodes` block, and the compression of either end.

use std::path::PathBuf;
use std::time::Duration;

use midge_proto::Secret;
use nkeys::{KeyPair, KeyPairType};

use super::account_hash::resolve_leaf_hashes;
use super::table::{Table, keys};
use super::tls;
use crate::config::syntax::Value;
use crate::config::{Compression, CompressionLevel, Credentials, LeafRemote, Proxy, Result};

pub(super) const KEYS: Table<LeafRemote> = keys! { |remote, value|
    /// A URL or a list, all leading to one hub cluster: `nats-leaf://`, `tls://`, `ws://` or `wss://`, then `user:password@` or `token@`, and `host:port`.
    "url urls" => remote.urls = value.each(Value::leaf_url)?;
    /// The account of this node that the link carries.
    "account local".default("`$G`") => remote.account = value.name()?.unwrap_or(remote.account.clone());
    /// A file with a user JWT and its seed, read for every dial. `~` and `$NAME` are expanded.
    "credentials creds" => remote.credentials = value.string()?.map(|_| expanded_path(value)).transpose()?;
    /// The seed of a user NKey.
    "nkey seed" => remote.seed = Some(seed(value)?);
    /// A subject or a list: what is not taken from the hub.
    "deny_imports deny_import".cumulative() => remote.deny_imports.extend(value.each(denied)?);
    /// A subject or a list: what is not sent to the hub.
    "deny_exports deny_export".cumulative() => remote.deny_exports.extend(value.each(denied)?);
    /// A [block](#tls), which demands TLS. It needs a certificate only if the hub asks for one.
    "tls" => remote.tls = (value.boolean() != Ok(false)).then(|| tls::read_for_client(value)).transpose()?;
    /// The link's [compression](leafnodes.md#compression).
    "compression".default("s2_auto") => remote.compression = compression(value)?;
    /// This node is the hub, although it dials.
    "hub".default("false") => remote.is_hub = value.boolean()?;
    /// Leave the link out for now.
    "disabled".default("false") => remote.is_disabled = value.boolean()?;
    /// Try the URLs in the order given.
    "no_randomize dont_randomize".default("false") => remote.no_randomize = value.boolean()?;
    /// Dial only the configured URLs, and none that the hub tells of.
    "ignore_discovered_servers".default("false") => remote.ignore_discovered = value.boolean()?;
    /// Tell this link nothing of the interest behind other leaf links.
    "isolate isolate_leafnode_interest".default("false") => remote.isolate = value.boolean()?;
    /// Ask the hub to tell this link nothing of the interest behind its other leaf links.
    "request_isolation".default("false") => remote.request_isolation = value.boolean()?;
    /// How long the hub has for its first `INFO`.
    "first_info_timeout".default("10s") => value.duration_into(&mut remote.first_info_timeout)?;
    /// How long a dial may take.
    "dial_timeout".default("that of `leafnodes`") => remote.dial_timeout = value.duration()?;
    /// A block with the `url` (`http://`), `username`, `password` and `timeout` of an HTTP proxy to dial through.
    "proxy" => remote.proxy = proxy(value)?;
    /// Frames to a hub are masked and not deflated, which every hub accepts.
    "ws_compression ws_compress websocket_compression websocket_compress ws_no_masking websocket_no_masking"
        .meaningless();
    /// Streams keep their leaders while a link is down.
    "jetstream_cluster_migrate js_cluster_migrate".meaningless();
};

pub(super) fn read(value: &Value) -> Result<LeafRemote> {
    let remote = value.read(KEYS)?;
    remote.validate().map_err(|error| value.span.blame(error))?;
    Ok(remote)
}

fn expanded_path(value: &Value) -> Result<PathBuf> {
    let variable = |name: &str| {
        let unset = || value.span.error(format!("the environment has no `{name}`"));
        value.span.load().variable(name).ok_or_else(unset)
    };
    let parts = value.text()?.split('/').enumerate().map(|(place, part)| match part {
        "~" if place == 0 => variable("HOME"),
        _ => match part.split_once('$') {
            None => Ok(part.into()),
            Some((before, rest)) => {
                let braced = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
                let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                let (name, after) = braced.unwrap_or(rest.split_at(end.unwrap_or(rest.len())));
                Ok(format!("{before}{}{after}", variable(name)?))
            }
        },
    });
    Ok(parts.collect::<Result<Vec<_>>>()?.join("/").into())
}

fn seed(value: &Value) -> Result<Secret> {
    let text = value.text()?;
    match KeyPair::from_seed(text) {
        Ok(key) if key.key_pair_type() == KeyPairType::User => Ok(text.into()),
        _ => Err(value.span.error("expected the seed of a user NKey, which starts with `SU`")),
    }
}

fn denied(value: &Value) -> Result<String> {
    let resolved = resolve_leaf_hashes(value.text()?, "", "");
    if resolved.contains("{{") {
        return Err(
            value.expected("`{{account-hash()}}` or `{{account-hash-leaf-remote()}}` as a token")
        );
    }
    value.with_text(&resolved).filter()?;
    Ok(value.text()?.into())
}

#[derive(Default)]
struct ProxyDraft {
    proxy: Option<Proxy>,
    user: Option<String>,
    password: Option<Secret>,
    timeout: Option<Duration>,
}

const PROXY_KEYS: Table<ProxyDraft> = keys! { |draft, value|
    /// Where the proxy listens.
    "url" => draft.proxy = value.string()?.map(|_| value.proxy_url()).transpose()?;
    /// The user for its basic authentication.
    "username" => draft.user = value.string()?;
    /// That user's password.
    "password" => draft.password = value.secret()?;
    /// How long a tunnel may take to open.
    "timeout" => draft.timeout = value.duration()?;
    /// TLS to a proxy; the link inside the tunnel can have it.
    "tls".lacking_guard();
};

fn proxy(value: &Value) -> Result<Option<Proxy>> {
    let ProxyDraft { proxy, user, password, timeout } = value.read(PROXY_KEYS)?;
    let login = user.map(|user| Credentials { user, password: password.unwrap_or_default() });
    Ok(proxy.map(|proxy| Proxy { credentials: login.or(proxy.credentials), timeout, ..proxy }))
}

#[derive(Default)]
struct CompressionDraft {
    mode: Compression,
    thresholds: Vec<Duration>,
}

const COMPRESSION_KEYS: Table<CompressionDraft> = keys! { |draft, value|
    /// As without a block.
    "mode" => draft.mode = mode(value)?;
    /// For `s2_auto`, the longest round trip of each level.
    "rtt_thresholds thresholds rtts rtt" => {
        draft.thresholds = value.each(|limit| Ok(limit.duration()?.unwrap_or_default()))?;
        let mut used = draft.thresholds.iter().filter(|limit| !limit.is_zero());
        if draft.thresholds.len() > CompressionLevel::ALL.len() || !used.clone().is_sorted() || used.next().is_none() {
            return Err(value.span.error("expected one to four rising durations; 0 skips a level"));
        }
    };
};

pub(super) fn compression(value: &Value) -> Result<Compression> {
    if !value.is_block() {
        return mode(value);
    }
    Ok(match value.read(COMPRESSION_KEYS)? {
        CompressionDraft { mode: Compression::Auto(_), thresholds } if !thresholds.is_empty() => {
            Compression::Auto(thresholds)
        }
        CompressionDraft { mode, .. } => mode,
    })
}

fn mode(value: &Value) -> Result<Compression> {
    let name = value.text()?.to_ascii_lowercase();
    Ok(match (value.boolean(), name.strip_prefix("s2_").unwrap_or(&name)) {
        (Ok(false), _) | (_, "disabled") => Compression::Off,
        (Ok(true), _) | (_, "enabled" | "auto") => Compression::default(),
        (_, "accept") => Compression::Accept,
        (_, "fast") => Compression::Fixed(CompressionLevel::Fast),
        (_, "better") => Compression::Fixed(CompressionLevel::Better),
        (_, "best") => Compression::Fixed(CompressionLevel::Best),
        _ => {
            return Err(
                value.expected("`off`, `accept`, `s2_fast`, `s2_better`, `s2_best` or `s2_auto`")
            );
        }
    })
}
