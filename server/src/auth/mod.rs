//! Who may connect, and what they may do once they have.
//!
//! This folder gives verdicts. Acting on them, with an `-ERR` or a close, is up to the sessions.

mod authenticator;
mod claimed;
mod credentials;
mod details;
mod distinguished_name;
mod entrance;
mod grants;
mod link_rights;
mod permissions;
mod rules;
mod secret;
mod template;

pub(crate) use authenticator::{Authenticator, Identity, is_route_authorized};
pub(crate) use claimed::{CALLOUT_SUBJECT, guard_callout, permissions_of};
pub(crate) use credentials::Credentials;
pub(crate) use details::LoginDetails;
pub(crate) use entrance::Entrance;
pub(crate) use grants::ResponseGrants;
pub(crate) use link_rights::{
    Admission, DomainBoundary, LOOP_PROBE_PREFIX, LinkEnd, LinkRights, behind_gateway,
};
pub(crate) use permissions::{Permissions, Publish};
pub(crate) use secret::{is_hashed, new_nonce};
pub(crate) use template::Variables;
