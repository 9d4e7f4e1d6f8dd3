//! Descriptions of a node at one moment, in the JSON that nats-server's tools expect.
//!
//! The HTTP endpoints, the metrics and the system account all show these same types. Their field
//! names and JSON types are an API. Nothing is gathered until somebody asks.

mod absent;
mod accounts;
mod connections;
mod format;
mod leaves;
mod load;
mod observer;
mod page;
mod process;
mod routes;
mod streams;
mod subscriptions;
mod tokens;
mod variables;

pub(crate) use self::accounts::AccountStats;
pub(crate) use self::connections::{ConnzOptions, State};
pub(crate) use self::format::{is_default, text};
pub(crate) use self::leaves::LeafzOptions;
pub(crate) use self::load::Load;
pub(crate) use self::observer::{BadOption, Health, Observer, Ports};
use self::observer::{Config, Stamp, no_such_account};
pub(crate) use self::subscriptions::SubszOptions;
pub(crate) use self::tokens::LoginRow;
