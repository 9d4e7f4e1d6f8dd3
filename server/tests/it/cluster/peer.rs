//! A peer that the test plays by hand, to see and choose exactly what is on a route.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use midge_proto::{Control, Info, Parser, Route, RouteOp};

use crate::fixture::PATIENCE;

pub const GNATSD: &str = r#""proto":1"#;
pub const NATS: &str = r#""proto":3,"headers":true"#;

/// Its id sorts last, so it leaves the choice of connection to the node.
pub const MIDGE: &str = r#""proto":3,"headers":true,"midge_version":"0","route_dialects":[1,2]"#;

pub struct Peer {
    stream: BufReader<TcpStream>,
    /// The node's greeting, and every INFO since.
    pub infos: Vec<Info>,
}

impl Peer {
    /// Connects, and says nothing.
    pub fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { stream: BufReader::new(stream), infos: Vec::new() }
    }

    /// Greets as the node `z<id>`, with `fields` in its INFO. Nothing listens at its port.
    pub fn join(address: SocketAddr, id: &str, fields: &str) -> Self {
        let mut peer = Self::open(address);
        peer.send(&format!(
            r#"CONNECT {{"name":"z{id}"}}|INFO {{"server_id":"z{id}","port":0,{fields}}}"#
        ));
        peer
    }

    pub fn socket(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    pub fn await_greeting(&mut self) {
        self.stream.fill_buf().unwrap();
    }

    /// Sends lines, with `|` between them. A literal bar is written `¦`.
    pub fn send(&mut self, lines: &str) {
        let text = format!("{lines}|").replace('|', "\r\n").replace('¦', "|");
        self.stream.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// Sends `lines` and a PING, and returns the frames before the PONG.
    pub fn exchange(&mut self, lines: &str) -> Vec<String> {
        self.send(format!("{lines}|PING").trim_start_matches('|'));
        std::iter::repeat_with(|| self.receive().expect("an open route"))
            .take_while(|frame| frame != "PONG")
            .collect()
    }

    pub fn until_closed(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.receive()).collect()
    }

    /// Returns the last line.
    pub fn ignore_pings_until_closed(self) -> String {
        self.stream.lines().map_while(Result::ok).last().unwrap_or_default()
    }

    /// The next frame, written as for [`Peer::send`]. PINGs are answered and INFOs filed.
    pub fn receive(&mut self) -> Option<String> {
        let mut frame = Vec::new();
        loop {
            match self.stream.read_until(b'\n', &mut frame) {
                Err(error) if error.kind() != std::io::ErrorKind::ConnectionReset => {
                    panic!("{error}")
                }
                Err(_) | Ok(0) => return None,
                Ok(_) => {}
            }
            match Parser::<Route>::default().parse(&frame).unwrap() {
                None => continue,
                Some((RouteOp::Control(Control::Ping), _)) => {
                    _ = self.stream.get_mut().write_all(b"PONG\r\n");
                }
                Some((RouteOp::Control(Control::Info(json)), _)) => {
                    self.infos.push(Info::parse(json).unwrap());
                }
                Some((RouteOp::Interest { account, .. }, _)) if account.as_bytes() == b"$SYS" => {}
                Some((RouteOp::Rmsg { account, .. }, _)) if account.as_bytes() == b"$SYS" => {}
                Some(_) => {
                    let text = String::from_utf8_lossy(&frame[..frame.len() - 2]);
                    return Some(text.replace('|', "¦").replace("\r\n", "|"));
                }
            }
            frame.clear();
        }
    }
}
