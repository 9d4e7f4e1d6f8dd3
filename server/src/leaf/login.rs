//! How a dialler proves who it is: the login in its URL, an NKey, or a credentials file.

use std::path::Path;

use data_encoding::BASE64URL_NOPAD;
use midge_proto::{Connect, Secret};
use nkeys::KeyPair;

use crate::config::{Credentials, LeafRemote};

/// A key that signs the hub's nonce.
pub(super) struct UserKey {
    key: KeyPair,
    /// The user JWT that names the key, for a hub in operator mode.
    jwt: Option<Secret>,
}

impl UserKey {
    /// The key of `remote`, if it has one. This reads a file, so keep it off the I/O threads.
    pub fn load(remote: &LeafRemote) -> Result<Option<Self>, String> {
        match (&remote.credentials, &remote.seed) {
            (Some(path), _) => Self::read(path)
                .map(Some)
                .map_err(|problem| format!("cannot use {}: {problem}", path.display())),
            (None, Some(seed)) => {
                let key = KeyPair::from_seed(seed.expose()).map_err(|_| "the seed is invalid")?;
                Ok(Some(Self { key, jwt: None }))
            }
            (None, None) => Ok(None),
        }
    }

    fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let line = |start| text.lines().map(str::trim).find(|line| line.starts_with(start));
        // Every JWT starts with `{"` in base64.
        let (jwt, seed) = (line("ey"), line("SU"));
        let key = seed.and_then(|seed| KeyPair::from_seed(seed).ok());
        let jwt = Some(jwt.ok_or("it holds no user JWT")?.into());
        Ok(Self { key: key.ok_or("it holds no valid NKey user seed")?, jwt })
    }

    pub fn sign(&self, connect: &mut Connect, nonce: Option<&str>) {
        let signature = nonce.and_then(|nonce| self.key.sign(nonce.as_bytes()).ok());
        connect.sig = signature.map(|bytes| BASE64URL_NOPAD.encode(&bytes).into());
        connect.nkey = self.jwt.is_none().then(|| self.key.public_key());
        connect.jwt.clone_from(&self.jwt);
    }
}

/// A lone word in a URL may be meant as a user or as a token, so it is sent as both.
pub(super) fn present(connect: &mut Connect, Credentials { user, password }: &Credentials) {
    connect.user = Some(user.clone());
    match password.expose() {
        "" => connect.auth_token = Some(user.as_str().into()),
        _ => connect.pass = Some(password.clone()),
    }
}
