//! A connection as two byte streams, whatever carries them.

use tokio::io::{AsyncRead, AsyncWrite};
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
