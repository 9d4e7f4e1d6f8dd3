//! Tests of the public interface.

mod matching;
mod memory;
mod model;
mod properties;
