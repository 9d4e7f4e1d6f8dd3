//! What a node is to do, as one [`Options`] value, and how flags and files become that value.

mod mapping;
mod options;
mod transform;

pub use mapping::{Destination, Mapped, Mapping};
pub use options::*;
pub use transform::{Transform, TransformError};
