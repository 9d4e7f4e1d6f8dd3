//! The accepting end of a link: its handshakes, its login, and that login again after a reload.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use midge_proto::{Connect, Control, Encode, Info, ProtocolError};
use tokio::net::TcpStream;
use tokio::time::timeout_at;

use super::compression::{self, LinkCompression};
use super::context::{Context, Gate, Neighbourhood};
use super::driver::{self, End, PARTING_TIMEOUT};
use super::handshake::{Handshake, hub_info};
use super::hangup::Hangup;
use super::peer::refuse;
use super::session::Session;
use super::settings::{Port, Settings};
use crate::auth::{self, Credentials, Identity};
use crate::broker::Client;
use crate::config::Compression;
use crate::login::{Applicant, Login};
use crate::transport::{CloseReason, Connection, Established, Stream};

/// The longest INFO that may precede CONNECT.
const MAX_EARLY_INFO: usize = 4096;

/// How a leaf has reached this node.
pub(super) enum Arrival {
    LeafPort(TcpStream),
    /// Its upgrade is done, and it has not been greeted.
    WebSocket(Box<Established>),
}

struct Acceptor {
    gate: Arc<dyn Gate>,
    credentials: Credentials,
    login: Login,
    /// What the leaf was last told of the cluster.
    told: Arc<Neighbourhood>,
}

pub(super) fn serve(
    context: Arc<Context>,
    gate: Arc<dyn Gate>,
    arrival: Arrival,
    address: SocketAddr,
) -> impl Future<Output = ()> {
    // Boxed, so that an idle link's task has no room to spare.
    let opening = Box::pin(open(context, gate, arrival, address));
    async move {
        if let Some(link) = opening.await {
            driver::run(link).await;
        }
    }
}

async fn open(
    context: Arc<Context>,
    gate: Arc<dyn Gate>,
    arrival: Arrival,
    address: SocketAddr,
) -> Option<Box<(Session, Connection, Acceptor)>> {
    let client = context.new_client(address, matches!(arrival, Arrival::WebSocket(_)));
    let mut handshake = Handshake::new(context.clone(), client.clone());
    let settings = handshake.settings.clone();
    let port = settings.port.as_ref()?;
    let own = compression::usable(&port.config.compression, client.is_websocket);
    let offer = Some(own).filter(|&it| *it != Compression::Off);
    let (nonce, compression) =
        (Some(auth::new_nonce()), offer.map(|it| compression::offer(it).into()));
    let greeting = Info { nonce, compression, ..handshake.info() };
    let established = match arrival {
        Arrival::LeafPort(socket) => {
            port.endpoint
                .establish(socket, &greeting.to_vec(), gate.offload(), context.broker.budget())
                .await
        }
        Arrival::WebSocket(established) => established.greet(&greeting.to_vec()).await,
    };
    let established =
        established.inspect_err(|error| port.endpoint.failures.record(address, error)).ok()?;
    client.note_transport(&established);
    let mut credentials = Credentials::new(greeting.nonce.clone(), &established);
    // The WebSocket port must not be a way around the leaf port's demand for a certificate.
    let lacks_certificate = port.endpoint.tls_verify()
        && established.tls.as_ref().is_none_or(|tls| tls.certificate.is_none());

    let deadline = Instant::now() + port.config.auth_timeout;
    let (stream, compression) = negotiate(established.stream, own, deadline).await;
    let mut connection = Connection::new(stream, client.outbox.clone());
    if let Some(compression) = compression {
        handshake.compression = compression;
        client.outbox.send(&greeting);
    }
    let login = async {
        let connect = read_connect(&mut connection, deadline).await?;
        handshake.screen(&connect)?;
        credentials.present(&connect);
        let applicant = applicant(&settings, port, &client, &credentials, Some(&connect));
        let verdict = connection.during_login(gate.logins().admit(&applicant)).await;
        let login = verdict
            .map_err(Hangup::Transport)?
            .map_err(|it| Hangup::refused(&it, ProtocolError::AuthorizationViolation))?;
        if lacks_certificate {
            return Err(ProtocolError::AuthorizationViolation.into());
        }
        client.profile.lock().login = login.details().cloned();
        let told = handshake.neighbourhood.clone();
        let session =
            handshake.accept(Instant::now(), &connect, &login.identity, login.limits())?;
        Ok::<_, Hangup>((session, Acceptor { gate, credentials, login, told }))
    };
    match login.await {
        Ok((session, acceptor)) => {
            if let Some(limit) = established.pre_auth_limit {
                limit.lift();
            }
            Some(Box::new((session, connection, acceptor)))
        }
        Err(why) => {
            refuse(&client.outbox, &why);
            // Port probes hang up before they say anything.
            if !matches!(why, Hangup::Transport(CloseReason::PeerClosed | CloseReason::Shutdown)) {
                let complaint =
                    format!("Refused a leaf from {}: {}", address.ip(), why.explained());
                context.complaints.warn(Instant::now(), complaint);
            }
            connection.close(why.close_reason(), PARTING_TIMEOUT).await;
            None
        }
    }
}

