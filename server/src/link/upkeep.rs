//! What an open link sends of its own accord: first the interest that exists, and then pings.
//!
//! PINGs and PONGs wait for the end of that snapshot, so a PONG tells either side that the other
//! has all there is. Nothing here reads a clock or touches a socket.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use midge_proto::Control;

use super::liveness::{Health, Liveness};
use crate::broker::{Batch, Broker, Link, SnapshotCursor};
use crate::transport::Condition;

/// How soon a snapshot that has filled the socket looks for room again.
const SNAPSHOT_PAUSE: Duration = Duration::from_millis(1);

/// Publishers may keep the socket full for ever. After this long a step joins their backlog,
/// and they are paced for it.
const SNAPSHOT_MAX_WAIT: Duration = Duration::from_millis(20);

pub(crate) struct Upkeep {
    link: Arc<Link>,
    /// Present while existing interest is being sent.
    snapshot: Option<SnapshotCursor>,
    last_snapshot_step: Instant,
    owed_pongs: usize,
    liveness: Liveness,
    snapshot_at: Instant,
    ping_at: Instant,
    /// When the oldest unanswered PING left.
    pinged_at: Option<Instant>,
}

impl Upkeep {
    /// The first PING leaves at `ping_at`, or after the snapshot if that is later.
    pub fn new(now: Instant, link: Arc<Link>, snapshot: SnapshotCursor, ping_at: Instant) -> Self {
        Self {
            link,
            snapshot: Some(snapshot),
            last_snapshot_step: now,
            owed_pongs: 0,
            liveness: Liveness::default(),
            snapshot_at: now,
            ping_at,
            pinged_at: None,
        }
    }

    /// Sends all interest again.
    pub fn restart_snapshot(&mut self, now: Instant, snapshot: SnapshotCursor) {
        (self.snapshot, self.snapshot_at, self.ping_at) = (Some(snapshot), now, now);
    }

    /// When [`Upkeep::wake`] is next due.
    pub fn deadline(&self) -> Instant {
        if self.snapshot.is_some() { self.snapshot_at } else { self.ping_at }
    }

    /// Whether there is more interest to send right now. The snapshot goes out no faster than the
    /// peer takes it, so its size is not bound by `max_pending`.
    pub fn is_busy(&self) -> bool {
        self.snapshot.is_some() && self.link.outbox.condition() == Condition::Clear
    }

    /// Does what is due. Returns the peer's health if it was time for a ping.
    pub fn wake(
        &mut self,
        now: Instant,
        broker: &Broker,
        (interval, max): (Duration, u32),
    ) -> Option<Health> {
        let is_overdue = now >= self.last_snapshot_step + SNAPSHOT_MAX_WAIT;
        if self.is_busy() || self.snapshot.is_some() && is_overdue && self.link.outbox.has_room() {
            self.continue_snapshot(now, broker);
        }
        if self.snapshot.is_some() {
            self.snapshot_at = now + SNAPSHOT_PAUSE;
            return None;
        }
        let health = (now >= self.ping_at).then(|| {
            self.ping_at = now + interval;
            self.liveness.tick(max)
        });
        if health.map_or(self.link.barrier.wants_ping(), |health| health != Health::Dead) {
            self.ping(now);
        }
        health
    }

    /// Notes any sign of life.
    pub fn heard(&mut self) {
        self.liveness.heard();
    }

    /// Sets whether the link gets no queue work that others can do. Returns whether that is news.
    pub fn set_silent(&self, is_silent: bool) -> bool {
        let is_news = self.link.is_silent.load(SeqCst) != is_silent;
        if is_news {
            self.link.is_silent.store(is_silent, SeqCst);
        }
        is_news
    }

    pub fn answer_ping(&mut self, batch: &mut Batch<'_>) {
        match self.snapshot {
            Some(_) => self.owed_pongs += 1,
            None => batch.reply(&Control::Pong),
        }
    }

    /// Returns the round trip, if this PONG measures one.
    pub fn note_pong(&mut self, now: Instant) -> Option<Duration> {
        self.link.barrier.note_pong();
        let rtt = self.pinged_at.take().map(|pinged_at| now.saturating_duration_since(pinged_at));
        if self.snapshot.is_none() && self.link.barrier.wants_ping() {
            self.ping(now);
        }
        rtt
    }

    fn continue_snapshot(&mut self, now: Instant, broker: &Broker) {
        let Some(cursor) = &mut self.snapshot else { return };
        self.last_snapshot_step = now;
        if broker.run(|batch| batch.send_snapshot(&self.link, cursor)) {
            self.snapshot = None;
            (0..mem::take(&mut self.owed_pongs))
                .for_each(|_| self.link.outbox.send(&Control::Pong));
        }
    }

    fn ping(&mut self, now: Instant) {
        if self.link.barrier.unanswered_pings() == 0 {
            self.pinged_at = Some(now);
        }
        self.link.ping();
    }
}
