//! Where a node keeps account JWTs. Every call may block.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use super::account::AccountJwt;
use super::folder::Folder;
use crate::config;
use crate::jwt::{AccountKey, Trust};

/// Tokens are dated in whole seconds. For this long after a push, another node's token of the same
/// second is taken to be from before the push, which has yet to reach that node.
const PUSH_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Store {
    pub trust: Trust,
    medium: Medium,
    /// Held from the look at a stored token until it has been replaced. It lists recent pushes.
    replacing: Mutex<VecDeque<(Instant, AccountKey)>>,
}

enum Medium {
    Memory(Mutex<HashMap<AccountKey, Arc<str>>>),
    Folder(Folder),
}

/// Account JWTs by public key, as a config file lists them.
pub(super) type Preload = BTreeMap<String, Arc<str>>;

impl Store {
    pub fn open(resolver: &config::Resolver, trust: Trust) -> io::Result<Self> {
        let medium = match resolver {
            config::Resolver::Folder(options) => Medium::Folder(Folder::open(options)?),
            _ => Medium::Memory(Mutex::default()),
        };
        Ok(Self { trust, medium, replacing: Mutex::default() })
    }

    pub fn folder(&self) -> Option<&Folder> {
        match &self.medium {
            Medium::Memory(_) => None,
            Medium::Folder(folder) => Some(folder),
        }
    }

    pub fn contains(&self, key: AccountKey) -> bool {
        match &self.medium {
            Medium::Memory(tokens) => tokens.lock().contains_key(&key),
            Medium::Folder(folder) => folder.contains(key),
        }
    }

    /// The token is not verified, since anybody may have put a file into the folder.
    pub fn read(&self, key: AccountKey) -> io::Result<Option<String>> {
        match &self.medium {
            Medium::Memory(tokens) => Ok(tokens.lock().get(&key).map(|token| token.to_string())),
            Medium::Folder(folder) => folder.read(key),
        }
    }

    /// Stores a pushed token in place of any other.
    pub fn replace(&self, account: &AccountJwt) -> io::Result<()> {
        let (mut pushes, now) = (self.replacing.lock(), Instant::now());
        while pushes.pop_front_if(|(time, _)| now - *time > PUSH_GRACE).is_some() {}
        pushes.push_back((now, account.key()));
        self.write(account)
    }

    /// Stores a token unless a good one is newer.
    pub fn merge(&self, account: &AccountJwt) -> io::Result<()> {
        let (pushes, key) = (self.replacing.lock(), account.key());
        let was_pushed = || pushes.iter().any(|it| it.1 == key && it.0.elapsed() < PUSH_GRACE);
        let is_newer = |stored: AccountJwt| {
            stored.token.iat > account.token.iat
                || stored.token.iat == account.token.iat && was_pushed()
        };
        let stays = self.read(key).unwrap_or_default().is_some_and(|stored| {
            *stored == *account.text
                || AccountJwt::verify_as(key, &stored, &self.trust).is_ok_and(is_newer)
        });
        if stays { Ok(()) } else { self.write(account) }
    }

    /// Applies what differs between two versions of `resolver_preload`. A folder keeps the
    /// accounts that were taken out, and any token that is newer than the config's.
    pub fn preload(&self, old: &Preload, new: &Preload) -> io::Result<()> {
        let keys = |name: &str| name.parse::<AccountKey>().ok();
        let changed = new.iter().filter(|(name, token)| old.get(*name) != Some(token));
        for (key, token) in changed.filter_map(|(name, token)| Some((keys(name)?, token))) {
            match &self.medium {
                // It is verified when it is loaded, so that a refused login can say why.
                Medium::Memory(tokens) => drop(tokens.lock().insert(key, token.clone())),
                Medium::Folder(_) => match AccountJwt::verify_as(key, token, &self.trust) {
                    Ok(account) => self.merge(&account)?,
                    Err(error) => warn!("The preloaded JWT of account {key} is refused: {error}"),
                },
            }
        }
        if let Medium::Memory(tokens) = &self.medium {
            let removed = old.keys().filter(|name| !new.contains_key(*name));
            removed.filter_map(|name| keys(name)).for_each(|key| drop(tokens.lock().remove(&key)));
        }
        Ok(())
    }

    fn write(&self, account: &AccountJwt) -> io::Result<()> {
        match &self.medium {
            Medium::Memory(tokens) => {
                tokens.lock().insert(account.key(), (*account.text).into());
                Ok(())
            }
            Medium::Folder(folder) => folder.write(account.key(), &account.text),
        }
    }
}
