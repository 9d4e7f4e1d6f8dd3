//! Comparing what a peer presents with a configured password, token or NKey.

use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest::{Digest, SHA256, digest};
use data_encoding::{BASE64, BASE64URL_NOPAD};
use midge_proto::Secret;
use nkeys::KeyPair;
use subtle::ConstantTimeEq;

use crate::transport::Offload;

/// Stands in for a secret, so that the time a comparison takes does not show even its length.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint(Digest);

impl Fingerprint {
    fn of(text: &str) -> Self {
        Self(digest(&SHA256, text.as_bytes()))
    }
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().ct_eq(other.0.as_ref()).into()
    }
}

/// A configured password or token.
pub(super) enum Password {
    Plain(Fingerprint),
    Hashed(Arc<BcryptHash>),
}

pub(super) struct BcryptHash {
    hash: Secret,
    /// The text that passed, so that a fleet which shares it reconnects at the cost of one hash.
    known_good: OnceLock<Fingerprint>,
}

/// Shows that a password matched, and remembers the hash that it matched if that was costly.
#[derive(Clone, Default)]
pub(super) struct Receipt(Option<Arc<BcryptHash>>);

pub(crate) fn is_hashed(configured: &Secret) -> bool {
    matches!(
        configured.expose().as_bytes(),
        [b'$', b'2', b'a' | b'b' | b'x' | b'y', b'$', b'0'..=b'9', b'0'..=b'9', b'$', ..]
    )
}

impl Password {
    pub fn new(configured: &Secret) -> Self {
        match is_hashed(configured) {
            true => Self::Hashed(Arc::new(BcryptHash {
                hash: configured.clone(),
                known_good: OnceLock::new(),
            })),
            false => Self::Plain(Fingerprint::of(configured.expose())),
        }
    }

    /// Checks `presented`, without hashing it again if `earlier` shows that it passed this hash.
    pub async fn check(
        &self,
        presented: &str,
        earlier: &Receipt,
        offload: &Offload,
    ) -> Option<Receipt> {
        let fingerprint = Fingerprint::of(presented);
        let hashed = match self {
            Self::Plain(plain) => return (*plain == fingerprint).then(Receipt::default),
            Self::Hashed(hashed) => hashed,
        };
        let same_hash = earlier.0.as_ref().filter(|earlier| earlier.hash == hashed.hash);
        if same_hash.unwrap_or(hashed).remembers(fingerprint) {
            hashed.known_good.get_or_init(|| fingerprint);
        } else {
            let (hashed, presented) = (hashed.clone(), Secret::from(presented));
            offload.hash(move || hashed.verify(&presented)).await.ok().filter(|&passed| passed)?;
        }
        Some(Receipt(Some(hashed.clone())))
    }
}

impl BcryptHash {
    fn remembers(&self, fingerprint: Fingerprint) -> bool {
        self.known_good.get() == Some(&fingerprint)
    }

    fn verify(&self, presented: &Secret) -> bool {
        let fingerprint = Fingerprint::of(presented.expose());
        // Another login may have done the work while this one was queued.
        let passed = self.remembers(fingerprint)
            || bcrypt::verify(presented.expose(), self.hash.expose()).unwrap_or(false);
        if passed {
            self.known_good.get_or_init(|| fingerprint);
        }
        passed
    }
}

/// The text that a connection's NKey must sign.
pub(crate) fn new_nonce() -> String {
    BASE64URL_NOPAD.encode(&rand::random::<[u8; 11]>())
}

/// Whether `signature`, in either base64 alphabet, is `nkey`'s signature of `nonce`.
pub(super) async fn is_signed(nkey: &str, nonce: &str, signature: &str, offload: &Offload) -> bool {
    let text = signature.as_bytes();
    let Ok(signature) = BASE64URL_NOPAD.decode(text).or_else(|_| BASE64.decode(text)) else {
        return false;
    };
    let (nkey, nonce) = (nkey.to_owned(), nonce.to_owned());
    let check =
        async move { KeyPair::from_public_key(&nkey)?.verify(nonce.as_bytes(), &signature) };
    matches!(offload.handshake(check).await, Ok(Ok(())))
}
