//! A WebSocket as a byte stream: the NATS protocol ignores where frames begin and end.

use std::io;

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt, future};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};
use tokio_websockets::{ClientBuilder, Limits, Message};

use super::{ConnectError, Stream};

pub(super) async fn handshake(uri: &str, stream: Stream) -> Result<Stream, ConnectError> {
    // A server may put its whole backlog for us into one message.
    let builder = ClientBuilder::new().limits(Limits::default().max_payload_len(Some(1 << 30)));
    let builder = builder.uri(uri).map_err(io::Error::other)?;
    let (socket, _) = builder.connect_on(stream).await.map_err(ConnectError::WebSocket)?;
    let chunks = socket
        .sink_map_err(io::Error::other)
        .with(|bytes: Bytes| future::ok::<_, io::Error>(Message::binary(bytes)))
        .map_err(io::Error::other)
        .try_filter(|message| future::ready(message.is_binary() || message.is_text()))
        .map_ok(|message| Bytes::from(message.into_payload()));
    Ok(Box::new(SinkWriter::new(StreamReader::new(CopyToBytes::new(chunks)))))
}
