//! An established route. It reads interest and messages, and sends the interest snapshot and pings.
//!
//! Outgoing messages and changes of interest do not come through here. The broker writes them to
//! the outbox itself, on the thread of the client that caused them.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use midge_proto::{Control, Info, ParseError, Parser, ProtocolError, RouteOp, Side, SubjectRules};

use super::context::{Context, Greeting};
use super::pacing::RoutePacing;
use crate::broker::{self, Batch, SnapshotCursor};
use crate::cluster::dialect::Translator;
use crate::cluster::hangup::Hangup;
use crate::cluster::link::Admission;
use crate::cluster::link::Link;
use crate::cluster::membership::{Event, GossipedPeer};
use crate::cluster::peer::{DialectKind, Peer};
use crate::link::{Health, Reading, Stop, Upkeep};
use crate::transport::{Consumed, Unflushed, first_line};

pub struct OpenRoute {
    peer: Arc<Peer>,
    dialect: DialectKind,
    translator: Translator,
    route: Arc<broker::Link>,
    /// The interest that the peer accepts, as it last said.
    peer_export: Option<SubjectRules>,
    upkeep: Upkeep,
    /// Absent if the peer knows no pacing.
    pacing: Option<RoutePacing>,
    is_synced: bool,
}

impl OpenRoute {
    pub(super) fn new(now: Instant, context: &Context, greeting: &Greeting) -> Self {
        let Greeting { info, peer, dialect } = greeting.clone();
        let translator = Translator::new(dialect, &peer);
        let (id, outbox) = (context.link.id, context.link.outbox.clone());
        let route = Arc::new(broker::Link::new(
            id,
            broker::LinkKind::Route(peer.named_origins),
            peer.name.clone(),
            outbox,
            translator.outbound(),
        ));
        context.mesh.broker.add_link(&route);
        let admission = Admission { peer: peer.clone(), dialect, route: route.clone() };
        context.link.admission.get_or_init(|| admission);
        context.mesh.list_peers();
        if info.ldm {
            context.report(now, Event::Leaving(context.link.id));
        }
        Self {
            pacing: peer.reads_marks.then(|| RoutePacing::new(now, route.clone())),
            upkeep: Upkeep::new(now, route.clone(), SnapshotCursor::default(), now),
            peer,
            dialect,
            translator,
            route,
            peer_export: info.export.clone(),
            is_synced: false,
        }
    }

    pub(super) fn is_synced(&self) -> bool {
        self.is_synced
    }

    pub(super) fn is_paced_by_peer(&self) -> bool {
        self.pacing.is_some()
    }

    pub(super) fn note_life(&mut self, now: Instant, context: &Context) {
        self.upkeep.heard();
        self.set_silent(now, context, false);
        if let Some(pacing) = &mut self.pacing {
            pacing.heard(now);
        }
    }

    pub(super) fn read(
        &mut self,
        now: Instant,
        context: &Context,
        parser: &mut Parser<midge_proto::Route>,
        input: &Bytes,
        unflushed: &mut Unflushed,
    ) -> Result<Consumed, Hangup> {
        self.note_life(now, context);
        let mut reading = Reading::default();
        let route = self.route.clone();
        let is_reading = route.reading.lock();
        let mut batch = context.mesh.broker.batch(input.clone(), Some(&context.link.outbox));
        if let Some(pacing) = &mut self.pacing {
            batch.watch_congestion(mem::take(&mut pacing.readers));
        }
        let stop = self.run_batch(&context.link, &mut batch, parser, input, &mut reading);
        if let Some(pacing) = &mut self.pacing {
            pacing.readers = batch.take_congested_readers();
        }
        *unflushed = batch.finish();
        drop(is_reading);
        context.link.received.add(reading.received);
        if reading.was_active {
            context.link.timing.lock().last_activity = now;
        }

        let used = reading.used;
        match stop? {
            Stop::OutOfInput => {
                return Ok(Consumed::All { used, next_frame_len: parser.frame_len() });
            }
            Stop::Full => {}
            Stop::Control(Control::Pong) => self.handle_pong(now, context),
            Stop::Control(Control::Info(json)) => match &self.pacing {
                Some(pacing) if RoutePacing::is_notice(json) => pacing.apply(json)?,
                _ => self.handle_info(now, context, &Info::parse(json)?),
            },
            Stop::Control(Control::Err(text)) => return Err(Hangup::from_peer_error(text)),
            Stop::Control(_) => {}
        }
        Ok(Consumed::Part { used })
    }

