//! Sending the log to a syslog daemon, in the format of RFC 3164.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;

use jiff::tz::TimeZone;
use midge_proto::Printable;
use socket2::{SockAddr, Socket, Type};
use url::Url;

use super::line::Line;

const DEFAULT_PORT: u16 = 514;
const DAEMON_FACILITY: u8 = 3 << 3;
/// Where Linux, macOS and the BSDs have the daemon's socket.
const LOCAL_SOCKETS: [&str; 3] = ["/dev/log", "/var/run/syslog", "/var/run/log"];

pub(super) struct Syslog {
    address: SockAddr,
    kind: Type,
    socket: Socket,
    /// The host name and a space. Empty on a Unix socket, where the daemon adds the name itself.
    host: String,
}

impl Syslog {
    pub fn local() -> io::Result<Self> {
        let answers =
            |path: &&str| UnixDatagram::unbound().and_then(|probe| probe.connect(path)).is_ok();
        let path = LOCAL_SOCKETS.into_iter().find(answers);
        let path =
            path.ok_or_else(|| io::Error::other("no syslog daemon is listening on this machine"))?;
        Self::connect(SockAddr::unix(path)?, Type::DGRAM)
    }

    pub fn remote(url: &Url) -> io::Result<Self> {
        let connect = || {
            if url.scheme() == "unix" {
                return Self::connect(SockAddr::unix(url.path())?, Type::DGRAM);
            }
            let kind = if url.scheme() == "tcp" { Type::STREAM } else { Type::DGRAM };
            // A datagram socket cannot tell whether anybody listens, and IPv4 is the better guess.
            let address = url.socket_addrs(|| Some(DEFAULT_PORT))?.into_iter().min();
            Self::connect(address.ok_or(io::ErrorKind::NotFound)?.into(), kind)
        };
        connect().map_err(|error: io::Error| {
            io::Error::other(format!("cannot reach the syslog daemon: {error}"))
        })
    }

    fn connect(address: SockAddr, kind: Type) -> io::Result<Self> {
        let socket = Socket::new(address.domain(), kind, None)?;
        socket.connect(&address)?;
        let host = if address.is_unix() { String::new() } else { format!("{} ", host_name()) };
        Ok(Self { address, kind, socket, host })
    }

    pub fn send(&mut self, line: &Line, pid: u32) -> io::Result<()> {
        let priority = DAEMON_FACILITY + line.severity.names().2;
        let time =
            line.time.to_zoned_datetime(TimeZone::system()).strftime("%b %e %H:%M:%S").to_string();
        let (host, message) = (&self.host, Printable::line(&line.message));
        let text = format!("<{priority}>{time} {host}midge-server[{pid}]: {message}\n");
        self.socket.write_all(text.as_bytes()).or_else(|_| {
            // The daemon may have been restarted.
            *self = Self::connect(self.address.clone(), self.kind)?;
            self.socket.write_all(text.as_bytes())
        })
    }
}

/// The machine's name without its domain, as RFC 3164 asks.
fn host_name() -> String {
    let system = rustix::system::uname();
    let name = system.nodename().to_string_lossy();
    name.split(['.', ' ']).next().filter(|name| !name.is_empty()).unwrap_or("localhost").into()
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;
    use crate::logging::line::Severity;

    #[test]
    fn a_line_arrives_with_its_priority_host_and_tag() {
        let daemon = UdpSocket::bind("127.0.0.1:0").unwrap();
        daemon.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        let url = format!("udp://{}", daemon.local_addr().unwrap()).parse().unwrap();
        Syslog::remote(&url).unwrap().send(&Line::now(Severity::Error, "a\nb".into()), 7).unwrap();
        let mut datagram = [0; 512];
        let length = daemon.recv(&mut datagram).unwrap();
        let text = std::str::from_utf8(&datagram[..length]).unwrap();
        let words: Vec<_> = text.split_whitespace().collect();
        assert!(words[0].starts_with("<27>"), "{text}");
        assert_eq!(words[3..], [&host_name(), "midge-server[7]:", "a\\x0ab"]);
    }
}
