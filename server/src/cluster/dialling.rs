//! Connecting and TLS, which a route and its Raft connection do alike.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;

use super::membership::Dial;
use super::mesh::Mesh;
use crate::transport::{self, Established, HandshakeError, Offload};

/// The timeout of a dial, long enough for one lost SYN to be sent again.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    transport::connect(address, CONNECT_TIMEOUT).await
}

/// Unlike on the client port, TLS starts at the first byte.
pub async fn secure(
    mesh: &Mesh,
    offload: &Offload,
    socket: TcpStream,
    dial: Option<&Dial>,
) -> Result<Established, HandshakeError> {
    let settings = mesh.profile().settings.clone();
    match (&settings.tls, dial) {
        (None, _) => Ok(Established::plain(socket)),
        (Some(tls), None) => {
            let accept = |socket| tls.accept(socket, offload);
            let budget = mesh.broker.budget();
            transport::charge_handshake(budget, socket, accept).await.map(Established::tls)
        }
        (Some(tls), Some(dial)) => {
            let aliases = settings.certificate_aliases(dial);
            tls.dialler
                .connect(socket, &dial.endpoint.host, aliases, offload)
                .await
                .map(Established::tls)
        }
    }
}
