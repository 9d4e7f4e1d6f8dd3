//! One connection of a load. It owns no read buffer: all of a thread's clients share one.

use std::any::Any;
use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::stream::{self, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use midge_proto::{ClientOp, Control, Encode, Info, Printable, Subject, Word};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::reassembler::Reassembler;
use super::scanner::{Event, Scanner};
use super::waiting::Waiting;
use super::{LoadError, ReadBuffer, Received, Run, SendBuffer, Subscription};
use crate::connection::{Dialer, Link, ServerUrl, Stream};

/// Long enough for a slow server to work through a million subscriptions.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(60);

/// Up to this many bytes, passing pages to the socket saves nothing.
const CHEAPER_TO_COPY: usize = 8 << 10;

thread_local! {
    static READ_BUFFER: RefCell<ReadBuffer> = RefCell::new(ReadBuffer::new(256 * 1024));
}

/// A server, and how to log in to it.
#[derive(Clone)]
pub struct Endpoint {
    /// Where it is.
    pub url: ServerUrl,
    /// Credentials, certificates and the timeout.
    pub dialer: Dialer,
}

/// Where a load's clients connect. Each list is dealt out in turn, and must not be empty.
#[derive(Clone)]
pub struct Placement {
    /// The servers for publishers and callers.
    pub senders: Vec<Endpoint>,
    /// The servers for subscribers and responders.
    pub receivers: Vec<Endpoint>,
}

impl Placement {
    pub(super) fn reversed(&self) -> Self {
        Self { senders: self.receivers.clone(), receivers: self.senders.clone() }
    }
}

/// A connection that counts messages. It answers `PING`s only while it is receiving.
pub struct Client {
    stream: Stream,
    info: Info,
    scanner: Scanner,
    /// If present, it reads the input in place of the scanner.
    reassembler: Option<Reassembler>,
    outbox: Vec<u8>,
    /// How much of the outbox has gone, so that a cancelled write can resume.
    written: usize,
    unanswered_pings: usize,
    next_sid: usize,
    /// Whether it tries its socket at every poll: see [`Waiting::Direct`].
    reads_directly: bool,
}

impl Client {
    /// Connects and logs in.
    pub async fn open(Endpoint { url, dialer }: &Endpoint) -> Result<Self, LoadError> {
        let Link { stream, info, leftover } = dialer
            .dial(url)
            .await
            .map_err(|reason| LoadError::Connect { server: url.to_string(), reason })?;
        let (scanner, outbox) = Default::default();
        let mut client = Self {
            stream,
            info,
            scanner,
            reassembler: None,
            outbox,
            written: 0,
            unanswered_pings: 0,
            next_sid: 1,
            reads_directly: false,
        };
        client.digest(&leftover, &mut |_, _| ())?;
        Ok(client)
    }

    /// Opens `count` connections, dealt out among `endpoints`.
    pub async fn open_many(endpoints: &[Endpoint], count: usize) -> Result<Vec<Self>, LoadError> {
        let attempts = endpoints.iter().cycle().take(count).map(Self::open);
        stream::iter(attempts).buffered(16).try_collect().await
    }

    /// Makes messages arrive singly and whole. Call it before subscribing.
    pub fn keeping_messages(self) -> Self {
        let mut reassembler = Reassembler::default();
        // An INFO may have arrived in part.
        reassembler.feed(self.scanner.partial_line(), &mut |_| ()).expect("the scanner took it");
        Self { reassembler: Some(reassembler), ..self }
    }

    /// What the server said about itself.
    pub fn info(&self) -> &Info {
        &self.info
    }

    pub(super) fn check_size(&self, size: usize) -> Result<(), LoadError> {
        let limit = self.info.max_payload;
        if size > limit { Err(LoadError::TooLarge { size, limit }) } else { Ok(()) }
    }

    /// Whole frames added here go out ahead of the next send, receive or flush.
    pub fn outbox(&mut self) -> &mut Vec<u8> {
        &mut self.outbox
    }

    /// Adds the subscriptions to the outbox, and returns their ids.
    pub fn subscribe(&mut self, subscriptions: &[Subscription]) -> Range<usize> {
        // Ids of one width make frames of one length, which are counted in bulk.
        self.next_sid = self.next_sid.max(10usize.pow(subscriptions.len().max(1).ilog10()));
        for Subscription { filter, queue } in subscriptions {
            let (queue, sid) = (queue.as_ref().map(Word::borrowed), sid(self.next_sid));
            ClientOp::Sub { subject: filter.as_subject(), queue, sid: sid.borrowed() }
                .encode(&mut self.outbox);
            self.next_sid += 1;
        }
        self.next_sid - subscriptions.len()..self.next_sid
    }

    /// Adds the ends of these subscriptions to the outbox.
    pub fn unsubscribe(&mut self, ids: Range<usize>) {
        for id in ids {
            ClientOp::Unsub { sid: sid(id).borrowed(), max: None }.encode(&mut self.outbox);
        }
    }

    fn plain_socket(&self) -> Option<&TcpStream> {
        (&*self.stream as &dyn Any).downcast_ref()
    }

    /// Settles how a run waits for the input of `receivers`.
    pub(super) fn prepare<'a>(receivers: impl Iterator<Item = &'a mut Self>, run: &Run) -> Waiting {
        let receivers: Vec<_> = receivers.collect();
        let are_plain = receivers.iter().all(|client| client.plain_socket().is_some());
        let waiting = Waiting::new(run, receivers.len(), are_plain);
        for client in receivers {
            client.reads_directly = waiting == Waiting::Direct;
        }
        waiting
    }

    fn poll_read(&mut self, context: &mut Context<'_>, out: &mut [u8]) -> Poll<io::Result<usize>> {
        let Some(socket) = self.plain_socket().filter(|_| self.reads_directly) else {
            let mut out = ReadBuf::new(out);
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut out))?;
            return Poll::Ready(Ok(out.filled().len()));
        };
        match (&*SockRef::from(socket)).read(out) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                context.waker().wake_by_ref();
                Poll::Pending
            }
            outcome => Poll::Ready(outcome),
        }
    }

    async fn write_outbox(&mut self) -> Result<(), LoadError> {
        if self.outbox.is_empty() {
            return Ok(());
        }
        while self.written < self.outbox.len() {
            match self.stream.write(&self.outbox[self.written..]).await? {
                0 => return Err(LoadError::Closed),
                written => self.written += written,
            }
        }
        self.stream.flush().await?;
        self.outbox.clear();
        self.written = 0;
        Ok(())
    }

    /// Writes the outbox, and then a part of the send buffer.
    pub(super) async fn send(
        &mut self,
        frames: &SendBuffer,
        mut part: Range<usize>,
    ) -> Result<(), LoadError> {
        self.write_outbox().await?;
        let Some(socket) = self.plain_socket().filter(|_| part.len() > CHEAPER_TO_COPY) else {
            self.stream.write_all(&frames.bytes()[part]).await?;
            return Ok(self.stream.flush().await?);
        };
        while !part.is_empty() {
            let write = || frames.write_to(socket, part.clone());
            part.start += socket.async_io(Interest::WRITABLE, write).await?;
        }
        Ok(())
    }

    /// Writes the outbox and reads once. `on_received` may add answers to the outbox.
    /// Cancelling loses nothing.
    pub async fn receive(
        &mut self,
        mut on_received: impl FnMut(Received<'_>, &mut Vec<u8>),
    ) -> Result<(), LoadError> {
        self.write_outbox().await?;
        poll_fn(|context| {
            READ_BUFFER.with_borrow_mut(|buffer| {
                let buffer = buffer.room();
                Poll::Ready(match ready!(self.poll_read(context, buffer))? {
                    0 => Err(LoadError::Closed),
                    len => self.digest(&buffer[..len], &mut on_received),
                })
            })
        })
        .await
    }

    /// Receives until that fails.
    pub async fn listen(
        &mut self,
        mut on_received: impl FnMut(Received<'_>, &mut Vec<u8>),
    ) -> LoadError {
        loop {
            if let Err(error) = self.receive(&mut on_received).await {
                return error;
            }
        }
    }

    /// Receives until the server has dealt with everything sent so far.
    pub async fn flush(
        &mut self,
        mut on_received: impl FnMut(Received<'_>),
    ) -> Result<(), LoadError> {
        Control::Ping.encode(&mut self.outbox);
        self.unanswered_pings += 1;
        let answered = async {
            while self.unanswered_pings > 0 {
                self.receive(|received, _| on_received(received)).await?;
            }
            Ok(())
        };
        tokio::time::timeout(FLUSH_TIMEOUT, answered).await.unwrap_or(Err(LoadError::Stalled))
    }

    fn digest(
        &mut self,
        input: &[u8],
        on_received: &mut impl FnMut(Received<'_>, &mut Vec<u8>),
    ) -> Result<(), LoadError> {
        let mut refusal = None;
        let mut handle = |event: Event<'_>| match event {
            Event::Received(received) => on_received(received, &mut self.outbox),
            Event::Control(Control::Ping) => Control::Pong.encode(&mut self.outbox),
            Event::Control(Control::Pong) => {
                self.unanswered_pings = self.unanswered_pings.saturating_sub(1);
            }
            Event::Control(Control::Err(text)) => {
                refusal.get_or_insert_with(|| Printable::line(text).to_string());
            }
            Event::Control(Control::Info(_) | Control::Connect(_) | Control::Ok) => {}
        };
        match &mut self.reassembler {
            Some(reassembler) => reassembler.feed(input, &mut handle)?,
            None => self.scanner.feed(input, &mut handle)?,
        }
        refusal.map_or(Ok(()), |text| Err(LoadError::Refused(text)))
    }
}

/// The error of the first of these [`Client::listen`] calls to end.
pub(super) async fn first_failure(
    mut listeners: FuturesUnordered<impl Future<Output = LoadError>>,
) -> LoadError {
    match listeners.next().await {
        Some(error) => error,
        None => pending().await,
    }
}

pub(super) fn sid(number: usize) -> Word {
    itoa::Buffer::new().format(number).parse().expect("digits are a word")
}

/// A subject below `base` that nobody else uses.
pub(super) fn unique_prefix(base: &str) -> String {
    format!("{base}.{:016x}", rand::random::<u64>())
}

/// `prefix` must be a subject.
pub(super) fn numbered_subject(prefix: &str, number: u64) -> Subject {
    let text = [prefix, ".", itoa::Buffer::new().format(number)].concat();
    Subject::new(text.into_bytes().into()).expect("a subject and a number")
}
