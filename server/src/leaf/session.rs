//! A leaf link at work: interest and messages in, and the snapshot and pings out.
//!
//! A session owns no socket and reads no clock. Outgoing messages and changes of interest do not
//! come through here: the broker writes them to the outbox on the thread that caused them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use midge_proto::{
    Control, Groups, Info, Leaf, LeafOp, Message, Parser, ProtocolError, Subject, Word,
};
use smallvec::SmallVec;
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::hangup::Hangup;
use super::peer::LeafPeer;
use super::settings::{Premises, Settings};
use crate::auth::Admission;
use crate::broker::{Batch, Closed, LeafAttachment, Relay, SnapshotCursor, queue_name};
use crate::config::AccountLimits;
use crate::link::{Health, Marks, Reading, Stop, Upkeep};
use crate::transport::{CloseReason, Consumed, Unflushed, first_line};

/// The first round trip is measured this soon.
const FIRST_PING: Duration = Duration::from_secs(1);

pub(super) struct Session {
    pub context: Arc<Context>,
    pub peer: Arc<LeafPeer>,
    pub settings: Arc<Settings>,
    premises: Premises,
    leaf: LeafAttachment,
    parser: Parser<Leaf>,
    upkeep: Upkeep,
    /// The limits that JWTs set.
    granted: AccountLimits,
    max_subscriptions: Option<usize>,
    /// The peer's `-ERR`, until it shows that the link has outlived it.
    last_error: Option<Box<Hangup>>,
}

impl Session {
    /// Joins the link to its account, and starts to send interest.
    pub fn start(
        now: Instant,
        context: Arc<Context>,
        peer: Arc<LeafPeer>,
        (settings, premises): (Arc<Settings>, Premises),
        granted: AccountLimits,
    ) -> Self {
        let probe = context.loop_probe(&peer);
        let subject = Subject::parse(&probe).expect("it is a prefix and hex digits");
        peer.client.outbox.send(&LeafOp::Interest { subject, queue: None });
        let leaf = context.broker.add_leaf(&peer.account, peer.link.clone(), peer.client.clone());
        let ping_at = now + FIRST_PING.min(settings.options.leafnodes.ping_interval);
        let upkeep = Upkeep::new(now, peer.link.clone(), SnapshotCursor::of_leaf(&leaf), ping_at);
        let mut parser = Parser::default();
        parser.limits.max_payload =
            premises.max_payload.min(granted.max_payload.unwrap_or(usize::MAX));
        tracing::info!("{peer} - Leafnode connection created");
        let max_subscriptions =
            settings.limits(peer.account.name()).stricter(granted).max_subscriptions;
        Self {
            context,
            peer,
            settings,
            premises,
            leaf,
            parser,
            upkeep,
            granted,
            max_subscriptions,
            last_error: None,
        }
    }

    /// Acts on some of `input`, which starts at a frame boundary. Also returns an INFO that it met.
    pub fn read(
        &mut self,
        now: Instant,
        input: &Bytes,
    ) -> (Consumed, Unflushed, Option<Box<Info>>) {
        self.note_life();
        let (context, peer, mut reading) =
            (self.context.clone(), self.peer.clone(), Reading::default());
        let is_reading = peer.link.reading.lock();
        let mut batch = context.broker.batch(input.clone(), Some(&peer.client.outbox));
        let stop = self.run_batch(&mut batch, input, &mut reading);
        let unflushed = batch.finish();
        drop(is_reading);
        peer.client.received.add(reading.received);
        if reading.was_active {
            peer.client.profile.lock().last_activity = now;
            peer.client.subscriptions.store(peer.link.interest(), Relaxed);
        }

        let (used, mut info) = (reading.used, None);
        let consumed = stop.and_then(|stop| {
            match stop {
                Stop::OutOfInput => {
                    return Ok(Consumed::All { used, next_frame_len: self.parser.frame_len() });
                }
                Stop::Control(Control::Info(json)) => info = Some(Box::new(Info::parse(json)?)),
                Stop::Control(Control::Pong) => self.note_pong(now),
                Stop::Control(Control::Err(text)) => self.note_error(now, text),
                Stop::Full | Stop::Control(_) => {}
            }
            Ok(Consumed::Part { used })
        });
        let consumed = consumed.unwrap_or_else(|why| {
            peer.hang_up(why);
            Consumed::All { used: input.len(), next_frame_len: None }
        });
        (consumed, unflushed, info)
    }

