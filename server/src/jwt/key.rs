//! Public NKeys, with their role in their type.

use std::fmt;
use std::str::FromStr;

use data_encoding::{BASE64, BASE64URL_NOPAD};
use nkeys::KeyPair;
use serde::{Deserialize, Deserializer, de};

use super::error::{Invalid, invalid};

const KEY_LEN: usize = 56;

/// A public key that starts with the letter `ROLE` and has the right checksum. Its text is base32,
/// so it is safe in a path, a URL or a subject.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key<const ROLE: char>([u8; KEY_LEN]);

pub(crate) type OperatorKey = Key<'O'>;
pub(crate) type AccountKey = Key<'A'>;
pub(crate) type UserKey = Key<'U'>;
/// An X25519 key, which seals and does not sign.
pub(crate) type CurveKey = Key<'X'>;

impl<const ROLE: char> Key<ROLE> {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("a key is base32")
    }
}

impl<const ROLE: char> FromStr for Key<ROLE> {
    type Err = Invalid;

    /// The error does not show the text, which may be a seed.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_key = text.starts_with(ROLE) && nkeys::from_public_key(text).is_ok();
        let bytes = text.as_bytes().try_into().ok().filter(|_| is_key);
        bytes.map(Self).ok_or_else(|| invalid!("expected a public key that starts with {ROLE}"))
    }
}

impl<'de, const ROLE: char> Deserialize<'de> for Key<ROLE> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl<const ROLE: char> fmt::Display for Key<ROLE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl<const ROLE: char> fmt::Debug for Key<ROLE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Whether `signature`, in either base64 alphabet, is the signature of `text` by the public `key`.
pub(crate) fn is_signed_by(key: &str, text: &str, signature: &str) -> bool {
    let encoded = signature.as_bytes();
    BASE64URL_NOPAD.decode(encoded).or_else(|_| BASE64.decode(encoded)).is_ok_and(|signature| {
        KeyPair::from_public_key(key)
            .and_then(|key| key.verify(text.as_bytes(), &signature))
            .is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEUTRAL: &str = "UAAQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAABVBG";

    #[test]
    fn a_key_of_small_order_signs_nothing() {
        // With the neutral point as the key, that point and a zero scalar verify for every text.
        let mut signature = [0; 64];
        signature[0] = 1;
        let signature = BASE64URL_NOPAD.encode(&signature);
        assert!(nkeys::from_public_key(NEUTRAL).is_ok());
        assert!(!is_signed_by(NEUTRAL, "nonce", &signature));
    }
}
