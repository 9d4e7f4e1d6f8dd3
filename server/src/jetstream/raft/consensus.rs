//! A node's part in all of its groups: their replicas, their connections and their thread.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use futures::FutureExt;
use midge_store::{Error, Log, MessageLog, Recovered, Store};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tracing::{debug, info, warn};

use super::group::Group;
use super::ids::{self, GroupId, NodeId, RunId};
use super::net::{Availability, ConnectionError, Frame, Link, Network, Peer, Reply};
use super::replica::{self, Founding, Replica};
use super::storage::{Flush, Header, RaftLog, Storage, StoredGroup};
use super::types::Position;
use crate::cluster::RaftPort;

pub(crate) struct Spec {
    pub id: GroupId,
    /// False for memory storage, which writes nothing to the disk.
    pub is_durable: bool,
    pub founding: Founding,
}

/// Clones are the same node.
#[derive(Clone)]
pub(crate) struct Consensus(Arc<Node>);

struct Node {
    network: Arc<Network>,
    store: Store,
    flush: Flush,
    runtime: Handle,
    replicas: Mutex<BTreeMap<GroupId, Arc<Replica>>>,
    /// Dropping the sender ends the thread.
    thread: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

impl Consensus {
    pub fn start(name: &str, store: Store) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let flushed = store.clone();
        let flush = Arc::new(move || flushed.start_flush());
        let node = Self::on(runtime.handle().clone(), name, RunId(rand::random()), store, flush);
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("midge-raft".into());
        let thread = thread.spawn(move || _ = runtime.block_on(stopped))?;
        *node.0.thread.lock() = Some((stop, thread));
        Ok(node)
    }

    /// A node without a thread of its own. `runtime` must have only one.
    pub(super) fn on(runtime: Handle, name: &str, run: RunId, store: Store, flush: Flush) -> Self {
        let (network, replicas, thread) =
            (Network::new(name, run).into(), Mutex::default(), Mutex::default());
        Self(Arc::new(Node { network, store, flush, runtime, replicas, thread }))
    }

    /// Closes every connection and stops every replica.
    pub fn stop(&self) {
        let thread = self.0.thread.lock().take();
        if let Some((stop, thread)) = thread {
            drop(stop);
            _ = thread.join();
        }
        self.0.network.set_waker(Waker::noop().clone());
        // An instance and its replica hold each other.
        let replicas = std::mem::take(&mut *self.0.replicas.lock());
        replicas.values().for_each(|replica| drop(replica.state.lock().raft.take()));
    }

    /// How the route port hands over its Raft connections.
    pub fn port(&self) -> RaftPort {
        let node = self.clone();
        RaftPort::new(self.0.runtime.clone(), move |stream| {
            node.clone().serve(stream.reader, stream.writer).boxed()
        })
    }

    /// Runs an authenticated connection to a peer until it ends.
    pub(super) async fn serve(
        self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
    ) {
        let (node, link) = (&*self.0, self.0.network.open_link());
        let mut peer = None;
        let receive = |frame| match (frame, &peer) {
            (Frame::Hello(hello), _) => {
                let name = hello.name.clone();
                let id = node.network.admit(&link, hello)?;
                info!("The Raft connection to {name:?} ({id}) is up");
                peer = Some((id, name));
                node.poke_all();
                Ok(())
            }
            (frame, Some((id, _))) => {
                node.receive(*id, &link, frame);
                Ok(())
            }
            (_, None) => Err(ConnectionError::Malformed),
        };
        let error = link.run(reader, writer, || node.update_availability(false), receive).await;
        match peer {
            Some((id, name)) => {
                warn!("The Raft connection to {name:?} has ended: {error}");
                node.network.dismiss(id, &link);
                node.poke_all();
            }
            None if matches!(error, ConnectionError::Closed | ConnectionError::Io(_)) => {
                debug!("A Raft connection ended early: {error}");
            }
            None => warn!("A Raft connection was refused: {error}"),
        }
    }

    pub fn id(&self) -> NodeId {
        self.0.network.id
    }

    pub fn run(&self) -> RunId {
        self.0.network.run
    }

    /// Starts an empty replica. It founds the group if `spec` allows that, and is filled from its
    /// peers otherwise.
    pub fn create(&self, spec: Spec) -> (Group, MessageLog) {
        let (disk, messages) = spec.is_durable.then(|| self.0.store.create_log()).unzip();
        let log = RaftLog::new(disk, Header::empty(spec.id), None);
        (self.launch(log, None, spec.founding), messages.unwrap_or_else(MessageLog::in_memory))
    }

    /// Starts a stored replica, and gives its messages and state as of its last checkpoint. Later
    /// entries come as events, once they are known to be committed.
    pub fn open(&self, spec: Spec, stored: StoredGroup) -> (Group, MessageLog, Option<Vec<u8>>) {
        let StoredGroup { header, position, recovered } = stored;
        let Recovered { log, messages, state, damaged, .. } = recovered;
        let mut log = RaftLog::new(Some(log), header, position.as_ref());
        log.is_broken |= damaged && position.is_some();
        // This is saved with the next checkpoint, after which the store forgets the damage.
        if log.is_broken {
            _ = log.edit_header(|header| header.is_recovering = true);
        }
        let state = Some(state).filter(|state| !state.is_empty());
        (self.launch(log, position, spec.founding), messages, state)
    }

