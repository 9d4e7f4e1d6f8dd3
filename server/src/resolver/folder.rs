//! The folder of a `full` or `cache` resolver: one file `<key>.jwt` for each account.
//!
//! Only an index is in memory. A change is atomic, and on disk when its call returns.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::time::Instant;

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use tracing::warn;

use crate::config::{FolderKind, FolderResolver};
use crate::jwt::{AccountKey, MAX_TOKEN_LEN};

pub(super) type Digest = [u8; 32];

pub(super) struct Folder {
    pub options: FolderResolver,
    index: Mutex<HashMap<AccountKey, Entry>>,
    /// Held while files change, so that the index follows them in the same order.
    writing: Mutex<()>,
}

struct Entry {
    digest: Digest,
    last_use: Instant,
}

impl Entry {
    fn new(token: &str) -> Self {
        let digest = digest(&SHA256, token.as_bytes()).as_ref().try_into().expect("32 bytes");
        Self { digest, last_use: Instant::now() }
    }
}

impl Folder {
    pub fn open(options: &FolderResolver) -> io::Result<Self> {
        fs::create_dir_all(&options.dir)?;
        let folder = Self { options: options.clone(), index: Mutex::default(), writing: ().into() };
        folder.scan()?;
        Ok(folder)
    }

    /// Reads the folder afresh.
    pub fn scan(&self) -> io::Result<()> {
        let _writing = self.writing.lock();
        let mut index = HashMap::new();
        for entry in fs::read_dir(&self.options.dir)? {
            let name = entry?.file_name();
            let key = name.to_str().and_then(|name| name.strip_suffix(".jwt")?.parse().ok());
            let Some(key) = key else { continue };
            match self.read(key) {
                Ok(token) => index.extend(token.map(|token| (key, Entry::new(&token)))),
                Err(error) => warn!("Cannot read {}: {error}", self.path(key, "").display()),
            }
        }
        *self.index.lock() = index;
        Ok(())
    }

    /// The token, without what an editor may have put around it.
    pub fn read(&self, key: AccountKey) -> io::Result<Option<String>> {
        let file = match File::open(self.path(key, "")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let text = io::read_to_string(file.take(2 * MAX_TOKEN_LEN as u64))?;
        Ok(Some(text.trim_start_matches('\u{feff}').trim().into()))
    }

    pub fn write(&self, key: AccountKey, token: &str) -> io::Result<()> {
        let _writing = self.writing.lock();
        if let (FolderKind::Full { .. }, Some(limit)) = (self.options.kind, self.options.limit)
            && !self.contains(key)
            && self.index.lock().len() >= limit
        {
            return Err(io::Error::other(format!("the resolver is at its limit of {limit}")));
        }
        // Nodes on one machine may share the folder, so the name is no other writer's.
        let temporary = self.path(key, &format!(".{:016x}.tmp", rand::random::<u64>()));
        let replace = || {
            let mut file = File::create_new(&temporary)?;
            file.write_all(token.as_bytes())?;
            file.sync_all()?;
            fs::rename(&temporary, self.path(key, ""))
        };
        replace().inspect_err(|_| _ = fs::remove_file(&temporary))?;
        self.index.lock().insert(key, Entry::new(token));
        self.sync()
    }

    /// Returns whether the account was there.
    pub fn remove(&self, key: AccountKey) -> io::Result<bool> {
        let (_writing, path) = (self.writing.lock(), self.path(key, ""));
        let removal = match self.options.kind {
            FolderKind::Full { hard_delete: false, .. } => {
                fs::rename(path, self.path(key, ".deleted"))
            }
            _ => fs::remove_file(path),
        };
        let was_there = match removal {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            removal => removal.map(|()| true)?,
        };
        self.index.lock().remove(&key);
        self.sync().map(|()| was_there)
    }

    pub fn contains(&self, key: AccountKey) -> bool {
        self.index.lock().contains_key(&key)
    }

    pub fn keys(&self) -> Vec<AccountKey> {
        self.index.lock().keys().copied().collect()
    }

    /// The XOR of the SHA-256 of every token, by which nodes compare their folders.
    pub fn digest(&self) -> Digest {
        let index = self.index.lock();
        let xor = |sum: Digest, entry: &Entry| std::array::from_fn(|at| sum[at] ^ entry.digest[at]);
        index.values().fold(Digest::default(), xor)
    }

    /// For a cache: drops the accounts that are over its limit or its `ttl`, but none in use.
    pub fn evict(&self, is_in_use: impl Fn(AccountKey) -> bool) -> io::Result<()> {
        let FolderKind::Cache { ttl } = self.options.kind else { return Ok(()) };
        let (now, mut unused) = (Instant::now(), Vec::new());
        let mut index = self.index.lock();
        for (&key, entry) in index.iter_mut() {
            match is_in_use(key) {
                true => entry.last_use = now,
                false => unused.push((entry.last_use, key)),
            }
        }
        let surplus = index.len().saturating_sub(self.options.limit.unwrap_or(usize::MAX));
        drop(index);
        unused.sort_unstable();
        let stale =
            unused.partition_point(|&(last_use, _)| ttl.is_some_and(|it| now - last_use > it));
        unused
            .into_iter()
            .take(surplus.max(stale))
            .try_for_each(|(_, key)| self.remove(key).map(drop))
    }

    fn path(&self, key: AccountKey, suffix: &str) -> PathBuf {
        self.options.dir.join(format!("{key}.jwt{suffix}"))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.options.dir)?.sync_all()
    }
}
