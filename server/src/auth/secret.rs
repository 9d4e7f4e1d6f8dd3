//! Comparing what a peer presents with a configured password, token or NKey.

use std::hint::black_box;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest::{Digest, SHA256, digest};
use data_encoding::BASE64URL_NOPAD;
use midge_proto::Secret;
use subtle::ConstantTimeEq;

use crate::jwt;
use crate::transport::Offload;

const VALID_COSTS: RangeInclusive<u32> = 4..=31;

/// A secret's hash. Comparing two takes constant time, which hides even the secret's length.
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
    /// The password that matched, so that many clients who share it cost only one bcrypt run.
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

    /// The bcrypt cost of checking it, if it is a well-formed hash.
    pub fn cost(&self) -> Option<u32> {
        let Self::Hashed(hashed) = self else { return None };
        let parts = hashed.hash.expose().parse::<bcrypt::HashParts>().ok()?;
        Some(parts.get_cost()).filter(|cost| VALID_COSTS.contains(cost))
    }

    /// Checks `presented`, without hashing it again if `earlier` shows that it passed this hash.
    ///
    /// A refusal takes as long as one bcrypt hash of `refusal_cost`, whatever this password's own
    /// cost. Its time then does not show which user, if any, the password belongs to.
    pub async fn check(
        &self,
        presented: &str,
        earlier: &Receipt,
        refusal_cost: Option<u32>,
        offload: &Offload,
    ) -> Option<Receipt> {
        let fingerprint = Fingerprint::of(presented);
        let hashed = match self {
            Self::Plain(plain) if *plain == fingerprint => return Some(Receipt::default()),
            Self::Plain(_) => return refuse(refusal_cost, offload).await,
            Self::Hashed(hashed) => hashed,
        };
        let same_hash = earlier.0.as_ref().filter(|earlier| earlier.hash == hashed.hash);
        if same_hash.unwrap_or(hashed).remembers(fingerprint) {
            hashed.known_good.get_or_init(|| fingerprint);
        } else {
            let (hashed, presented, cost) = (hashed.clone(), Secret::from(presented), self.cost());
            let verify = move || {
                let passed = hashed.verify(&presented);
                if !passed {
                    padding(cost, refusal_cost).for_each(hash_nothing);
                }
                passed
            };
            offload.hash(verify).await.ok().filter(|&passed| passed)?;
        }
        Some(Receipt(Some(hashed.clone())))
    }
}

/// Returns `None` after as long as a bcrypt hash of `cost` takes, in the same queue as real ones.
pub(super) async fn refuse<T>(cost: Option<u32>, offload: &Offload) -> Option<T> {
    let cost = cost?;
    _ = offload.hash(move || hash_nothing(cost)).await;
    None
}

/// The costs of the hashes that, after one of cost `spent`, add up to one of cost `total`.
/// Each step of the cost doubles the work.
fn padding(spent: Option<u32>, total: Option<u32>) -> Range<u32> {
    total.map_or(0..0, |total| spent.map_or(total..total + 1, |spent| spent..total))
}

fn hash_nothing(cost: u32) {
    _ = black_box(bcrypt::hash_with_salt(black_box(""), cost, [0; 16]));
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

/// Makes the text that a connection's NKey must sign.
pub(crate) fn new_nonce() -> String {
    BASE64URL_NOPAD.encode(&rand::random::<[u8; 11]>())
}

/// Whether `signature`, in either base64 alphabet, is `nkey`'s signature of `nonce`.
pub(super) async fn is_signed(nkey: &str, nonce: &str, signature: &str, offload: &Offload) -> bool {
    let (nkey, nonce, signature) = (nkey.to_owned(), nonce.to_owned(), Secret::from(signature));
    let check = async move { jwt::is_signed_by(&nkey, &nonce, signature.expose()) };
    offload.handshake(check).await.unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_refusal_does_the_same_number_of_rounds() {
        for spent in [None, Some(4), Some(10), Some(11)] {
            let costs = spent.into_iter().chain(padding(spent, Some(11)));
            assert_eq!(costs.map(|cost| 1 << cost).sum::<u32>(), 1 << 11, "{spent:?}");
        }
    }
}
