//! An authenticated client: its reads, the waiting that they call for, and reloads.

use std::sync::Arc;

use bytes::Bytes;
use midge_proto::Connect;

use super::operations::{Operations, Pause, Progress};
use super::session::Session;
use crate::auth::ResponseGrants;
use crate::broker::{Account, Attachment, Endpoint, Principal, Rights};
use crate::login::Login;
use crate::transport::{CloseReason, Connection, Event, Pace};

/// The client libraries, by CONNECT's `lang`, that may be sent `-ERR 'Slow Consumer'`. nats.go and
/// nats.py close for good on that error, although they reconnect after a silent cut.
const RECONNECT_AFTER_ANY_ERROR: &[&str] = &["rust"];

pub(super) struct Active {
    session: Session,
    attachment: Attachment,
    login: Login,
    progress: Progress,
}

impl Active {
    pub(super) fn new(mut session: Session, login: Login, account: &Arc<Account>) -> Self {
        let attachment = attach(&mut session, &login, account);
        let lang = session.client.profile.lock().lang.clone();
        let is_told = lang.is_none_or(|lang| RECONNECT_AFTER_ANY_ERROR.contains(&&*lang));
        session.client.outbox.set_slow_consumer_notice(is_told);
        Self { session, attachment, login, progress: Progress::default() }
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

    /// Stops deliveries before the login is dropped, which an update of its account may wait for.
    pub(super) fn end(self, reason: CloseReason) -> (Session, Attachment) {
        self.session.client.outbox.close(reason);
        (self.session, self.attachment)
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
        let login =
            self.session.connect(connect, Some(&self.login.identity.account), connection).await?;
        if login.identity.account == self.login.identity.account {
            self.adopt(login).await;
            return Ok(());
        }
        let broker = self.session.context.broker.clone();
        let account = broker.account(&login.identity.account).ok_or(CloseReason::AccountChanged)?;
        let new = attach(&mut self.session, &login, &account);
        self.login = login;
        broker.detach_in_turns(std::mem::replace(&mut self.attachment, new)).await;
        Ok(())
    }

    /// Applies a reload or a change in the cluster, and tells the client what concerns it.
    async fn catch_up(&mut self, connection: &mut Connection) -> Result<(), CloseReason> {
        let told = self.session.info();
        let old_settings = self.session.refresh();
        if old_settings.is_some() || self.login.is_stale() {
            self.reauthenticate(connection).await?;
        }
        let info = self.session.info();
        if self.progress.has_had_pong && self.session.preferences.takes_info && info != told {
            self.session.client.outbox.send(&info);
        }
        Ok(())
    }

    /// Judges the client by settings or JWTs that have just changed.
    async fn reauthenticate(&mut self, connection: &mut Connection) -> Result<(), CloseReason> {
        let login = self.session.review(&self.login, connection).await?;
        let account = self.session.context.broker.account(&login.identity.account);
        if !account.is_some_and(|account| Arc::ptr_eq(&account, self.attachment.account())) {
            return Err(CloseReason::AccountChanged);
        }
        self.adopt(login).await;
        Ok(())
    }

    /// Takes on a new identity in the same account.
    async fn adopt(&mut self, login: Login) {
        let earlier = self.attachment.principal().rights.as_deref();
        let principal = principal_of(&mut self.session, &login, earlier);
        // An update of the account counts as applied to this client once the old login is dropped.
        let _old_login = std::mem::replace(&mut self.login, login);
        self.attachment.set_options(self.session.preferences.publishing);
        let Session { context, client, .. } = &self.session;
        for revoked in context.broker.set_principal(&mut self.attachment, principal).await {
            client.outbox.send(&revoked);
        }
    }
}

fn attach(session: &mut Session, login: &Login, account: &Arc<Account>) -> Attachment {
    let principal = principal_of(session, login, None);
    let endpoint = Endpoint::Client(session.client.clone());
    let mut attachment = session.context.broker.attach(account, endpoint, principal);
    attachment.set_options(session.preferences.publishing);
    attachment
}

/// What `login` may do in the broker. Its limit on payloads goes to the session's parser.
fn principal_of(session: &mut Session, login: &Login, earlier: Option<&Rights>) -> Principal {
    let (limits, options) = (session.settings.limits(login), &session.settings.options);
    let max_subscription_tokens = options.max_subscription_tokens;
    session.limit_payload(limits.max_payload.unwrap_or(options.max_payload));
    let rights = login.identity.permissions.clone().map(|permissions| {
        // Requests that are being worked on can still be answered after a reload.
        let kept = earlier.filter(|it| it.permissions.responses() == permissions.responses());
        let fresh = || permissions.responses().map(|limits| Arc::new(ResponseGrants::new(limits)));
        Arc::new(Rights { grants: kept.map_or_else(fresh, |it| it.grants.clone()), permissions })
    });
    Principal { rights, max_subscriptions: limits.max_subscriptions, max_subscription_tokens }
}
