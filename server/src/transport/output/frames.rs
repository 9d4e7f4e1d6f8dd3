//! A run of whole frames on its way to one socket.

use std::mem;
use std::sync::Arc;

use midge_proto::Buffer;

use super::budget::Budget;
use super::payload::Payload;
use super::pool;

/// The most room that is initialised ahead of need.
const MAX_ROOM: usize = 16 << 10;

/// Copied bytes, with shared payloads spliced in between them.
#[derive(Default)]
pub(crate) struct Frames {
    /// Its first `filled` bytes count. The rest is room that is already initialised, which lets a
    /// frame be written with its position in a register.
    buffer: Vec<u8>,
    filled: usize,
    /// Each payload goes before the copied byte at its offset.
    spliced: Vec<(usize, Payload)>,
    spliced_len: usize,
}

impl Frames {
    pub(super) fn pooled() -> Self {
        Self { buffer: pool::take().unwrap_or_default(), ..Self::default() }
    }

    pub(super) fn recycle(self) {
        pool::put(self.buffer);
    }

    /// Bytes on the wire.
    pub(super) fn len(&self) -> usize {
        self.filled + self.spliced_len
    }

    /// Memory in use, apart from shared payloads, which are charged by themselves.
    pub(super) fn footprint(&self) -> usize {
        self.filled + size_of_val(&self.spliced[..])
    }

    /// The footprint, and the unused room beside it.
    pub(super) fn memory(&self) -> usize {
        self.buffer.capacity() + self.spliced.capacity() * size_of::<(usize, Payload)>()
    }

    /// Whether most of the buffer is unused, as a pooled one may be.
    pub(super) fn is_sparse(&self) -> bool {
        self.filled < self.buffer.capacity() / 2
    }

    /// Lets go of what a backlog should not keep: a pooled buffer that is mostly unused, and the
    /// read buffers that its payloads lie in.
    pub(super) fn prepare_to_wait(&mut self, budget: &Arc<Budget>) {
        self.charge_payloads(budget);
        if self.is_sparse() {
            let sparse = mem::take(self);
            self.absorb(sparse);
        }
    }

    pub(super) fn charge_payloads(&mut self, budget: &Arc<Budget>) {
        self.spliced.iter_mut().for_each(|(_, payload)| payload.charge(budget));
    }

    /// Drops the payloads that lie within the first `written` bytes, and returns their length.
    pub(super) fn drop_written_payloads(&mut self, written: usize) -> usize {
        let (mut dropped, mut seen) = (0, 0);
        self.spliced.retain(|(offset, payload)| {
            seen += payload.bytes().len();
            let is_written = offset + seen <= written;
            dropped = if is_written { seen } else { dropped };
            !is_written
        });
        self.spliced_len -= dropped;
        dropped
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

    fn make_room(&mut self, len: usize) {
        let end = self.filled + len;
        if self.buffer.len() < end {
            self.buffer.resize(end + end.min(MAX_ROOM), 0);
        }
    }

    pub(super) fn splice(&mut self, payload: Payload) {
        self.spliced_len += payload.bytes().len();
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
            [&self.copied()[mem::replace(&mut start, *offset)..*offset], payload.bytes()]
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
        frames.splice(bytes::Bytes::from_static(shared).into());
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

    #[test]
    fn dropping_written_payloads_leaves_the_unwritten_bytes_as_they_were() {
        for written in 0..8 {
            let mut joined = frames(b"a", b"BB", b"c");
            joined.absorb(frames(b"d", b"EE", b"f"));
            let dropped = joined.drop_written_payloads(written);
            assert_eq!(dropped, [0, 0, 0, 2, 2, 2, 2, 4][written]);
            let left = joined.slices().collect::<Vec<_>>().concat();
            assert_eq!(left[written - dropped..], b"aBBcdEEf"[written..]);
        }
    }
}
