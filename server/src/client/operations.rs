//! The fast path: runs the operations of one read, in one pass and without waiting.

use bytes::Bytes;
use midge_proto::{ClientOp, Connect, Control, Info, Message, ParseError, ProtocolError, Subject};
use tracing::{Level, debug, warn};

use super::login::Login;
use super::session::Session;
use super::trace;
use crate::auth::Publish;
use crate::broker::{Batch, IMPORTED_REPLY, Publisher, RESERVED_QUEUE, Refusal, Wanted};
use crate::config::Mapped;
use crate::transport::{CloseReason, Consumed, Traffic, Unflushed};

/// Why a batch stops before the end of its input.
pub(super) enum Pause {
    Connect(Box<Connect>),
    /// An operation came without a CONNECT before it. It runs once the client has an identity.
    Anonymous,
    /// A PING must not be answered until the peers know of this client's subscriptions.
    SyncPeers,
    Fail(ProtocolError),
    Close(CloseReason),
}

/// Boxed, so that the common result is one word.
type Outcome = Result<(), Box<Pause>>;

/// What a batch notes on its way, and applies once.
#[derive(Default)]
struct Notes {
    published: Traffic,
    is_active: bool,
    mapped_subject: Vec<u8>,
}

impl Session {
    pub(super) fn run_batch(&mut self, input: &Bytes) -> (Consumed, Unflushed, Option<Box<Pause>>) {
        let (broker, outbox) = (self.hub.broker.clone(), self.client.outbox.clone());
        let mut batch = broker.batch(input.clone(), Some(&outbox));
        let (mut notes, is_tracing) = (Notes::default(), tracing::enabled!(Level::TRACE));
        let mut rest = &input[..];
        let (is_exhausted, pause) = loop {
            if let (Some(login), false) = (&self.login, is_tracing) {
                rest = self.publish_all(&mut batch, login, rest, &mut notes);
            }
            if batch.is_full() {
                break (false, None);
            }
            let (op, len) = match self.parser.parse(rest) {
                Ok(Some(parsed)) => parsed,
                Ok(None) => break (true, None),
                Err(error) => break (false, Some(self.reject(error))),
            };
            if self.login.is_none() && !matches!(op, ClientOp::Control(Control::Connect(_))) {
                let violation = Pause::Fail(ProtocolError::AuthorizationViolation);
                break (
                    false,
                    Some(if self.must_connect() { violation } else { Pause::Anonymous }.into()),
                );
            }
            rest = &rest[len..];
            if is_tracing {
                trace::inbound(&self.client, &op, &self.settings.options.logging);
            }
            if let Err(pause) = self.operate(&mut batch, op, &mut notes) {
                break (false, Some(pause));
            }
        };

        self.client.received.add(notes.published);
        if notes.is_active || notes.published.msgs > 0 {
            self.liveness.note_activity(batch.now());
            self.client.profile.lock().last_activity = batch.now();
        }
        let used = input.len() - rest.len();
        let consumed = match is_exhausted {
            true => Consumed::All { used, next_frame_len: self.parser.frame_len() },
            false => Consumed::Part { used },
        };
        (consumed, batch.finish(), pause)
    }

    #[cold]
    fn reject(&self, error: ParseError) -> Box<Pause> {
        debug!("{} - Bad input: {error}", self.client);
        let is_stranger =
            self.must_connect() && !matches!(error, ParseError::ControlLineTooLong { .. });
        Pause::Fail(if is_stranger { ProtocolError::AuthorizationViolation } else { error.into() })
            .into()
    }

