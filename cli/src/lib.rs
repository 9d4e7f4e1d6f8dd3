//! midge.
