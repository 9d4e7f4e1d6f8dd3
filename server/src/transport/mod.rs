//! Listeners, TCP, TLS and WebSocket. This folder knows no verbs.

mod buffered;
mod endpoint;
mod offload;
mod stream;
mod tls;
mod websocket;

pub(crate) use endpoint::{Endpoint, Established, HandshakeError};
pub(crate) use offload::Offload;
pub(crate) use stream::{Stream, Writer};
pub use tls::TlsError;
pub(crate) use tls::{Acceptor, CertificateNames, RouteTls, TlsDetails, TlsStream};
pub(crate) use websocket::Probation;