    /// The inner loop: publishes the messages that `input` starts with, and returns the rest.
    #[inline(never)]
    fn publish_all<'a>(
        &self,
        batch: &mut Batch<'_>,
        login: &Login,
        mut input: &'a [u8],
        notes: &mut Notes,
    ) -> &'a [u8] {
        while let Some((ClientOp::Pub(message), len)) = self.parser.parse_message(input)
            && self.may_send(&message)
            && !batch.is_full()
        {
            let run = batch.begin_run(&self.parser, (input, len), &message);
            self.publish(batch, login, &message, notes);
            input = run.map_or(&input[len..], |run| batch.deliver_run(run, &mut notes.published));
        }
        input
    }

    #[inline(always)]
    fn may_send(&self, message: &Message<'_>) -> bool {
        message.headers.is_none() || self.preferences.headers
    }

    #[inline(always)]
    fn publish(
        &self,
        batch: &mut Batch<'_>,
        login: &Login,
        message: &Message<'_>,
        notes: &mut Notes,
    ) {
        notes.published.count(message.size());
        if self.preferences.pedantic && !message.subject.is_literal() {
            batch.reply(&ProtocolError::InvalidPublishSubject);
        } else if login.has_mappings {
            self.publish_mapped(batch, login, *message, &mut notes.mapped_subject);
        } else {
            self.publish_checked(batch, login, message);
        }
    }

    #[inline(never)]
    fn publish_mapped(
        &self,
        batch: &mut Batch<'_>,
        login: &Login,
        message: Message<'_>,
        buffer: &mut Vec<u8>,
    ) {
        buffer.clear();
        let subject = match batch.map(
            login.account,
            message.subject,
            self.presence.cluster.as_deref(),
            buffer,
        ) {
            Mapped::Unchanged => Some(message.subject),
            Mapped::Rewritten => Subject::new(&buffer[..]).ok(),
            Mapped::Dropped => None,
        };
        match subject {
            Some(subject) => self.publish_checked(batch, login, &Message { subject, ..message }),
            None => self.acknowledge(batch),
        }
    }

    #[inline(always)]
    fn publish_checked(&self, batch: &mut Batch<'_>, login: &Login, message: &Message<'_>) {
        if is_reserved_subject(message.subject) || !login.may_publish(message.subject, batch) {
            return self.refuse(batch, &ProtocolError::PublishDenied(message.subject.to_storage()));
        }
        if let Some(reply) = message.reply {
            if is_reserved_reply(reply) {
                return self.refuse(batch, &ProtocolError::ReplyDenied(reply.to_storage()));
            }
            batch.expect_answer();
        }
        self.acknowledge(batch);
        let publisher = Publisher {
            account: login.account,
            client: Some(&self.client),
            echo: self.preferences.echo,
        };
        if !batch.publish(&publisher, message)
            && message.reply.is_some()
            && self.preferences.no_responders
        {
            batch.report_no_responders(publisher, *message);
        }
    }

    #[inline(never)]
    fn operate(&mut self, batch: &mut Batch<'_>, op: ClientOp<'_>, notes: &mut Notes) -> Outcome {
        match op {
            ClientOp::Pub(message) => match self.login.as_ref().filter(|_| self.may_send(&message))
            {
                Some(login) => self.publish(batch, login, &message, notes),
                None => return Err(Pause::Fail(ProtocolError::UnknownOperation).into()),
            },
            ClientOp::Sub { subject, queue, sid } => {
                (notes.is_active, self.has_changed_interest) = (true, true);
                match self.subscribe(batch, Wanted { subject, queue, sid }) {
                    Ok(()) => self.acknowledge(batch),
                    Err(error) => self.refuse(batch, &error),
                }
            }
            ClientOp::Unsub { sid, max } => {
                (notes.is_active, self.has_changed_interest) = (true, true);
                batch.unsubscribe(self.client.id, sid, max);
                self.acknowledge(batch);
            }
            ClientOp::Control(Control::Ping) => {
                self.liveness.note_activity(batch.now());
                batch.expect_answer();
                if std::mem::take(&mut self.has_changed_interest) && batch.has_routes() {
                    return Err(Pause::SyncPeers.into());
                }
                self.pong(batch);
            }
            ClientOp::Control(Control::Pong) => {
                if let Some(rtt) = self.liveness.note_pong(batch.now()) {
                    self.client.profile.lock().rtt = Some(rtt);
                }
            }
            ClientOp::Control(Control::Connect(json)) => {
                let malformed = |_| Pause::Fail(ProtocolError::UnknownOperation);
                return Err(Connect::parse(json)
                    .map(Box::new)
                    .map_or_else(malformed, Pause::Connect)
                    .into());
            }
            ClientOp::Control(Control::Err(_)) => {
                return Err(Pause::Close(CloseReason::PeerClosed).into());
            }
            ClientOp::Control(Control::Ok | Control::Info(_)) => {}
        }
        Ok(())
    }

    fn subscribe(&self, batch: &mut Batch<'_>, wanted: Wanted<'_>) -> Result<(), ProtocolError> {
        let Wanted { subject, queue, .. } = wanted;
        let Some(Login { account, rights, limits, .. }) = &self.login else { return Ok(()) };
        let is_denied = queue.is_some_and(|queue| queue.as_bytes() == RESERVED_QUEUE)
            || rights
                .as_ref()
                .is_some_and(|rights| !rights.permissions.may_subscribe(subject, queue));
        if is_denied {
            let (subject, queue) = (subject.to_storage(), queue.map(|queue| queue.to_storage()));
            return Err(ProtocolError::SubscribeDenied { subject, queue, revoked: None });
        }
        if self
            .settings
            .options
            .max_subscription_tokens
            .is_some_and(|max| subject.tokens().count() > max)
        {
            return Err(ProtocolError::TooManyTokens(subject.to_storage()));
        }
        let limit = limits.max_subscriptions;
        batch.subscribe(*account, &self.client, wanted, rights.as_deref(), limit).map_err(
            |refusal| match refusal {
                Refusal::TooMany => ProtocolError::TooManySubscriptions,
                Refusal::InvalidFilter => ProtocolError::InvalidSubject,
            },
        )
    }

    /// The first PONG is followed by an INFO with what only authentication could tell.
    pub(super) fn pong(&mut self, batch: &mut Batch<'_>) {
        batch.reply(&Control::Pong);
        if !std::mem::replace(&mut self.has_had_pong, true) && self.preferences.takes_info {
            let remote_account =
                self.login.as_ref().map(|login| login.identity.account.to_string());
            let acc_is_sys = remote_account == self.settings.options.system_account;
            batch.reply(&Info { connect_info: true, remote_account, acc_is_sys, ..self.info() });
        }
    }

    #[inline(always)]
    fn acknowledge(&self, batch: &mut Batch<'_>) {
        if self.preferences.verbose {
            batch.reply(&Control::Ok);
        }
    }

    /// Reports an error that leaves the connection open. Only the first is logged as a warning,
    /// so that one client cannot flood the log.
    #[cold]
    fn refuse(&self, batch: &mut Batch<'_>, error: &ProtocolError) {
        if self.has_been_refused.swap(true, std::sync::atomic::Ordering::Relaxed) {
            debug!("{} - {error}", self.client);
        } else {
            warn!("{} - {error}", self.client);
        }
        batch.reply(error);
    }
}

