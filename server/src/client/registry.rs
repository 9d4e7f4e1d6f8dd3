//! Who is connected, who was, and the counts that outlive a connection.
//!
//! Traffic is counted on each client and on its account, without this lock. So totals cost the
//! same however many clients there are.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use crate::broker::{Client, Closed};
use crate::config::GLOBAL_ACCOUNT;
use crate::transport::{CloseReason, GroupMeter, Traffic};

/// Events that nobody has taken yet; further ones are dropped.
const EVENT_BACKLOG: usize = 16 << 10;

/// Connections listed under one hold of the lock, which the I/O threads take too.
const STEP: usize = 2048;

/// As with nats-server, clients of the global account cause no events. The text is the account.
pub(crate) enum ClientEvent {
    Connected(Arc<Client>, Arc<str>),
    Disconnected(Arc<Client>, Arc<str>),
    AuthenticationFailed(Arc<Client>),
}

/// Counts over all clients of a node or an account, past and present.
#[derive(Debug, Clone, Default)]
pub(crate) struct Totals {
    pub connections: usize,
    pub total_connections: u64,
    pub received: Traffic,
    pub sent: Traffic,
    pub closed_for: HashMap<CloseReason, u64>,
}

impl Totals {
    pub(crate) fn closed(&self, reason: CloseReason) -> u64 {
        self.closed_for.get(&reason).copied().unwrap_or(0)
    }

    pub(crate) fn slow_consumers(&self) -> u64 {
        self.closed_for.iter().filter(|(why, _)| why.is_slow_consumer()).map(|(_, n)| n).sum()
    }

    fn add_open(&mut self) {
        self.connections += 1;
        self.total_connections += 1;
    }

    fn add_closed(&mut self, reason: CloseReason) {
        self.connections -= 1;
        *self.closed_for.entry(reason).or_default() += 1;
    }
}

#[derive(Default)]
struct Account {
    /// Without traffic, which is in the meters.
    counts: Totals,
    received: Arc<GroupMeter>,
    sent: Arc<GroupMeter>,
}

impl Account {
    fn add_traffic_to(&self, totals: &mut Totals) {
        totals.received += self.received.read();
        totals.sent += self.sent.read();
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    last_id: AtomicU64,
    state: Mutex<State>,
    emptied: Notify,
}

#[derive(Default)]
struct State {
    /// By id, with the account once there is one.
    open: BTreeMap<u64, (Arc<Client>, Option<Arc<str>>)>,
    closed: VecDeque<Arc<Client>>,
    /// With the traffic of forgotten accounts only. The others count their own.
    node: Totals,
    accounts: HashMap<Arc<str>, Account>,
    remote_connections: HashMap<String, usize>,
    events: Option<mpsc::Sender<ClientEvent>>,
}

impl State {
    fn emit(&self, event: ClientEvent) {
        self.events.as_ref().map(|events| events.try_send(event));
    }
}

impl Registry {
    /// The open connections, oldest first.
    pub(crate) fn open(&self) -> Vec<Arc<Client>> {
        let mut clients = Vec::<Arc<Client>>::with_capacity(self.len());
        loop {
            let (listed, next) = (clients.len(), clients.last().map_or(0, |last| last.id + 1));
            let state = self.state.lock();
            clients.extend(state.open.range(next..).take(STEP).map(|(_, (it, _))| it.clone()));
            if clients.len() < listed + STEP {
                return clients;
            }
        }
    }

    /// The most recently closed connections, in the order of their closing.
    pub(crate) fn closed(&self) -> Vec<Arc<Client>> {
        self.state.lock().closed.iter().cloned().collect()
    }

    pub(crate) fn find(&self, id: u64) -> Option<Arc<Client>> {
        self.state.lock().open.get(&id).map(|(client, _)| client.clone())
    }

    pub(crate) fn len(&self) -> usize {
        self.state.lock().open.len()
    }

    pub(crate) fn totals(&self) -> Totals {
        let state = self.state.lock();
        let mut totals = state.node.clone();
        state.accounts.values().for_each(|account| account.add_traffic_to(&mut totals));
        totals
    }

    pub(crate) fn totals_of(&self, account: &str) -> Totals {
        let state = self.state.lock();
        let Some(account) = state.accounts.get(account) else { return Totals::default() };
        let mut totals = account.counts.clone();
        account.add_traffic_to(&mut totals);
        totals
    }

    /// The accounts that have ever had a client.
    pub(crate) fn used_accounts(&self) -> Vec<Arc<str>> {
        self.state.lock().accounts.keys().cloned().collect()
    }

