//! Large reads for layers that work in small pieces.
//!
//! TLS and WebSocket decoders ask the socket for a few kilobytes and yield one record or frame
//! at a time. [`BufferedSocket`] goes beneath them to save system calls, and [`Gather`] above
//! them so that the session still sees one batch per read.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::handshake_memory::HandshakeMemory;
use super::stream::Reader;

const READ_SIZE: usize = 64 * 1024;

/// A socket with a read buffer that, unlike `BufReader`'s, exists only while it holds input.
#[derive(Debug)]
pub(crate) struct BufferedSocket {
    socket: TcpStream,
    unread: BytesMut,
    /// Is charged for all input, while there is a handshake.
    handshake: Weak<HandshakeMemory>,
}

impl From<TcpStream> for BufferedSocket {
    fn from(socket: TcpStream) -> Self {
        Self { socket, unread: BytesMut::new(), handshake: Weak::new() }
    }
}

impl BufferedSocket {
    pub(super) fn charging(self, handshake: &Arc<HandshakeMemory>) -> Self {
        Self { handshake: Arc::downgrade(handshake), ..self }
    }
}

impl AsyncBufRead for BufferedSocket {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        if this.unread.is_empty() {
            ready!(this.socket.poll_read_ready(cx))?;
            let mut input = BytesMut::with_capacity(READ_SIZE);
            ready!(pin!(this.socket.read_buf(&mut input)).poll(cx))?;
            if let Some(handshake) = this.handshake.upgrade() {
                handshake.add(input.len());
            }
            this.unread = input;
        }
        Poll::Ready(Ok(&this.unread))
    }

    fn consume(mut self: Pin<&mut Self>, count: usize) {
        self.unread.advance(count);
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
    }
}

impl AsyncRead for BufferedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty()
            && out.remaining() >= READ_SIZE
            && self.handshake.strong_count() == 0
        {
            return Pin::new(&mut self.socket).poll_read(cx, out);
        }
        let input = ready!(self.as_mut().poll_fill_buf(cx))?;
        let count = input.len().min(out.remaining());
        out.put_slice(&input[..count]);
        self.consume(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for BufferedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

/// Repeats a read until the buffer is full or nothing more is ready.
#[derive(Debug)]
pub(super) struct Gather<R> {
    reader: R,
    /// An error that came behind good input, and is due once that has been handled.
    failure: Option<io::Error>,
}

impl<R> Gather<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, failure: None }
    }
}

impl<R: Reader> Reader for Gather<R> {
    fn held(&self) -> usize {
        self.reader.held()
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Gather<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = out.remaining();
        while self.failure.is_none() && out.remaining() > 0 {
            let before = out.remaining();
            match Pin::new(&mut self.reader).poll_read(cx, out) {
                Poll::Pending if before == room => return Poll::Pending,
                Poll::Ready(Ok(())) if out.remaining() < before => {}
                Poll::Pending | Poll::Ready(Ok(())) => break,
                // Clients seldom end TLS politely, and the protocol itself shows a truncation.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                Poll::Ready(Err(error)) => self.failure = Some(error),
            }
        }
        let is_empty = out.remaining() == room;
        Poll::Ready(self.failure.take_if(|_| is_empty).map_or(Ok(()), Err))
    }
}
