//! Runs the operations of one read from an authenticated client, in one pass and without waiting.

use std::mem;

use bytes::Bytes;
use midge_proto::{ClientOp, Connect, Control, Message, ProtocolError};
use tracing::{Level, debug, warn};

use super::protocol_log;
use super::session::Session;
use crate::broker::{Attachment, Batch, SubSpec};
use crate::transport::{CloseReason, Consumed, Traffic, Unflushed};

/// What the session has to do before it reads on.
pub(super) enum Pause {
    Connect(Box<Connect>),
    /// PINGs must not be answered until the peers know of this client's subscriptions.
    SyncPeers,
    Fail(ProtocolError),
    Close(CloseReason),
}

/// What one read leaves for the next.
#[derive(Default)]
pub(super) struct Progress {
    /// PINGs that wait for the peers. All those of one read share a round trip.
    pub owed_pongs: u32,
    /// Clients fail if anything comes before their first PONG.
    pub has_had_pong: bool,
    /// Whether the client has subscribed or unsubscribed since its last PING.
    has_changed_interest: bool,
    has_been_refused: bool,
}

pub(super) struct Operations<'a> {
    pub session: &'a mut Session,
    pub attachment: &'a Attachment,
    pub progress: &'a mut Progress,
}

impl Operations<'_> {
    pub(super) fn run(mut self, input: &Bytes) -> (Consumed, Unflushed, Option<Box<Pause>>) {
        let (broker, outbox) =
            (self.session.context.broker.clone(), self.session.client.outbox.clone());
        let mut batch = broker.batch(input.clone(), Some(&outbox));
        let (mut published, mut is_active) = (Traffic::default(), false);
        let (mut rest, is_logging) = (&input[..], tracing::enabled!(Level::TRACE));
        let (is_exhausted, pause) = loop {
            if !is_logging {
                rest = self.publish_all(&mut batch, rest, &mut published);
            }
            if batch.is_full() {
                break (false, None);
            }
            let (op, len) = match self.session.parser.parse(rest) {
                Ok(Some(parsed)) => parsed,
                Ok(None) => {
                    break (true, (self.progress.owed_pongs > 0).then(|| Pause::SyncPeers.into()));
                }
                Err(error) => {
                    debug!("{} - Bad input: {error}", self.session.client);
                    break (false, Some(Pause::Fail(error.into()).into()));
                }
            };
            rest = &rest[len..];
            if is_logging {
                protocol_log::inbound(
                    &self.session.client,
                    &op,
                    &self.session.settings.options.logging,
                );
            }
            is_active |= !matches!(op, ClientOp::Control(_));
            if let Err(pause) = self.operate(&mut batch, op, &mut published) {
                break (false, Some(pause));
            }
        };

        let Session { client, liveness, parser, .. } = self.session;
        client.received.add(published);
        if is_active || published.msgs > 0 {
            liveness.note_activity(batch.now());
            client.profile.lock().last_activity = batch.now();
        }
        let used = input.len() - rest.len();
        let consumed = match is_exhausted {
            true => Consumed::All { used, next_frame_len: parser.frame_len() },
            false => Consumed::Part { used },
        };
        (consumed, batch.finish(), pause)
    }

    /// The inner loop: publishes the messages that `input` starts with, and returns the rest.
    #[inline(never)]
    fn publish_all<'a>(
        &mut self,
        batch: &mut Batch<'_>,
        mut input: &'a [u8],
        published: &mut Traffic,
    ) -> &'a [u8] {
        let mut unprepared = usize::MAX;
        while let Some((ClientOp::Pub(message), len)) = self.session.parser.parse_message(input)
            && self.may_send(&message)
            && !batch.is_full()
        {
            if input.len() <= unprepared {
                unprepared = batch.look_ahead(self.attachment, &self.session.parser, input);
            }
            self.publish(batch, &message, published);
            input = &input[len..];
        }
        input
    }

    #[inline(always)]
    fn may_send(&self, message: &Message<'_>) -> bool {
        message.headers.is_none() || self.attachment.options().headers
    }

    #[inline(always)]
    fn publish(&mut self, batch: &mut Batch<'_>, message: &Message<'_>, published: &mut Traffic) {
        published.count(message.size());
        if let Err(error) = batch.publish(self.attachment, message) {
            self.refuse(batch, &error);
        }
    }

    /// The error is boxed, so that the common result is one word.
    #[inline(never)]
    fn operate(
        &mut self,
        batch: &mut Batch<'_>,
        op: ClientOp<'_>,
        published: &mut Traffic,
    ) -> Result<(), Box<Pause>> {
        match op {
            ClientOp::Pub(message) if self.may_send(&message) => {
                self.publish(batch, &message, published);
            }
            ClientOp::Pub(_) => return Err(Pause::Fail(ProtocolError::UnknownOperation).into()),
            ClientOp::Sub { subject, queue, sid } => {
                self.progress.has_changed_interest = true;
                match batch.subscribe(self.attachment, SubSpec { subject, queue, sid }) {
                    Ok(()) => self.acknowledge(batch),
                    Err(error) => self.refuse(batch, &error),
                }
            }
            ClientOp::Unsub { sid, max } => {
                self.progress.has_changed_interest = true;
                batch.unsubscribe(self.attachment, sid, max);
                self.acknowledge(batch);
            }
            ClientOp::Control(Control::Ping) => return self.ping(batch),
            ClientOp::Control(Control::Pong) => {
                if let Some(rtt) = self.session.liveness.note_pong(batch.now()) {
                    self.session.client.profile.lock().rtt = Some(rtt);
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

    fn ping(&mut self, batch: &mut Batch<'_>) -> Result<(), Box<Pause>> {
        self.session.liveness.note_activity(batch.now());
        batch.expect_answer();
        let needs_peers = mem::take(&mut self.progress.has_changed_interest)
            && self.session.context.broker.has_links();
        if !needs_peers && self.progress.owed_pongs == 0 {
            self.pong(batch);
            return Ok(());
        }
        self.progress.owed_pongs += 1;
        // The answers to later operations must not overtake a first PONG, or a verbose client's.
        let may_read_on = self.progress.has_had_pong && !self.attachment.options().verbose;
        if may_read_on { Ok(()) } else { Err(Pause::SyncPeers.into()) }
    }

    pub(super) fn send_owed_pongs(mut self) {
        let (broker, outbox) =
            (self.session.context.broker.clone(), self.session.client.outbox.clone());
        let mut batch = broker.batch(Bytes::new(), Some(&outbox));
        (0..mem::take(&mut self.progress.owed_pongs)).for_each(|_| self.pong(&mut batch));
        batch.finish().flush();
    }

    /// The first PONG is followed by an INFO with what only authentication could tell.
    fn pong(&mut self, batch: &mut Batch<'_>) {
        batch.reply(&Control::Pong);
        if !mem::replace(&mut self.progress.has_had_pong, true)
            && self.session.preferences.takes_info
        {
            let mut info = self.session.info();
            info.connect_info = true;
            info.remote_account = Some(self.attachment.account().name().into());
            info.acc_is_sys = info.remote_account == self.session.settings.options.system_account;
            batch.reply(&info);
        }
    }

    fn acknowledge(&self, batch: &mut Batch<'_>) {
        if self.attachment.options().verbose {
            batch.reply(&Control::Ok);
        }
    }

    /// Reports an error that leaves the connection open. Only the first is logged as a warning,
    /// so that one client cannot flood the log.
    #[cold]
    fn refuse(&mut self, batch: &mut Batch<'_>, error: &ProtocolError) {
        if mem::replace(&mut self.progress.has_been_refused, true) {
            debug!("{} - {error}", self.session.client);
        } else {
            warn!("{} - {error}", self.session.client);
        }
        batch.reply(error);
    }
}