    /// Makes the log of a stream on one node that of a group in which only this node votes. Every
    /// entry of it must have been applied.
    pub fn adopt(
        &self,
        id: GroupId,
        disk: Option<Log>,
        applied: u64,
        messages: &mut MessageLog,
        state: &[u8],
    ) -> Result<Group, Error> {
        let position = Position::first(applied, [self.id()].into());
        let lineage = Some(ids::hash([self.run().0, id.0].map(u64::to_be_bytes).as_flattened()));
        let header = Header { lineage, is_recovering: false, ..Header::empty(id) };
        let mut log = RaftLog::new(disk, header, Some(&position));
        log.gone = applied;
        log.checkpoint(Some(position.clone()), messages, state)?;
        let founding = Founding::Members { members: Vec::new(), founder: None };
        Ok(self.launch(log, Some(position), founding))
    }

    fn launch(&self, log: RaftLog, position: Option<Position>, founding: Founding) -> Group {
        let node = self.0.clone();
        let storage = Storage::new(log, position, node.flush.clone());
        let replica = Arc::new(Replica::new(node.network.clone(), storage, founding));
        let group = Group::new(replica.clone());
        node.replicas.lock().insert(replica.id, replica.clone());
        self.0.runtime.spawn(async move {
            replica::run(&replica).await;
            let mut replicas = node.replicas.lock();
            if replicas.get(&replica.id).is_some_and(|it| Arc::ptr_eq(it, &replica)) {
                replicas.remove(&replica.id);
            }
        });
        group
    }

    /// The nodes that have been heard since the start.
    pub fn peers(&self) -> Vec<Peer> {
        self.0.network.peers()
    }

    /// Sets what peers see as this node's [`Peer::greeting`].
    pub fn set_greeting(&self, greeting: Bytes) {
        self.0.network.set_greeting(greeting);
    }

    /// Sends a message to a node, which may be this one. False if it is not live. Messages keep
    /// their order, and are lost with the connection.
    pub fn send(&self, to: NodeId, message: Bytes) -> bool {
        if to == self.id() {
            self.0.network.deliver(to, message);
            return true;
        }
        self.0.network.link(to).map(|link| link.send(&Frame::Message(message))).is_some()
    }

    pub fn receive(&self) -> Option<(NodeId, Bytes)> {
        self.0.network.receive()
    }

    /// `waker` hears of messages, and of every change among the peers.
    pub fn set_waker(&self, waker: Waker) {
        self.0.network.set_waker(waker);
    }

    /// Gives up leading, from now on, wherever another voter can.
    pub fn hand_over(&self) {
        self.0.update_availability(true);
    }

    /// Whether this node leads a group that another could lead.
    pub fn leads_any(&self) -> bool {
        let has_successor = |it: &Replica| it.successors().iter().any(|&id| it.is_fit_to_lead(id));
        self.0.replicas().iter().any(|replica| replica.is_leader() && has_successor(replica))
    }
}

impl Node {
    fn replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas.lock().values().cloned().collect()
    }

    fn replica(&self, id: GroupId) -> Option<Arc<Replica>> {
        let replica = self.replicas.lock().get(&id).cloned();
        replica.filter(|replica| replica.state.lock().is_wanted())
    }

    fn poke_all(&self) {
        self.replicas().iter().for_each(|replica| replica.poke());
    }

    fn update_availability(&self, is_leaving: bool) -> Availability {
        let id = self.network.id;
        let is_leaving =
            is_leaving || self.network.availability(id).is_some_and(|it| it.is_leaving);
        let availability = Availability { is_full: self.store.health().is_err(), is_leaving };
        if self.network.set_availability(id, availability) {
            self.poke_all();
        }
        availability
    }

    fn receive(&self, peer: NodeId, link: &Arc<Link>, frame: Frame) {
        match frame {
            Frame::Ping(availability) => {
                if self.network.set_availability(peer, availability) {
                    self.poke_all();
                }
            }
            Frame::Greeting(greeting) => self.network.note_greeting(peer, greeting),
            Frame::Message(message) => self.network.deliver(peer, message),
            Frame::Notice(group, lineage, notice) => {
                self.replica(group).inspect(|it| replica::take_notice(it, lineage, peer, notice));
            }
            Frame::Request(number, group, lineage, request) => {
                let Some(replica) = self.replica(group) else {
                    return link.send(&Frame::Reply(number, Reply::Refused));
                };
                // Tasks start in the order of their requests, so appends keep theirs.
                let link = link.clone();
                tokio::spawn(async move {
                    let reply = replica::answer(&replica, (peer, link.serial), lineage, request);
                    link.send(&Frame::Reply(number, reply.await.unwrap_or(Reply::Refused)));
                });
            }
            // The link and `serve` take these.
            Frame::Hello(_) | Frame::Reply(..) => {}
        }
    }
}
