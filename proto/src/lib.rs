//! The NATS wire protocol: bytes to operations and back, for clients, servers and routes.

#![forbid(unsafe_code)]

mod client;
mod control;
mod encode;
mod error;
mod headers;
mod json;
mod line;
mod message;
mod parser;
mod route;
mod server;
mod subject;

pub use client::{Client, ClientOp};
pub use control::Control;
pub use encode::Encode;
pub use error::{ParseError, ProtocolError};
pub use headers::{HeaderError, Headers, HeadersBuf};
pub use json::{Connect, Info, JsonError, Secret, SubjectRules};
pub use message::Message;
pub use parser::{Limits, Parser, Side};
pub use route::{Groups, Route, RouteOp};
pub use server::{Server, ServerOp};
pub use subject::{Escaped, Filter, Subject, SubjectError, Word};
