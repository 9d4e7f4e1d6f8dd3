// The README's examples use the codec.
#![cfg_attr(feature = "codec", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "codec"), doc = env!("CARGO_PKG_DESCRIPTION"))]
#![forbid(unsafe_code)]

mod client;
#[cfg(feature = "codec")]
mod codec;
mod control;
mod cursor;
mod encode;
mod error;
mod escape;
mod headers;
mod json;
mod leaf;
mod message;
mod parser;
mod route;
mod server;
mod subject;
mod wildcard;

pub use client::{Client, ClientOp};
#[cfg(feature = "codec")]
pub use codec::{Codec, CodecError, Frame};
pub use control::Control;
pub use encode::{Buffer, Encode};
pub use error::{ParseError, ProtocolError};
pub use escape::{Escaped, Printable};
pub use headers::{HeaderError, Headers, HeadersBuf};
pub use json::{Connect, Info, JsonError, Secret, SubjectRules};
pub use leaf::{Leaf, LeafOp};
pub use message::Message;
pub use parser::{Limits, Parser, Side};
pub use route::{Groups, LeafWithdrawal, Route, RouteOp, WithdrawnInterest};
pub use server::{Server, ServerOp};
pub use subject::{Filter, Subject, SubjectError, Word};
