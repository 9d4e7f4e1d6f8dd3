//! One connection between two nodes, from its first byte to its end.
//!
//! A session owns no socket and reads no clock: it is given input and the time, and writes to its
//! link's outbox. This file takes it through the handshake; [`OpenRoute`] does the rest.

mod context;
mod open;
mod pacing;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use midge_proto::{Connect, Control, Info, Parser, ProtocolError, Route, RouteOp};

use self::context::{Context, Greeting};
use self::open::OpenRoute;
use super::handshake::{Handshake, Progress};
use super::hangup::Hangup;
use super::link::Link;
use super::membership::{ClusterName, Event};
use super::mesh::Mesh;
use super::peer::{DialectKind, Peer};
use crate::config::Credentials;
use crate::transport::{CloseReason, Consumed, Pace, Unflushed};

/// How long a peer has for its INFO, and a midge peer to choose between two connections.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// Messages are not allowed during the handshake. A small one is parsed to get the right error.
const MAX_EARLY_PAYLOAD: usize = 4096;

pub struct Session {
    context: Context,
    parser: Parser<Route>,
    phase: Phase,
    /// The CONNECT of a peer that dialled. It is checked again if a reload changes the password.
    login: Option<Box<Connect>>,
    is_login_unchecked: bool,
    /// The cluster name in our greeting.
    first_name: ClusterName,
}

enum Phase {
    Greeting {
        handshake: Handshake,
        deadline: Instant,
    },
    /// The peer decides whether this connection is the route, and says so by using it.
    Offered {
        greeting: Greeting,
        deadline: Instant,
    },
    Open(Box<OpenRoute>),
}

impl Session {
    /// Greets the peer, without waiting to learn its dialect: both kinds accept this greeting.
    pub fn start(now: Instant, mesh: Arc<Mesh>, link: Arc<Link>) -> Self {
        let profile = mesh.profile();
        if let Some(dial) = &link.dial {
            link.send(&profile.connect(dial));
        }
        link.send(&profile.info());

        let did_dial = link.dial.is_some();
        let timeout =
            if did_dial { GREETING_TIMEOUT } else { profile.settings.cluster.auth_timeout };
        let phase =
            Phase::Greeting { handshake: Handshake::new(did_dial), deadline: now + timeout };
        let mut parser = Parser::default();
        parser.limits.max_payload = MAX_EARLY_PAYLOAD;
        Self {
            first_name: profile.name.clone(),
            context: Context { mesh, link, profile },
            parser,
            phase,
            login: None,
            is_login_unchecked: false,
        }
    }

    /// Acts on some of `input`, which starts at a frame boundary.
    pub fn read(&mut self, now: Instant, input: &Bytes) -> (Consumed, Unflushed) {
        let mut unflushed = Unflushed::default();
        let outcome = match &mut self.phase {
            Phase::Open(route) => {
                route.read(now, &self.context, &mut self.parser, input, &mut unflushed)
            }
            Phase::Greeting { .. } | Phase::Offered { .. } => self.read_greeting(now, input),
        };
        let consumed = outcome.unwrap_or_else(|why| {
            self.context.link.hang_up(why);
            Consumed::All { used: input.len(), next_frame_len: None }
        });
        (consumed, unflushed)
    }

    /// What happens to local readers that the peer's messages are too fast for.
    pub fn pace(&self) -> Pace {
        match &self.phase {
            Phase::Open(route) if route.is_paced_by_peer() => Pace::ByPeer,
            _ => Pace::Never,
        }
    }

    /// Notes that the peer has moved bytes, although no whole operation has come from it.
    pub fn note_life(&mut self, now: Instant) {
        if let Phase::Open(route) = &mut self.phase {
            route.note_life(now, &self.context);
        }
    }

    /// The peer's CONNECT and the expected credentials, if they must be checked before reading on.
    pub fn unchecked_login(&self) -> Option<(&Connect, Option<&Credentials>)> {
        let login = self.login.as_deref().filter(|_| self.is_login_unchecked)?;
        Some((login, self.context.profile.settings.cluster.credentials.as_ref()))
    }

    pub fn login_checked(&mut self, now: Instant, is_authorized: bool) {
        self.is_login_unchecked = false;
        if !is_authorized {
            self.context.link.hang_up(ProtocolError::AuthorizationViolation.into());
        } else if let (Phase::Greeting { deadline, .. }, Some(login)) =
            (&mut self.phase, &self.login)
        {
            *deadline = now + GREETING_TIMEOUT;
            self.context.report_name(now, login.cluster.as_deref(), login.cluster_dynamic);
        }
    }

    /// Why this node has hung up, if it has. Nothing more of the peer's may be read then.
    pub fn hangup_reason(&self) -> Option<CloseReason> {
        let link = &self.context.link;
        link.is_hung_up().then(|| link.outbox.ending()).flatten().map(|ending| ending.reason)
    }

    /// When [`Session::wake`] is next due.
    pub fn deadline(&self) -> Instant {
        match &self.phase {
            Phase::Greeting { deadline, .. } | Phase::Offered { deadline, .. } => *deadline,
            Phase::Open(route) => route.deadline(),
        }
    }

    /// Does whatever is due. Called at the deadline, and when the outbox was notified.
    pub fn wake(&mut self, now: Instant) {
        self.follow_profile();
        match &mut self.phase {
            Phase::Open(route) => route.wake(now, &self.context),
            Phase::Greeting { handshake, deadline } if now >= *deadline => {
                self.context.link.hang_up(handshake.timed_out());
            }
            Phase::Offered { deadline, .. } if now >= *deadline => {
                self.context.link.hang_up(Hangup::NoGreeting);
            }
            Phase::Greeting { .. } | Phase::Offered { .. } => {}
        }
    }

