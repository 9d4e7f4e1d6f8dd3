//! Buffers that a thread lends to each stream for a turn, so that idle streams hold none.

use std::cell::Cell;

use midge_proto::HeadersBuf;

use crate::jetstream::output::Output;

const MAX_SPARE_BUFFERS: usize = 64;
const MAX_SPARE_CAPACITY: usize = 1 << 20;

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Scratch {
    pub output: Output,
    pub headers: HeadersBuf,
    /// For one subject or one small payload.
    pub text: Vec<u8>,
    spare: Vec<Vec<u8>>,
}

impl Scratch {
    /// After a panic the thread starts afresh, so no stream inherits another's output.
    pub fn lend<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        let mut scratch = SCRATCH.take().unwrap_or_default();
        let result = work(&mut scratch);
        scratch.output.clear();
        SCRATCH.set(Some(scratch));
        result
    }

    /// An empty buffer that may outlive the turn.
    pub fn take_buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_default()
    }

    pub fn return_buffer(&mut self, mut buffer: Vec<u8>) {
        if self.spare.len() < MAX_SPARE_BUFFERS && buffer.capacity() <= MAX_SPARE_CAPACITY {
            buffer.clear();
            self.spare.push(buffer);
        }
    }
}
