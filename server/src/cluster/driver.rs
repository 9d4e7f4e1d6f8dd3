//! The cluster's I/O: the listener, name look-ups, dialling, the clock, and a task per connection.
//!
//! Decisions are left to `membership` and `session`.

use std::io;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::mpsc;
use tokio::time::sleep_until;
use tokio_util::task::TaskTracker;

use super::dialling::{connect, secure};
use super::membership::{Dial, Event};
use super::mesh::{DriverCommand, Mesh};
use super::raft::RaftConnector;
use super::session::Session;
use crate::auth::is_route_authorized;
use crate::config::Address;
use crate::transport::{self, CloseReason, Connection, Established, Listener, Offload, Workers};

/// How long a closing `-ERR` may take to be written.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Driver {
    pub mesh: Arc<Mesh>,
    pub workers: Workers,
    pub offload: Offload,
    /// The connections that are past their TLS handshake, which a shutdown waits for.
    pub sessions: TaskTracker,
    /// Set on a node with JetStream.
    pub raft: Arc<OnceLock<RaftConnector>>,
}

impl Driver {
    /// Runs until it is dropped.
    pub async fn run(
        self,
        mut listener: Listener,
        commands: mpsc::UnboundedReceiver<DriverCommand>,
    ) {
        let accept = async {
            loop {
                let (socket, address) = listener.accept().await;
                self.serve(socket, address, None);
            }
        };
        tokio::select! {
            () = accept => {}
            () = self.run_commands(commands) => {}
        }
    }

    async fn run_commands(&self, mut commands: mpsc::UnboundedReceiver<DriverCommand>) {
        let mut tick_at: Option<Instant> = None;
        loop {
            tokio::select! {
                command = commands.recv() => match command {
                    Some(DriverCommand::Resolve(endpoint)) => drop(tokio::spawn(self.clone().resolve(endpoint))),
                    Some(DriverCommand::Dial(dial)) => drop(tokio::spawn(self.clone().dial(dial))),
                    Some(DriverCommand::TickAt(at)) => tick_at = Some(at),
                    None => return,
                },
                () = sleep_until(tick_at.unwrap_or_else(Instant::now).into()), if tick_at.is_some() => {
                    tick_at = None;
                    self.report(Event::Tick);
                }
            }
        }
    }

    async fn resolve(self, endpoint: Address) {
        let addresses = match lookup_host((endpoint.host.as_str(), endpoint.port)).await {
            Ok(addresses) => addresses.collect(),
            Err(error) => {
                self.warn(format_args!("No route to {endpoint}: {error}"));
                Vec::new()
            }
        };
        self.report(Event::Resolved { endpoint, addresses });
    }

    async fn dial(self, dial: Dial) {
        let address = dial.address;
        match connect(address).await {
            Ok(socket) => self.serve(socket, address, Some(dial)),
            Err(error) => {
                self.warn(format_args!("No route to {address}: {error}"));
                let was_refused = error.kind() == io::ErrorKind::ConnectionRefused;
                self.report(Event::DialEnded { address, was_refused });
            }
        }
    }

    /// Gives the connection a task of its own, on one of the I/O threads.
    fn serve(&self, socket: TcpStream, address: SocketAddr, dial: Option<Dial>) {
        let ending = dial.as_ref().map(|_| DialEnding { mesh: self.mesh.clone(), address });
        let driver = self.clone();
        self.workers.serve(socket, move |socket| async move {
            let socket = match driver.raft.get().filter(|_| dial.is_none()) {
                Some(raft) => raft.intercept(socket, address).await,
                None => Some(socket),
            };
            let Some(socket) = socket else { return };
            match secure(&driver.mesh, &driver.offload, socket, dial.as_ref()).await {
                Ok(established) => {
                    driver
                        .sessions
                        .track_future(driver.converse(established, address, dial, ending))
                        .await;
                }
                Err(error) if dial.is_some() => {
                    driver.warn(format_args!("No route to {address}: {error}"));
                }
                Err(error) => driver.mesh.failed_handshakes.record(address, &error),
            }
        });
    }

    async fn converse(
        &self,
        established: Established,
        address: SocketAddr,
        dial: Option<Dial>,
        ending: Option<DialEnding>,
    ) {
        let link = self.mesh.open_link(Instant::now(), address, dial);
        let mut connection = Connection::new(established.stream, link.outbox.clone());
        let mut session = Session::start(Instant::now(), self.mesh.clone(), link);
        // Even after a panic the route must be removed, or it would block its successor for ever.
        let pumping = AssertUnwindSafe(self.pump(&mut session, &mut connection)).catch_unwind();
        let reason = pumping.await.unwrap_or(CloseReason::Panic);
        drop(ending);
        session.end(Instant::now(), reason).await;
        let write_deadline = self.mesh.profile().settings.limits.write_deadline;
        let timeout = if reason == CloseReason::Shutdown { write_deadline } else { CLOSE_TIMEOUT };
        connection.close(reason, timeout).await;
    }

    /// Feeds the session until the connection ends.
    async fn pump(&self, session: &mut Session, connection: &mut Connection) -> CloseReason {
        loop {
            if let Some((connect, expected)) = session.unchecked_login() {
                let verdict = is_route_authorized(expected, connect, &self.offload);
                match Box::pin(connection.during_login(verdict)).await {
                    Ok(is_authorized) => session.login_checked(Instant::now(), is_authorized),
                    Err(reason) => return reason,
                }
            }
            while session.is_busy() {
                session.wake(Instant::now());
                tokio::task::yield_now().await;
            }
            // After a write error the connection would still be read, and its timer fire for ever.
            if let Some(reason) = session.hangup_reason() {
                return reason;
            }
            let (deadline, pace) = (session.deadline(), session.pace());
            let read = |input: &Bytes| {
                let (consumed, unflushed) = session.read(Instant::now(), input);
                (consumed, Some(unflushed), ())
            };
            match connection.next(deadline, pace, read).await {
                transport::Event::Read(()) => {}
                transport::Event::Timer { was_busy } => {
                    if was_busy {
                        session.note_life(Instant::now());
                    }
                    session.wake(Instant::now());
                }
                transport::Event::Notified => session.wake(Instant::now()),
                transport::Event::Closed(reason) => return reason,
            }
        }
    }

    fn report(&self, event: Event) {
        self.mesh.report(Instant::now(), event);
    }

    fn warn(&self, warning: std::fmt::Arguments<'_>) {
        self.mesh.warnings.warn(Instant::now(), warning);
    }
}

/// Tells membership that a dialled connection is over, however it ends.
struct DialEnding {
    mesh: Arc<Mesh>,
    address: SocketAddr,
}

impl Drop for DialEnding {
    fn drop(&mut self) {
        self.mesh
            .report(Instant::now(), Event::DialEnded { address: self.address, was_refused: false });
    }
}
