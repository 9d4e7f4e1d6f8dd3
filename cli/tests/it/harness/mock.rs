//! Peers that no real server imitates on demand.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::Value;
use tokio::net::TcpSocket;

use super::{PATIENCE, eventually};

/// A port that refuses connections, and that no other test can take meanwhile.
pub struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}

/// A listener whose side of the conversation the test speaks.
pub struct Mock(TcpListener);

impl Mock {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    pub fn accept(&self) -> Conversation {
        let (stream, _) = eventually(|| self.0.accept().map_err(|error| error.to_string()));
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Conversation(BufReader::new(stream))
    }

    /// Accepts a client and its handshake, with the nonce `challenge`. Returns its `CONNECT` too.
    pub fn welcome(&self) -> (Conversation, Value) {
        let mut peer = self.accept();
        peer.say("INFO {\"max_payload\":1024,\"nonce\":\"challenge\"}\r\n");
        let connect = serde_json::from_str(&peer.hear("CONNECT ")).unwrap();
        peer.hear("PING");
        peer.say("PONG\r\n");
        (peer, connect)
    }
}

pub struct Conversation(BufReader<TcpStream>);

impl Conversation {
    pub fn say(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// Skips to the line that begins with `start`, and returns the rest of it.
    pub fn hear(&mut self, start: &str) -> String {
        let mut lines = (&mut self.0).lines().map(Result::unwrap);
        lines.find_map(|line| line.strip_prefix(start).map(String::from)).expect(start)
    }
}
