//! For fuzzing: whole client connections, routes and leaf links on the real broker, with no socket,
//! and the decoder of Raft connections.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::future::{join, join_all};
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::runtime::{Builder, Runtime};
use tokio_util::io::StreamReader;

pub use super::testing_tokens::{fault_of_token, read_claims, sign_token};
use super::{Addresses, startup};
use crate::broker::{Broker, ServerIdentity};
use crate::client::{self, Settings};
use crate::cluster::RouteEnd;
use crate::config::Options;
use crate::leaf::{LeafEnd, LeafNode};
use crate::transport::{Budget, CloseReason, Established, Offload, Reader, Stream, Writer};

/// Enough for a session to log in, act on what it read, and flush.
const POLLS_IN_A_TURN: usize = 4;

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().expect("a runtime");
}

/// Connects `N` clients to a new node. In each turn, the client of that number sends those bytes
/// as one read. Then all hang up. Returns what the node said to each after its first INFO.
///
/// # Panics
///
/// If `options` need files, or a session panics or leaves a subscription or a pending byte behind.
pub fn converse<'a, const N: usize>(
    options: Options,
    turns: impl IntoIterator<Item = (usize, &'a [u8])>,
) -> [Vec<u8>; N] {
    let options = Options {
        max_total_pending: Some(usize::MAX),
        server_name: Some("fuzz".into()),
        ..options
    };
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, options.port));
    let addresses = Addresses {
        client: address,
        cluster: None,
        monitor: None,
        websocket: None,
        leafnodes: None,
    };
    let settings = Settings::new(Arc::new(options)).expect("there is no TLS");
    let context = Arc::new(startup::new_context(settings, addresses, Offload::default()));
    context.opened.cancel();
    let own_subscriptions = context.broker.inspect().subscriptions();

    let recorders: [Recorder; N] = std::array::from_fn(|_| Recorder::default());
    let connect = |recorder: &Recorder| {
        let (input, chunks) = mpsc::unbounded();
        let stream = Stream {
            reader: Box::new(StreamReader::new(chunks)),
            writer: Box::new(recorder.clone()),
        };
        let established = Established::over(stream);
        (input, client::run(context.clone(), address, false, |_, _, _| async { Some(established) }))
    };
    let (inputs, sessions): (Vec<_>, Vec<_>) = recorders.iter().map(connect).unzip();
    let take_turns = async move {
        for (client, bytes) in turns {
            // The node may have closed that connection.
            _ = inputs[client].unbounded_send(Ok(Bytes::copy_from_slice(bytes)));
            for _ in 0..POLLS_IN_A_TURN {
                tokio::task::yield_now().await;
            }
        }
    };
    RUNTIME.with(|runtime| runtime.block_on(join(take_turns, join_all(sessions))));

    assert!(
        !context.registry.totals().closed_for.contains_key(&CloseReason::Panic),
        "the session panicked"
    );
    assert_eq!(
        (context.broker.inspect().subscriptions(), context.broker.budget().used()),
        (own_subscriptions, 0)
    );
    recorders.map(|recorder| std::mem::take(&mut *recorder.0.lock()))
}

/// Gives a new node a route that has yet to send its CONNECT (0), a leaf (1) and a hub (2). In each
/// turn, the peer of that number sends those bytes. Then all hang up. Returns what each was sent.
///
/// # Panics
///
/// If a session panics, or leaves interest or a pending byte behind.
pub fn converse_with_links<'a>(turns: impl IntoIterator<Item = (usize, &'a [u8])>) -> [Vec<u8>; 3] {
    let (now, recorders) = (Instant::now(), <[Recorder; 3]>::default());
    let new_broker = || Arc::new(Broker::new(ServerIdentity::default(), Budget::new(usize::MAX)));
    let (broker, unheard) = (new_broker(), || Box::new(Recorder::default()));
    let [to_route, to_leaf, to_hub] = recorders.clone().map(Box::new);
    let node = LeafNode::new(broker.clone(), "node", Some("middle"), 0);
    let [_, leaf] =
        LeafNode::new(new_broker(), "leaf", Some("edge"), 1).dial(now, &node, [unheard(), to_leaf]);
    let [hub, _] =
        node.dial(now, &LeafNode::new(new_broker(), "hub", None, 2), [to_hub, unheard()]);
    let (mut route, mut links) = (RouteEnd::accept(now, broker.clone(), to_route), [leaf, hub]);
    for (peer, bytes) in turns {
        match peer {
            0 => route.feed(now, bytes),
            _ => links[peer - 1].feed(now, bytes),
        }
    }
    route.end(now);
    links.into_iter().for_each(|link| LeafEnd::end(link, now));
    assert_eq!((broker.inspect().subscriptions(), broker.budget().used()), (0, 0));
    recorders.map(|recorder| std::mem::take(&mut *recorder.0.lock()))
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

/// Decodes `input` as a Raft connection's, and returns how many frames it held. Panics if the
/// decoder contradicts itself.
pub fn raft_frames(input: &[u8]) -> usize {
    crate::jetstream::check_raft_frames(input)
}
