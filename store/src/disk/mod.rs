//! All access to storage: the traits, the file system, and a simulation for tests.

mod real;
mod sim;
mod traits;

pub(crate) use real::RealDisk;
pub use real::free_space;
pub use sim::SimDisk;
pub use traits::{Disk, DiskFile};
