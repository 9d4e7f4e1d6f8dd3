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
    /// A user JWT that is a bearer token, and so needs no signature.
    Jwt(Secret),
}

impl Credentials {
    /// Reads a file that holds an NKey user seed, bare or between decorations.
    pub fn from_nkey_file(path: &Path) -> Result<Self, ConnectError> {
        Self::from_seed(&read_text(path)?, path, None)
    }

    /// Reads a `.creds` file: a user JWT and its seed.
    pub fn from_creds_file(path: &Path) -> Result<Self, ConnectError> {
        Self::from_creds(&read_text(path)?, path)
    }

    /// Finds the seed in `text`. Errors name `source` as where the text came from.
    pub(crate) fn from_seed(
        text: &str,
        source: &Path,
        jwt: Option<Secret>,
    ) -> Result<Self, ConnectError> {
        let key = find_line(text, "SU").and_then(|seed| KeyPair::from_seed(seed).ok());
        let key = key.ok_or(ConnectError::file(source, "it holds no valid NKey user seed"))?;
        Ok(Self::NKey { key: Arc::new(key), jwt })
    }

    /// Finds the JWT and the seed in `text`.
    pub(crate) fn from_creds(text: &str, source: &Path) -> Result<Self, ConnectError> {
        Self::from_seed(text, source, Some(Self::find_jwt(text, source)?))
    }

    /// Finds the JWT in `text`, bare or between decorations.
    pub(crate) fn find_jwt(text: &str, source: &Path) -> Result<Secret, ConnectError> {
        // Every JWT starts with `{"` in base64.
        let jwt =
            find_line(text, "ey").ok_or(ConnectError::file(source, "it holds no user JWT"))?;
        Ok(jwt.into())
    }

    pub(super) fn apply(&self, connect: &mut Connect, nonce: Option<&str>) {
        match self {
            Self::Password { user, password } => {
                connect.user = Some(user.clone());
                connect.pass = Some(password.clone());
            }
            Self::Token(token) => connect.auth_token = Some(token.clone()),
            Self::Jwt(jwt) => connect.jwt = Some(jwt.clone()),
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

/// Reads a file that a person may have edited.
pub(crate) fn read_text(path: &Path) -> Result<String, ConnectError> {
    let bytes = std::fs::read(path).map_err(|error| ConnectError::file(path, error))?;
    decode_text(&bytes).ok_or_else(|| ConnectError::file(path, "it is not UTF-8 text"))
}

/// UTF-8, or the encoding that a byte order mark names.
pub(crate) fn decode_text(bytes: &[u8]) -> Option<String> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    (!has_errors).then(|| text.into_owned())
}

fn find_line<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.lines().map(str::trim).find(|line| line.starts_with(prefix))
}
