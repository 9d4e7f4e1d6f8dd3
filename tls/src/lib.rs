//! Certificate checks for rustls, shared by midge's server and its command.
//!
//! rustls runs the handshakes. Chains and host names are checked by the X.509 validator of AWS-LC,
//! the library that already supplies rustls's cryptography. rustls's own validator is made for
//! the web, and refuses certificates that private authorities commonly issue: those of version 1,
//! those marked `CA:TRUE`, and those with critical policies. It also lets any trusted
//! certificate issue others, even one that has expired or is no authority.

mod aws_lc;
mod certificate;
mod chain;
mod connector;
mod identity;
pub mod pem;
mod refusal;
mod verifier;

pub use certificate::{describe, has_name, is_valid_der, not_after};
pub use chain::{Purpose, TrustStore};
pub use connector::Connector;
pub use identity::{IdentityError, certified_key};
pub use refusal::Refusal;
pub use verifier::Verifier;
