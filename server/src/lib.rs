//! midge.

pub mod config;
