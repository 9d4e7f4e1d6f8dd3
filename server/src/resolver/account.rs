//! An account JWT that a trusted operator has signed, read into the types of a config file.

use std::collections::HashMap;

use midge_proto::Filter;
use tracing::warn;

use super::sharing::{self, Import};
use crate::auth;
use crate::config::{
    self, AccountHashes, AccountJetStream, AccountLimits, Destination, Mapping, MessageTrace,
    Tiers, Transform,
};
use crate::jwt::{self, AccountKey, Invalid, StorageLimits, Token, Trust, invalid};

/// Valid and trusted, but perhaps out of date.
pub(crate) struct AccountJwt {
    pub text: Box<str>,
    pub token: Token<jwt::Account>,
    /// Whether its operator lets it sign users with its signing keys only.
    pub is_strict: bool,
    /// The account without its imports, which depend on other accounts. Its exports are in the
    /// token's order.
    pub config: config::Account,
    pub(super) imports: Vec<Import>,
}

impl AccountJwt {
    /// Checks signatures, so keep it off the I/O threads.
    pub fn verify(text: &str, trust: &Trust) -> Result<Self, Invalid> {
        let token = Token::<jwt::Account>::decode(text)?;
        let signer = token.iss.parse().ok().and_then(|key| trust.signer(&key));
        let signer = signer.ok_or_else(|| invalid!("its issuer {} is not trusted", token.iss))?;
        let (claims, name) = (&token.nats, token.sub.as_str());
        auth::permissions_of(&claims.default_permissions, None)
            .map_err(|error| invalid!("in `default_permissions`: {error}"))?;
        let mappings = claims.mappings.iter().map(|(source, destinations)| {
            mapping(source, destinations, name)
                .map_err(|error| invalid!("the mapping of {source:?}: {error}"))
        });
        let config = config::Account {
            limits: limits(&claims.limits),
            jetstream: jetstream(&claims.limits),
            mappings: mappings.collect::<Result<_, _>>()?,
            exports: sharing::exports(&token)?,
            msg_trace: claims.trace.as_ref().map(|it| trace(&it.dest, it.sampling)).transpose()?,
            ..config::Account::new(name)
        };
        let imports = sharing::imports(&token)?;
        Ok(Self { text: text.into(), token, is_strict: signer.is_strict, config, imports })
    }

    /// As [`Self::verify`], for a token that must be the one of `key`.
    pub(super) fn verify_as(key: AccountKey, text: &str, trust: &Trust) -> Result<Self, Invalid> {
        let account = Self::verify(text, trust)?;
        match account.key() == key {
            true => Ok(account),
            false => Err(invalid!("it is the JWT of another account, {}", account.key())),
        }
    }

    pub fn key(&self) -> AccountKey {
        self.token.sub
    }

    /// Whether `key` is the account's own or one of its signing keys.
    pub fn has_key(&self, key: AccountKey) -> bool {
        key == self.key() || self.token.nats.signing_keys.contains_key(&key)
    }

    pub(super) fn exporters(&self) -> impl Iterator<Item = AccountKey> {
        self.imports.iter().map(|import| import.exporter)
    }

    /// Logs the claims that restrict nothing and that midge does not act on.
    pub(super) fn warn_of_ignored_claims(&self) {
        if self.token.nats.exports.iter().any(|export| export.service_latency.is_some()) {
            warn!("Account {} asks for `service_latency`, which midge does not track", self.key());
        }
    }
}

fn limits(claimed: &jwt::Limits) -> AccountLimits {
    AccountLimits {
        max_connections: claimed.conn.try_into().ok(),
        max_subscriptions: claimed.subs.try_into().ok(),
        max_payload: claimed.payload.try_into().ok(),
        max_leafnodes: claimed.leaf.try_into().ok(),
    }
}

/// Of the tiers only `R1` applies: JetStream refuses replicated streams in an account with tiers.
fn jetstream(claimed: &jwt::Limits) -> Option<AccountJetStream> {
    let has_storage = |limits: &StorageLimits| limits.mem_storage != 0 || limits.disk_storage != 0;
    let (tiers, no_storage) = (&claimed.tiered_limits, StorageLimits::default());
    let (limits, is_enabled) = match tiers.is_empty() {
        true => (&claimed.storage, has_storage(&claimed.storage)),
        false => (tiers.get("R1").unwrap_or(&no_storage), tiers.values().any(has_storage)),
    };
    let above_zero = |limit: i64| u64::try_from(limit).ok().filter(|&limit| limit > 0);
    is_enabled.then(|| AccountJetStream {
        max_memory: limits.mem_storage.try_into().ok(),
        max_storage: limits.disk_storage.try_into().ok(),
        max_streams: above_zero(limits.streams),
        max_consumers: above_zero(limits.consumer),
        max_ack_pending: above_zero(limits.max_ack_pending),
        tiers: match tiers.contains_key("R1") {
            true => Tiers::SingleReplica,
            false if tiers.is_empty() => Tiers::None,
            false => Tiers::OnlyReplicated,
        },
        max_bytes_required: limits.max_bytes_required,
        memory_max_stream_bytes: above_zero(limits.mem_max_stream_bytes),
        storage_max_stream_bytes: above_zero(limits.disk_max_stream_bytes),
    })
}

fn mapping(
    source: &str,
    claimed: &[jwt::MappedSubject],
    account: &str,
) -> Result<Mapping, Invalid> {
    let expand = |text| AccountHashes::of(account).expand(text).map_err(Invalid::new);
    let source = expand(source)?;
    let (mut destinations, mut totals) = (Vec::new(), HashMap::<_, u32>::new());
    for jwt::MappedSubject { subject, weight, cluster } in claimed {
        let weight = if *weight == 0 { 100 } else { *weight };
        let total = totals.entry(cluster).or_default();
        *total += u32::from(weight);
        if *total > 100 {
            return Err(invalid!("the weights add up to more than 100"));
        }
        let transform = Transform::new(&source, &expand(subject)?).map_err(Invalid::new)?;
        destinations.push(Destination { transform, weight, cluster: cluster.clone() });
    }
    Ok(Mapping { source: source.parse().map_err(Invalid::new)?, destinations })
}

fn trace(dest: &str, sampling: u8) -> Result<MessageTrace, Invalid> {
    let dest = dest.parse().ok().filter(|dest: &Filter| dest.is_literal() && sampling <= 100);
    let dest = dest.ok_or_else(|| invalid!("`trace` needs a literal subject and a percentage"))?;
    Ok(MessageTrace { dest, sampling: if sampling == 0 { 100 } else { sampling } })
}