    /// How many accounts have a client now.
    pub(crate) fn active_accounts(&self) -> usize {
        self.state.lock().accounts.values().filter(|it| it.counts.connections > 0).count()
    }

    /// Sets how many clients of `account` the other nodes have, which count towards its limit.
    pub(crate) fn set_remote_connections(&self, account: &str, count: usize) {
        let counts = &mut self.state.lock().remote_connections;
        if count == 0 {
            counts.remove(account)
        } else {
            counts.insert(account.into(), count)
        };
    }

    /// Drops the counts of an account that has no clients. Its traffic stays in the node's totals.
    pub(crate) fn forget_account(&self, name: &str) {
        let state = &mut *self.state.lock();
        if state.accounts.get(name).is_some_and(|account| account.counts.connections == 0) {
            state.accounts.remove(name).inspect(|it| it.add_traffic_to(&mut state.node));
        }
    }

    /// Starts the stream of events, which has one reader.
    pub(crate) fn events(&self) -> mpsc::Receiver<ClientEvent> {
        let (sender, receiver) = mpsc::channel(EVENT_BACKLOG);
        self.state.lock().events = Some(sender);
        receiver
    }

    pub(crate) async fn until_empty(&self) {
        loop {
            let emptied = self.emptied.notified();
            if self.len() == 0 {
                return;
            }
            emptied.await;
        }
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    /// Raises the event for a leaf link that has opened or closed. Links are listed elsewhere.
    pub(crate) fn note_leaf(&self, link: &Arc<Client>, is_open: bool) {
        let account = link.profile.lock().account.clone();
        if let Some(account) = account.filter(|account| &**account != GLOBAL_ACCOUNT) {
            let event = if is_open { ClientEvent::Connected } else { ClientEvent::Disconnected };
            self.state.lock().emit(event(link.clone(), account));
        }
    }

    /// Unlists a connection that has turned out to be no client's.
    pub(super) fn forget(&self, client: &Client) {
        let mut state = self.state.lock();
        state.node.connections -= usize::from(state.open.remove(&client.id).is_some());
        if state.open.is_empty() {
            self.emptied.notify_waiters();
        }
    }

    /// Lists a new connection, and returns how many there now are.
    pub(super) fn add(&self, client: &Arc<Client>) -> usize {
        let mut state = self.state.lock();
        state.open.insert(client.id, (client.clone(), None));
        state.node.add_open();
        state.open.len()
    }

    /// Moves a client into `account`, unless that is at its `limit`.
    pub(super) fn join(
        &self,
        client: &Arc<Client>,
        account: &Arc<str>,
        limit: Option<usize>,
    ) -> bool {
        let state = &mut *self.state.lock();
        let remote = state.remote_connections.get(&**account).copied().unwrap_or(0);
        let Account { counts, received, sent } = state.accounts.entry(account.clone()).or_default();
        if limit.is_some_and(|limit| counts.connections + remote >= limit) {
            return false;
        }
        counts.add_open();
        client.received.join(received);
        client.outbox.sent.join(sent);
        let previous =
            state.open.get_mut(&client.id).and_then(|(_, it)| it.replace(account.clone()));
        if let Some(previous) = previous.and_then(|previous| state.accounts.get_mut(&previous)) {
            previous.counts.connections -= 1;
        }
        client.profile.lock().account = Some(account.clone());
        if &**account != GLOBAL_ACCOUNT {
            state.emit(ClientEvent::Connected(client.clone(), account.clone()));
        }
        true
    }

    /// Moves a client to the closed list, which is kept to `max_closed`.
    pub(super) fn remove(&self, client: &Arc<Client>, closed: Closed, max_closed: usize) {
        client.profile.lock().closed = Some(closed);
        let mut state = self.state.lock();
        let Some((_, account)) = state.open.remove(&client.id) else { return };
        state.node.add_closed(closed.reason);
        if let Some(account) = account.as_ref().and_then(|name| state.accounts.get_mut(name)) {
            account.counts.add_closed(closed.reason);
        }
        if closed.reason == CloseReason::AuthenticationFailure {
            state.emit(ClientEvent::AuthenticationFailed(client.clone()));
        }
        if let Some(account) = account.filter(|account| &**account != GLOBAL_ACCOUNT) {
            state.emit(ClientEvent::Disconnected(client.clone(), account));
        }
        state.closed.push_back(client.clone());
        let surplus = state.closed.len().saturating_sub(max_closed);
        state.closed.drain(..surplus);
        if state.open.is_empty() {
            self.emptied.notify_waiters();
        }
    }
}
