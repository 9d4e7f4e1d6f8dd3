//! The queue inside an outbox, and the writing of it. No locks or limits here.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;

use super::frames::Frames;
use crate::transport::stream::Writer;

/// Runs shorter than this are joined, so that a backlog of tiny ones stays compact.
const JOIN_BELOW: usize = 64 << 10;

/// The most slices offered to one system call.
const MAX_SLICES: usize = 256;

/// The most bytes written in one go, so that a deep backlog does not monopolise its thread.
const MAX_TURN: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Backlog {
    runs: VecDeque<Frames>,
    /// Bytes of the first run that are already written.
    offset: usize,
    len: usize,
    footprint: usize,
}

impl Backlog {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn footprint(&self) -> usize {
        self.footprint
    }

    /// If the frames `will_wait`, they are made to hold little more memory than they are charged for.
    pub(super) fn push(&mut self, frames: Frames, will_wait: bool) {
        self.len += frames.len();
        self.footprint += frames.footprint();
        match self.runs.back_mut() {
            Some(last) if last.footprint() + frames.footprint() < JOIN_BELOW => last.absorb(frames),
            _ if will_wait => self.runs.push_back_mut(frames).compact(),
            _ => self.runs.push_back(frames),
        }
    }

    /// Moves all of `later`, none of which is written yet, onto the end.
    pub(super) fn append(&mut self, later: Self, will_wait: bool) {
        later.runs.into_iter().for_each(|frames| self.push(frames, will_wait));
    }

    /// For runs that were expected to be written at once, and now have to wait.
    pub(super) fn compact(&mut self) {
        self.runs.iter_mut().for_each(Frames::compact);
    }

    /// Writes until all is out, the writer blocks, or the turn is used up.
    pub(super) fn poll_write(
        &mut self,
        mut writer: Pin<&mut dyn Writer>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let stop_at = self.len.saturating_sub(MAX_TURN);
        while self.len > stop_at {
            let mut slices = SmallVec::<[IoSlice<'_>; 16]>::new();
            let mut skip = self.offset;
            for slice in self.runs.iter().flat_map(Frames::slices) {
                if skip < slice.len() {
                    slices.push(IoSlice::new(&slice[skip..]));
                }
                skip = skip.saturating_sub(slice.len());
                if slices.len() == MAX_SLICES {
                    break;
                }
            }
            let written = ready!(match &slices[..] {
                [only] => writer.as_mut().poll_write(cx, only),
                several => writer.as_mut().poll_write_vectored(cx, several),
            })?;
            drop(slices);
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.advance(written);
        }
        writer.poll_flush(cx)
    }

    fn advance(&mut self, written: usize) {
        self.len -= written;
        self.offset += written;
        while let Some(done) = self.runs.pop_front_if(|first| first.len() <= self.offset) {
            self.offset -= done.len();
            self.footprint -= done.footprint();
            done.recycle();
        }
        if self.runs.is_empty() {
            self.runs.shrink_to(4);
        }
    }
}

#[cfg(test)]
mod tests {
    use midge_proto::Buffer;

    use super::*;

    fn short_run_in_a_large_buffer() -> Frames {
        let mut large = Frames::pooled();
        large.put(&[0; 1 << 20]);
        large.recycle();
        let mut frames = Frames::pooled();
        frames.put(b"PING\r\n");
        assert!(frames.is_sparse());
        frames
    }

    #[test]
    fn a_run_that_has_to_wait_gives_up_its_pooled_buffer() {
        let (mut known, mut surprised) = (Backlog::default(), Backlog::default());
        known.push(short_run_in_a_large_buffer(), true);
        surprised.push(short_run_in_a_large_buffer(), false);
        surprised.compact();
        for Backlog { runs, .. } in [known, surprised] {
            assert!(!runs[0].is_sparse());
            assert_eq!(runs[0].copied(), b"PING\r\n");
        }
    }
}
