//! The second connection between two midge nodes with JetStream, which carries Raft alone.
//!
//! It goes to the route port, under the route's TLS and credentials, and is dialled by the node
//! that dialled the route. It begins with [`PREFACE`], before any TLS, so that the acceptor can
//! move the socket to the Raft thread, where client traffic cannot delay it. Then the dialler sends
//! a route's `CONNECT`, and is answered with `+OK`. What follows is the `jetstream` module's.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use midge_proto::{Connect, Control, Encode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::dialling::{connect, secure};
use super::link::Link;
use super::membership::Dial;
use super::mesh::Mesh;
use crate::auth::is_route_authorized;
use crate::transport::{Offload, Stream};

/// No route or TLS record begins with its first byte.
const PREFACE: &[u8; 12] = b"\0MIDGE RAFT\n";
/// How long a silent dialler waits for its greeting. Routes and Raft both speak first.
const PREFACE_WAIT: Duration = Duration::from_millis(250);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_LINE: usize = 4096;
const FIRST_REDIAL: Duration = Duration::from_millis(20);
const LONGEST_REDIAL: Duration = Duration::from_millis(500);

/// Where Raft connections go once they are authenticated.
#[derive(Clone)]
pub(crate) struct RaftPort {
    runtime: Handle,
    serve: Arc<dyn Fn(Stream) -> BoxFuture<'static, ()> + Send + Sync>,
}

impl RaftPort {
    /// `serve` runs a connection until it ends, on `runtime`.
    pub fn new(
        runtime: Handle,
        serve: impl Fn(Stream) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        Self { runtime, serve: Arc::new(serve) }
    }
}

#[derive(Clone)]
pub(super) struct RaftConnector {
    pub port: RaftPort,
    pub mesh: Arc<Mesh>,
    pub offload: Offload,
}

impl RaftConnector {
    /// Starts to keep a Raft connection beside each route that this node has dialled.
    pub fn start(&self) {
        let connector = self.clone();
        self.port.runtime.spawn(async move {
            let (mut peers, mut known) = (connector.mesh.peers.subscribe(), BTreeSet::new());
            loop {
                let mut routes = connector.mesh.admitted_links();
                routes.retain(|link| link.admission.get().is_some_and(|it| it.peer.speaks_raft));
                for route in routes.iter().filter(|route| !known.contains(&route.id)) {
                    tokio::spawn(connector.clone().keep_dialling(route.clone()));
                }
                known = routes.into_iter().map(|route| route.id).collect();
                if peers.changed().await.is_err() {
                    return;
                }
            }
        });
    }

    async fn keep_dialling(self, route: Arc<Link>) {
        let Some(dial) = &route.dial else { return };
        let mut pause = FIRST_REDIAL;
        while self.mesh.admitted_links().iter().any(|link| link.id == route.id) {
            let began = Instant::now();
            match in_time(LOGIN_TIMEOUT, self.dial(dial)).await {
                Ok(stream) => (self.port.serve)(stream).await,
                Err(error) => self.warn(dial.address, &error),
            }
            let has_lasted = began.elapsed() > LONGEST_REDIAL;
            pause = if has_lasted { FIRST_REDIAL } else { LONGEST_REDIAL.min(2 * pause) };
            sleep(pause).await;
        }
    }

    async fn dial(&self, dial: &Dial) -> io::Result<Stream> {
        let mut socket = connect(dial.address).await?;
        socket.write_all(PREFACE).await?;
        let mut stream = self.secure(socket, Some(dial)).await?;
        let login = serde_json::to_vec(&self.mesh.profile().connect(dial))?;
        send(&mut stream, Control::Connect(&login)).await?;
        if read_line(&mut stream).await? != b"+OK" {
            return Err(io::Error::other("the peer did not accept it"));
        }
        Ok(stream)
    }

    /// Takes the socket if it is a Raft connection, and gives it back otherwise.
    pub async fn intercept(&self, socket: TcpStream, address: SocketAddr) -> Option<TcpStream> {
        let mut first = [0];
        let peeked = timeout(PREFACE_WAIT, socket.peek(&mut first)).await;
        if !matches!(peeked, Ok(Ok(1))) || first[0] != PREFACE[0] {
            return Some(socket);
        }
        let (socket, connector) = (socket.into_std().ok()?, self.clone());
        self.port.runtime.spawn(async move {
            match in_time(LOGIN_TIMEOUT, connector.accept(socket)).await {
                Ok(stream) => (connector.port.serve)(stream).await,
                Err(error) => connector.warn(address, &error),
            }
        });
        None
    }

    async fn accept(&self, socket: std::net::TcpStream) -> io::Result<Stream> {
        let (mut socket, mut preface) = (TcpStream::from_std(socket)?, [0; PREFACE.len()]);
        socket.read_exact(&mut preface).await?;
        if preface != *PREFACE {
            return Err(io::Error::other("the peer speaks another protocol"));
        }
        let mut stream = self.secure(socket, None).await?;
        let profile = self.mesh.profile();
        let cluster = &profile.settings.cluster;
        let line = in_time(cluster.auth_timeout, read_line(&mut stream)).await?;
        let login = line.strip_prefix(b"CONNECT ").and_then(|json| Connect::parse(json).ok());
        let login = login.ok_or_else(|| io::Error::other("the peer did not log in"))?;
        if !is_route_authorized(cluster.credentials.as_ref(), &login, &self.offload).await {
            return Err(io::Error::other("the credentials are wrong"));
        } else if login.cluster.as_ref() != Some(&profile.name.text) {
            return Err(io::Error::other("the peer belongs to another cluster"));
        }
        send(&mut stream, Control::Ok).await?;
        Ok(stream)
    }

    async fn secure(&self, socket: TcpStream, dial: Option<&Dial>) -> io::Result<Stream> {
        let established = secure(&self.mesh, &self.offload, socket, dial).await;
        Ok(established.map_err(|error| io::Error::other(error.to_string()))?.stream)
    }

    fn warn(&self, address: SocketAddr, error: &io::Error) {
        let warning = format_args!("No Raft connection with {address}: {error}");
        self.mesh.warnings.warn(Instant::now(), warning);
    }
}

async fn in_time<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await?
}

async fn send(stream: &mut Stream, op: Control<'_>) -> io::Result<()> {
    let mut line = Vec::new();
    op.encode(&mut line);
    stream.writer.write_all(&line).await?;
    stream.writer.flush().await
}

/// Reads a byte at a time, since what follows the line is not this module's to take.
async fn read_line(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    while !line.ends_with(b"\r\n") {
        if line.len() == MAX_LINE {
            return Err(io::Error::other("the peer's first line is too long"));
        }
        line.push(stream.reader.read_u8().await?);
    }
    line.truncate(line.len() - 2);
    Ok(line)
}