/// What `login` needs to know of a leaf. `connect` is absent when it is judged again.
fn applicant<'a>(
    settings: &'a Settings,
    port: &'a Port,
    client: &'a Client,
    credentials: &'a Credentials,
    connect: Option<&'a Connect>,
) -> Applicant<'a> {
    Applicant {
        options: &settings.options,
        authenticator: port.authenticator(client.is_websocket),
        credentials,
        connect,
        id: client.id,
        address: client.address,
        tls: client.profile.lock().transport.as_ref().and_then(|it| it.tls.clone()),
        outbox: &client.outbox,
    }
}

/// Takes the one INFO that a dialler may send first. It counts for its `compression` alone.
/// Anything else stays unread, and a peer that is silent or gone is found out by the next step.
async fn negotiate(
    stream: Stream,
    own: &Compression,
    deadline: Instant,
) -> (Stream, Option<LinkCompression>) {
    let (mut stream, mut start) = (stream, Vec::new());
    let line = timeout_at(deadline.into(), stream.read_line(&mut start, MAX_EARLY_INFO)).await;
    let line = line.ok().and_then(Result::ok).map(|len| &start[..len]);
    let info =
        line.and_then(|line| Some((Info::parse(line.strip_prefix(b"INFO ")?).ok()?, line.len())));
    let Some((info, len)) = info else { return (stream.unread(&start), None) };
    let stream = stream.unread(&start[len..]);
    let Some(level) = compression::agree(own, info.compression.as_deref()) else {
        return (stream, None);
    };
    let (stream, compression) = LinkCompression::start(stream, own, level);
    (stream, Some(compression))
}

async fn read_connect(
    connection: &mut Connection,
    deadline: Instant,
) -> Result<Box<Connect>, Hangup> {
    let limit = (deadline, ProtocolError::AuthenticationTimeout.into());
    driver::read_handshake(connection, limit, |op| match op {
        Some(Control::Connect(json)) => Ok(Some(Box::new(Connect::parse(json)?))),
        _ => Err(ProtocolError::AuthorizationViolation.into()),
    })
    .await
}

impl End for Acceptor {
    /// Nothing that a dialler says after its CONNECT changes its terms.
    fn informed(&mut self, _: &Info) {}

    async fn catch_up(
        &mut self,
        session: &Session,
        connection: &mut Connection,
    ) -> Result<(), Hangup> {
        let (context, client) = (&session.context, &session.peer.client);
        let (settings, near) = (context.settings.load_full(), context.neighbourhood.load_full());
        let is_due = !Arc::ptr_eq(&settings, &session.settings) || self.login.is_stale();
        if let Some(port) = settings.port.as_ref().filter(|_| is_due) {
            let applicant = applicant(&settings, port, client, &self.credentials, None);
            let verdict =
                connection.during(self.gate.logins().review(&applicant, &self.login)).await;
            let new = verdict
                .map_err(Hangup::Transport)?
                .map_err(|it| Hangup::refused(&it, it.notice()))?;
            let terms = |login: &Login| {
                let Identity { account, permissions, .. } = &login.identity;
                (
                    account.clone(),
                    permissions.as_ref().map(|it| (it.describe(), it.responses())),
                    login.limits(),
                )
            };
            if terms(&new) != terms(&self.login) {
                return Err(Hangup::Reconfigured);
            }
            self.login = new;
        }
        if near != std::mem::replace(&mut self.told, near.clone()) {
            client.outbox.send(&hub_info(context, &settings, &near, client));
        }
        Ok(())
    }
}
