//! What a node is to do, as one [`Options`] value, and how flags and files become that value.
//!
//! `syntax` turns a file into a tree of values, `flags` lays the command line over that tree,
//! `keys` reads it through one table for each kind of block, and `validate` checks the whole.

mod error;
mod expiry;
mod flags;
mod keys;
mod mapping;
mod options;
mod source;
mod syntax;
mod transform;
mod validate;
mod validate_leaves;
mod validate_tokens;

pub use error::ConfigError;
use error::Result;
#[doc(hidden)]
pub use flags::Command;
pub(crate) use keys::{AccountHashes, resolve_leaf_hashes};
#[doc(hidden)]
pub use mapping::Mapped;
pub use mapping::{Destination, Mapping};
pub use options::*;
pub use source::Source;
pub use transform::{Transform, TransformError};
