//! A proxy on loopback that prints what NATS clients and their server say to each other.
//!
//! ```text
//! cargo run -p midge-proto --example sniff -- 4333 127.0.0.1:4222
//! ```
//!
//! Then point a client at port 4333. Credentials are not shown, and TLS cannot be read.

use std::env;
use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};

use futures::TryStreamExt;
use midge_proto::{Client, Codec, CodecError, Limits, Server, Side};
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::codec::FramedRead;

/// Generous, so that it is the server that refuses what is too large.
const LIMITS: Limits = Limits { max_control_line: 1 << 20, max_payload: 64 << 20 };

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [port, server] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: sniff PORT SERVER_HOST:PORT".into());
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.parse()?)).await?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (client, peer) = listener.accept().await?;
        let server = server.clone();
        tokio::spawn(async move {
            match proxy(client, peer, &server).await {
                Ok(()) => println!("{peer} closed"),
                Err(error) => println!("{peer} closed: {error}"),
            }
        });
    }
}

async fn proxy(mut client: TcpStream, peer: SocketAddr, server: &str) -> Result<(), CodecError> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::try_join!(
        relay::<Client>(from_client, to_server, format!("{peer} ->")),
        relay::<Server>(from_server, to_client, format!("{peer} <-")),
    )?;
    Ok(())
}

/// Prints each operation that side `S` sends, and passes on its bytes unchanged.
async fn relay<S: Side>(
    from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    label: String,
) -> Result<(), CodecError> {
    let mut frames = FramedRead::new(from, Codec::<S>::new(LIMITS));
    while let Some(frame) = frames.try_next().await? {
        println!("{label} {:?}", frame.op());
        to.write_all(frame.bytes()).await?;
    }
    Ok(to.shutdown().await?)
}
