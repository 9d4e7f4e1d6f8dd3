//! Sockets and the bytes on them: listeners, TCP, TLS, WebSocket, buffering and back-pressure.
//! This folder knows no verbs.
//!
//! Output travels `staging` (per batch, no lock) → `outbox` (per connection) → socket.

mod backlog;
mod budget;
mod buffered;
mod close;
mod coalescing;
mod connection;
mod dialogue;
mod endpoint;
mod established;
mod frames;
mod idleness;
mod inbox;
mod listener;
mod memory;
mod offload;
mod outbox;
mod pacing;
mod polling;
mod scheduling;
mod staging;
mod stream;
mod tls;
mod traffic;
mod websocket;
mod workers;

pub(crate) use budget::Budget;
pub(crate) use close::CloseReason;
use connection::let_ready_tasks_run;
pub(crate) use connection::{Connection, Event, Unflushed};
pub(crate) use endpoint::Endpoint;
pub(crate) use established::{Established, HandshakeError};
pub(crate) use inbox::Consumed;
pub(crate) use listener::{Listener, tune};
pub(crate) use memory::{return_free_memory, usable_memory};
pub(crate) use offload::Offload;
pub(crate) use outbox::{Condition, Ending, Outbox};
pub(crate) use pacing::{OutputLimits, Pace};
pub(crate) use staging::{Output, Staging, first_line};
pub(crate) use stream::{Reader, Stream, Writer};
pub use tls::TlsError;
pub(crate) use tls::{Acceptor, CertificateNames, RouteTls};
pub(crate) use traffic::{GroupMeter, Meter, Traffic};
pub(crate) use websocket::Probation;
pub(crate) use workers::{Workers, start_thread};
