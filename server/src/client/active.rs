//! An authenticated client: its reads, the waiting that they call for, and reloads.

use std::sync::Arc;

use bytes::Bytes;
use midge_proto::Connect;

use super::operations::{Operations, Pause, Progress};
use super::session::Session;
use crate::auth::{Identity, ResponseGrants};
use crate::broker::{Account, Attachment, Endpoint, Principal, Rights};
use crate::transport::{CloseReason, Connection, Event, Pace};

/// The client libraries, by CONNECT's `lang`, that may be sent `-ERR 'Slow Consumer'`. nats.go and
/// nats.py close for good on that error, although they reconnect after a silent cut.
const RECONNECT_AFTER_ANY_ERROR: &[&str] = &["rust"];

pub(super) struct Active {
    pub session: Session,
    pub attachment: Attachment,
    identity: Identity,
    progress: Progress,
}

impl Active {
    pub(super) fn new(mut session: Session, identity: Identity, account: &Arc<Account>) -> Self {
        let attachment = attach(&mut session, &identity, account);
        let lang = session.client.profile.lock().lang.clone();
        let is_told = lang.is_none_or(|lang| RECONNECT_AFTER_ANY_ERROR.contains(&&*lang));
        session.client.outbox.set_slow_consumer_notice(is_told);
        Self { session, attachment, identity, progress: Progress::default() }
    }

    pub(super) async fn run(&mut self, connection: &mut Connection) -> CloseReason {
        loop {
            let deadline = self.session.liveness.next_check;
            let read = |input: &Bytes| {
                let (consumed, unflushed, pause) = self.operations().run(input);
                (consumed, Some(unflushed), pause)
            };
            let outcome = match connection.next(deadline, Pace::ByReceivers, read).await {
                Event::Read(None) => Ok(()),
                Event::Read(Some(pause)) => Box::pin(self.resume_after(*pause, connection)).await,
                Event::Timer { was_busy } => self.session.check_liveness(was_busy),
                Event::Notified => Box::pin(self.catch_up(connection)).await,
                Event::Closed(reason) => Err(reason),
            };
            if let Err(reason) = outcome {
                return reason;
            }
        }
    }

    fn operations(&mut self) -> Operations<'_> {
        let Self { session, attachment, progress, .. } = self;
        Operations { session, attachment, progress }
    }

    /// Does the waiting that a batch could not do.
    async fn resume_after(
        &mut self,
        pause: Pause,
        connection: &mut Connection,
    ) -> Result<(), CloseReason> {
        if self.progress.owed_pongs > 0 {
            connection.during(self.session.context.broker.sync_peers()).await?;
            self.operations().send_owed_pongs();
        }
        match pause {
            Pause::SyncPeers => Ok(()),
            Pause::Connect(connect) => self.connect_again(&connect, connection).await,
            Pause::Fail(error) => Err(self.session.fail(&error)),
            Pause::Close(reason) => Err(reason),
        }
    }

    async fn connect_again(
        &mut self,
        connect: &Connect,
        connection: &mut Connection,
    ) -> Result<(), CloseReason> {
        let identity =
            self.session.connect(connect, Some(&self.identity.account), connection).await?;
        if identity.account == self.identity.account {
            self.adopt(identity).await;
            return Ok(());
        }
        let broker = self.session.context.broker.clone();
        let account = broker.account(&identity.account).ok_or(CloseReason::AccountChanged)?;
        let new = attach(&mut self.session, &identity, &account);
        self.identity = identity;
        broker.detach_in_turns(std::mem::replace(&mut self.attachment, new)).await;
        Ok(())
    }

    /// Applies a reload or a change in the cluster, and tells the client what concerns it.
    async fn catch_up(&mut self, connection: &mut Connection) -> Result<(), CloseReason> {
        let told = self.session.info();
        if let Some(_old_settings) = self.session.refresh() {
            self.reauthenticate(connection).await?;
        }
        let info = self.session.info();
        if self.progress.has_had_pong && self.session.preferences.takes_info && info != told {
            self.session.client.outbox.send(&info);
        }
        Ok(())
    }

    /// Judges the client by settings that have just changed.
    async fn reauthenticate(&mut self, connection: &mut Connection) -> Result<(), CloseReason> {
        let Session { context, credentials, client, .. } = &self.session;
        let authenticator = &self.session.port().authenticator;
        let verdict = authenticator.reauthenticate(credentials, &self.identity, &context.offload);
        let Some(identity) = connection.during(verdict).await? else {
            return Err(self.session.fail(&midge_proto::ProtocolError::AuthorizationViolation));
        };
        let account = context.broker.account(&identity.account);
        if !account.is_some_and(|account| Arc::ptr_eq(&account, self.attachment.account())) {
            return Err(CloseReason::AccountChanged);
        }
        client.profile.lock().user.clone_from(&identity.user);
        self.adopt(identity).await;
        Ok(())
    }

    /// Takes on a new identity in the same account.
    async fn adopt(&mut self, identity: Identity) {
        let earlier = self.attachment.principal().rights.as_deref();
        let principal = principal_of(&mut self.session, &identity, earlier);
        self.identity = identity;
        self.attachment.set_options(self.session.preferences.publishing);
        let Session { context, client, .. } = &self.session;
        for revoked in context.broker.set_principal(&mut self.attachment, principal).await {
            client.outbox.send(&revoked);
        }
    }
}

fn attach(session: &mut Session, identity: &Identity, account: &Arc<Account>) -> Attachment {
    let principal = principal_of(session, identity, None);
    let endpoint = Endpoint::Client(session.client.clone());
    let mut attachment = session.context.broker.attach(account, endpoint, principal);
    attachment.set_options(session.preferences.publishing);
    attachment
}

/// What `identity` may do in the broker. Its limit on payloads goes to the session's parser.
fn principal_of(session: &mut Session, identity: &Identity, earlier: Option<&Rights>) -> Principal {
    let (limits, options) = (session.settings.limits(&identity.account), &session.settings.options);
    let max_subscription_tokens = options.max_subscription_tokens;
    session.limit_payload(limits.max_payload.unwrap_or(options.max_payload));
    let rights = identity.permissions.clone().map(|permissions| {
        // Requests that are being worked on can still be answered after a reload.
        let kept = earlier.filter(|it| it.permissions.responses() == permissions.responses());
        let fresh = || permissions.responses().map(|limits| Arc::new(ResponseGrants::new(limits)));
        Arc::new(Rights { grants: kept.map_or_else(fresh, |it| it.grants.clone()), permissions })
    });
    Principal { rights, max_subscriptions: limits.max_subscriptions, max_subscription_tokens }
}
