//! The dialling end of a link: it tries a remote's URLs in turn, for as long as it is configured.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use midge_proto::{Control, Encode, Info, Leaf, ParseError, Side};
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::compression::{self, LinkCompression};
use super::context::{Context, Gate};
use super::driver::{self, End, PARTING_TIMEOUT};
use super::handshake::Handshake;
use super::hangup::Hangup;
use super::login::UserKey;
use super::peer::refuse;
use super::session::Session;
use super::settings::Remote;
use super::urls::{Target, Urls};
use crate::config::{HandshakeFirst, Tls};
use crate::transport::{self, Connection, Established, Stream, TlsDialler, Workers};

/// How long a hub has to confirm a login, beside twice the time that it took to greet.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Dialler {
    pub context: Arc<Context>,
    pub remote: Arc<Remote>,
    /// Cancelled when the remote leaves the configuration.
    pub removed: CancellationToken,
    pub gate: Arc<dyn Gate>,
    pub urls: Mutex<Urls>,
}

/// One dial's share of the dialler.
struct Attempt {
    dialler: Arc<Dialler>,
    target: Target,
}

impl Dialler {
    /// Runs until it is dropped. A link that is open by then stays open.
    pub async fn run(self: Arc<Self>, workers: Workers, sessions: TaskTracker) {
        loop {
            let target = self.urls.lock().take_turn();
            let url = target.url.clone();
            let outcome = Attempt { dialler: self.clone(), target }.run(&workers, &sessions).await;
            let reconnect = self.context.settings.load().options.leafnodes.reconnect;
            let delay = match outcome {
                Ok(ended) => ended.redial_delay().unwrap_or(reconnect),
                Err(why) => {
                    let complaint = format!("No leaf link to {url}: {}", why.explained());
                    self.context.complaints.warn(Instant::now(), complaint);
                    why.redial_delay().unwrap_or(reconnect.mul_f64(rand::random_range(1.0..2.0)))
                }
            };
            sleep(delay).await;
        }
    }
}

impl Attempt {
    /// Returns why the link ended, or fails with why there was none.
    async fn run(self, workers: &Workers, sessions: &TaskTracker) -> Result<Hangup, Hangup> {
        let remote = self.dialler.remote.clone();
        self.dialler
            .gate
            .logins()
            .load_account(&remote.config.account)
            .await
            .map_err(Hangup::Failed)?;
        let key = tokio::task::spawn_blocking(move || UserKey::load(&remote.config)).await;
        let key = key.map_err(Hangup::failed)?.map_err(Hangup::Failed)?;
        let (socket, address) = self.connect().await.map_err(Hangup::failed)?;
        let ((sender, outcome), sessions) = (oneshot::channel(), sessions.clone());
        workers.serve(socket, move |socket| async move {
            let outcome = match Box::pin(self.open(socket, address, key)).await {
                Ok(link) => Ok(sessions.track_future(driver::run(link)).await),
                Err(why) => Err(why),
            };
            _ = sender.send(outcome);
        });
        outcome.await.map_err(|_| Hangup::failed("an internal error ended the handshake"))?
    }

    /// Looks the host up afresh, and tries each of its addresses.
    async fn connect(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (remote, hub) = (&self.dialler.remote.config, &self.target.url.address);
        let proxy = remote.proxy.as_ref();
        let usual = self.dialler.context.settings.load().options.leafnodes.dial_timeout;
        let patience = proxy.and_then(|it| it.timeout).or(remote.dial_timeout).unwrap_or(usual);
        let first_hop = proxy.map_or(hub, |proxy| &proxy.address);
        let mut addresses: Vec<_> =
            lookup_host((&*first_hop.host, first_hop.port)).await?.collect();
        if !remote.no_randomize {
            addresses.shuffle(&mut rand::rng());
        }
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        while outcome.is_err()
            && let Some(address) = addresses.pop()
        {
            outcome = transport::connect(address, patience).await.map(|socket| (socket, address));
        }
        let (mut socket, address) = outcome?;
        if let Some(proxy) = proxy {
            timeout(patience, transport::open_tunnel(&mut socket, hub, proxy.credentials.as_ref()))
                .await??;
        }
        Ok((socket, address))
    }

