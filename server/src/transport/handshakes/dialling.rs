//! Opens connections to other servers, directly or through an HTTP proxy.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use data_encoding::BASE64;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::listener::tune;
use crate::config::{Address, Credentials};

/// The longest response of a proxy.
const MAX_RESPONSE: usize = 8 << 10;

pub(crate) async fn connect(address: SocketAddr, patience: Duration) -> io::Result<TcpStream> {
    let socket = timeout(patience, TcpStream::connect(address)).await??;
    tune(&socket);
    Ok(socket)
}

/// Has the proxy at the far end of `socket` connect it to `target`.
pub(crate) async fn open_tunnel(
    socket: &mut TcpStream,
    target: &Address,
    login: Option<&Credentials>,
) -> io::Result<()> {
    let authorization = login.map(|Credentials { user, password }| {
        let encoded = BASE64.encode(format!("{user}:{}", password.expose()).as_bytes());
        format!("Proxy-Authorization: Basic {encoded}\r\n")
    });
    let authorization = authorization.unwrap_or_default();
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n");
    socket.write_all(request.as_bytes()).await?;

    // Byte by byte, since the hub's greeting may follow at once.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_RESPONSE {
        head.push(socket.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    match response.parse(&head).ok().filter(|it| it.is_complete()).and(response.code) {
        Some(200..300) => Ok(()),
        Some(status) => Err(io::Error::other(format!("the proxy answered with status {status}"))),
        None => Err(io::Error::other("the proxy's answer is not HTTP")),
    }
}
