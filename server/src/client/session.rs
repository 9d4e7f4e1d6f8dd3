//! One client connection, from its accept to its close.

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use futures::FutureExt;
use midge_proto::{Control, Encode, Info, Parser, ProtocolError};
use tokio::net::TcpStream;
use tracing::{debug, warn};

use super::liveness::{Liveness, Verdict};
use super::login::{Login, Preferences};
use super::operations::Pause;
use super::{Hub, Presence, Settings};
use crate::auth::{self, Credentials};
use crate::broker::{Client, Closed};
use crate::transport::{
    CloseReason, Connection, Ending, Established, Event, Outbox, Pace, Probation,
};

pub(super) struct Session {
    pub hub: Arc<Hub>,
    pub client: Arc<Client>,
    pub settings: Arc<Settings>,
    pub presence: Arc<Presence>,
    pub parser: Parser<midge_proto::Client>,
    pub credentials: Credentials,
    pub probation: Option<Probation>,
    /// `None` until the client has authenticated.
    pub login: Option<Login>,
    pub preferences: Preferences,
    pub liveness: Liveness,
    pub opened_at: Instant,
    /// Whether it has subscribed or unsubscribed since its last PING.
    pub has_changed_interest: bool,
    /// Clients fail if anything comes before their first PONG.
    pub has_had_pong: bool,
    pub is_asked_to_leave: bool,
    pub has_been_refused: AtomicBool,
}

/// Serves a socket that the client port or the WebSocket port has accepted.
pub(crate) fn serve(
    hub: Arc<Hub>,
    socket: TcpStream,
    address: SocketAddr,
    is_websocket: bool,
) -> impl Future<Output = ()> {
    run(hub, address, is_websocket, move |hub, settings, greeting| async move {
        let endpoint = &settings.port(is_websocket).endpoint;
        let established = endpoint.establish(socket, &greeting, &hub.offload).await;
        established.inspect_err(|error| endpoint.failures.record(address, error)).ok()
    })
}

/// Serves whatever stream `establish` makes. That must send the greeting which it is given.
pub(crate) fn run<F: Future<Output = Option<Established>>>(
    hub: Arc<Hub>,
    address: SocketAddr,
    is_websocket: bool,
    establish: impl FnOnce(Arc<Hub>, Arc<Settings>, Vec<u8>) -> F,
) -> impl Future<Output = ()> {
    let running = hub.sessions.token();
    // Opening and closing are boxed, so that an idle connection's task has no room to spare.
    let opening = Box::pin(Session::open(hub, address, is_websocket, establish));
    async move {
        let Some((mut session, mut connection)) = opening.await else { return };
        let ended = AssertUnwindSafe(session.converse(&mut connection)).catch_unwind().await;
        Box::pin(session.close(connection, ended.unwrap_or(CloseReason::Panic))).await;
        drop(running);
    }
}

impl Session {
    async fn open<F: Future<Output = Option<Established>>>(
        hub: Arc<Hub>,
        address: SocketAddr,
        is_websocket: bool,
        establish: impl FnOnce(Arc<Hub>, Arc<Settings>, Vec<u8>) -> F,
    ) -> Option<(Self, Connection)> {
        let outbox = Outbox::new(hub.broker.budget().clone(), hub.settings.load().output_limits());
        let client = Arc::new(Client::new(hub.registry.next_id(), outbox, address, is_websocket));
        // Listed before anything shared is read, so that no later change can pass it by.
        let count = hub.registry.add(&client);
        let (settings, presence) = (hub.settings.load_full(), hub.presence());
        debug!("{client} - Client connection created");

        let port = settings.port(is_websocket);
        let nonce = port.authenticator.needs_nonce().then(auth::new_nonce);
        let greeting =
            Info { nonce: nonce.clone(), ..hub.info(&settings, &presence, &client) }.to_vec();
        let established = tokio::select! {
            biased;
            established = establish(hub.clone(), settings.clone(), greeting) => established.ok_or(CloseReason::HandshakeFailure),
            () = hub.closing.cancelled() => Err(CloseReason::Shutdown),
        };
        let established = match established {
            Ok(established) => established,
            Err(reason) => {
                unlist(&hub, &client, Ending { reason, discarded: 0 }, 0);
                return None;
            }
        };

        let tls = established.tls.as_ref();
        client.profile.lock().tls =
            tls.map(|tls| Box::new((tls.version.into(), tls.cipher_suite.to_string())));
        let credentials = Credentials::new(nonce, &established);
        let connection = Connection::new(established.stream, client.outbox.clone());
        let now = Instant::now();
        let mut session = Self {
            liveness: Liveness::new(now, port.ping_interval),
            hub,
            client,
            settings,
            presence,
            parser: Parser::default(),
            credentials,
            probation: established.probation,
            login: None,
            preferences: Preferences::default(),
            opened_at: now,
            has_changed_interest: false,
            has_had_pong: false,
            is_asked_to_leave: false,
            has_been_refused: AtomicBool::new(false),
        };
        session.apply_limits();
        if session.hub.closing.is_cancelled() {
            session.client.outbox.close(CloseReason::Shutdown);
        } else if count > session.settings.options.max_connections {
            session.client.outbox.close(session.fail(&ProtocolError::TooManyConnections));
        } else if !session.hub.opened.is_cancelled() {
            session.hub.opened.cancelled().await;
            session.opened_at = Instant::now();
        }
        Some((session, connection))
    }

