#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod matches;
mod members;
mod sets;
mod slab;
mod sublist;
mod table;
mod text;
mod tokens;
mod trie;

pub use matches::{Matches, SetId};
pub use midge_proto::{Filter, Subject, SubjectError, Word};
pub use sublist::{Key, Set, Sublist};
