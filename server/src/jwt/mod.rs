//! NATS JWTs: their keys, their encoding, and the claims of each kind.
//!
//! A decoded token is well formed and signed by the key that it names as its issuer. Whether that
//! key is trusted, and what the claims then allow, is up to `resolver` and `login`.

mod account;
mod error;
mod key;
mod operator;
mod token;
mod user;

pub(crate) use account::{
    Account, Activation, Export, Import, Kind, Limits, MappedSubject, ResponseType, StorageLimits,
};
pub(crate) use error::{Invalid, invalid};
pub(crate) use key::{AccountKey, CurveKey, OperatorKey, UserKey, is_signed_by};
pub(crate) use operator::{Deletion, Operator, Trust};
pub(crate) use token::{Claims, MAX_TOKEN_LEN, Token, body_of, encode, now, optional};
pub(crate) use user::{Permissions, Rights, SubjectLists, User};
