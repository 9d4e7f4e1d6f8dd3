//! A byte stream compressed with S2, in Snappy's framing.
//!
//! A chunk is a type byte, three bytes of length, a masked CRC-32C of the plain data, and the data.
//! The framing is done here because `minlz`'s streams block. Neither half keeps a buffer while it
//! is idle, and a chunk is bounded before it is read or decoded.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::buffered::Gather;
use super::stream::{Reader, Stream, Writer};
use crate::config::CompressionLevel;

const STREAM_START: &[u8] = b"\xff\x06\x00\x00S2sTwO";

const COMPRESSED: u8 = 0;
const STORED: u8 = 1;
/// Chunks from this type on, such as the start of the stream, carry no data.
const FIRST_SKIPPABLE: u8 = 0x80;

const HEADER_LEN: usize = 4;
const CHECKSUM_LEN: usize = 4;

/// The most that a peer's chunk may hold, and the most before the peer has authenticated.
const MAX_BLOCK: usize = 4 << 20;
const MAX_EARLY_BLOCK: usize = 64 << 10;

/// The size of reads and of this end's chunks. The allocator would map a larger buffer afresh.
const PIECE: usize = 120 << 10;

/// Steers a compressed stream from outside.
pub(crate) struct S2Control {
    level: AtomicU8,
    is_authenticated: AtomicBool,
}

impl S2Control {
    pub fn level(&self) -> CompressionLevel {
        CompressionLevel::ALL[usize::from(self.level.load(Relaxed))]
    }

    pub fn set_level(&self, level: CompressionLevel) {
        self.level.store(level as u8, Relaxed);
    }

    /// Lets the peer send chunks of the full size.
    pub fn lift_pre_auth_limit(&self) {
        self.is_authenticated.store(true, Relaxed);
    }

    fn max_block(&self) -> usize {
        if self.is_authenticated.load(Relaxed) { MAX_BLOCK } else { MAX_EARLY_BLOCK }
    }
}

/// Compresses `stream` from its next byte on, in both directions.
pub(crate) fn compress(stream: Stream, level: CompressionLevel) -> (Stream, Arc<S2Control>) {
    let control =
        Arc::new(S2Control { level: (level as u8).into(), is_authenticated: false.into() });
    let (raw, plain) = Default::default();
    let reader = S2Reader { inner: stream.reader, control: control.clone(), raw, plain };
    let unsent = Bytes::from_static(STREAM_START);
    let writer = S2Writer { inner: stream.writer, control: control.clone(), unsent };
    (Stream { reader: Box::new(Gather::new(reader)), writer: Box::new(writer) }, control)
}

fn checksum(data: &[u8]) -> u32 {
    crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8)
}

fn invalid(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

struct S2Reader {
    inner: Box<dyn Reader>,
    control: Arc<S2Control>,
    raw: BytesMut,
    plain: Bytes,
}

impl S2Reader {
    /// The data of the next chunk, if all of it has arrived.
    fn take_chunk(&mut self) -> io::Result<Option<Bytes>> {
        let Some(&[kind, low, middle, high]) = self.raw.first_chunk() else { return Ok(None) };
        let (len, max) =
            (u32::from_le_bytes([low, middle, high, 0]) as usize, self.control.max_block());
        // Data that does not compress grows a little.
        if len > max + max / 64 || (STORED + 1..FIRST_SKIPPABLE).contains(&kind) {
            return Err(invalid("an S2 chunk is too large, or of an unknown type"));
        } else if self.raw.len() < HEADER_LEN + len {
            return Ok(None);
        }
        let mut data = self.raw.split_to(HEADER_LEN + len).freeze().slice(HEADER_LEN..);
        if kind >= FIRST_SKIPPABLE {
            return Ok(Some(Bytes::new()));
        }
        let expected = data.try_get_u32_le().map_err(invalid)?;
        if kind == COMPRESSED {
            if minlz::decode_len(&data).map_err(invalid)?.0 > max {
                return Err(invalid("an S2 block is too large"));
            }
            data = minlz::decode(&data).map_err(invalid)?.into();
        }
        if checksum(&data) == expected { Ok(Some(data)) } else { Err(invalid("bad S2 checksum")) }
    }
}

impl Reader for S2Reader {
    fn held(&self) -> usize {
        self.inner.held() + self.raw.len() + self.plain.len()
    }
}

impl AsyncRead for S2Reader {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, mut reads) = (self.get_mut(), 0);
        while this.plain.is_empty() {
            this.plain = Bytes::new();
            if let Some(data) = this.take_chunk()? {
                this.plain = data;
                continue;
            }
            // A peer that sends only empty chunks must not keep the thread.
            reads += 1;
            if reads > 4 {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            this.raw.reserve(PIECE.saturating_sub(this.raw.len()).max(PIECE / 2));
            let read = pin!(this.inner.read_buf(&mut this.raw)).poll(cx);
            if read.is_pending() && this.raw.len() < PIECE / 2 {
                this.raw = BytesMut::from(&this.raw[..]);
            }
            if ready!(read)? == 0 {
                break;
            }
        }
        let count = this.plain.len().min(out.remaining());
        out.put_slice(&this.plain[..count]);
        this.plain.advance(count);
        Poll::Ready(Ok(()))
    }
}

