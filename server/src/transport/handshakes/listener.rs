//! A listening socket that never spins and never leaves a peer waiting in silence.

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd};
use std::task::Poll;
use std::time::{Duration, Instant};

use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

/// The kernel lowers this to its own maximum.
const BACKLOG: i32 = 65535;

/// Descriptors that clients may not use up, so that monitoring, routes and reloads still work.
const RESERVED_DESCRIPTORS: u64 = 64;

const RETRY_AFTER: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Listener {
    /// One socket, or one for each loopback address.
    sockets: Vec<TcpListener>,
    address: SocketAddr,
    leaves_reserve: bool,
    /// Given up for a moment when there are no others, to accept a peer and hang up on it.
    spare: Option<File>,
    last_warning: Option<Instant>,
}

impl Listener {
    /// Binds, and registers with the runtime that the caller has entered.
    pub(crate) fn bind(host: &str, port: u16) -> io::Result<Self> {
        let mut addresses: Vec<_> =
            (host.trim_matches(['[', ']']), port).to_socket_addrs()?.collect();
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let address = *addresses.first().ok_or(io::ErrorKind::AddrNotAvailable)?;
        // As with nats-server, 0.0.0.0 means IPv6 too on a machine that has it.
        let dual_stack =
            address.ip().is_unspecified().then(|| Socket::new(Domain::IPV6, Type::STREAM, None));
        let (socket, bind_to) = match dual_stack {
            Some(Ok(socket)) => {
                socket.set_only_v6(false)?;
                (socket, SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), port))
            }
            _ => (Socket::new(Domain::for_address(address), Type::STREAM, None)?, address),
        };
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        // Accepted sockets inherit these.
        tune(&socket);
        socket.bind(&bind_to.into())?;
        socket.listen(BACKLOG)?;
        let socket = TcpListener::from_std(socket.into())?;
        let address = SocketAddr::new(address.ip(), socket.local_addr()?.port());
        let sockets = vec![socket];
        Ok(Self {
            sockets,
            address,
            leaves_reserve: false,
            spare: open_spare(),
            last_warning: None,
        })
    }

    /// Binds `127.0.0.1`, and the same port on `::1` if the machine has that address.
    pub(crate) fn bind_loopback(port: u16) -> io::Result<Self> {
        loop {
            let mut listener = Self::bind(&Ipv4Addr::LOCALHOST.to_string(), port)?;
            match Self::bind(&Ipv6Addr::LOCALHOST.to_string(), listener.address.port()) {
                Ok(ipv6) => listener.sockets.extend(ipv6.sockets),
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {}
                Err(_) if port == 0 => continue,
                // Clients that dial `localhost` would reach the other program.
                Err(error) => return Err(io::Error::new(error.kind(), format!("on ::1, {error}"))),
            }
            return Ok(listener);
        }
    }

    /// Makes this listener turn peers away before the process runs out of descriptors.
    pub(crate) fn leaving_reserve(self) -> Self {
        Self { leaves_reserve: true, ..self }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            match self.accept_any().await {
                Ok((socket, _)) if self.leaves_reserve && is_in_reserve(&socket) => {
                    self.warn(&"too few file descriptors left");
                }
                Ok((socket, peer)) => {
                    return (socket, SocketAddr::new(peer.ip().to_canonical(), peer.port()));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.warn(&error);
                    self.spare = None;
                    let turned_away = tokio::time::timeout(RETRY_AFTER, self.accept_any()).await;
                    if turned_away.is_ok_and(|accepted| accepted.is_err()) {
                        tokio::time::sleep(RETRY_AFTER).await;
                    }
                    self.spare = open_spare();
                }
            }
        }
    }

    async fn accept_any(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        // The sockets take turns at being asked first, so that a busy one cannot starve the other.
        self.sockets.rotate_left(1);
        poll_fn(|cx| {
            let mut polls = self.sockets.iter().map(|socket| socket.poll_accept(cx));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
        .await
    }

    fn warn(&mut self, why: &dyn std::fmt::Display) {
        if self.last_warning.is_none_or(|last| last.elapsed() >= WARN_EVERY) {
            self.last_warning = Some(Instant::now());
            tracing::error!("Turning away connections on {}: {why}", self.address);
        }
    }
}

fn open_spare() -> Option<File> {
    File::open("/dev/null").ok()
}

/// The kernel hands out the lowest free descriptor, so a high one means that few are left.
fn is_in_reserve(socket: &TcpStream) -> bool {
    rlimit::Resource::NOFILE.get().is_ok_and(|(limit, _)| {
        socket.as_raw_fd() as u64 >= limit - RESERVED_DESCRIPTORS.min(limit / 8)
    })
}

/// Sets the options that every client and route socket has. None is essential.
pub(crate) fn tune(socket: &impl AsFd) {
    let socket = SockRef::from(socket);
    _ = socket.set_tcp_nodelay(true);
    // With less unsent data in the kernel, a reader's progress shows sooner.
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_notsent_lowat(1 << 20);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_accepted_socket_is_tuned() {
        let mut listener = Listener::bind("127.0.0.1", 0).unwrap();
        let _peer = TcpStream::connect(listener.address()).await.unwrap();
        let (socket, _) = listener.accept().await;
        assert!(socket.nodelay().unwrap());
        #[cfg(target_os = "linux")]
        assert_eq!(SockRef::from(&socket).tcp_notsent_lowat().unwrap(), 1 << 20);
    }
}
