//! A whole client connection on the real broker, with no socket, for fuzzing.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::runtime::{Builder, Runtime};
use tokio_util::io::StreamReader;

use super::{Addresses, startup};
use crate::client::{self, Settings};
use crate::config::Options;
use crate::transport::{CloseReason, Established, Offload, Reader, Stream, Writer};

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().expect("a runtime");
}

/// Feeds each chunk to a new node as one read, then hangs up. Returns all that the node said
/// after its first INFO.
///
/// # Panics
///
/// If the session panics, or leaves a subscription or a pending byte behind.
pub fn converse(chunks: &[&[u8]]) -> Vec<u8> {
    let options = Options {
        max_total_pending: Some(usize::MAX),
        server_name: Some("fuzz".into()),
        ..Options::default()
    };
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, options.port));
    let addresses = Addresses { client: address, cluster: None, monitor: None, websocket: None };
    let settings = Settings::new(Arc::new(options)).expect("there is no TLS");
    let hub = Arc::new(startup::new_hub(settings, addresses, Offload::default()));
    hub.opened.cancel();
    let own_subscriptions = hub.broker.subscription_total(None);

    let chunks: Vec<io::Result<Bytes>> =
        chunks.iter().map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
    let said = Recorder::default();
    let reader = Box::new(StreamReader::new(futures::stream::iter(chunks)));
    let stream = Stream { reader, writer: Box::new(said.clone()) };
    let established = Established { stream, tls: None, cookies: None, probation: None };
    let session = client::run(hub.clone(), address, false, |_, _, _| async { Some(established) });
    RUNTIME.with(|runtime| runtime.block_on(session));

    assert!(
        !hub.registry.totals().closed_for.contains_key(&CloseReason::Panic),
        "the session panicked"
    );
    assert_eq!(
        (hub.broker.subscription_total(None), hub.broker.budget().used()),
        (own_subscriptions, 0)
    );
    std::mem::take(&mut said.0.lock())
}

#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<u8>>>);

impl<S: futures::Stream<Item = io::Result<Bytes>> + Send + Unpin> Reader
    for StreamReader<S, Bytes>
{
}

impl Writer for Recorder {}

impl AsyncWrite for Recorder {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
