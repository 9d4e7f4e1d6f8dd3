//! Frames on a byte stream. A connection begins with the protocol's version, as four bytes, and
//! each frame with its length, as four more.

use std::io;

use bytes::{Buf, Bytes, BytesMut};

use super::wire::Frame;
use crate::jetstream::codec::Malformed;
use crate::jetstream::raft::encoding::Encoded;

pub(super) const VERSION: u32 = 1;

/// The limit until the peer has introduced itself.
const MAX_HELLO: usize = 1 << 20;
/// Room for the largest entry or checkpoint that a store takes.
const MAX_FRAME: usize = (1 << 30) + (64 << 20);
const READ_SIZE: usize = 256 << 10;
/// Smaller frames are copied, so that an entry which is kept for long pins no read buffer.
const MIN_SHARED: usize = 16 << 10;

/// Why a Raft connection ended.
#[derive(Debug, thiserror::Error)]
pub(in crate::jetstream::raft) enum ConnectionError {
    #[error("the peer closed it")]
    Closed,
    #[error("the peer is silent")]
    Silent,
    #[error("a newer connection took its place, or this node is stopping")]
    Dropped,
    #[error("the peer speaks version {0} of the Raft protocol, and this node version {VERSION}")]
    Version(u32),
    #[error("the peer announced a frame of {0} bytes")]
    TooLarge(usize),
    #[error("the peer sent a malformed frame")]
    Malformed,
    #[error("the peer has this node's server_name")]
    SameName,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) fn write_frame(frame: &Frame, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    frame.write(out);
    // The peer refuses a frame whose length does not fit.
    let length = u32::try_from(out.len() - start - 4).unwrap_or(u32::MAX);
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// Cuts input into frames. Its buffer grows with the bytes that arrive, never with a length that
/// is announced.
#[derive(Default)]
pub(in crate::jetstream::raft) struct FrameReader {
    buffer: BytesMut,
    has_version: bool,
    has_hello: bool,
}

impl FrameReader {
    /// Where to append input.
    pub fn buffer(&mut self) -> &mut BytesMut {
        if self.buffer.capacity() - self.buffer.len() < READ_SIZE / 8 {
            self.buffer.reserve(READ_SIZE);
        }
        &mut self.buffer
    }

    /// The next frame, if all of it has arrived. The first is a `Hello`, and no other is.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, ConnectionError> {
        let Some(&word) = self.buffer.first_chunk() else { return Ok(None) };
        let word = u32::from_be_bytes(word);
        if !self.has_version {
            if word != VERSION {
                return Err(ConnectionError::Version(word));
            }
            self.has_version = true;
            self.buffer.advance(4);
            return self.next_frame();
        }
        let length = word as usize;
        if length > if self.has_hello { MAX_FRAME } else { MAX_HELLO } {
            return Err(ConnectionError::TooLarge(length));
        } else if self.buffer.len() - 4 < length {
            return Ok(None);
        }
        self.buffer.advance(4);
        let body = self.buffer.split_to(length);
        let body = if length < MIN_SHARED { Bytes::copy_from_slice(&body) } else { body.freeze() };
        if length > 16 * READ_SIZE {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        let frame = Frame::from_bytes(&body).map_err(|Malformed| ConnectionError::Malformed)?;
        if matches!(frame, Frame::Hello(_)) == std::mem::replace(&mut self.has_hello, true) {
            return Err(ConnectionError::Malformed);
        }
        Ok(Some(frame))
    }
}
