//! The ways to prove who we are, and the files that hold them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use data_encoding::BASE64URL_NOPAD;
use midge_proto::{Connect, Secret};
use nkeys::KeyPair;

use super::ConnectError;

/// What goes into `CONNECT` to authenticate.
#[derive(Clone)]
pub enum Credentials {
    /// A user name and its password.
    Password {
        /// The user name.
        user: String,
        /// The password.
        password: Secret,
    },
    /// A token.
    Token(Secret),
    /// A key that signs the server's nonce.
    NKey {
        /// The key, with its seed.
        key: Arc<KeyPair>,
        /// The user JWT that names the key, for a server in operator mode.
        jwt: Option<Secret>,
    },
}

impl Credentials {
    /// Reads a file that holds an NKey user seed, bare or between decorations.
    pub fn from_nkey_file(path: &Path) -> Result<Self, ConnectError> {
        Ok(Self::NKey { key: find_seed(path, &read(path)?)?, jwt: None })
    }

    /// Reads a `.creds` file: a user JWT and its seed.
    pub fn from_creds_file(path: &Path) -> Result<Self, ConnectError> {
        let text = read(path)?;
        // Every JWT starts with `{"` in base64.
        let jwt = find_line(&text, "ey").ok_or(ConnectError::file(path, "it holds no user JWT"))?;
        Ok(Self::NKey { key: find_seed(path, &text)?, jwt: Some(jwt.into()) })
    }

    pub(super) fn apply(&self, connect: &mut Connect, nonce: Option<&str>) {
        match self {
            Self::Password { user, password } => {
                connect.user = Some(user.clone());
                connect.pass = Some(password.clone());
            }
            Self::Token(token) => connect.auth_token = Some(token.clone()),
            Self::NKey { key, jwt } => {
                let signature = nonce.and_then(|nonce| key.sign(nonce.as_bytes()).ok());
                connect.sig = signature.map(|bytes| BASE64URL_NOPAD.encode(&bytes).into());
                connect.nkey = jwt.is_none().then(|| key.public_key());
                connect.jwt = jwt.clone();
            }
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[REDACTED]")
    }
}

fn read(path: &Path) -> Result<String, ConnectError> {
    std::fs::read_to_string(path).map_err(|error| ConnectError::file(path, error))
}

fn find_line<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.lines().map(str::trim).find(|line| line.starts_with(prefix))
}

fn find_seed(path: &Path, text: &str) -> Result<Arc<KeyPair>, ConnectError> {
    let key = find_line(text, "SU").and_then(|seed| KeyPair::from_seed(seed).ok());
    key.map(Arc::new).ok_or(ConnectError::file(path, "it holds no valid NKey user seed"))
}
