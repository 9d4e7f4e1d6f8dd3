//! The one way in which every command reaches a server.
//!
//! A [`Dialer`] turns a [`ServerUrl`] into a [`Link`]: a byte stream whose handshake is over.

mod credentials;
mod dial;
mod error;
mod server_url;
mod tls;
mod trace;
mod websocket;

pub use credentials::Credentials;
pub use dial::{ConnectOptions, Dialer, Link, Stream, Transport};
pub use error::ConnectError;
pub use server_url::{ServerUrl, UrlError};
pub use tls::TlsOptions;
