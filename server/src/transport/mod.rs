//! Sockets and the bytes on them: listeners, TCP, TLS, WebSocket, buffering and back-pressure.
//! This folder knows no verbs. Each row uses only the rows below it.
//!
//! | Module | Job |
//! |---|---|
//! | `connections`, `handshakes` | A connection as its task sees it; from a listener to a stream |
//! | `websocket` | The HTTP upgrade, and frames as a byte stream |
//! | `tls` | TLS handshakes |
//! | `buffered` | Large reads beneath TLS and WebSocket |
//! | `threads`, `handshake_memory` | The threads and when they sleep; a handshake's charge |
//! | `output` | Staging, outboxes, pacing and the memory budget |
//! | `stream`, `close`, `handshake_error` | A connection's two halves, and why it ended |

mod buffered;
mod close;
mod connections;
mod handshake_error;
mod handshake_memory;
mod handshakes;
mod output;
mod s2;
mod stream;
mod threads;
mod tls;
mod websocket;

pub(crate) use close::{CloseReason, Ending};
pub(crate) use connections::connection::{Connection, Event};
pub(crate) use connections::inbox::Consumed;
pub(crate) use handshake_error::HandshakeError;
pub(crate) use handshakes::charging::charge_handshake;
pub(crate) use handshakes::dialling::{connect, open_tunnel};
pub(crate) use handshakes::endpoint::Endpoint;
pub(crate) use handshakes::established::Established;
pub(crate) use handshakes::failure_log::FailureLog;
pub(crate) use handshakes::listener::Listener;
pub(crate) use output::budget::Budget;
pub(crate) use output::flush::Unflushed;
pub(crate) use output::outbox::Outbox;
pub(crate) use output::pacing::{Condition, OutputLimits, Pace};
pub(crate) use output::staging::{Output, Staging, first_line};
pub(crate) use output::traffic::{GroupMeter, Meter, Traffic};
pub(crate) use output::{flush::Congestion, outbox::Taken};
pub(crate) use s2::{S2Control, compress};
pub(crate) use stream::{Reader, Stream, Writer, read_line};
pub(crate) use threads::memory_limit::usable_memory;
pub(crate) use threads::offload::Offload;
pub(crate) use threads::trimming::return_free_memory;
pub(crate) use threads::workers::{Workers, start_thread};
pub use tls::TlsError;
pub(crate) use tls::{
    Acceptor, CertificateNames, RouteTls, Secured, TlsDetails, TlsDialler, connector,
};
