//! How openraft calls a peer.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, future};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use tokio::time::timeout;

use super::state::{CALL_TIMEOUT, Replica, backoff};
use crate::jetstream::raft::ids::NodeId;
use crate::jetstream::raft::net::{Reply, Request};
use crate::jetstream::raft::types::{Types, Version, Vote};

/// How many requests to one follower may await their replies.
const WINDOW: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// The pause while there is no connection. A new connection cuts it short.
const UNTIL_CONNECTED: Duration = Duration::from_secs(600);

pub(super) struct Clients(pub Arc<Replica>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Entries,
    Heartbeats,
    Snapshots,
}

impl Clients {
    fn client(&self, peer: NodeId, purpose: Purpose) -> Client {
        Client { replica: self.0.clone(), peer, purpose }
    }
}

impl RaftNetworkFactory<Types> for Clients {
    type Network = Client;

    async fn new_client(&mut self, peer: NodeId, _: &Version) -> Client {
        self.client(peer, Purpose::Entries)
    }

    async fn new_heartbeat_client(&mut self, peer: NodeId, _: &Version) -> Client {
        self.client(peer, Purpose::Heartbeats)
    }

    async fn new_snapshot_client(&mut self, peer: NodeId, _: &Version) -> Client {
        self.client(peer, Purpose::Snapshots)
    }
}

pub(super) struct Client {
    replica: Arc<Replica>,
    peer: NodeId,
    purpose: Purpose,
}

type Appended = Result<AppendResult<Types>, RPCError<Types>>;

impl Client {
    /// Sends the request at once, so requests leave in the order of the calls.
    fn append(&self, request: AppendEntriesRequest<Types>) -> impl Future<Output = Appended> {
        let (replica, peer, last) = (&self.replica, self.peer, request.last_log_id());
        let mut is_gone = false;
        if self.purpose == Purpose::Entries {
            let mut log = replica.storage.log.lock();
            is_gone = request.entries.is_empty() && last.next_index() <= log.gone;
            log.wanted.insert(peer, last.next_index());
        }
        let serial = replica.network.serial(peer);
        let reply = (!is_gone).then(|| replica.call(peer, Request::Append(request)));
        async move {
            let Some(Reply::Appended(error, is_complete)) = future::OptionFuture::from(reply).await
            else {
                return Err(self.fail().into());
            };
            self.note_completeness(serial.filter(|_| is_complete));
            Ok(error.map_or(Ok(last), Err))
        }
    }

    fn note_completeness(&self, serial: Option<u64>) {
        let mut state = self.replica.state.lock();
        let old = match serial {
            Some(serial) => state.complete.insert(self.peer, serial),
            None => state.complete.remove(&self.peer),
        };
        if old != serial {
            self.replica.poke();
        }
    }

    /// Stops keeping entries for the peer.
    fn fail(&self) -> Unreachable<Types> {
        self.note_completeness(None);
        self.replica.storage.log.lock().wanted.remove(&self.peer);
        self.replica.storage.trim();
        refused()
    }

    async fn ask_for_vote(&self, request: Request) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match timeout(CALL_TIMEOUT, self.replica.call(self.peer, request)).await {
            Ok(Reply::Voted(response)) => Ok(response),
            _ => Err(refused().into()),
        }
    }
}

fn refused() -> Unreachable<Types> {
    Unreachable::new(&io::Error::from(io::ErrorKind::ConnectionRefused))
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = ();

    async fn append_entries(&mut self, rpc: AppendEntriesRequest<Types>, _: RPCOption) -> Appended {
        self.append(rpc).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Appended>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let client = &*self;
        let replies = requests.map(move |request| client.append(request)).buffered(WINDOW);
        future::ok(replies.boxed()).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Request::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Request::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.replica.call(self.peer, Request::Transfer(request)).await {
            Reply::Done => Ok(Ok(())),
            _ => Err(refused().into()),
        }
    }

    /// The peer fetches a state that is at least as new as the snapshot, and then answers.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, ()>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let index = snapshot.meta.last_log_id.index().unwrap_or(0);
        self.note_completeness(None);
        self.replica.storage.log.lock().wanted.insert(self.peer, index + 1);
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            reply = self.replica.call(self.peer, Request::Restore(index)) => match reply {
                Reply::Done => {
                    // In an idle group nothing else would show that the peer is complete again.
                    if let Some(raft) = self.replica.raft() {
                        _ = raft.trigger().heartbeat().await;
                    }
                    Ok(SnapshotResponse::new(vote))
                }
                _ => Err(self.fail().into()),
            },
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        let (network, peer) = (self.replica.network.clone(), self.peer);
        // openraft cannot cut the pause of a snapshot short.
        let is_interruptible = self.purpose != Purpose::Snapshots;
        Some(Backoff::new((0..).map(move |attempt| {
            if is_interruptible && !network.is_live(peer) {
                UNTIL_CONNECTED
            } else {
                backoff(FIRST_RETRY, LONGEST_RETRY, attempt)
            }
        })))
    }
}
