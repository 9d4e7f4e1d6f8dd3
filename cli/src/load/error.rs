//! Why a load could not run, or does not count.

use std::io;

use midge_proto::{ParseError, SubjectError};

use crate::connection::ConnectError;

/// A failure of a load. `Display` is one line.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// A client could not connect.
    #[error("cannot connect to {server}: {reason}")]
    Connect {
        /// The URL, without credentials.
        server: String,
        /// What went wrong.
        reason: ConnectError,
    },
    /// A connection broke.
    #[error("lost the connection: {0}")]
    Io(#[from] io::Error),
    /// The server hung up.
    #[error("the server closed a connection")]
    Closed,
    /// The server sent `-ERR`. The text is escaped.
    #[error("the server refused: {0}")]
    Refused(String),
    /// The server broke the protocol.
    #[error("the server sent a bad frame: {0}")]
    Garbled(#[from] ParseError),
    /// The load's subject cannot be subscribed to.
    #[error("invalid subject: {0}")]
    Subject(#[from] SubjectError),
    /// The load's messages are too large for the server.
    #[error("a message of {size} bytes exceeds the server's maximum payload of {limit}")]
    TooLarge {
        /// Headers plus payload.
        size: usize,
        /// The server's `max_payload`.
        limit: usize,
    },
    /// A probe never got from one node to the other.
    #[error("messages do not get from one server to the other: are they in one cluster?")]
    Disjoint,
    /// The server found nobody to answer a request.
    #[error("no responders")]
    NoResponders,
    /// The server stopped reading or answering.
    #[error("the server stopped responding")]
    Stalled,
    /// Messages are missing.
    #[error("{missing} of {expected} messages did not arrive")]
    Lost {
        /// How many.
        missing: u64,
        /// How many should have arrived.
        expected: u64,
    },
    /// Messages were duplicated, or somebody else uses the subject.
    #[error("{surplus} messages arrived beyond the {expected} expected")]
    Surplus {
        /// How many.
        surplus: u64,
        /// How many should have arrived.
        expected: u64,
    },
    /// The count is right, but the sizes are not.
    #[error("messages arrived with other sizes than they were sent with")]
    Resized,
}
