//! The queue inside an outbox, and the writing of it. No locks or limits here.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;

use super::budget::Budget;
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
    memory: usize,
}

impl Backlog {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Memory held, apart from shared payloads.
    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    /// All bytes, the written part of the first run included.
    pub(super) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.runs.iter().flat_map(Frames::slices)
    }

    /// Frames that will have to wait come with the budget to charge them to.
    pub(super) fn push(&mut self, mut frames: Frames, waiting: Option<&Arc<Budget>>) {
        self.len += frames.len();
        match self.runs.back_mut() {
            Some(last) if last.footprint() + frames.footprint() < JOIN_BELOW => {
                waiting.into_iter().for_each(|budget| frames.charge_payloads(budget));
                self.memory -= last.memory();
                last.absorb(frames);
                self.memory += last.memory();
            }
            _ => {
                waiting.into_iter().for_each(|budget| frames.prepare_to_wait(budget));
                self.memory += frames.memory();
                self.runs.push_back(frames);
            }
        }
    }

    /// Moves all of `later`, none of which is written yet, onto the end.
    pub(super) fn append(&mut self, later: Self) {
        later.runs.into_iter().for_each(|frames| self.push(frames, None));
    }

    /// For runs that were expected to be written at once, and now have to wait.
    pub(super) fn prepare_to_wait(&mut self, budget: &Arc<Budget>) {
        if let Some(first) = self.runs.front_mut() {
            self.offset -= first.drop_written_payloads(self.offset);
        }
        self.runs.iter_mut().for_each(|frames| frames.prepare_to_wait(budget));
        self.memory = self.runs.iter().map(Frames::memory).sum();
    }

    /// Keeps only the rest of a run that is partly written, and so ends where a frame does.
    pub(super) fn into_started_run(mut self) -> Self {
        let Some(first) = self.runs.pop_front().filter(|_| self.offset > 0) else {
            return Self::default();
        };
        let (offset, len, memory) = (self.offset, first.len() - self.offset, first.memory());
        Self { runs: [first].into(), offset, len, memory }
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
            for slice in self.slices() {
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
            self.memory -= done.memory();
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
    use crate::transport::output::pool;

    fn short_run_in_a_large_buffer() -> Frames {
        pool::put(vec![0; 1 << 20]);
        let mut frames = Frames::pooled();
        frames.put(b"PING\r\n");
        assert!(frames.is_sparse());
        frames
    }

    #[test]
    fn a_run_that_has_to_wait_gives_up_its_pooled_buffer() {
        let budget = Budget::new(usize::MAX);
        pool::charge_to(&budget);
        let (mut known, mut surprised) = (Backlog::default(), Backlog::default());
        known.push(short_run_in_a_large_buffer(), Some(&budget));
        surprised.push(short_run_in_a_large_buffer(), None);
        surprised.prepare_to_wait(&budget);
        for backlog in [known, surprised] {
            assert!(backlog.memory() < 100);
            assert_eq!(backlog.slices().collect::<Vec<_>>(), [b"PING\r\n"]);
        }
    }
}
