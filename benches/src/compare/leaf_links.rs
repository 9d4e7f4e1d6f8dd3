//! Leaves that link to a hub and then say nothing.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// Returns once the hub has sent its interest on each link.
///
/// The leaves ask for no compression and have no subscriptions. Either would cost nats-server
/// several times as much memory.
pub(super) async fn open(port: u16, numbers: std::ops::Range<usize>) -> Result<Vec<TcpStream>> {
    let mut links = Vec::new();
    for number in numbers {
        let mut link = BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?);
        read_through(&mut link, "INFO ").await?;
        let connect = format!(
            "CONNECT {{\"version\":\"2.15.0\",\"server_id\":\"L{number}\",\"name\":\"leaf{number}\",\
             \"headers\":true,\"remote_account\":\"$G\"}}\r\nPING\r\n"
        );
        link.write_all(connect.as_bytes()).await?;
        read_through(&mut link, "PONG").await?;
        links.push(link.into_inner());
    }
    Ok(links)
}

async fn read_through(link: &mut BufReader<TcpStream>, verb: &str) -> Result<()> {
    let mut line = String::new();
    while !line.starts_with(verb) {
        line.clear();
        ensure!(link.read_line(&mut line).await? > 0, "the hub closed a leaf link");
    }
    Ok(())
}