impl Login {
    #[inline(always)]
    fn may_publish(&self, subject: Subject<&[u8]>, batch: &mut Batch<'_>) -> bool {
        self.rights.as_ref().is_none_or(|rights| match rights.permissions.may_publish(subject) {
            Publish::Allowed => true,
            Publish::Denied => false,
            Publish::OnlyAsResponse => {
                batch.forbid_repeats();
                rights.grants.as_ref().is_some_and(|grants| grants.spend(subject, batch.now()))
            }
        })
    }
}

/// Subjects that nats-server uses between servers. A client must not reach them through a route.
#[inline(always)]
fn is_reserved_subject(subject: Subject<&[u8]>) -> bool {
    matches!(
        subject.as_bytes(),
        [b'$', b'N', b'R', b'G', b'.', ..]
            | [b'$', b'G', b'R', b'.', _, ..]
            | [b'_', b'G', b'R', b'_', b'.', _, ..]
    )
}

fn is_reserved_reply(reply: Subject<&[u8]>) -> bool {
    reply.as_bytes().starts_with(IMPORTED_REPLY.as_bytes())
        || matches!(
            reply.as_bytes(),
            [b'$', b'J', b'S', b'.', _, ..]
                | [b'$', b'G', b'R', b'.', _, ..]
                | [b'_', b'G', b'R', b'_', b'.', _, ..]
        )
}
