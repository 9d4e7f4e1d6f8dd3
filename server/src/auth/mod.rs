//! Who may connect, and what they may do once they have.
//!
//! This folder gives verdicts. Acting on them, with an `-ERR` or a close, is up to the sessions.

mod authenticator;
mod credentials;
mod distinguished_name;
mod grants;
#[allow(dead_code, reason = "for leaf sessions")]
mod link_rights;
mod permissions;
mod rules;
mod secret;

pub(crate) use authenticator::{Authenticator, Entrance, Identity, is_route_authorized};
pub(crate) use credentials::Credentials;
pub(crate) use grants::ResponseGrants;
#[allow(unused_imports, reason = "for leaf sessions")]
pub(crate) use link_rights::{
    Admission, DomainBoundary, LOOP_PROBE_PREFIX, LinkEnd, LinkRights, behind_gateway,
};
pub(crate) use permissions::{Permissions, Publish};
pub(crate) use secret::{is_hashed, new_nonce};
