//! An upgraded connection as a byte stream: frame payloads in, binary frames out.
//!
//! The library parses frames and answers pings and closes. This module bounds what it may
//! hold: one incoming message, which must be small until the peer has authenticated, and one
//! outgoing frame.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::InspectReader;
use tokio_websockets::{ClientBuilder, CloseCode, Error, Message, ServerBuilder, WebSocketStream};

use crate::transport::buffered::Gather;
use crate::transport::stream::{Reader, Stream, Writer};

const MAX_OUTGOING_FRAME: usize = 64 * 1024;
/// What is left of a control frame after the code.
const MAX_CLOSE_REASON: usize = 123;

/// Before the payload of a client's control frame, its mask included.
const CONTROL_HEADER: usize = 6;

/// What frames can travel on: TCP or TLS.
pub(in crate::transport) trait Carrier:
    AsyncRead + AsyncWrite + Send + Unpin + 'static
{
}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Carrier for T {}

/// The largest message that a peer may send, in bytes.
#[derive(Debug, Clone, Copy)]
pub(super) struct MessageLimits {
    pub before_login: usize,
    pub after_login: usize,
}

/// Holds a connection to small messages until its session has authenticated it.
#[derive(Debug, Clone, Default)]
pub(crate) struct PreAuthLimit {
    is_lifted: Arc<AtomicBool>,
}

impl PreAuthLimit {
    pub fn lift(self) {
        self.is_lifted.store(true, Ordering::Relaxed);
    }
}

/// `carrier_buffer` is the output that the carrier may hold by itself.
pub(super) fn stream(
    carrier: impl Carrier,
    carrier_buffer: usize,
    limits: MessageLimits,
    pre_auth_limit: PreAuthLimit,
) -> Stream {
    let (carrier, unfinished) = counting(carrier);
    split(ServerBuilder::new().serve(carrier), unfinished, carrier_buffer, limits, pre_auth_limit)
}

/// Asks a server for an upgrade at `uri`. `limit` is the size of the largest message to accept.
pub(in crate::transport) async fn dial(
    carrier: impl Carrier,
    carrier_buffer: usize,
    uri: &str,
    limit: usize,
) -> io::Result<Stream> {
    let (carrier, unfinished) = counting(carrier);
    let builder = ClientBuilder::new().uri(uri).map_err(io::Error::other)?;
    let (frames, _) = builder.connect_on(carrier).await.map_err(io_error)?;
    let (limits, no_limit) =
        (MessageLimits { before_login: limit, after_login: limit }, PreAuthLimit::default());
    no_limit.clone().lift();
    Ok(split(frames, unfinished, carrier_buffer, limits, no_limit))
}

/// Counts the bytes that are read from `carrier`.
fn counting(carrier: impl Carrier) -> (impl Carrier, Arc<AtomicUsize>) {
    let unfinished = Arc::<AtomicUsize>::default();
    let counter = unfinished.clone();
    let carrier = InspectReader::new(carrier, move |read: &[u8]| {
        counter.fetch_add(read.len(), Ordering::Relaxed);
    });
    (carrier, unfinished)
}

fn split(
    frames: WebSocketStream<impl Carrier>,
    unfinished: Arc<AtomicUsize>,
    carrier_buffer: usize,
    limits: MessageLimits,
    pre_auth_limit: PreAuthLimit,
) -> Stream {
    let frames = Arc::new(Mutex::new(frames));
    let reader = FrameReader {
        frames: frames.clone(),
        limits,
        pre_auth_limit,
        unfinished,
        unread: Bytes::new(),
        owes_pong: false,
        should_pause: false,
    };
    let writer = FrameWriter { frames, carrier_buffer, close_frame: None };
    Stream { reader: Box::new(Gather::new(reader)), writer: Box::new(writer) }
}

struct FrameReader<C> {
    frames: Arc<Mutex<WebSocketStream<C>>>,
    limits: MessageLimits,
    pre_auth_limit: PreAuthLimit,
    /// About how much the library holds of the next message.
    unfinished: Arc<AtomicUsize>,
    /// The rest of the last message. It is kept even when empty, so that the library starts a
    /// small buffer instead of keeping a large one for the life of the connection.
    unread: Bytes,
    owes_pong: bool,
    /// The last message may hold the CONNECT that raises the limit for the next.
    should_pause: bool,
}

