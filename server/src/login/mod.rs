//! Logins of every kind: by the configuration, by a chain of JWTs, or by a callout service.
//!
//! A session hands [`Logins::admit`] what its peer has presented, and gets a [`Login`] or a
//! [`Refusal`]. The reason of a refusal is for the log and the system event, never for the peer.
//! Whenever its outbox is notified, the session asks [`Login::is_stale`], and if so, or after
//! a reload, has [`Logins::review`] judge it again.

mod applicant;
mod callout;
mod callout_request;
mod chain;
mod granted;
mod logins;
mod refusal;
mod restrictions;

pub(crate) use applicant::Applicant;
pub(crate) use granted::Login;
pub(crate) use logins::Logins;
pub(crate) use refusal::Refusal;
