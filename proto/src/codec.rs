//! `tokio_util::codec` types: a thin layer over [`Parser`] and [`Encode`].

use std::marker::PhantomData;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

use crate::{Encode, Limits, ParseError, Parser, Side};

/// Decodes what side `S` sends into [`Frame`]s, and encodes any operation.
///
/// `S` is the *peer*: a client uses `Codec<Server>`, and a server `Codec<Client>`.
/// The buffer grows with the bytes that arrive, never with a size that the peer announces.
///
/// ```
/// use bytes::BytesMut;
/// use midge_proto::{Codec, Control, Server, ServerOp};
/// use tokio_util::codec::{Decoder, Encoder};
///
/// let mut codec = Codec::<Server>::default();
/// let frame = codec.decode(&mut BytesMut::from("PING\r\n"))?.unwrap();
/// assert_eq!(frame.op(), ServerOp::Control(Control::Ping));
///
/// let mut output = BytesMut::new();
/// codec.encode(Control::Pong, &mut output)?;
/// assert_eq!(output, "PONG\r\n");
/// # Ok::<(), midge_proto::CodecError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Codec<S> {
    parser: Parser<S>,
}

/// Why a stream of frames ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CodecError {
    /// The peer broke the grammar or a limit.
    #[error(transparent)]
    Parse(#[from] ParseError),
    /// The peer hung up in the middle of a frame.
    #[error("the stream ended inside an operation")]
    Truncated,
    /// The transport failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl<S: Side> Codec<S> {
    /// A codec at the start of a stream. The limits apply to decoding only.
    pub fn new(limits: Limits) -> Self {
        Self { parser: Parser::new(limits) }
    }

    /// The limits, which may be changed between frames.
    pub fn limits_mut(&mut self) -> &mut Limits {
        &mut self.parser.limits
    }
}

impl<S: Side> Default for Codec<S> {
    fn default() -> Self {
        Self::new(S::LIMITS)
    }
}

impl<S: Side> Decoder for Codec<S> {
    type Item = Frame<S>;
    type Error = CodecError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame<S>>, CodecError> {
        let len = self.parser.parse(input)?.map(|(_, len)| len);
        Ok(len.map(|len| Frame { bytes: input.split_to(len).freeze(), side: PhantomData }))
    }

    fn decode_eof(&mut self, input: &mut BytesMut) -> Result<Option<Frame<S>>, CodecError> {
        match self.decode(input)? {
            None if !input.is_empty() => Err(CodecError::Truncated),
            frame => Ok(frame),
        }
    }
}

impl<S, E: Encode> Encoder<E> for Codec<S> {
    type Error = CodecError;

    fn encode(&mut self, op: E, output: &mut BytesMut) -> Result<(), CodecError> {
        op.encode(output);
        Ok(())
    }
}

/// One whole, valid operation of side `S` that owns its bytes.
///
/// It is cheap to clone. It shares the buffer that it was read into, and keeps all of it alive.
#[derive(Clone, PartialEq, Eq)]
pub struct Frame<S> {
    bytes: Bytes,
    side: PhantomData<fn() -> S>,
}

impl<S: Side> Frame<S> {
    /// The operation. Each call reads the control line again, but not the payload.
    #[inline]
    pub fn op(&self) -> S::Op<'_> {
        let unlimited = Limits { max_control_line: usize::MAX, max_payload: usize::MAX };
        let parsed = Parser::<S>::new(unlimited).parse(&self.bytes);
        parsed.ok().flatten().expect("a frame has been parsed before").0
    }

    /// The frame as it arrived. [`Bytes::slice_ref`] gives any part of [`Frame::op`], such as
    /// the payload, a life of its own without a copy.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl<S: Side> fmt::Debug for Frame<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.op().fmt(f)
    }
}