struct S2Writer {
    inner: Box<dyn Writer>,
    control: Arc<S2Control>,
    /// What the socket has not taken of the latest chunk.
    unsent: Bytes,
}

impl S2Writer {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.inner).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.unsent.advance(count),
            }
        }
        self.unsent = Bytes::new();
        Poll::Ready(Ok(()))
    }
}

/// Frames the first `size` bytes of `slices`.
fn chunk(slices: &[IoSlice<'_>], size: usize, level: CompressionLevel) -> Vec<u8> {
    const START: usize = HEADER_LEN + CHECKSUM_LEN;
    let mut chunk = Vec::with_capacity(START + size);
    chunk.put_bytes(0, START);
    for slice in slices {
        chunk.put_slice(&slice[..slice.len().min(START + size - chunk.len())]);
    }
    let data = &chunk[START..];
    let (checksum, mut kind) = (checksum(data), STORED);
    let compressed = match level {
        CompressionLevel::Stored => None,
        CompressionLevel::Fast => Some(minlz::encode(data)),
        CompressionLevel::Better => Some(minlz::encode_better(data)),
        CompressionLevel::Best => Some(minlz::encode_best(data)),
    };
    if let Some(compressed) = compressed.filter(|it| it.len() < size) {
        chunk.truncate(START);
        chunk.put_slice(&compressed);
        kind = COMPRESSED;
    }
    let header = ((chunk.len() - HEADER_LEN) as u32) << 8 | u32::from(kind);
    chunk[..START].copy_from_slice([header, checksum].map(u32::to_le_bytes).as_flattened());
    chunk
}

impl Writer for S2Writer {
    fn set_close_code(&mut self, code: u16, reason: &str) {
        self.inner.set_close_code(code, reason);
    }

    fn buffer_size(&self) -> usize {
        PIECE + self.inner.buffer_size()
    }
}

impl AsyncWrite for S2Writer {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        let offered = slices.iter().map(|slice| slice.len()).sum::<usize>();
        let size = offered.min(PIECE.min(self.control.max_block()));
        self.unsent = chunk(slices, size, self.control.level()).into();
        Poll::Ready(Ok(size))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Reader for io::Cursor<Vec<u8>> {}

    impl Writer for Vec<u8> {}

    async fn decode(wire: Vec<u8>) -> io::Result<Vec<u8>> {
        let stream =
            Stream { reader: Box::new(io::Cursor::new(wire)), writer: Box::new(Vec::new()) };
        let mut plain = Vec::new();
        compress(stream, CompressionLevel::Stored).0.reader.read_to_end(&mut plain).await?;
        Ok(plain)
    }

    #[tokio::test]
    async fn every_level_is_read_back_and_any_damaged_byte_of_data_is_noticed() {
        let text = b"much the same ".repeat(40);
        for level in CompressionLevel::ALL {
            let chunk =
                chunk(&[IoSlice::new(&text[..9]), IoSlice::new(&text[9..])], text.len(), level);
            assert_eq!(chunk.len() < text.len(), level != CompressionLevel::Stored);
            assert_eq!(
                decode([STREAM_START, &chunk, &chunk].concat()).await.unwrap(),
                text.repeat(2)
            );
            for place in HEADER_LEN..chunk.len() {
                let mut damaged = chunk.clone();
                damaged[place] ^= 0x55;
                assert!(decode(damaged).await.is_err(), "{level:?}, byte {place}");
            }
        }
    }

    #[tokio::test]
    async fn a_stranger_cannot_have_a_large_block_decoded() {
        let zeros = vec![0; MAX_EARLY_BLOCK + 1];
        let chunk = chunk(&[IoSlice::new(&zeros)], zeros.len(), CompressionLevel::Fast);
        assert!(chunk.len() < 100 && decode(chunk).await.is_err());
    }
}