    /// The path of every routed message.
    fn run_batch<'a>(
        &mut self,
        link: &Link,
        batch: &mut Batch<'_>,
        parser: &mut Parser<midge_proto::Route>,
        input: &'a [u8],
        reading: &mut Reading,
    ) -> Result<Stop<'a>, Hangup> {
        let is_tracing = tracing::enabled!(tracing::Level::TRACE);
        while !batch.is_full() {
            // What a replaced link still holds must not be delivered after its successor's messages.
            if link.is_hung_up() {
                return Err(Hangup::Duplicate);
            }
            let rest = &input[reading.used..];
            if !is_tracing && let Some((op, len)) = parser.parse_message(rest) {
                self.apply(&op, batch, reading)?;
                reading.used += len;
                continue;
            }
            let Some((op, len)) = parser.parse(rest)? else {
                return Ok(Stop::OutOfInput);
            };
            if is_tracing && !matches!(op, RouteOp::Control(Control::Connect(_))) {
                self.trace(&input[reading.used..][..len]);
            }
            reading.used += len;
            match op {
                RouteOp::Control(Control::Ping) => self.upkeep.answer_ping(batch),
                RouteOp::Control(control) => return Ok(Stop::Control(control)),
                _ => self.apply(&op, batch, reading)?,
            }
        }
        Ok(Stop::Full)
    }

    #[inline(always)]
    fn apply(
        &self,
        op: &RouteOp<'_>,
        batch: &mut Batch<'_>,
        reading: &mut Reading,
    ) -> Result<(), ParseError> {
        if let Some(message) = midge_proto::Route::message(op) {
            reading.received.count(message.size());
            if message.reply.is_some() {
                batch.expect_answer();
            }
        }
        reading.was_active = true;
        self.translator.apply(op, &self.route, batch)
    }

    #[cold]
    fn trace(&self, frame: &[u8]) {
        tracing::trace!("route {:?} - <<- [{}]", self.peer.name, first_line(frame));
    }

    pub(super) fn deadline(&self) -> Instant {
        let pacing = self.pacing.as_ref().and_then(RoutePacing::deadline);
        pacing.into_iter().fold(self.upkeep.deadline(), Instant::min)
    }

    pub(super) fn can_send_snapshot(&self) -> bool {
        self.upkeep.is_busy()
    }

    pub(super) fn wake(&mut self, now: Instant, context: &Context) {
        if let Some(pacing) = &mut self.pacing {
            pacing.wake(now);
        }
        let settings = &context.profile.settings.cluster;
        let pings = (settings.ping_interval, settings.ping_max);
        let Some(health) = self.upkeep.wake(now, &context.mesh.broker, pings) else { return };
        self.translator.age(now);
        match health {
            Health::Dead => _ = context.link.hang_up(ProtocolError::StaleConnection.into()),
            health => self.set_silent(now, context, health == Health::Silent),
        }
    }

    fn set_silent(&mut self, now: Instant, context: &Context, is_silent: bool) {
        if self.upkeep.set_silent(is_silent) {
            let link = &context.link;
            if is_silent {
                tracing::warn!("{link} - The peer is silent; queue work goes elsewhere");
            } else {
                tracing::info!("{link} - The peer is answering again");
            }
            context.report(now, Event::Silence { link: link.id, is_silent });
        }
    }

    fn handle_pong(&mut self, now: Instant, context: &Context) {
        if let Some(rtt) = self.upkeep.note_pong(now) {
            context.link.timing.lock().rtt = Some(rtt);
        }
        if !mem::replace(&mut self.is_synced, true) {
            tracing::info!(
                "{} - Route connection created ({} dialect)",
                context.link,
                self.dialect
            );
            context.report(now, Event::Synced(context.link.id));
        }
    }

    /// A later INFO is gossip if it is about another node, and otherwise an update.
    fn handle_info(&mut self, now: Instant, context: &Context, info: &Info) {
        let link = context.link.id;
        if *info.server_id != *self.peer.id {
            if !info.server_id.is_empty() {
                context.report(now, Event::Gossip { link, peer: GossipedPeer::from_info(info) });
            }
        } else if info.client_id.is_none() {
            if self.dialect == DialectKind::Nats {
                context.report_name(now, info.cluster.as_deref(), info.cluster_dynamic);
            }
            if info.ldm {
                context.report(now, Event::Leaving(link));
            }
            if info.export != self.peer_export {
                // The peer discarded the interest that its former rules forbade.
                self.peer_export.clone_from(&info.export);
                self.upkeep.restart_snapshot(now, SnapshotCursor::default());
            }
        }
    }
}
