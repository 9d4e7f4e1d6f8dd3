//! The nats-server config syntax: text in, a tree of [`Value`]s out.
//!
//! Includes and variables are resolved here. Scalars stay text, since only their key can tell
//! whether `2m` is a size or a duration, and `007` a number or a password.

mod digest;
mod load;
mod parser;
mod span;
mod tokens;
mod value;

pub(super) use digest::digest;
pub(super) use load::{Access, Load};
pub(super) use parser::{parse_file, parse_text};
pub(super) use span::Span;
pub(super) use value::{Entry, Kind, Value, is_secret_key};
