//! The test's own end of a leaf link.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use midge_server::Node;

use crate::fixture::PATIENCE;

pub struct Peer {
    reader: BufReader<TcpStream>,
    /// The node's loop probe, once it has been seen.
    pub probe: String,
}

impl Peer {
    fn over(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { reader: BufReader::new(socket), probe: String::new() }
    }

    /// Connects and reads the greeting.
    pub fn stranger(hub: &Node) -> Self {
        let mut peer = Self::over(TcpStream::connect(hub.addresses().leafnodes.unwrap()).unwrap());
        assert!(peer.next().unwrap().starts_with("INFO "));
        peer
    }

    /// A leaf whose login has been confirmed. `fields` are further members of its CONNECT.
    pub fn leaf(hub: &Node, fields: &str) -> Self {
        let mut peer = Self::stranger(hub);
        peer.send(&format!("CONNECT {{\"name\":\"fake\",\"headers\":true{fields}}}\r\n"));
        assert!(peer.next().unwrap().contains(r#""connect_info":true"#));
        peer
    }

    /// Accepts a leaf and greets it. Also returns its CONNECT, if it sends one.
    pub fn hub(listener: &TcpListener) -> (Self, Option<String>) {
        let mut peer = Self::over(listener.accept().unwrap().0);
        let info = r#"INFO {"server_id":"H","client_id":1,"info_on_connect":true,"headers":true,"nonce":"n""#;
        peer.send(&format!("{info}}}\r\n"));
        let connect = peer.next();
        connect.iter().for_each(|_| peer.send(&format!("{info},\"connect_info\":true}}\r\n")));
        (peer, connect)
    }

    pub fn send(&mut self, text: &str) {
        self.reader.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// The next frame but for pings and the node's own interest, with `|` before a payload.
    pub fn next(&mut self) -> Option<String> {
        loop {
            let mut line = String::new();
            self.reader.read_line(&mut line).ok().filter(|&len| len > 0)?;
            match line.trim_end() {
                "PING" => _ = self.reader.get_mut().write_all(b"PONG\r\n"),
                probe if probe.starts_with("LS+ $LDS.") => self.probe = probe.into(),
                own if own.starts_with("LS+ $SYS.") || own.starts_with("LS+ _R_.") => {}
                head if head.starts_with("LMSG ") || head.starts_with("HMSG ") => {
                    let mut body = vec![0; head.rsplit(' ').next()?.parse::<usize>().unwrap() + 2];
                    self.reader.read_exact(&mut body).unwrap();
                    return Some(format!("{head}|{}", str::from_utf8(&body).unwrap().trim_end()));
                }
                other => return Some(other.into()),
            }
        }
    }

    /// Sends `text` and a PING, and returns all that comes before the PONG.
    pub fn exchange(&mut self, text: &str) -> Vec<String> {
        self.send(&format!("{text}PING\r\n"));
        std::iter::from_fn(|| {
            Some(self.next().expect("the link is open")).filter(|it| it != "PONG")
        })
        .collect()
    }

    pub fn into_socket(self) -> TcpStream {
        self.reader.into_inner()
    }

    /// The last frame before the node hangs up.
    pub fn last_words(&mut self) -> String {
        std::iter::from_fn(|| self.next()).last().unwrap_or_default()
    }
}
