//! A connection as two byte streams, whatever carries them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

/// The most that is read at once. Large messages move about 1.5 times as fast as with a quarter of
/// this.
pub(super) const READ_BUFFER_SIZE: usize = 1 << 20;

/// The reader stays with the connection's task; the writer is used by any thread.
pub(crate) struct Stream {
    pub reader: Box<dyn Reader>,
    pub writer: Box<dyn Writer>,
}

impl Stream {
    /// Bare TCP.
    pub fn plain(socket: TcpStream) -> Self {
        let (reader, writer) = socket.into_split();
        Self { reader: Box::new(reader), writer: Box::new(writer) }
    }

    /// Writes `bytes` now, for a handshake that has no outbox yet.
    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes).await?;
        self.writer.flush().await
    }

    /// See [`read_line`].
    pub async fn read_line(&mut self, start: &mut Vec<u8>, limit: usize) -> io::Result<usize> {
        read_line(&mut self.reader, start, limit).await
    }

    /// Puts `bytes` back, to be read before anything else.
    pub fn unread(self, bytes: &[u8]) -> Self {
        if bytes.is_empty() {
            return self;
        }
        let reader = Prefixed { first: Bytes::copy_from_slice(bytes), rest: self.reader };
        Self { reader: Box::new(reader), writer: self.writer }
    }
}

/// Reads into `start` until that holds a whole line, and returns the line's length. It may read
/// past the line, but not past `limit`.
pub(crate) async fn read_line(
    reader: &mut (impl AsyncRead + Unpin),
    start: &mut Vec<u8>,
    limit: usize,
) -> io::Result<usize> {
    let mut limited = reader.take(limit as u64);
    loop {
        let searched = start.len();
        start.reserve(1024);
        if limited.read_buf(start).await? == 0 {
            return Err(io::Error::other("the peer hung up, or its first line is too long"));
        } else if let Some(end) = memchr::memchr(b'\n', &start[searched..]) {
            return Ok(searched + end + 1);
        }
    }
}

struct Prefixed {
    first: Bytes,
    rest: Box<dyn Reader>,
}

impl Reader for Prefixed {
    fn held(&self) -> usize {
        self.first.len() + self.rest.held()
    }
}

impl AsyncRead for Prefixed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.first.is_empty() {
            self.first = Bytes::new();
            return Pin::new(&mut self.rest).poll_read(cx, out);
        }
        let count = self.first.len().min(out.remaining());
        out.put_slice(&self.first[..count]);
        self.first.advance(count);
        Poll::Ready(Ok(()))
    }
}

/// The receiving half of a [`Stream`].
pub(crate) trait Reader: AsyncRead + Send + Unpin {
    /// Input that it has taken from the socket and not passed on, if that can be much.
    fn held(&self) -> usize {
        0
    }
}

impl Reader for OwnedReadHalf {}

/// The sending half of a [`Stream`].
pub(crate) trait Writer: AsyncWrite + Send + Unpin {
    /// Sets what the shutdown tells the peer, if the transport can say why it closes.
    fn set_close_code(&mut self, _code: u16, _reason: &str) {}

    /// The output that it holds by itself while the socket is full.
    fn buffer_size(&self) -> usize {
        0
    }
}

impl Writer for OwnedWriteHalf {}
