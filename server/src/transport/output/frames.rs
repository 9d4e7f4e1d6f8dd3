//! A run of whole frames on its way to one socket, and the pool that recycles their buffers.

use std::cell::RefCell;
use std::mem;
use std::ops::Range;

use bytes::Bytes;
use midge_proto::Buffer;

/// What one thread keeps for reuse: enough for the largest batch, so that it faults in no pages.
const POOL_BYTES: usize = 24 << 20;
const POOL_BUFFERS: usize = 1024;

/// The most room that is initialised ahead of need.
const MAX_ROOM: usize = 16 << 10;

#[derive(Default)]
struct Pool {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

/// Frees the buffers that this thread keeps for reuse, and returns their size.
pub(in crate::transport) fn release_pool() -> usize {
    POOL.take().bytes
}

/// Copied bytes, with shared payloads spliced in between them.
#[derive(Default)]
pub(crate) struct Frames {
    /// Its first `filled` bytes count. The rest is room that is already initialised, which lets a
    /// frame be written with its position in a register.
    buffer: Vec<u8>,
    filled: usize,
    /// Each payload goes before the copied byte at its offset.
    spliced: Vec<(usize, Bytes)>,
    spliced_len: usize,
}

impl Frames {
    pub(super) fn pooled() -> Self {
        let buffer = POOL.with_borrow_mut(|pool| {
            pool.buffers.pop().inspect(|buffer| pool.bytes -= buffer.capacity())
        });
        Self { buffer: buffer.unwrap_or_default(), ..Self::default() }
    }

    pub(super) fn recycle(self) {
        POOL.with_borrow_mut(|pool| {
            let bytes = pool.bytes + self.buffer.capacity();
            if bytes <= POOL_BYTES && pool.buffers.len() < POOL_BUFFERS {
                pool.bytes = bytes;
                pool.buffers.push(self.buffer);
            }
        });
    }

    /// Bytes on the wire.
    pub(super) fn len(&self) -> usize {
        self.filled + self.spliced_len
    }

    /// Memory held, apart from shared payloads, which account for themselves.
    pub(super) fn footprint(&self) -> usize {
        self.filled + self.spliced.len() * size_of::<(usize, Bytes)>()
    }

    /// Whether most of the buffer is unused, as a pooled one may be.
    pub(super) fn is_sparse(&self) -> bool {
        self.filled < self.buffer.capacity() / 2
    }

    /// If it is sparse, moves to a buffer of its own size and recycles the other.
    pub(super) fn compact(&mut self) {
        if self.is_sparse() {
            let sparse = mem::take(self);
            self.absorb(sparse);
        }
    }

    pub(super) fn copied(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// The room that is left. What is written there counts once [`Frames::advance`] says so.
    #[inline(always)]
    pub(super) fn window(&mut self) -> Window<'_> {
        Window { room: self.buffer.get_mut(self.filled..).unwrap_or_default(), len: 0 }
    }

    #[inline(always)]
    pub(super) fn advance(&mut self, len: usize) {
        self.filled += len;
    }

    /// For each of `tails`, which have `tails_len` bytes in all, appends the earlier bytes at
    /// `head` and then that tail.
    pub(super) fn repeat(&mut self, head: Range<usize>, tails: &[&[u8]], tails_len: usize) {
        let len = head.len() * tails.len() + tails_len;
        self.make_room(len);
        let (earlier, room) = self.buffer.split_at_mut(self.filled);
        let (head, mut window) = (&earlier[head], Window { room, len: 0 });
        for tail in tails {
            window.put(head);
            window.put(tail);
        }
        self.filled += len;
    }

    fn make_room(&mut self, len: usize) {
        let end = self.filled + len;
        if self.buffer.len() < end {
            self.buffer.resize(end + end.min(MAX_ROOM), 0);
        }
    }

    pub(super) fn splice(&mut self, payload: Bytes) {
        self.spliced_len += payload.len();
        self.spliced.push((self.filled, payload));
    }

    /// Copies `other` onto the end and recycles it.
    pub(super) fn absorb(&mut self, mut other: Self) {
        let base = self.filled;
        let spliced = mem::take(&mut other.spliced);
        self.spliced.extend(spliced.into_iter().map(|(offset, payload)| (base + offset, payload)));
        self.spliced_len += other.spliced_len;
        self.buffer.truncate(self.filled);
        self.buffer.extend_from_slice(other.copied());
        self.filled = self.buffer.len();
        other.recycle();
    }

    /// The bytes in wire order.
    pub(super) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        let tail_start = self.spliced.last().map_or(0, |&(offset, _)| offset);
        let pairs = self.spliced.iter().flat_map(move |(offset, payload)| {
            [&self.copied()[mem::replace(&mut start, *offset)..*offset], &payload[..]]
        });
        pairs.chain([&self.copied()[tail_start..]])
    }
}

impl Buffer for Frames {
    fn put(&mut self, bytes: &[u8]) {
        self.make_room(bytes.len());
        self.window().put(bytes);
        self.filled += bytes.len();
    }
}

/// Room that cannot grow. What does not fit is skipped but counted, so one check at the end does.
pub(super) struct Window<'a> {
    room: &'a mut [u8],
    len: usize,
}

impl Window<'_> {
    /// How much was written, if it all fitted.
    #[inline(always)]
    pub(super) fn written(&self) -> Option<usize> {
        (self.len <= self.room.len()).then_some(self.len)
    }
}

impl Buffer for Window<'_> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        let end = self.len + bytes.len();
        if let Some(place) = self.room.get_mut(self.len..end) {
            copy(place, bytes);
        }
        self.len = end;
    }
}

/// Subjects and sids are so short that a call to `memcpy` costs more than the copying.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let tail = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[tail..][..N].copy_from_slice(&from[tail..][..N]);
    }
    match from.len() {
        33.. => to.copy_from_slice(from),
        16.. => both_ends::<16>(to, from),
        8.. => both_ends::<8>(to, from),
        4.. => both_ends::<4>(to, from),
        2.. => both_ends::<2>(to, from),
        1 => to[0] = from[0],
        0 => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(before: &[u8], shared: &'static [u8], after: &[u8]) -> Frames {
        let mut frames = Frames::pooled();
        frames.put(before);
        frames.splice(Bytes::from_static(shared));
        frames.put(after);
        frames
    }

    #[test]
    fn a_window_takes_every_length_that_fits_and_reports_the_rest() {
        let bytes: Vec<u8> = (1..=50).collect();
        for len in 0..bytes.len() {
            let mut room = [0; 40];
            let mut window = Window { room: &mut room, len: 0 };
            window.put(&bytes[..len]);
            assert_eq!(window.written(), Some(len).filter(|&len| len <= 40));
            assert!(len > 40 || room[..len] == bytes[..len]);
        }
    }

    #[test]
    fn shared_payloads_keep_their_place_when_runs_are_joined() {
        let mut joined = frames(b"a", b"BB", b"c");
        joined.absorb(frames(b"d", b"EE", b"f"));
        assert_eq!(joined.slices().collect::<Vec<_>>().concat(), b"aBBcdEEf");
        assert_eq!(joined.len(), 8);
    }
}
