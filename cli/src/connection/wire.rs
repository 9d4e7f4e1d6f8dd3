//! The buffers on either side of a stream, and the moving of bytes through it.
//!
//! Reading and writing go on together: a client that only wrote would never see the `-ERR` or
//! `PING` that the server sent meanwhile.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use midge_proto::{Encode, ParseError, Parser, Server, ServerOp};
use tokio::io::AsyncWrite;
use tokio_util::io::poll_read_buf;

use super::Stream;

const READ_SIZE: usize = 256 << 10;

/// Bytes from the server.
#[derive(Default)]
pub(super) struct Incoming {
    bytes: BytesMut,
    parsed: usize,
    parser: Parser<Server>,
}

impl Incoming {
    pub(super) fn new(bytes: BytesMut) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// Offers operations to `select` until it takes one, or the complete ones run out.
    #[inline]
    pub(super) fn find_map<'a, T, E: From<ParseError>>(
        &'a mut self,
        mut select: impl FnMut(ServerOp<'a>) -> Result<Option<T>, E>,
    ) -> Result<Option<T>, E> {
        while let Some((op, len)) = self.parser.parse(&self.bytes[self.parsed..])? {
            self.parsed += len;
            if let Some(found) = select(op)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub(super) fn poll_fill(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        self.bytes.advance(std::mem::take(&mut self.parsed));
        self.bytes.reserve(READ_SIZE);
        Poll::Ready(match ready!(poll_read_buf(Pin::new(stream), cx, &mut self.bytes))? {
            0 => Err(io::Error::other("the server closed the connection")),
            _ => Ok(()),
        })
    }
}

/// Bytes for the server.
#[derive(Default)]
pub(super) struct Outgoing {
    bytes: Vec<u8>,
    written: usize,
}

impl Outgoing {
    #[inline]
    pub(super) fn push(&mut self, op: impl Encode) {
        op.encode(&mut self.bytes);
    }

    /// Moves all of `later`, of which nothing has been written, behind these bytes.
    pub(super) fn append(&mut self, mut later: Self) {
        self.bytes.append(&mut later.bytes);
    }

    /// Bytes pushed since the buffer was last flushed in full.
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// How many of those the stream has taken.
    pub(super) fn written(&self) -> usize {
        self.written
    }

    pub(super) fn poll_drain(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while self.written < self.bytes.len() {
            match ready!(Pin::new(&mut *stream).poll_write(cx, &self.bytes[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len => self.written += len,
            }
        }
        ready!(Pin::new(stream).poll_flush(cx))?;
        self.bytes.clear();
        self.written = 0;
        Poll::Ready(Ok(()))
    }
}