    async fn open(
        self,
        socket: TcpStream,
        address: SocketAddr,
        key: Option<UserKey>,
    ) -> Result<Box<(Session, Connection, Self)>, Hangup> {
        let (Dialler { context, remote, removed, .. }, url) = (&*self.dialler, &self.target.url);
        let (remote, started) = (&remote.config, Instant::now());
        let tls_timeout = remote.tls.as_ref().map_or(Duration::ZERO, |tls| tls.timeout);
        let greeted =
            timeout(remote.first_info_timeout + tls_timeout, self.establish(socket)).await;
        let (established, mut greeting) =
            greeted.map_err(|_| Hangup::failed("no INFO came in time"))??;
        let limit =
            (Instant::now() + CONFIRMATION_TIMEOUT + 2 * started.elapsed(), Hangup::Unconfirmed);
        let client = context.new_client(address, url.websocket_path.is_some());
        client.note_transport(&established);
        let (mut handshake, mut stream) =
            (Handshake::new(context.clone(), client.clone()), established.stream);
        let mut connect = handshake.connect(remote, url, &greeting)?;

        let own = compression::usable(&remote.compression, client.is_websocket);
        let level = compression::agree(own, greeting.compression.as_deref());
        if let Some(level) = level {
            let compression = Some(compression::offer(&remote.compression).into());
            let offer = Info { client_id: Some(client.id), compression, ..Info::default() };
            stream.send(&offer.to_vec()).await.map_err(Hangup::failed)?;
            (stream, handshake.compression) =
                LinkCompression::start(stream, &remote.compression, level);
            // The hub's interest may share a chunk with its confirmation.
            handshake.compression.lift_pre_auth_limit();
        }
        let mut connection = Connection::new(stream, client.outbox.clone());
        let login = async {
            if level.is_some() {
                greeting = read_info(&mut connection, limit.clone(), |_| true).await?;
            }
            key.iter().for_each(|key| key.sign(&mut connect, greeting.nonce.as_deref()));
            client.outbox.send(&connect);
            if greeting.info_on_connect {
                greeting = read_info(&mut connection, limit, |info| info.connect_info).await?;
            }
            handshake.confirmed(Instant::now(), remote, removed.clone(), &greeting)
        };
        match login.await {
            Ok(session) => {
                self.dialler.urls.lock().learn(&greeting, &self.target);
                Ok(Box::new((session, connection, self)))
            }
            Err(why) => {
                refuse(&client.outbox, &why);
                connection.close(why.close_reason(), PARTING_TIMEOUT).await;
                Err(why)
            }
        }
    }

    /// Runs TLS and the WebSocket upgrade where they are due, and reads the hub's greeting.
    async fn establish(&self, socket: TcpStream) -> Result<(Established, Box<Info>), Hangup> {
        let (url, tls) = (&self.target.url, self.dialler.remote.config.tls.as_ref());
        let demands_tls = url.requires_tls || tls.is_some();
        let mut established = if let Some(path) = &url.websocket_path {
            let (uri, limit) = (format!("ws://{}{path}/leafnode", url.address), self.max_pending());
            let upgraded = match demands_tls {
                true => {
                    Established::dial_secure_websocket(self.secure(socket).await?, &uri, limit)
                        .await
                }
                false => Established::dial_websocket(socket, &uri, limit).await,
            };
            upgraded.map_err(Hangup::failed)?
        } else if tls.is_some_and(|tls| tls.handshake_first != HandshakeFirst::No) {
            Established::tls(self.secure(socket).await?)
        } else {
            let (mut socket, mut start) = (socket, Vec::new());
            let len =
                transport::read_line(&mut socket, &mut start, Leaf::LIMITS.max_control_line).await;
            let (line, rest) = start.split_at(len.map_err(Hangup::failed)?);
            let greeting = parse_greeting(line)?;
            return match (
                greeting.tls_required || greeting.tls_available && demands_tls,
                demands_tls,
            ) {
                (true, _) => Ok((Established::tls(self.secure(socket).await?), greeting)),
                (false, true) => {
                    Err(Hangup::failed("the remote demands TLS, and the hub does not offer it"))
                }
                (false, false) => {
                    Ok((Established::over(Stream::plain(socket).unread(rest)), greeting))
                }
            };
        };
        let mut start = Vec::new();
        let len = established.stream.read_line(&mut start, Leaf::LIMITS.max_control_line).await;
        let (line, rest) = start.split_at(len.map_err(Hangup::failed)?);
        Ok((
            Established { stream: established.stream.unread(rest), ..established },
            parse_greeting(line)?,
        ))
    }

    fn max_pending(&self) -> usize {
        self.dialler.context.settings.load().options.max_pending
    }

    async fn secure(&self, socket: TcpStream) -> Result<transport::Secured, Hangup> {
        let Dialler { remote, gate, .. } = &*self.dialler;
        let with_system_roots;
        let tls = match &remote.tls {
            Some(tls) => tls,
            None => {
                // Loading the system's authorities reads files.
                let tls = Tls { timeout: remote.config.first_info_timeout, ..Tls::default() };
                let loaded = tokio::task::spawn_blocking(move || TlsDialler::new(&tls)).await;
                with_system_roots = loaded.map_err(Hangup::failed)?.map_err(Hangup::failed)?;
                &with_system_roots
            }
        };
        let (host, aliases) =
            (&self.target.url.address.host, self.target.alias.iter().cloned().collect());
        tls.connect(socket, host, aliases, gate.offload()).await.map_err(Hangup::failed)
    }
}

fn parse_greeting(line: &[u8]) -> Result<Box<Info>, Hangup> {
    Ok(Box::new(Info::parse(line.strip_prefix(b"INFO ").ok_or(Hangup::WrongPort)?)?))
}

/// Reads up to an INFO that `is_wanted`.
async fn read_info(
    connection: &mut Connection,
    limit: (Instant, Hangup),
    is_wanted: fn(&Info) -> bool,
) -> Result<Box<Info>, Hangup> {
    driver::read_handshake(connection, limit, |op| match op {
        Some(Control::Info(json)) => {
            Ok(Some(Box::new(Info::parse(json)?)).filter(|it| is_wanted(it)))
        }
        Some(Control::Err(text)) => Err(Hangup::from_peer_error(text)),
        Some(_) => Ok(None),
        None => Err(ParseError::UnknownOperation.into()),
    })
    .await
}

impl End for Attempt {
    /// The hub's cluster has changed. The permissions stay as they were.
    fn informed(&mut self, info: &Info) {
        self.dialler.urls.lock().learn(info, &self.target);
    }

    async fn catch_up(&mut self, _: &Session, _: &mut Connection) -> Result<(), Hangup> {
        Ok(())
    }
}
