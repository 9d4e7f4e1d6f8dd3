//! A connection that is to be judged.

use std::net::SocketAddr;
use std::sync::Arc;

use midge_proto::Connect;

use crate::auth::{Authenticator, Credentials};
use crate::config::Options;
use crate::transport::{Outbox, TlsDetails};

pub(crate) struct Applicant<'a> {
    pub options: &'a Options,
    /// The one of the listener that the connection came through.
    pub authenticator: &'a Authenticator,
    pub credentials: &'a Credentials,
    /// For a callout service; `None` in a review.
    pub connect: Option<&'a Connect>,
    pub id: u64,
    pub address: SocketAddr,
    pub tls: Option<Arc<TlsDetails>>,
    /// Notified when the login goes stale.
    pub outbox: &'a Arc<Outbox>,
}