    async fn converse(&mut self, connection: &mut Connection) -> CloseReason {
        loop {
            let outcome = match connection.next(self.deadline()).await {
                Event::Input(input) => {
                    let (consumed, unflushed, pause) = self.run_batch(&input);
                    connection.consumed(input, consumed);
                    if connection.flush(unflushed, Pace::ByReceivers).await {
                        // Time spent waiting for a slow receiver is not the client's silence.
                        self.liveness.note_activity(Instant::now());
                    }
                    match pause {
                        None => Ok(()),
                        Some(pause) => Box::pin(self.resolve(*pause, connection)).await,
                    }
                }
                Event::Timer => self.check_timers(),
                Event::Notified => Box::pin(self.catch_up(connection)).await,
                Event::Closed(reason) => Err(reason),
            };
            if let Err(reason) = outcome {
                return reason;
            }
        }
    }

    /// Does the waiting that a batch could not do.
    async fn resolve(
        &mut self,
        pause: Pause,
        connection: &mut Connection,
    ) -> Result<(), CloseReason> {
        match pause {
            Pause::Connect(connect) => self.connect(&connect, connection).await,
            Pause::Anonymous => self.authenticate(connection).await,
            Pause::SyncPeers => {
                connection.during(self.hub.broker.sync_peers()).await?;
                let (hub, outbox) = (self.hub.clone(), self.client.outbox.clone());
                let mut batch = hub.broker.batch(Default::default(), Some(&outbox));
                self.pong(&mut batch);
                batch.finish().flush();
                Ok(())
            }
            Pause::Fail(error) => Err(self.fail(&error)),
            Pause::Close(reason) => Err(reason),
        }
    }

    fn login_deadline(&self) -> Option<Instant> {
        let authenticator = &self.settings.port(self.client.is_websocket).authenticator;
        authenticator
            .timeout()
            .filter(|_| self.login.is_none())
            .map(|timeout| self.opened_at + timeout)
    }

    fn deadline(&self) -> Instant {
        self.login_deadline().unwrap_or(self.liveness.next_check)
    }

    fn check_timers(&mut self) -> Result<(), CloseReason> {
        if self.login_deadline().is_some() {
            return Err(self.fail(&ProtocolError::AuthenticationTimeout));
        }
        let interval = self.settings.port(self.client.is_websocket).ping_interval;
        match self.liveness.check(Instant::now(), interval, self.settings.options.ping_max) {
            Verdict::Wait => {}
            Verdict::Ping => self.client.outbox.send(&Control::Ping),
            Verdict::Stale => return Err(self.fail(&ProtocolError::StaleConnection)),
        }
        Ok(())
    }

    /// Applies a reload or a change in the cluster, and tells the client what concerns it.
    async fn catch_up(&mut self, connection: &mut Connection) -> Result<(), CloseReason> {
        let told = self.info();
        self.presence = self.hub.presence();
        self.is_asked_to_leave = self.client.is_asked_to_leave.load(Relaxed);
        let settings = self.hub.settings.load_full();
        if !Arc::ptr_eq(&settings, &self.settings) {
            // The reload counts as applied once the old settings are dropped.
            let _old = std::mem::replace(&mut self.settings, settings);
            self.client.outbox.set_limits(self.settings.output_limits());
            let interval = self.settings.port(self.client.is_websocket).ping_interval;
            self.liveness.next_check = self.liveness.next_check.min(Instant::now() + interval);
            self.reauthenticate(connection).await?;
            self.apply_limits();
        }
        let info = self.info();
        if self.has_had_pong && self.preferences.takes_info && info != told {
            self.client.outbox.send(&info);
        }
        Ok(())
    }

    pub(super) fn info(&self) -> Info {
        let info = self.hub.info(&self.settings, &self.presence, &self.client);
        let ldm = info.ldm || self.is_asked_to_leave;
        Info { max_payload: self.parser.limits.max_payload, ldm, ..info }
    }

    /// Sends a fatal error, and returns the reason to close with.
    pub(super) fn fail(&self, error: &ProtocolError) -> CloseReason {
        self.client.outbox.send(error);
        error.into()
    }

    async fn close(self, connection: Connection, reason: CloseReason) {
        let (hub, client, patience) =
            (self.hub.clone(), self.client.clone(), self.settings.options.write_deadline);
        drop(self);
        client.outbox.close(reason);
        let ending = client.outbox.ending().unwrap_or(Ending { reason, discarded: 0 });
        let subscriptions = hub.broker.unsubscribe_all(client.id).await;
        // Monitoring remembers the client, which must not keep its response grants alive.
        client.rights.store(None);
        unlist(&hub, &client, ending, subscriptions);
        connection.close(ending.reason, patience).await;
    }
}

/// Records and logs the end of a connection.
fn unlist(
    hub: &Hub,
    client: &Arc<Client>,
    Ending { reason, discarded }: Ending,
    subscriptions: usize,
) {
    let closed = Closed { stop: jiff::Timestamp::now(), reason, subscriptions };
    hub.registry.remove(client, closed, hub.settings.load().options.max_closed_clients);
    let user = || {
        client
            .profile
            .lock()
            .user
            .clone()
            .map(|user| format!(" - User {user:?}"))
            .unwrap_or_default()
    };
    match reason {
        _ if reason.is_slow_consumer() => {
            warn!(
                "{client}{} - Slow Consumer Detected: {reason}, {discarded} bytes pending",
                user()
            );
        }
        CloseReason::PeerClosed
        | CloseReason::ReadError
        | CloseReason::WriteError
        | CloseReason::HandshakeFailure
        | CloseReason::Shutdown => debug!("{client} - Client connection closed: {reason}"),
        _ => warn!("{client}{} - Client connection closed: {reason}", user()),
    }
}
