//! The client that commands use: it keeps a connection alive, and replaces one that breaks.
//!
//! It has no task of its own. A command queues operations, takes the messages that have arrived
//! with [`Client::next_message`], and awaits [`Client::exchange`] for more. Every `async` method
//! may be cancelled at any point, since all progress is kept in the client.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use midge_proto::{Filter, Info, Message, Word};
use rand::seq::SliceRandom;
use tokio::time::{Instant, Sleep};

use super::session::{Delivery, Session};
use super::wire::Incoming;
use super::{ClientError, Link, PublishError, ServerUrl, Stream, Target, Unreachable};
use crate::terminal::status;

/// The shortest silence limit of a client that reconnects. A short `--timeout` is meant for
/// answers, and must not make a long-lived connection flap.
const MIN_SILENCE_LIMIT: Duration = Duration::from_secs(5);

enum State {
    Connected(Stream),
    Redialling(BoxFuture<'static, Result<(ServerUrl, Link), Unreachable>>),
}

pub(crate) struct Client {
    target: Target,
    url: ServerUrl,
    state: State,
    incoming: Incoming,
    session: Session,
    reconnects: bool,
    is_draining: bool,
    /// After a reconnection, the count of `PONG`s at which the subscriptions are back.
    resumed_at: Option<u64>,
    /// After this much silence the client sends a `PING`, and after as much again it gives up.
    silence_limit: Duration,
    silence: Pin<Box<Sleep>>,
    /// Whether the next exchange restarts the silence timer. Doing it only then keeps time spent
    /// blocked on stdout from counting as the server's silence.
    restarts_silence: bool,
}

impl Client {
    /// Connects. Losing the connection is an error, until [`Client::keep_reconnecting`].
    pub(crate) async fn connect(target: &Target) -> Result<Self, Unreachable> {
        let (url, Link { stream, info, leftover }) = target.dial().await?;
        Ok(Self {
            target: target.clone(),
            url,
            state: State::Connected(stream),
            incoming: Incoming::new(leftover),
            session: Session::new(info),
            reconnects: false,
            is_draining: false,
            resumed_at: None,
            silence_limit: target.timeout(),
            silence: Box::pin(tokio::time::sleep(target.timeout())),
            restarts_silence: true,
        })
    }

    pub(crate) fn keep_reconnecting(&mut self) {
        self.reconnects = true;
        self.silence_limit = self.silence_limit.max(MIN_SILENCE_LIMIT);
    }

    pub(crate) fn info(&self) -> &Info {
        &self.session.info
    }

    /// Queues a message.
    #[inline]
    pub(crate) fn publish(&mut self, message: Message<'_>) -> Result<(), PublishError> {
        self.session.publish(message)
    }

    pub(crate) fn published(&self) -> u64 {
        self.session.published
    }

    /// How many messages were under way when a connection broke, and so may not have arrived.
    pub(crate) fn in_doubt(&self) -> u64 {
        self.session.in_doubt
    }

    /// Bytes queued for the server.
    pub(crate) fn backlog(&self) -> usize {
        self.session.outgoing.len()
    }

    /// Subscribes, for at most `quota` messages in all, and returns the sids.
    /// See [`Client::is_confirmed`].
    pub(crate) fn subscribe(
        &mut self,
        filters: &[Filter],
        queue: Option<&Word>,
        quota: Option<u64>,
    ) -> Vec<Word> {
        self.session.quota = quota;
        let subscribe = |filter: &Filter| self.session.subscribe(filter.clone(), queue.cloned());
        let sids = filters.iter().map(subscribe).collect();
        self.ping();
        sids
    }

    /// Unsubscribes. Messages already on their way still arrive, until [`Client::is_finished`].
    pub(crate) fn drain(&mut self) {
        (self.is_draining, self.reconnects) = (true, false);
        self.session.unsubscribe_all();
        self.ping();
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Whether no further message will come: the quota is used up, or a drain is over.
    pub(crate) fn is_finished(&self) -> bool {
        let is_under_way = self.is_connected() && self.session.awaits_pong();
        self.session.quota == Some(0) || (self.is_draining && !is_under_way)
    }

    /// Whether the server has answered every `PING`, and so accepted all that came before.
    pub(crate) fn is_confirmed(&self) -> bool {
        self.is_connected() && !self.session.awaits_pong()
    }

    fn is_connected(&self) -> bool {
        matches!(self.state, State::Connected(_))
    }

    fn ping(&mut self) {
        self.restarts_silence |= !self.session.awaits_pong();
        self.session.ping();
    }

    /// The next message that has already arrived. Call it until `None` before each exchange.
    #[inline]
    pub(crate) fn next_message(&mut self) -> Result<Option<Message<'_>>, ClientError> {
        Ok(self.next_delivery()?.map(|(_, message)| message))
    }