impl<C: Carrier> FrameReader<C> {
    fn is_authenticated(&self) -> bool {
        self.pre_auth_limit.is_lifted.load(Ordering::Relaxed)
    }

    fn limit(&self) -> usize {
        if self.is_authenticated() { self.limits.after_login } else { self.limits.before_login }
    }

    /// The payload of the next data message, or `None` at the end.
    fn poll_payload(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Error>> {
        if std::mem::take(&mut self.should_pause) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut frames = self.frames.lock();
        frames.limits_mut().set_max_payload_len(Some(self.limit()));
        loop {
            // Else a peer that pings and never reads would pile up pongs.
            if self.owes_pong {
                ready!(frames.poll_flush_unpin(cx))?;
                self.owes_pong = false;
            }
            match ready!(frames.poll_next_unpin(cx)) {
                None => return Poll::Ready(Ok(None)),
                Some(Ok(message)) if message.is_binary() || message.is_text() => {
                    self.should_pause = !self.is_authenticated();
                    self.unfinished.store(0, Ordering::Relaxed);
                    return Poll::Ready(Ok(Some(message.into_payload().into())));
                }
                Some(Ok(control)) => {
                    self.owes_pong = control.is_ping();
                    let len = CONTROL_HEADER + control.as_payload().len();
                    let left = self.unfinished.load(Ordering::Relaxed).saturating_sub(len);
                    self.unfinished.store(left, Ordering::Relaxed);
                }
                Some(Err(error)) => {
                    // The library has queued a close frame for every other fault.
                    if matches!(error, Error::PayloadTooLong { .. }) {
                        let _ = frames
                            .start_send_unpin(Message::close(Some(CloseCode::MESSAGE_TOO_BIG), ""));
                    }
                    let _ = frames.poll_flush_unpin(cx);
                    return Poll::Ready(Err(error));
                }
            }
        }
    }
}

impl<C: Carrier> Reader for FrameReader<C> {
    fn held(&self) -> usize {
        // Empty fragments count on the wire, but hold nothing.
        self.unfinished.load(Ordering::Relaxed).min(self.limit()) + self.unread.len()
    }
}

impl<C: Carrier> AsyncRead for FrameReader<C> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.poll_payload(cx)).map_err(io_error)? {
                Some(payload) => self.unread = payload,
                None => break,
            }
        }
        let count = self.unread.len().min(out.remaining());
        out.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

struct FrameWriter<C> {
    frames: Arc<Mutex<WebSocketStream<C>>>,
    carrier_buffer: usize,
    close_frame: Option<Message>,
}

impl<C: Carrier> Writer for FrameWriter<C> {
    fn set_close_code(&mut self, code: u16, reason: &str) {
        let code = CloseCode::try_from(code).ok().filter(|code| !code.is_reserved());
        let reason = &reason[..reason.floor_char_boundary(MAX_CLOSE_REASON)];
        self.close_frame = Some(Message::close(code, reason));
    }

    fn buffer_size(&self) -> usize {
        MAX_OUTGOING_FRAME + self.carrier_buffer
    }
}

impl<C: Carrier> AsyncWrite for FrameWriter<C> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut frames = self.frames.lock();
        ready!(frames.poll_flush_unpin(cx)).map_err(io_error)?;
        let size = slices.iter().map(|slice| slice.len()).sum::<usize>().min(MAX_OUTGOING_FRAME);
        let mut payload = Vec::with_capacity(size);
        for slice in slices {
            payload.put_slice(&slice[..slice.len().min(size - payload.len())]);
        }
        frames.start_send_unpin(Message::binary(payload)).map_err(io_error)?;
        Poll::Ready(Ok(size))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.frames.lock().poll_flush_unpin(cx).map_err(io_error)
    }

    /// Unlike the library's own close, this does not wait for the peer's answer.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let normal = || Message::close(Some(CloseCode::NORMAL_CLOSURE), "");
        let close_frame = self.close_frame.take().unwrap_or_else(normal);
        let mut frames = self.frames.lock();
        // Refused if a close frame is already on its way.
        let _ = frames.start_send_unpin(close_frame);
        ready!(frames.poll_flush_unpin(cx)).map_err(io_error)?;
        Pin::new(frames.get_mut()).poll_shutdown(cx)
    }
}

fn io_error(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        Error::AlreadyClosed => io::ErrorKind::BrokenPipe.into(),
        other => io::Error::new(io::ErrorKind::InvalidData, other),
    }
}
