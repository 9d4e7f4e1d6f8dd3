//! Room to read into, away from the start of a page, to which some processors copy slowly.

const SKEW: usize = 2048;

/// A buffer for large reads.
#[derive(Debug)]
pub struct ReadBuffer(Vec<u8>);

impl ReadBuffer {
    /// A buffer with `len` bytes of room.
    pub fn new(len: usize) -> Self {
        Self(vec![0; SKEW + len])
    }

    /// The bytes to read into.
    pub fn room(&mut self) -> &mut [u8] {
        &mut self.0[SKEW..]
    }
}
