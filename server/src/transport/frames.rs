//! A run of whole frames on its way to one socket, and the pool that recycles their buffers.

use std::cell::RefCell;
use std::mem;

use bytes::Bytes;

/// What one thread keeps for reuse: enough for the largest batch, so that it faults in no pages.
const POOL_BYTES: usize = 24 << 20;
const POOL_BUFFERS: usize = 1024;

#[derive(Default)]
struct Pool {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

/// Frees the buffers that this thread keeps for reuse, and returns their size.
pub(super) fn release_pool() -> usize {
    POOL.take().bytes
}

/// Copied bytes, with shared payloads spliced in between them.
#[derive(Default)]
pub(crate) struct Frames {
    pub(super) copied: Vec<u8>,
    /// Each payload goes before the copied byte at its offset.
    spliced: Vec<(usize, Bytes)>,
    spliced_len: usize,
}

impl Frames {
    pub(super) fn pooled() -> Self {
        let copied = POOL.with_borrow_mut(|pool| {
            pool.buffers.pop().inspect(|buffer| pool.bytes -= buffer.capacity())
        });
        Self { copied: copied.unwrap_or_default(), ..Self::default() }
    }

    pub(super) fn recycle(mut self) {
        self.copied.clear();
        POOL.with_borrow_mut(|pool| {
            let bytes = pool.bytes + self.copied.capacity();
            if bytes <= POOL_BYTES && pool.buffers.len() < POOL_BUFFERS {
                pool.bytes = bytes;
                pool.buffers.push(self.copied);
            }
        });
    }

    /// Bytes on the wire.
    pub(super) fn len(&self) -> usize {
        self.copied.len() + self.spliced_len
    }

    /// Memory held, apart from shared payloads, which account for themselves.
    pub(super) fn footprint(&self) -> usize {
        self.copied.len() + self.spliced.len() * size_of::<(usize, Bytes)>()
    }

    /// Whether most of the buffer is unused, as a pooled one may be.
    pub(super) fn is_sparse(&self) -> bool {
        self.copied.len() < self.copied.capacity() / 2
    }

    pub(super) fn splice(&mut self, payload: Bytes) {
        self.spliced_len += payload.len();
        self.spliced.push((self.copied.len(), payload));
    }

    /// Copies `other` onto the end and recycles it.
    pub(super) fn absorb(&mut self, mut other: Self) {
        let base = self.copied.len();
        let spliced = mem::take(&mut other.spliced);
        self.spliced.extend(spliced.into_iter().map(|(offset, payload)| (base + offset, payload)));
        self.spliced_len += other.spliced_len;
        self.copied.extend_from_slice(&other.copied);
        other.recycle();
    }

    /// The bytes in wire order.
    pub(super) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        let tail_start = self.spliced.last().map_or(0, |&(offset, _)| offset);
        let pairs = self.spliced.iter().flat_map(move |(offset, payload)| {
            [&self.copied[mem::replace(&mut start, *offset)..*offset], &payload[..]]
        });
        pairs.chain([&self.copied[tail_start..]])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(before: &[u8], shared: &'static [u8], after: &[u8]) -> Frames {
        let mut frames = Frames::pooled();
        frames.copied.extend(before);
        frames.splice(Bytes::from_static(shared));
        frames.copied.extend(after);
        frames
    }

    #[test]
    fn shared_payloads_keep_their_place_when_runs_are_joined() {
        let mut joined = frames(b"a", b"BB", b"c");
        joined.absorb(frames(b"d", b"EE", b"f"));
        assert_eq!(joined.slices().collect::<Vec<_>>().concat(), b"aBBcdEEf");
        assert_eq!(joined.len(), 8);
    }
}
