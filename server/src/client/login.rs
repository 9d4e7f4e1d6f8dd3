//! CONNECT: what the client prefers, who it is, and what a reload makes of that.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use midge_proto::{Connect, Control, Limits, ProtocolError};

use super::session::Session;
use crate::auth::{Identity, ResponseGrants};
use crate::broker::{AccountId, Rights};
use crate::config::{AccountLimits, GLOBAL_ACCOUNT};
use crate::transport::{CloseReason, Connection};

/// An authenticated client.
pub(super) struct Login {
    pub identity: Identity,
    pub account: AccountId,
    /// `None` allows everything.
    pub rights: Option<Arc<Rights>>,
    pub limits: AccountLimits,
    pub has_mappings: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Preferences {
    pub verbose: bool,
    pub pedantic: bool,
    pub echo: bool,
    pub headers: bool,
    pub no_responders: bool,
    pub takes_info: bool,
}

impl Default for Preferences {
    fn default() -> Self {
        Self {
            verbose: true,
            pedantic: true,
            echo: true,
            headers: false,
            no_responders: false,
            takes_info: false,
        }
    }
}

impl Preferences {
    /// What `connect` does not name stays as it is.
    fn updated(self, connect: &Connect, node_has_headers: bool) -> Result<Self, ProtocolError> {
        let updated = Self {
            verbose: connect.verbose.unwrap_or(self.verbose),
            pedantic: connect.pedantic.unwrap_or(self.pedantic),
            echo: connect.echo.unwrap_or(self.echo),
            headers: node_has_headers && connect.headers.unwrap_or(self.headers),
            no_responders: connect.no_responders.unwrap_or(self.no_responders),
            takes_info: match connect.protocol {
                None => self.takes_info,
                Some(protocol @ (0 | 1)) => protocol == 1,
                Some(_) => return Err(ProtocolError::InvalidClientProtocol),
            },
        };
        if updated.no_responders && !updated.headers {
            return Err(ProtocolError::NoRespondersWithoutHeaders);
        }
        Ok(updated)
    }
}

impl Session {
    pub(super) async fn connect(
        &mut self,
        connect: &Connect,
        connection: &mut Connection,
    ) -> Result<(), CloseReason> {
        self.credentials.present(connect);
        {
            let profile = &mut *self.client.profile.lock();
            let given = [&connect.name, &connect.lang, &connect.version];
            for (kept, given) in
                [&mut profile.name, &mut profile.lang, &mut profile.version].into_iter().zip(given)
            {
                *kept = given
                    .as_deref()
                    .filter(|text| !text.is_empty())
                    .map(Into::into)
                    .or(kept.take());
            }
        }
        if connect.new_account
            || connect.account.as_ref().is_some_and(|account| !account.is_empty())
        {
            return Err(self.fail(&ProtocolError::AuthorizationViolation));
        }
        self.authenticate(connection).await?;

        let preferences = self.preferences.updated(connect, self.settings.options.headers);
        self.preferences = preferences.map_err(|error| self.fail(&error))?;
        self.client.takes_headers.store(self.preferences.headers, Relaxed);
        self.liveness.note_connect(
            Instant::now(),
            self.settings.port(self.client.is_websocket).ping_interval,
        );
        if self.preferences.verbose {
            self.client.outbox.send(&Control::Ok);
        }
        Ok(())
    }

    /// Judges what the client has presented, which may be nothing.
    pub(super) async fn authenticate(
        &mut self,
        connection: &mut Connection,
    ) -> Result<(), CloseReason> {
        let authenticator = &self.settings.port(self.client.is_websocket).authenticator;
        let verdict = authenticator.authenticate(&self.credentials, &self.hub.offload);
        let verdict = connection.during_login(verdict).await.map_err(|reason| match reason {
            CloseReason::AuthenticationTimeout => self.fail(&ProtocolError::AuthenticationTimeout),
            other => other,
        })?;
        let Some(identity) = verdict else {
            self.client.profile.lock().user = self.credentials.user_name().map(Arc::from);
            return Err(self.fail(&ProtocolError::AuthorizationViolation));
        };
        self.client.profile.lock().user.clone_from(&identity.user);
        if self.login.as_ref().is_none_or(|login| login.identity.account != identity.account) {
            let limit = self.settings.limits(&identity.account).max_connections;
            if !self.hub.registry.join(&self.client, &identity.account, limit) {
                return Err(self.fail(&ProtocolError::TooManyAccountConnections));
            } else if self.login.take().is_some() {
                self.hub.broker.unsubscribe_all(self.client.id).await;
            }
        }
        self.adopt(identity)?;
        self.apply_limits();
        if let Some(probation) = self.probation.take() {
            probation.end();
        }
        Ok(())
    }

