//! Reads a connection's input into a buffer that all connections of a thread share.
//!
//! A connection keeps only what it could not use yet: normally the start of one frame.

use std::cell::RefCell;
use std::io;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::io::poll_read_buf;

use crate::transport::stream::{READ_BUFFER_SIZE, Reader};

/// A longer unfinished frame is completed in a buffer of its own instead of being copied back.
const MAX_CARRIED: usize = 64 << 10;

/// The most that is read while a login is being checked.
const MAX_READ_AHEAD: usize = 4 << 10;

thread_local! {
    static BUFFER: RefCell<BytesMut> = RefCell::default();
}

/// How far a session got with the input it was given.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Consumed {
    /// It used every whole frame. The one after has this length, if that is known yet.
    All { used: usize, next_frame_len: Option<usize> },
    /// It stopped early, and wants the rest again without another read.
    Part { used: usize },
}

pub(super) struct Inbox {
    reader: Box<dyn Reader>,
    /// Input that a session stopped short of.
    unread: Bytes,
    /// Whether `unread` is part of a larger buffer, which it keeps alive.
    pins_buffer: bool,
    /// The start of a frame, and that frame's length if known.
    partial: Vec<u8>,
    frame_len: usize,
}

impl Inbox {
    pub(super) fn new(reader: Box<dyn Reader>) -> Self {
        Self { reader, unread: Bytes::new(), pins_buffer: false, partial: Vec::new(), frame_len: 0 }
    }

    /// Memory held for input that has not been acted on.
    pub(super) fn held(&self) -> usize {
        let pinned = if self.pins_buffer { READ_BUFFER_SIZE } else { 0 };
        self.partial.capacity() + self.unread.len().max(pinned) + self.reader.held()
    }

    /// A number that changes when more of an unfinished frame arrives.
    pub(super) fn unfinished_len(&self) -> usize {
        self.partial.len() + self.reader.held()
    }

    /// Whether the session stopped short of the end of its input.
    pub(super) fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Copies unread input out of its read buffer, before a wait that may be long.
    pub(super) fn unpin(&mut self) {
        if mem::take(&mut self.pins_buffer) {
            self.unread = Bytes::copy_from_slice(&self.unread);
        }
    }

    /// Drops the input that it holds.
    pub(super) fn clear(&mut self) {
        (self.unread, self.pins_buffer, self.partial, self.frame_len) = Default::default();
    }

    /// The next input, starting at a frame boundary; `None` at the end of the stream.
    ///
    /// A throttled read is small, so that a connection which has to wait holds little meanwhile.
    pub(super) fn poll_input(
        &mut self,
        cx: &mut Context<'_>,
        is_throttled: bool,
    ) -> Poll<io::Result<Option<Bytes>>> {
        if self.has_unread() {
            self.pins_buffer = false;
            return Poll::Ready(Ok(Some(mem::take(&mut self.unread))));
        } else if self.partial.len() > MAX_CARRIED {
            return self.poll_large_frame(cx);
        }
        BUFFER.with_borrow_mut(|buffer| {
            buffer.clear();
            // This takes the old buffer back, unless a payload in it is still being sent.
            buffer.reserve(READ_BUFFER_SIZE);
            skip_to_mid_page(buffer);
            buffer.extend_from_slice(&self.partial);
            let mut room = buffer.limit(if is_throttled { MAX_CARRIED } else { READ_BUFFER_SIZE });
            if ready!(poll_read_buf(Pin::new(&mut self.reader), cx, &mut room))? == 0 {
                return Poll::Ready(Ok(None));
            }
            self.partial = Vec::new();
            Poll::Ready(Ok(Some(buffer.split().freeze())))
        })
    }

    /// Reads a little ahead of a session that has stopped early, to see whether the stream ends.
    pub(super) fn poll_hangup(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.partial.len() + self.unread.len() < MAX_READ_AHEAD {
            let mut more = Vec::with_capacity(MAX_READ_AHEAD);
            let Ok(1..) = ready!(poll_read_buf(Pin::new(&mut self.reader), cx, &mut more)) else {
                return Poll::Ready(());
            };
            self.unread = [&mem::take(&mut self.partial)[..], &self.unread, &more].concat().into();
        }
        Poll::Pending
    }

    fn poll_large_frame(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            self.grow_partial();
            if ready!(poll_read_buf(Pin::new(&mut self.reader), cx, &mut self.partial))? == 0 {
                return Poll::Ready(Ok(None));
            } else if self.partial.len() >= self.frame_len {
                return Poll::Ready(Ok(Some(mem::take(&mut self.partial).into())));
            }
        }
    }

    /// Makes room in proportion to what has arrived, never to what was only announced.
    fn grow_partial(&mut self) {
        let len = self.partial.len();
        if len == self.partial.capacity() {
            let missing = self.frame_len.checked_sub(len).filter(|&missing| missing > 0);
            self.partial.reserve_exact(missing.unwrap_or(MAX_CARRIED).min(4 * len));
        }
    }

    /// Keeps what the session did not use of `input`.
    pub(super) fn keep(&mut self, input: Bytes, consumed: Consumed) {
        match consumed {
            Consumed::All { used, next_frame_len } => {
                self.frame_len = next_frame_len.unwrap_or(0);
                self.partial = input[used..].to_vec();
            }
            // A short rest is copied, so that a waiting connection does not pin a whole buffer.
            Consumed::Part { used } if input.len() - used < MAX_CARRIED => {
                self.unread = Bytes::copy_from_slice(&input[used..]);
            }
            Consumed::Part { used } => {
                (self.unread, self.pins_buffer) = (input.slice(used..), true);
            }
        }
    }
}

/// The kernel copies from the starts of pages, and a large allocation begins 16 bytes into one.
/// On AMD's Zen 3, a copy to a place just past its source's in a page is 15 times slower.
fn skip_to_mid_page(buffer: &mut BytesMut) {
    const PAGE: usize = 4096;
    let skip = (PAGE / 2).wrapping_sub(buffer.as_ptr().addr()) % PAGE;
    buffer.resize(skip, 0);
    buffer.advance(skip);
}
