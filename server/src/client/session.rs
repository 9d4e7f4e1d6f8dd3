//! What a client connection has in every state: its settings, its credentials and its timers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use midge_proto::{Connect, Control, Info, Limits, Parser, ProtocolError};

use super::context::{ClientContext, Presence};
use super::liveness::{Liveness, Verdict};
use super::preferences::Preferences;
use super::settings::{Port, Settings};
use crate::auth::Credentials;
use crate::broker::Client;
use crate::login::{Applicant, Login, Refusal};
use crate::transport::{CloseReason, Connection};

pub(super) struct Session {
    pub context: Arc<ClientContext>,
    pub client: Arc<Client>,
    pub settings: Arc<Settings>,
    pub presence: Arc<Presence>,
    pub parser: Parser<midge_proto::Client>,
    pub credentials: Credentials,
    pub preferences: Preferences,
    pub liveness: Liveness,
    pub is_asked_to_leave: bool,
}

impl Session {
    pub(super) fn port(&self) -> &Port {
        self.settings.port(self.client.is_websocket)
    }

    pub(super) fn limit_payload(&mut self, max_payload: usize) {
        let max_control_line = self.settings.options.max_control_line;
        self.parser.limits = Limits { max_control_line, max_payload };
    }

    /// Acts on a CONNECT, and returns who the client is. `account` is the one that it is in already.
    pub(super) async fn connect(
        &mut self,
        connect: &Connect,
        account: Option<&str>,
        connection: &mut Connection,
    ) -> Result<Login, CloseReason> {
        self.credentials.present(connect);
        self.note_description(connect);
        if connect.new_account || connect.account.as_ref().is_some_and(|name| !name.is_empty()) {
            return Err(self.fail(&ProtocolError::AuthorizationViolation));
        }
        let login = self.authenticate(Some(connect), account, connection).await?;

        let preferences = self.preferences.updated(connect, self.settings.options.headers);
        self.preferences = preferences.map_err(|error| self.fail(&error))?;
        self.liveness.note_connect(Instant::now(), self.port().ping_interval);
        if self.preferences.publishing.verbose {
            self.client.outbox.send(&Control::Ok);
        }
        Ok(login)
    }

    fn note_description(&self, connect: &Connect) {
        let profile = &mut *self.client.profile.lock();
        let kept = [&mut profile.name, &mut profile.lang, &mut profile.version];
        for (kept, given) in kept.into_iter().zip([&connect.name, &connect.lang, &connect.version])
        {
            if let Some(text) = given.as_deref().filter(|text| !text.is_empty()) {
                *kept = Some(text.into());
            }
        }
    }

    /// Judges what the client has presented, which may be nothing, and counts it in its account.
    pub(super) async fn authenticate(
        &self,
        connect: Option<&Connect>,
        account: Option<&str>,
        connection: &mut Connection,
    ) -> Result<Login, CloseReason> {
        let applicant = self.applicant(connect);
        let verdict = connection.during_login(self.context.logins.admit(&applicant)).await;
        let verdict = verdict.map_err(|reason| match reason {
            CloseReason::AuthenticationTimeout => self.fail(&ProtocolError::AuthenticationTimeout),
            other => other,
        })?;
        let login = verdict.map_err(|refusal| {
            self.client.profile.lock().user = self.credentials.user_name().map(Arc::from);
            self.refuse(&refusal, &ProtocolError::AuthorizationViolation)
        })?;
        self.note_login(&login);
        let (joined, limit) =
            (&login.identity.account, self.settings.limits(&login).max_connections);
        if account != Some(&**joined) && !self.context.registry.join(&self.client, joined, limit) {
            return Err(self.fail(&ProtocolError::TooManyAccountConnections));
        }
        self.check_subscriptions(&login).map(|()| login)
    }

    /// Judges the client again, after a reload or a change in its JWTs.
    pub(super) async fn review(
        &self,
        earlier: &Login,
        connection: &mut Connection,
    ) -> Result<Login, CloseReason> {
        let applicant = self.applicant(None);
        let verdict = connection.during(self.context.logins.review(&applicant, earlier)).await?;
        let login = verdict.map_err(|refusal| self.refuse(&refusal, &refusal.notice()))?;
        self.note_login(&login);
        self.check_subscriptions(&login).map(|()| login)
    }

    fn applicant<'a>(&'a self, connect: Option<&'a Connect>) -> Applicant<'a> {
        Applicant {
            options: &self.settings.options,
            authenticator: &self.port().authenticator,
            credentials: &self.credentials,
            connect,
            id: self.client.id,
            address: self.client.address,
            tls: self.client.profile.lock().transport.as_ref().and_then(|it| it.tls.clone()),
            outbox: &self.client.outbox,
        }
    }

    fn note_login(&self, login: &Login) {
        let mut profile = self.client.profile.lock();
        (profile.user, profile.login) = (login.identity.user.clone(), login.details().cloned());
    }

    /// Keeps the reason for the log and the event, and tells the client `notice`.
    fn refuse(&self, refusal: &Refusal, notice: &ProtocolError) -> CloseReason {
        self.client.profile.lock().refusal = Some(Arc::new(refusal.to_string()));
        self.fail(notice)
    }

    /// A JWT that allows no subscriptions, or fewer than the client has, ends the connection.
    fn check_subscriptions(&self, login: &Login) -> Result<(), CloseReason> {
        let needed = self.client.subscriptions.load(Relaxed).max(1);
        match login.limits().max_subscriptions {
            Some(limit) if limit < needed => Err(self.fail(&ProtocolError::TooManySubscriptions)),
            _ => Ok(()),
        }
    }

    /// Pings the client, or gives up on it, once [`Liveness::next_check`] has come.
    pub(super) fn check_liveness(&mut self, was_busy: bool) -> Result<(), CloseReason> {
        let (interval, ping_max) = (self.port().ping_interval, self.settings.options.ping_max);
        if was_busy {
            self.liveness.postpone(Instant::now(), interval);
            return Ok(());
        }
        match self.liveness.check(Instant::now(), interval, ping_max) {
            Verdict::Wait => {}
            Verdict::Ping => self.client.outbox.send(&Control::Ping),
            Verdict::Stale => return Err(self.fail(&ProtocolError::StaleConnection)),
        }
        Ok(())
    }

    /// Takes over what has changed on the node. After a reload it returns the old settings: the
    /// reload counts as applied to this client once they are dropped.
    pub(super) fn refresh(&mut self) -> Option<Arc<Settings>> {
        self.presence = self.context.presence();
        self.is_asked_to_leave = self.client.is_asked_to_leave.load(Relaxed);
        let settings = self.context.settings.load_full();
        (!Arc::ptr_eq(&settings, &self.settings)).then(|| {
            let old = std::mem::replace(&mut self.settings, settings);
            self.client.outbox.set_limits(self.settings.output_limits());
            let latest_check = Instant::now() + self.port().ping_interval;
            self.liveness.next_check = self.liveness.next_check.min(latest_check);
            old
        })
    }

    pub(super) fn info(&self) -> Info {
        let mut info = self.context.info(&self.settings, &self.presence, &self.client);
        info.max_payload = self.parser.limits.max_payload;
        info.ldm |= self.is_asked_to_leave;
        info
    }

    /// Sends a fatal error, and returns the reason to close with.
    pub(super) fn fail(&self, error: &ProtocolError) -> CloseReason {
        self.client.outbox.send(error);
        error.into()
    }
}