    /// Whether there is more interest to send right now. Call [`Session::wake`] instead of reading.
    pub fn is_busy(&self) -> bool {
        matches!(&self.phase, Phase::Open(route) if route.can_send_snapshot())
    }

    /// Logs the end of the connection, and removes all traces of it.
    pub async fn end(self, now: Instant, reason: CloseReason) {
        let Context { mesh, link, .. } = &self.context;
        self.log_end(now, link.hang_up(Hangup::Transport(reason)));
        mesh.close_link(now, link, reason);
        if let Some(admission) = link.admission.get() {
            mesh.broker.remove_link(&admission.route).await;
        }
    }

    /// Takes one operation of the handshake.
    fn read_greeting(&mut self, now: Instant, input: &[u8]) -> Result<Consumed, Hangup> {
        let Some((op, used)) = self.parser.parse(input)? else {
            return Ok(Consumed::All { used: 0, next_frame_len: self.parser.frame_len() });
        };
        match (&mut self.phase, op) {
            (Phase::Greeting { handshake, .. }, op) => match handshake.step(op)? {
                Progress::Login(login) => {
                    (self.login, self.is_login_unchecked) = (Some(login), true);
                }
                Progress::Greeted(info) => self.greeted(now, info.into())?,
                Progress::Pinged => self.context.link.send(&Control::Pong),
                Progress::Nothing => {}
            },
            (_, RouteOp::Control(Control::Err(text))) => return Err(Hangup::from_peer_error(text)),
            (Phase::Offered { greeting, .. }, _) => {
                let greeting = greeting.clone();
                if !self.open_if_admitted(now, Event::Chosen(self.context.link.id), &greeting) {
                    return Err(Hangup::Duplicate);
                }
                // The operation is left unread, for the open route to handle.
                return Ok(Consumed::Part { used: 0 });
            }
            (Phase::Open(_), _) => unreachable!("an open route reads for itself"),
        }
        Ok(Consumed::Part { used })
    }

    fn greeted(&mut self, now: Instant, info: Arc<Info>) -> Result<(), Hangup> {
        let Context { link, profile, .. } = &self.context;
        let peer = Arc::new(Peer::new(&info, link.address.ip()));
        if info.jetstream && !peer.is_midge && profile.info().jetstream {
            return Err(Hangup::ForeignJetStream);
        }
        let dialect = profile
            .settings
            .dialects()
            .shared_with(&peer.dialects)
            .ok_or(Hangup::NoCommonDialect)?;
        if dialect == DialectKind::Nats {
            self.context.report_name(now, info.cluster.as_deref(), info.cluster_dynamic);
        }
        let event = Event::Greeted { link: link.id, peer: peer.clone(), dial: link.dial.clone() };
        let greeting = Greeting { info, peer, dialect };
        if !link.is_hung_up() && !self.open_if_admitted(now, event, &greeting) {
            self.phase = Phase::Offered { greeting, deadline: now + GREETING_TIMEOUT };
        }
        Ok(())
    }

    fn open_if_admitted(&mut self, now: Instant, event: Event, greeting: &Greeting) -> bool {
        let is_admitted = self.context.report(now, event) == Some(self.context.link.id);
        if is_admitted {
            self.parser = Parser::default();
            self.phase = Phase::Open(Box::new(OpenRoute::new(now, &self.context, greeting)));
            self.wake(now);
        }
        is_admitted
    }

    /// Applies a reload, a new cluster name or lame duck mode. Until the route is open the peer
    /// must be sent nothing but the greeting, so the change waits till then.
    fn follow_profile(&mut self) {
        let Context { mesh, link, profile: told } = &mut self.context;
        let current = mesh.profile();
        if !matches!(self.phase, Phase::Open(_)) || Arc::ptr_eq(told, &current) {
            return;
        }
        let info = current.info();
        if info != told.info() {
            link.send(&info);
        }
        link.outbox.set_limits(current.settings.limits);
        self.is_login_unchecked |=
            current.settings.cluster.credentials != told.settings.cluster.credentials;
        *told = current;
    }

    fn log_end(&self, now: Instant, why: &Hangup) {
        let Context { mesh, link, .. } = &self.context;
        let was_working = matches!(&self.phase, Phase::Open(route) if route.is_synced());
        let discarded = link.outbox.ending().map_or(0, |ending| ending.discarded);
        match (why, &link.dial) {
            (Hangup::Transport(reason), _) if reason.is_slow_consumer() => {
                tracing::warn!("{link} - Route closed: {why}, with {discarded} bytes pending");
            }
            (Hangup::Protocol(_) | Hangup::Parse(_) | Hangup::Json(_), _) if was_working => {
                tracing::warn!("{link} - Route closed: {why}");
            }
            _ if was_working => tracing::info!("{link} - Route closed: {why}"),
            _ if why.is_routine() || self.is_quiet_end(why) => {
                tracing::debug!("{link} - Closed: {why}");
            }
            (_, Some(dial)) => {
                mesh.warnings.warn(now, format_args!("No route to {}: {why}", dial.endpoint));
            }
            (_, None) => {
                mesh.warnings
                    .warn(now, format_args!("Refused a route from {}: {why}", link.address.ip()));
            }
        }
    }

    /// Whether the end needs no warning, as with a port probe or a peer that drops a duplicate.
    fn is_quiet_end(&self, why: &Hangup) -> bool {
        let is_unanswered_dial =
            self.context.link.dial.is_some() && matches!(self.phase, Phase::Greeting { .. });
        match why {
            Hangup::Transport(reason) => *reason == CloseReason::Shutdown || !is_unanswered_dial,
            // nats-server refuses our generated name once, which is how we learn its name.
            Hangup::PeerError(_) => self.first_name != self.context.mesh.profile().name,
            _ => false,
        }
    }
}