    /// The path of every message from the peer.
    fn run_batch<'a>(
        &mut self,
        batch: &mut Batch<'_>,
        input: &'a [u8],
        reading: &mut Reading,
    ) -> Result<Stop<'a>, Hangup> {
        let is_tracing = tracing::enabled!(tracing::Level::TRACE);
        // What a replaced link still holds must not be delivered after its successor's messages.
        if self.peer.is_hung_up() {
            return Err(Hangup::Replaced);
        }
        while !batch.is_full() {
            let rest = &input[reading.used..];
            if !is_tracing
                && let Some((LeafOp::Msg { groups, ref message }, len)) =
                    self.parser.parse_message(rest)
            {
                self.receive(batch, groups, message, reading)?;
                reading.used += len;
                continue;
            }
            let Some((op, len)) = self.parser.parse(rest)? else { return Ok(Stop::OutOfInput) };
            if is_tracing && !matches!(op, LeafOp::Control(Control::Connect(_))) {
                tracing::trace!("{} - <<- [{}]", self.peer, first_line(&rest[..len]));
            }
            reading.used += len;
            reading.was_active |= !matches!(op, LeafOp::Control(_));
            match op {
                LeafOp::Msg { groups, ref message } => {
                    self.receive(batch, groups, message, reading)?;
                }
                LeafOp::Interest { subject, queue } => {
                    let weight = queue.map_or(1, |(_, weight)| weight);
                    self.set_interest(batch, subject, queue.map(|(name, _)| name), weight)?;
                }
                LeafOp::NoInterest { subject, queue } => {
                    self.set_interest(batch, subject, queue, 0)?;
                }
                LeafOp::Control(Control::Ping) => self.upkeep.answer_ping(batch),
                LeafOp::Control(control) => return Ok(Stop::Control(control)),
            }
        }
        Ok(Stop::Full)
    }

    #[inline(always)]
    fn receive(
        &self,
        batch: &mut Batch<'_>,
        groups: Groups<'_>,
        message: &Message<'_>,
        reading: &mut Reading,
    ) -> Result<(), Hangup> {
        reading.received.count(message.size());
        reading.was_active = true;
        if message.reply.is_some() {
            batch.expect_answer();
        }
        let outcome = match groups.is_empty() {
            true => batch.receive_from_leaf(&self.leaf, (&[], None), message),
            false => self.receive_for_groups(batch, groups, message),
        };
        outcome.map_err(|error| Hangup::Protocol(*error))
    }

    #[inline(never)]
    fn receive_for_groups(
        &self,
        batch: &mut Batch<'_>,
        groups: Groups<'_>,
        message: &Message<'_>,
    ) -> Result<(), Box<ProtocolError>> {
        let (mut marks, reads_marks) = (Marks::default(), self.peer.link.relay == Relay::Returning);
        let names = groups.iter().filter(|&name| !(reads_marks && marks.read(name)));
        // An importer's group is not the peer's to name, and one that is listed twice gets one copy.
        let mut names: SmallVec<[_; 4]> =
            names.filter(|&it| !queue_name::is_midge_only(it)).collect();
        names.sort_unstable_by_key(|name| name.into_bytes());
        names.dedup();
        batch.receive_from_leaf(&self.leaf, (&names, marks.retry.as_ref()), message)
    }

    #[inline(never)]
    fn set_interest(
        &self,
        batch: &mut Batch<'_>,
        subject: Subject<&[u8]>,
        queue: Option<Word<&[u8]>>,
        weight: u32,
    ) -> Result<(), Hangup> {
        let (account, is_added) = (self.peer.account.name(), weight > 0);
        let filter =
            subject.into_filter().ok().filter(|_| !queue.is_some_and(queue_name::is_midge_only));
        let Some((filter, terms)) = filter.zip(self.peer.link.leaf()) else {
            if is_added {
                batch.reply(&Control::Err(b"Invalid Subscription"));
            }
            return Ok(());
        };
        if is_added && self.context.is_own_probe(account, subject.as_bytes()) {
            return Err(Hangup::Loop(account.into()));
        }
        match terms.rights.admit_interest(filter, queue) {
            Admission::Violation if is_added => {
                let (subject, queue, revoked) = (subject.to_storage(), None, None);
                return Err(ProtocolError::SubscribeDenied { subject, queue, revoked }.into());
            }
            Admission::Violation | Admission::Ignore => {}
            Admission::Accept => {
                if !batch.set_leaf_interest(
                    &self.leaf,
                    (filter, queue),
                    weight,
                    self.max_subscriptions,
                ) {
                    batch.reply(&ProtocolError::TooManySubscriptions);
                }
            }
        }
        Ok(())
    }

    fn note_pong(&mut self, now: Instant) {
        self.last_error = None;
        if let Some(rtt) = self.upkeep.note_pong(now) {
            self.peer.client.profile.lock().rtt = Some(rtt);
            self.peer.compression.adapt(rtt);
        }
    }

    /// An error closes nothing by itself, but explains a close that follows.
    fn note_error(&mut self, now: Instant, text: &[u8]) {
        let error = Hangup::from_peer_error(text);
        self.context.complaints.warn(now, format_args!("{} - {error}", self.peer));
        self.last_error = Some(Box::new(error));
    }

    /// Notes that the peer has moved bytes.
    pub fn note_life(&mut self) {
        self.upkeep.heard();
        if self.upkeep.set_silent(false) {
            tracing::debug!("{} - The peer is answering again", self.peer);
        }
    }

    /// When [`Session::wake`] is next due.
    pub fn deadline(&self) -> Instant {
        self.upkeep.deadline()
    }

    /// Whether there is more interest to send right now. Call [`Session::wake`] instead of reading.
    pub fn is_busy(&self) -> bool {
        self.upkeep.is_busy()
    }

    pub fn wake(&mut self, now: Instant) {
        let config = &self.settings.options.leafnodes;
        match self.upkeep.wake(now, &self.context.broker, (config.ping_interval, config.ping_max)) {
            Some(Health::Dead) => _ = self.peer.hang_up(ProtocolError::StaleConnection.into()),
            Some(Health::Silent) if self.upkeep.set_silent(true) => {
                tracing::debug!("{} - The peer is silent; queue work goes elsewhere", self.peer);
            }
            _ => {}
        }
    }

    /// Takes over what has changed on the node, or hangs up if the link has to be made again.
    pub async fn catch_up(&mut self) {
        let (context, name) = (&self.context, self.peer.account.name());
        self.settings = context.settings.load_full();
        let premises =
            self.settings.premises(name, context.neighbourhood.load().cluster.as_deref());
        let has_account =
            context.broker.account(name).is_some_and(|it| Arc::ptr_eq(&it, &self.peer.account));
        let is_removed = self.peer.dial.as_ref().is_some_and(CancellationToken::is_cancelled);
        if premises != self.premises || !has_account || is_removed {
            self.peer.hang_up(Hangup::Reconfigured);
            return;
        }
        self.max_subscriptions =
            self.settings.limits(name).stricter(self.granted).max_subscriptions;
        self.peer.client.outbox.set_limits(self.settings.output_limits());
        context.broker.update_leaf_imports(&mut self.leaf).await;
    }

    /// Logs the end of the link, removes all traces of it, and returns why it ended.
    pub async fn end(self, now: Instant, reason: CloseReason) -> Hangup {
        let Self { context, peer, leaf, last_error, .. } = self;
        let why = peer.hang_up(Hangup::Transport(reason));
        let why =
            last_error.as_deref().filter(|_| matches!(why, Hangup::Transport(_))).unwrap_or(why);
        let line = format!("{peer} - Leafnode connection closed: {}", why.explained());
        match why {
            Hangup::Transport(reason) if !reason.is_slow_consumer() => tracing::info!("{line}"),
            Hangup::Reconfigured => tracing::info!("{line}"),
            _ => context.complaints.warn_by_key(now, &format!("{} {why}", peer.server.name), line),
        }
        let reason = peer.client.outbox.ending().map_or(reason, |ending| ending.reason);
        let subscriptions = peer.link.interest();
        context.broker.remove_leaf(&leaf).await;
        context.remove(&peer, Closed { stop: Timestamp::now(), reason, subscriptions });
        why.clone()
    }
}
