//! What the system account may do with the stored accounts: push, delete, list and synchronise.

use std::sync::Arc;

use tracing::{info, warn};

use super::account::AccountJwt;
use super::folder::Digest;
use super::handle::Resolver;
use crate::config::FolderKind;
use crate::jwt::{self, AccountKey, Deletion, Invalid, Token, invalid};

/// Why a push changed nothing.
pub(crate) struct Rejection {
    /// The account that the token says it is for.
    pub account: Option<AccountKey>,
    pub reason: Invalid,
}

#[derive(Clone)]
pub(crate) struct Admin(pub Arc<Resolver>);

impl Admin {
    /// `None` for a resolver without a folder.
    pub fn folder_kind(&self) -> Option<FolderKind> {
        self.0.folder_kind()
    }

    /// Stores a token, which must be the one of `addressee` if that is given, and returns once it
    /// is in force. The flag is false if this resolver has no use for the account, and ignored it.
    pub async fn push(
        &self,
        token: String,
        addressee: Option<String>,
    ) -> Result<(AccountKey, bool), Rejection> {
        let stored = self.0.blocking(move |resolver| {
            store(resolver, &token, addressee.as_deref()).map_err(|reason| {
                let claimed = jwt::body_of(&token).ok();
                let account = claimed.and_then(|body| body["sub"].as_str()?.parse().ok());
                Rejection { account, reason }
            })
        });
        let Stored { key, is_kept, is_wanted } =
            stored.await.inspect_err(|it| match it.account {
                Some(key) => warn!("A pushed JWT for account {key} is refused: {}", it.reason),
                None => warn!("A pushed account JWT is refused: {}", it.reason),
            })?;
        if is_wanted {
            self.0.refresh(key).await;
        }
        Ok((key, is_kept))
    }

    /// Carries out an operator's order to delete accounts, and returns how many it names.
    pub async fn delete(&self, order: String) -> Result<usize, Invalid> {
        let keys = self.0.blocking(move |resolver| accounts_to_delete(resolver, &order)).await;
        let keys =
            keys.inspect_err(|error| warn!("An order to delete accounts is refused: {error}"))?;
        for &key in &keys {
            let remove = move |it: &Resolver| it.accounts.store.folder().map(|it| it.remove(key));
            let removal = self.0.blocking(remove).await.transpose();
            self.0.refresh(key).await;
            if removal.map_err(|error| invalid!("cannot delete {key}: {error}"))? == Some(true) {
                info!("Deleted account {key}");
            }
        }
        Ok(keys.len())
    }

    /// The accounts in the folder, in order.
    pub fn keys(&self) -> Vec<AccountKey> {
        let mut keys = self.0.accounts.store.folder().map(|it| it.keys()).unwrap_or_default();
        keys.sort_unstable();
        keys
    }

    pub fn digest(&self) -> Digest {
        self.0.accounts.store.folder().map(|folder| folder.digest()).unwrap_or_default()
    }

    pub async fn token(&self, key: AccountKey) -> Option<String> {
        self.0.blocking(move |resolver| resolver.accounts.store.read(key).ok()?).await
    }

    /// A line `<key>|<token>` for each of `keys` whose token has not expired.
    pub async fn pack(&self, keys: Vec<AccountKey>) -> Vec<String> {
        let pack = move |resolver: &Resolver| {
            let now = jwt::now();
            let line = |key| {
                let token = resolver.accounts.store.read(key).ok()??;
                let expiry = jwt::body_of(&token).ok()?["exp"].as_i64().filter(|&exp| exp > 0);
                expiry.is_none_or(|expiry| now <= expiry).then(|| format!("{key}|{token}"))
            };
            keys.into_iter().filter_map(line).collect()
        };
        self.0.blocking(pack).await
    }

    /// Takes one line of another node's pack.
    pub async fn unpack(&self, line: &str) {
        let Some((Ok(key), token)) = line.split_once('|').map(|(key, it)| (key.parse(), it)) else {
            return warn!("Another node's list of accounts has a malformed line");
        };
        if let Err(error) = self.0.merge(key, token.trim().into()).await {
            warn!("Account {key} is not taken over from another node: {error}");
        }
    }
}

struct Stored {
    key: AccountKey,
    is_kept: bool,
    is_wanted: bool,
}

fn store(resolver: &Resolver, token: &str, addressee: Option<&str>) -> Result<Stored, Invalid> {
    let store = &resolver.accounts.store;
    let account = AccountJwt::verify(token.trim(), &store.trust)?;
    let key = account.key();
    if addressee.is_some_and(|addressee| addressee != key.as_str()) {
        return Err(invalid!("the subject names another account than the JWT"));
    }
    let is_wanted = || resolver.system_account == Some(key) || resolver.accounts.is_wanted(key);
    // A stored token is always replaced, or a later login would load the outdated one.
    let is_kept = match resolver.folder_kind() {
        Some(FolderKind::Full { .. }) => true,
        _ if store.contains(key) => true,
        _ => resolver.has_remote_source() && is_wanted(),
    };
    if is_kept {
        store.replace(&account).map_err(|error| invalid!("it cannot be stored: {error}"))?;
    }
    // Asked after the write, so that a login which has read the old token is seen.
    Ok(Stored { key, is_kept, is_wanted: is_kept && is_wanted() })
}

fn accounts_to_delete(resolver: &Resolver, order: &str) -> Result<Vec<AccountKey>, Invalid> {
    if matches!(resolver.folder_kind(), None | Some(FolderKind::Full { allow_delete: false, .. })) {
        return Err(invalid!("the resolver's `allow_delete` is not set"));
    }
    let order = Token::<Deletion>::decode(order.trim())?;
    order.check_dates(jwt::now()).map_err(|fault| invalid!("the order {fault}"))?;
    let signer = resolver.accounts.store.trust.signer(&order.iss);
    if order.iss != order.sub || !signer.is_some_and(|signer| signer.may_delete) {
        Err(invalid!("it is not signed by a key of the first operator, with itself as subject"))
    } else if resolver.system_account.is_some_and(|key| order.nats.accounts.contains(&key)) {
        Err(invalid!("the system account cannot be deleted"))
    } else {
        Ok(order.nats.accounts)
    }
}
