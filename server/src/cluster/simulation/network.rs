//! Hosts and connections that behave like TCP: in order and without loss, but late, in arbitrary
//! pieces, or held up for as long as a partition lasts.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::io::AsyncWrite;

use crate::transport::Writer;

pub type Host = usize;

/// One end of a connection. The other end is `socket ^ 1`.
pub type Socket = usize;

pub const ROUTE_PORT: u16 = 6222;

pub fn address_of(host: Host) -> SocketAddr {
    ([10, 0, 0, host as u8], ROUTE_PORT).into()
}

pub fn host_at(address: SocketAddr) -> Host {
    let IpAddr::V4(ip) = address.ip() else { panic!("{address} is not simulated") };
    ip.octets()[3].into()
}

pub enum Segment {
    Data(Vec<u8>),
    Close,
}

pub struct Network {
    sockets: Vec<SocketState>,
    partitions: BTreeSet<(Host, Host)>,
    pub max_delay: Duration,
    /// Whether a partition refuses new connections, as a firewall may, or lets them time out.
    pub refuses: bool,
}

struct SocketState {
    host: Host,
    /// On the way to this socket, with the earliest time of arrival.
    incoming: VecDeque<(Instant, Segment)>,
}

impl Network {
    pub fn new(max_delay: Duration) -> Self {
        Self { sockets: Vec::new(), partitions: BTreeSet::new(), max_delay, refuses: false }
    }

    pub fn delay(&self, rng: &mut SmallRng) -> Duration {
        self.max_delay.mul_f64(rng.random::<f64>().powi(3))
    }

    /// Returns the socket at `from`.
    pub fn connect(&mut self, from: Host, to: Host) -> Socket {
        self.sockets.extend([from, to].map(|host| SocketState { host, incoming: VecDeque::new() }));
        self.sockets.len() - 2
    }

    pub fn host_of(&self, socket: Socket) -> Host {
        self.sockets[socket].host
    }

    pub fn can_reach(&self, one: Host, other: Host) -> bool {
        !self.partitions.contains(&(one.min(other), one.max(other)))
    }

    pub fn part(&mut self, one: Host, other: Host) {
        if one != other {
            self.partitions.insert((one.min(other), one.max(other)));
        }
    }

    /// Ends all partitions, and returns the sockets for which something was held up.
    pub fn heal(&mut self) -> Vec<Socket> {
        self.partitions.clear();
        (0..self.sockets.len())
            .filter(|&socket| !self.sockets[socket].incoming.is_empty())
            .collect()
    }

    /// Sends from `socket`, and returns when to call [`Network::receive`] for the other end.
    pub fn send(
        &mut self,
        now: Instant,
        socket: Socket,
        segment: Segment,
        rng: &mut SmallRng,
    ) -> Instant {
        let at = now + self.delay(rng);
        let incoming = &mut self.sockets[socket ^ 1].incoming;
        let at = incoming.back().map_or(at, |&(before, _)| at.max(before));
        incoming.push_back((at, segment));
        at
    }

    pub fn receive(&mut self, now: Instant, socket: Socket) -> Option<Segment> {
        if !self.can_reach(self.host_of(socket), self.host_of(socket ^ 1)) {
            return None;
        }
        self.sockets[socket].incoming.pop_front_if(|(at, _)| *at <= now).map(|(_, segment)| segment)
    }
}

/// Everything written to any outbox since it was last taken, tagged with where it was written.
#[derive(Clone, Default)]
pub struct Tap(Arc<Mutex<Vec<Written>>>);

type Written = (usize, Vec<u8>);

impl Tap {
    pub fn writer(&self, tag: usize) -> Box<dyn Writer> {
        Box::new(TapWriter { tap: self.clone(), tag })
    }

    pub fn take(&self) -> Vec<Written> {
        std::mem::take(&mut self.0.lock())
    }
}

struct TapWriter {
    tap: Tap,
    tag: usize,
}

impl Writer for TapWriter {}

impl AsyncWrite for TapWriter {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.tap.0.lock().push((self.tag, bytes.to_vec()));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
