//! One client connection, from its accept to its close.

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures::FutureExt;
use midge_proto::{Encode, Parser, ProtocolError};
use tokio::net::TcpStream;
use tracing::{debug, warn};

use super::active::Active;
use super::context::ClientContext;
use super::handshaking::Handshaking;
use super::liveness::Liveness;
use super::preferences::Preferences;
use super::session::Session;
use super::settings::Settings;
use crate::auth::{self, Credentials};
use crate::broker::{Attachment, Client, Closed};
use crate::transport::{CloseReason, Connection, Ending, Established, Outbox};

/// Serves a socket that the client port or the WebSocket port has accepted.
pub(crate) fn serve(
    context: Arc<ClientContext>,
    socket: TcpStream,
    address: SocketAddr,
    is_websocket: bool,
) -> impl Future<Output = ()> {
    run(context, address, is_websocket, move |context, settings, greeting| async move {
        let endpoint = &settings.port(is_websocket).endpoint;
        let established =
            endpoint.establish(socket, &greeting, &context.offload, context.broker.budget()).await;
        established.inspect_err(|error| endpoint.failures.record(address, error)).ok()
    })
}

/// Serves whatever stream `establish` makes. That must send the greeting which it is given.
pub(crate) fn run<F: Future<Output = Option<Established>>>(
    context: Arc<ClientContext>,
    address: SocketAddr,
    is_websocket: bool,
    establish: impl FnOnce(Arc<ClientContext>, Arc<Settings>, Vec<u8>) -> F,
) -> impl Future<Output = ()> {
    let running = context.sessions.token();
    // Opening and closing are boxed, so that an idle connection's task has no room to spare.
    let opening = Box::pin(open(context, address, is_websocket, establish));
    async move {
        let Some(mut open) = opening.await else { return };
        let ended = AssertUnwindSafe(open.0.run(&mut open.1)).catch_unwind().await;
        let ((active, connection), reason) = (*open, ended.unwrap_or(CloseReason::Panic));
        let (session, attachment) = active.end(reason);
        Box::pin(close(session, Some(attachment), connection, reason)).await;
        drop(running);
    }
}

/// Takes a new connection through its handshakes and its login. `None` if it has been closed.
async fn open<F: Future<Output = Option<Established>>>(
    context: Arc<ClientContext>,
    address: SocketAddr,
    is_websocket: bool,
    establish: impl FnOnce(Arc<ClientContext>, Arc<Settings>, Vec<u8>) -> F,
) -> Option<Box<(Active, Connection)>> {
    let outbox =
        Outbox::new(context.broker.budget().clone(), context.settings.load().output_limits());
    let client = Arc::new(Client::new(context.registry.next_id(), outbox, address, is_websocket));
    // Listed before anything shared is read, so that no later change can pass it by.
    let count = context.registry.add(&client);
    let (settings, presence) = (context.settings.load_full(), context.presence());
    debug!("{client} - Client connection created");

    let port = settings.port(is_websocket);
    let mut greeting = context.info(&settings, &presence, &client);
    greeting.nonce = port.authenticator.needs_nonce().then(auth::new_nonce);
    let established = tokio::select! {
        biased;
        established = establish(context.clone(), settings.clone(), greeting.to_vec()) => established.ok_or(CloseReason::HandshakeFailure),
        () = context.closing.cancelled() => Err(CloseReason::Shutdown),
    };
    let established = established
        .inspect_err(|&reason| unlist(&context, &client, Ending { reason, discarded: 0 }, 0))
        .ok()?;

    if let Some(serve_leaf) = context.serve_leaf.get().filter(|_| established.is_leaf) {
        context.registry.forget(&client);
        serve_leaf(established, address);
        return None;
    }

    client.note_transport(&established);
    let mut session = Session {
        liveness: Liveness::new(Instant::now(), port.ping_interval),
        credentials: Credentials::new(greeting.nonce, &established),
        context,
        client,
        settings,
        presence,
        parser: Parser::default(),
        preferences: Preferences::default(),
        is_asked_to_leave: false,
    };
    let mut connection = Connection::new(established.stream, session.client.outbox.clone());
    if session.context.closing.is_cancelled() {
        session.client.outbox.close(CloseReason::Shutdown);
    } else if count > session.settings.options.max_connections {
        session.client.outbox.close(session.fail(&ProtocolError::TooManyConnections));
    } else {
        session.context.opened.cancelled().await;
    }

    let login =
        AssertUnwindSafe(Handshaking::new(&mut session).run(&mut connection)).catch_unwind().await;
    let login = login.unwrap_or(Err(CloseReason::Panic)).and_then(|login| {
        let account = session.context.broker.account(&login.identity.account);
        Ok((login, account.ok_or(CloseReason::AccountChanged)?))
    });
    match login {
        Ok((login, account)) => {
            if let Some(limit) = established.pre_auth_limit {
                limit.lift();
            }
            Some(Box::new((Active::new(session, login, &account), connection)))
        }
        Err(reason) => {
            close(session, None, connection, reason).await;
            None
        }
    }
}

async fn close(
    session: Session,
    attachment: Option<Attachment>,
    connection: Connection,
    reason: CloseReason,
) {
    let (context, client) = (session.context.clone(), session.client.clone());
    let patience = session.settings.options.write_deadline;
    drop(session);
    client.outbox.close(reason);
    let ending = client.outbox.ending().unwrap_or(Ending { reason, discarded: 0 });
    let subscriptions = client.subscriptions.load(Relaxed);
    if let Some(attachment) = attachment {
        context.broker.detach_in_turns(attachment).await;
    }
    unlist(&context, &client, ending, subscriptions);
    connection.close(ending.reason, patience).await;
}

/// Records and logs the end of a connection.
fn unlist(context: &ClientContext, client: &Arc<Client>, ending: Ending, subscriptions: usize) {
    let Ending { reason, discarded } = ending;
    let closed = Closed { stop: jiff::Timestamp::now(), reason, subscriptions };
    context.registry.remove(client, closed, context.settings.load().options.max_closed_clients);
    let (is_stranger, cause) = {
        let profile = client.profile.lock();
        let cause = profile.refusal.as_ref().map(|refusal| format!(": {refusal}"));
        (profile.account.is_none() && profile.user.is_none(), cause.unwrap_or_default())
    };
    let line = format_args!("{client} - Client connection closed: {reason}{cause}");
    match reason {
        _ if reason.is_slow_consumer() => {
            warn!("{client} - Slow Consumer Detected: {reason}, {discarded} bytes pending");
        }
        CloseReason::PeerClosed
        | CloseReason::ReadError
        | CloseReason::WriteError
        | CloseReason::HandshakeFailure
        | CloseReason::Shutdown => debug!("{line}"),
        // Port scanners and health checks that speak another protocol would flood the log.
        _ if is_stranger => {
            let source = client.profile.lock().transport.as_ref().and_then(|it| it.forwarded_for);
            let key = format!("{} {reason}{cause}", source.unwrap_or(client.address.ip()));
            context.strangers.warn_by_key(Instant::now(), &key, line);
        }
        _ => warn!("{line}"),
    }
}
