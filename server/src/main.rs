//! midge.

fn main() {}
