//! The one way in which every command reaches a server.
//!
//! A [`Dialer`] turns a [`ServerUrl`] into a [`Link`]: a byte stream whose handshake is over.
//! The load generator drives links itself. Other commands use a client on top of one, which
//! parses, answers `PING`s and reconnects.

mod client;
mod credentials;
mod dial;
mod error;
mod owned;
mod requester;
mod server_url;
mod session;
mod target;
mod tls;
mod trace;
mod websocket;
mod wire;

pub(crate) use client::Client;
pub use credentials::Credentials;
pub(crate) use credentials::{decode_text, read_text};
pub use dial::{ConnectOptions, Dialer, Link, Stream, Transport};
pub(crate) use error::{ClientError, PublishError};
pub use error::{ConnectError, Unreachable};
pub(crate) use owned::OwnedMessage;
pub(crate) use requester::Requester;
pub use server_url::{ServerUrl, UrlError};
pub use target::Target;
pub use tls::TlsOptions;