    /// As [`Client::next_message`], with the sid of the message's subscription.
    #[inline]
    pub(crate) fn next_delivery(&mut self) -> Result<Option<Delivery<'_>>, ClientError> {
        self.incoming.find_map(|op| self.session.receive(op))
    }

    /// Waits until bytes arrive, the backlog is written, or the connection changes.
    pub(crate) async fn exchange(&mut self) -> Result<(), ClientError> {
        if self.resumed_at.take_if(|pongs| self.session.pongs >= *pongs).is_some() {
            status!("Reconnected to {}", self.url);
        }
        if let State::Redialling(redial) = &mut self.state {
            let (url, link) = redial.await?;
            self.resume(url, link);
        } else if let Err(error) = poll_fn(|cx| self.poll_transfer(cx)).await {
            self.lose_connection(&error)?;
        }
        Ok(())
    }

    /// Keeps the connection alive while `work` runs. Messages are dropped.
    pub(crate) async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, ClientError> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return Ok(outcome),
                stepped = self.step() => stepped?,
            }
        }
    }

    /// Writes the backlog, with a `PING` behind it but without waiting for the `PONG`.
    pub(crate) async fn flush(&mut self) -> Result<(), ClientError> {
        if self.session.needs_ping() {
            self.ping();
        }
        while self.backlog() > 0 {
            if self.is_connected() {
                self.step().await?;
            } else {
                let silence_limit = self.silence_limit;
                let step = tokio::time::timeout(silence_limit, self.step());
                step.await.map_err(|_| ClientError::StillDisconnected(silence_limit))??;
            }
        }
        Ok(())
    }

    /// Waits until every message is either accepted or [in doubt](Client::in_doubt).
    pub(crate) async fn confirm(&mut self) -> Result<(), ClientError> {
        self.flush().await?;
        while self.session.awaits_pong() {
            self.step().await?;
        }
        Ok(())
    }

    /// Times a `PING`.
    pub(crate) async fn round_trip(&mut self) -> Result<Duration, ClientError> {
        let start = Instant::now();
        self.ping();
        self.confirm().await.map(|()| start.elapsed())
    }

    async fn step(&mut self) -> Result<(), ClientError> {
        self.exchange().await?;
        while self.next_message()?.is_some() {}
        Ok(())
    }

    fn poll_transfer(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let State::Connected(stream) = &mut self.state else { return Poll::Ready(Ok(())) };
        let outgoing = &mut self.session.outgoing;
        let written = outgoing.written();
        let drained =
            if outgoing.len() > 0 { outgoing.poll_drain(stream, cx) } else { Poll::Pending };
        // Progress on a write that had to wait proves that the server is reading.
        self.restarts_silence |= outgoing.written() > written;

        // Input goes before a failed write, since it may say why the server hung up.
        if let Poll::Ready(filled) = self.incoming.poll_fill(stream, cx) {
            self.restarts_silence = true;
            return Poll::Ready(filled);
        } else if drained.is_ready() {
            return drained;
        }
        self.poll_silence(cx)
    }

    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.restarts_silence) {
            self.silence.as_mut().reset(Instant::now() + self.silence_limit);
        }
        ready!(self.silence.as_mut().poll(cx));
        if self.session.awaits_pong() {
            let reason = format!("timed out after {:?} of silence", self.silence_limit);
            return Poll::Ready(Err(io::Error::other(reason)));
        }
        self.ping();
        Poll::Ready(Ok(()))
    }

    fn lose_connection(&mut self, error: &io::Error) -> Result<(), ClientError> {
        let reason = self.session.last_error.take().unwrap_or_else(|| error.to_string());
        if !self.reconnects {
            return Err(ClientError::Lost { url: self.url.to_string(), reason });
        }
        status!("Disconnected from {}: {reason}; reconnecting", self.url);
        let target = Target { servers: self.candidates(), ..self.target.clone() };
        self.state = State::Redialling(Box::pin(target.redial()));
        self.incoming = Incoming::default();
        self.resumed_at = None;
        self.session.disconnect();
        Ok(())
    }

    /// The given servers and the announced ones: shuffled to spread the load, the lost one last.
    fn candidates(&self) -> Vec<ServerUrl> {
        let mut servers = self.target.servers.clone();
        let announced = self.info().connect_urls.iter().map(|address| self.url.sibling(address));
        for url in announced.flatten().chain([self.url.clone()]) {
            if servers.iter().all(|known| known.address() != url.address()) {
                servers.push(url);
            }
        }
        servers.shuffle(&mut rand::rng());
        servers.sort_by_key(|url| url.address() == self.url.address());
        servers
    }

    fn resume(&mut self, url: ServerUrl, link: Link) {
        self.url = url;
        self.state = State::Connected(link.stream);
        self.incoming = Incoming::new(link.leftover);
        self.session.resume(link.info);
        self.resumed_at = Some(self.session.pongs + 1);
        self.restarts_silence = true;
    }
}