    /// Judges a live client by settings that have just changed.
    pub(super) async fn reauthenticate(
        &mut self,
        connection: &mut Connection,
    ) -> Result<(), CloseReason> {
        let Some(Login { identity: previous, .. }) = &self.login else { return Ok(()) };
        let authenticator = &self.settings.port(self.client.is_websocket).authenticator;
        let verdict = authenticator.reauthenticate(&self.credentials, previous, &self.hub.offload);
        match connection.during(verdict).await? {
            None => Err(self.fail(&ProtocolError::AuthorizationViolation)),
            Some(identity) if identity.account != previous.account => {
                Err(CloseReason::AccountChanged)
            }
            Some(identity) => self.adopt(identity),
        }
    }

    fn adopt(&mut self, identity: Identity) -> Result<(), CloseReason> {
        let account =
            self.hub.broker.account(&identity.account).ok_or(CloseReason::AccountChanged)?;
        let previous = self.login.take();
        let earlier = previous.as_ref().and_then(|login| login.rights.as_ref());
        let rights = identity.permissions.clone().map(|permissions| {
            // Requests that are being worked on can still be answered after a reload.
            let kept = earlier.filter(|it| it.permissions.responses() == permissions.responses());
            let fresh =
                || permissions.responses().map(|limits| Arc::new(ResponseGrants::new(limits)));
            Arc::new(Rights {
                grants: kept.map_or_else(fresh, |it| it.grants.clone()),
                permissions,
            })
        });
        // Or each repeated CONNECT would walk all its subscriptions under the broker's lock.
        let permissions =
            |rights: Option<&Arc<Rights>>| rights.map(|it| Arc::as_ptr(&it.permissions));
        if previous.is_none() {
            self.client.rights.store(rights.clone());
        } else if permissions(rights.as_ref()) != permissions(earlier) {
            let mut errors = Vec::new();
            self.hub.broker.run(|batch| {
                batch.set_rights(&self.client, rights.clone(), |filter, queue, sid| {
                    errors.push(ProtocolError::SubscribeDenied {
                        subject: filter.as_subject().to_storage(),
                        queue: queue.map(|queue| queue.to_storage()),
                        revoked: Some(sid.to_storage()),
                    });
                });
            });
            errors.iter().for_each(|error| self.client.outbox.send(error));
        }
        let options = &self.settings.options;
        let has_mappings = match &*identity.account {
            GLOBAL_ACCOUNT => !options.mappings.is_empty(),
            name => options.accounts.iter().any(|it| it.name == name && !it.mappings.is_empty()),
        };
        let limits = self.settings.limits(&identity.account);
        self.login = Some(Login { identity, account, rights, limits, has_mappings });
        Ok(())
    }

    /// Whether the next operation has to be CONNECT.
    pub(super) fn must_connect(&self) -> bool {
        self.login.is_none()
            && self.settings.port(self.client.is_websocket).authenticator.timeout().is_some()
    }

    pub(super) fn apply_limits(&mut self) {
        let options = &self.settings.options;
        let own = self.login.as_ref().and_then(|login| login.limits.max_payload);
        // A stranger gets no payload buffered on its behalf.
        let max_payload = if self.must_connect() { 0 } else { own.unwrap_or(options.max_payload) };
        self.parser.limits = Limits { max_control_line: options.max_control_line, max_payload };
    }
}
