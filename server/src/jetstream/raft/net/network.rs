//! This node and its peers. A peer is live for as long as there is a connection to it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::framing::ConnectionError;
use super::link::Link;
use super::wire::{Availability, Frame, Hello};
use crate::jetstream::raft::ids::{NodeId, RunId};

/// Messages beyond this many are dropped until the owner has taken some.
const MAX_INBOX: usize = 1 << 16;
const MAX_COPIES: usize = 8;

/// A node that has been heard since this one started.
#[derive(Debug, Clone)]
pub(crate) struct Peer {
    pub id: NodeId,
    pub name: String,
    pub run: RunId,
    pub is_live: bool,
    /// How long ago it was last heard.
    pub silence: Duration,
    pub greeting: Bytes,
    /// Whether its disk is full or has failed.
    pub is_full: bool,
}

pub(in crate::jetstream::raft) struct Network {
    pub id: NodeId,
    pub run: RunId,
    /// A permit for each copy of a state that this node may fetch at once.
    pub copies: Semaphore,
    state: Mutex<State>,
}

struct State {
    own: Hello,
    peers: BTreeMap<NodeId, Known>,
    last_serial: u64,
    inbox: VecDeque<(NodeId, Bytes)>,
    waker: Waker,
}

struct Known {
    hello: Hello,
    /// The latest connection, which may have ended.
    link: Arc<Link>,
    is_live: bool,
}

impl State {
    fn live(&self, id: NodeId) -> Option<&Known> {
        self.peers.get(&id).filter(|peer| peer.is_live)
    }

    fn broadcast(&self, frame: &Frame) {
        self.peers.values().for_each(|peer| peer.link.send(frame));
    }
}

impl Network {
    pub fn new(name: &str, run: RunId) -> Self {
        let (availability, greeting, peers, inbox) = Default::default();
        let own = Hello { name: name.into(), run, availability, greeting };
        let state = State { own, peers, last_serial: 0, inbox, waker: Waker::noop().clone() };
        Self {
            id: NodeId::of(name),
            run,
            copies: Semaphore::new(MAX_COPIES),
            state: Mutex::new(state),
        }
    }

    /// A connection whose peer is not known yet.
    pub fn open_link(&self) -> Arc<Link> {
        let mut state = self.state.lock();
        state.last_serial += 1;
        Arc::new(Link::new(state.last_serial, state.own.clone()))
    }

    /// Makes `link` the connection to the node that sent `hello`.
    pub fn admit(&self, link: &Arc<Link>, hello: Hello) -> Result<NodeId, ConnectionError> {
        let id = NodeId::of(&hello.name);
        if id == self.id {
            return Err(ConnectionError::SameName);
        }
        self.change(|state| {
            // The greeting may have changed since this node's hello was queued.
            link.send(&Frame::Greeting(state.own.greeting.clone()));
            let known = Known { hello, link: link.clone(), is_live: true };
            state.peers.insert(id, known).inspect(|old| old.link.close());
        });
        Ok(id)
    }

    /// Notes that `link` has ended.
    pub fn dismiss(&self, id: NodeId, link: &Link) {
        self.change(|state| {
            if let Some(peer) = state.peers.get_mut(&id).filter(|it| it.link.serial == link.serial)
            {
                peer.is_live = false;
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let waker = state.waker.clone();
        drop(state);
        waker.wake();
    }

    pub fn link(&self, id: NodeId) -> Option<Arc<Link>> {
        self.state.lock().live(id).map(|peer| peer.link.clone())
    }

    /// The serial of the live connection to a peer.
    pub fn serial(&self, id: NodeId) -> Option<u64> {
        self.state.lock().live(id).map(|peer| peer.link.serial)
    }

    /// True of this node too.
    pub fn is_live(&self, id: NodeId) -> bool {
        id == self.id || self.serial(id).is_some()
    }

    pub fn live_peers(&self) -> Vec<NodeId> {
        let state = self.state.lock();
        state.peers.iter().filter(|(_, peer)| peer.is_live).map(|(&id, _)| id).collect()
    }

    /// What this node, or a live peer, last said of itself.
    pub fn availability(&self, id: NodeId) -> Option<Availability> {
        let state = self.state.lock();
        let hello = if id == self.id { &state.own } else { &state.live(id)?.hello };
        Some(hello.availability)
    }

    /// Records the availability of a peer, or of this node, and says whether it has changed.
    pub fn set_availability(&self, id: NodeId, availability: Availability) -> bool {
        let is_new = self.availability(id).is_some_and(|old| old != availability);
        if is_new {
            self.change(|state| match state.peers.get_mut(&id) {
                Some(peer) => peer.hello.availability = availability,
                None => {
                    state.own.availability = availability;
                    state.broadcast(&Frame::Ping(availability));
                }
            });
        }
        is_new
    }

    pub fn set_greeting(&self, greeting: Bytes) {
        let mut state = self.state.lock();
        if state.own.greeting != greeting {
            state.broadcast(&Frame::Greeting(greeting.clone()));
            state.own.greeting = greeting;
        }
    }

    pub fn note_greeting(&self, id: NodeId, greeting: Bytes) {
        self.change(|state| {
            if let Some(peer) = state.peers.get_mut(&id) {
                peer.hello.greeting = greeting;
            }
        });
    }

    pub fn peers(&self) -> Vec<Peer> {
        let describe = |(&id, Known { hello, link, is_live }): (&NodeId, &Known)| Peer {
            id,
            name: hello.name.clone(),
            run: hello.run,
            is_live: *is_live,
            silence: link.last_heard().elapsed(),
            greeting: hello.greeting.clone(),
            is_full: hello.availability.is_full,
        };
        self.state.lock().peers.iter().map(describe).collect()
    }

    pub fn deliver(&self, from: NodeId, message: Bytes) {
        self.change(|state| {
            if state.inbox.len() < MAX_INBOX {
                state.inbox.push_back((from, message));
            }
        });
    }

    pub fn receive(&self) -> Option<(NodeId, Bytes)> {
        self.state.lock().inbox.pop_front()
    }

    pub fn set_waker(&self, waker: Waker) {
        self.state.lock().waker = waker;
    }
}
