//! Embedded nodes on free ports, and a raw connection that shows exactly what is on the wire.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use midge_proto::{Control, Encode, Info, Parser, Server, ServerOp};
use midge_server::Node;
use midge_server::config::Options;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// The options in `config`, with a free client port and two I/O threads.
///
/// Unless `config` sets a timeout, logins and handshakes get more time than a busy machine needs.
pub fn options(config: &str) -> Options {
    let mut options = Options::from_config_text(config).unwrap_or_else(|error| panic!("{error}"));
    if !config.contains("timeout") {
        lengthen_timeouts(&mut options);
    }
    Options { host: "127.0.0.1".into(), port: 0, workers: 2.try_into().unwrap(), ..options }
}

fn lengthen_timeouts(options: &mut Options) {
    let mut timeouts = vec![&mut options.authorization.timeout];
    let mut tls = vec![&mut options.tls];
    if let Some(cluster) = &mut options.cluster {
        timeouts.push(&mut cluster.auth_timeout);
        tls.push(&mut cluster.tls);
    }
    if let Some(websocket) = &mut options.websocket {
        timeouts.push(&mut websocket.handshake_timeout);
        tls.push(&mut websocket.tls);
    }
    timeouts.extend(tls.into_iter().flatten().map(|tls| &mut tls.timeout));
    timeouts.into_iter().for_each(|timeout| *timeout = PATIENCE * 2 / 3);
}

pub fn node(config: &str) -> Node {
    midge_server::start(options(config)).unwrap()
}

/// Polls `check` until it gives a value.
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A blocking client that answers PINGs and files INFOs. Every other frame is returned as text,
/// with `|` in place of each CRLF but the last: `MSG a 1 2|hi`.
pub struct Wire<S = TcpStream> {
    pub stream: S,
    /// The first one, and all since.
    pub infos: Vec<Info>,
    parser: Parser<Server>,
    buffer: Vec<u8>,
    start: usize,
}

impl Wire {
    /// Connects and reads INFO, but sends nothing.
    pub fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut wire = Self::over(stream);
        while wire.infos.is_empty() {
            assert_eq!(wire.step(), Some(None), "INFO comes first");
        }
        wire
    }

    /// A quiet client with headers. `fields` are further members of CONNECT's JSON.
    pub fn connect_with(node: &Node, fields: &str) -> Self {
        let mut wire = Self::open(node.addresses().client);
        assert_eq!(wire.exchange(connect_line(fields)), [""; 0]);
        wire
    }

    pub fn connect(node: &Node) -> Self {
        Self::connect_with(node, "")
    }

    /// The next frame, if anything comes within `patience`.
    pub fn receive_within(&mut self, patience: Duration) -> Option<String> {
        self.stream.set_read_timeout(Some(patience)).unwrap();
        let has_input = self.start < self.buffer.len() || self.stream.peek(&mut [0]).is_ok();
        self.stream.set_read_timeout(Some(PATIENCE)).unwrap();
        has_input.then(|| self.flush().into_iter().next()).flatten()
    }

    /// A client that has sent `SUB <arguments>`.
    pub fn subscribe(node: &Node, arguments: &str) -> Self {
        let mut wire = Self::connect(node);
        assert_eq!(wire.exchange(format!("SUB {arguments}\r\n")), [""; 0]);
        wire
    }
}

/// Whether the node has hung up on a socket that does not block.
pub fn is_cut(socket: &TcpStream) -> bool {
    match socket.peek(&mut [0]) {
        Ok(count) => count == 0,
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}

pub fn connect_line(fields: &str) -> String {
    let mut connect =
        serde_json::json!({"verbose": false, "pedantic": false, "headers": true, "protocol": 1});
    let fields: serde_json::Map<_, _> = serde_json::from_str(&format!("{{{fields}}}")).unwrap();
    connect.as_object_mut().unwrap().extend(fields);
    format!("CONNECT {connect}\r\n")
}

impl<S: Read + Write> Wire<S> {
    pub fn over(stream: S) -> Self {
        Self { stream, infos: Vec::new(), parser: Parser::default(), buffer: Vec::new(), start: 0 }
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).unwrap();
    }

    pub fn publish(&mut self, subject: &str, payload: &str) {
        self.send(format!("PUB {subject} {}\r\n{payload}\r\n", payload.len()));
    }

    /// The next frame, or `None` once the server has hung up.
    pub fn receive(&mut self) -> Option<String> {
        loop {
            if let Some(frame) = self.step()? {
                return Some(frame);
            }
        }
    }

    /// Sends `bytes` and a PING, and returns all that comes before the PONG.
    pub fn exchange(&mut self, bytes: impl AsRef<[u8]>) -> Vec<String> {
        self.send([bytes.as_ref(), b"PING\r\n"].concat());
        let mut frames = Vec::new();
        loop {
            match self.receive() {
                Some(frame) if frame == "PONG" => return frames,
                Some(frame) => frames.push(frame),
                None => panic!("closed after {:?}", frames.last()),
            }
        }
    }

    pub fn flush(&mut self) -> Vec<String> {
        self.exchange("")
    }

    pub fn until_closed(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.receive()).collect()
    }

    /// Handles one frame or makes one read.
    fn step(&mut self) -> Option<Option<String>> {
        let Some((op, len)) = self.parser.parse(&self.buffer[self.start..]).unwrap() else {
            self.buffer.drain(..std::mem::take(&mut self.start));
            let mut chunk = [0; 64 << 10];
            let count = match self.stream.read(&mut chunk) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) =>
                {
                    panic!("the server neither spoke nor hung up")
                }
                // A read with a timeout is not restarted after a signal, such as a child's SIGCHLD.
                Err(error) if error.kind() == ErrorKind::Interrupted => 0,
                outcome => outcome.ok().filter(|&count| count > 0)?,
            };
            self.buffer.extend_from_slice(&chunk[..count]);
            return Some(None);
        };
        let frame = &self.buffer[self.start..][..len - 2];
        self.start += len;
        match op {
            ServerOp::Control(Control::Ping) => _ = self.stream.write_all(&Control::Pong.to_vec()),
            ServerOp::Control(Control::Info(json)) => self.infos.push(Info::parse(json).unwrap()),
            _ => return Some(Some(String::from_utf8_lossy(frame).replace("\r\n", "|"))),
        }
        Some(None)
    }
}
