//! Operator mode's accounts: where their JWTs come from, and how they reach the broker.
//!
//! An account is loaded when a login or an import first needs it, and unloaded when nothing has
//! used it for a while. A token from any source is verified before it is stored. Files are read
//! and tokens verified on the control runtime's blocking threads.
//!
//! | Module | Job |
//! |---|---|
//! | `handle` | [`Resolver`]: logins' entry point, lookups and upkeep |
//! | `admin` | Pushes, deletions, and what other nodes ask for and send |
//! | `loaded`, `slot`, `linker` | The accounts in memory, their connections and their imports |
//! | `store`, `folder`, `http`, `peers` | Where tokens are kept, and where missing ones are found |
//! | `account`, `sharing` | One token as a [`config::Account`](crate::config::Account) |

mod account;
mod admin;
mod folder;
mod handle;
mod http;
mod linker;
mod loaded;
mod peers;
mod sharing;
mod slot;
mod store;

pub(crate) use account::AccountJwt;
pub(crate) use admin::{Admin, Rejection};
pub(crate) use handle::{Resolver, Unresolved};
pub(crate) use loaded::AccountHost;
pub(crate) use slot::{Membership, Revision};
