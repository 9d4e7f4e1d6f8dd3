//! The node's entry point to the broker: accounts, attachments, links and batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use midge_proto::{ProtocolError, Word};

use super::account::{Account, AccountSpec, Attachment, PublishOptions, Rules};
use super::batch::Batch;
use super::context::Context;
use super::endpoint::{
    Client, Endpoint, Framing, Link, Mailbox, MailboxOwner, Principal, Subscriber,
};
use super::inspect::Inspector;
use super::interest::{
    self, Departure, ImportsUpdate, LeafAttachment, LinkRemoval, RightsUpdate, RulesUpdate,
};
use super::shared::{ServerIdentity, Shared};
use crate::auth::Permissions;
use crate::config::{self, GLOBAL_ACCOUNT, Options};
use crate::transport::{Budget, Condition, Outbox};

/// The longest that a flush waits for peers.
const MAX_SYNC_WAIT: Duration = Duration::from_secs(1);

/// Subscribers inside the node are numbered from here, above every client.
const FIRST_INTERNAL_ID: u64 = 1 << 63;

pub(crate) struct Broker {
    shared: Shared,
    budget: Arc<Budget>,
    next_internal_id: AtomicU64,
}

impl Broker {
    /// A broker with only the global account.
    pub(crate) fn new(identity: ServerIdentity, budget: Arc<Budget>) -> Self {
        let broker = Self {
            shared: Shared::new(identity),
            budget,
            next_internal_id: FIRST_INTERNAL_ID.into(),
        };
        let config = &config::Account::new(GLOBAL_ACCOUNT);
        broker.upsert_account(AccountSpec { config, system_account: None });
        broker
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub(crate) fn inspect(&self) -> Inspector<'_> {
        Inspector(&self.shared.accounts)
    }

    /// The node, and the name of its cluster.
    pub(crate) fn identity(&self) -> (&ServerIdentity, Option<Arc<String>>) {
        (&self.shared.identity, self.shared.cluster_name.load_full())
    }

    pub(crate) fn set_cluster_name(&self, name: Option<String>) {
        self.shared.cluster_name.store(name.map(Arc::new));
    }

    /// Starts a batch. Large payloads that lie in `input` are sent from there, without a copy.
    /// `own` is the outbox of the connection that `input` came from.
    pub(crate) fn batch<'a>(&'a self, input: Bytes, own: Option<&'a Arc<Outbox>>) -> Batch<'a> {
        Batch(Context::new(&self.shared, input, own))
    }

    /// Runs `work` as a batch of its own, and writes what that produced.
    pub(crate) fn run<T>(&self, work: impl FnOnce(&mut Batch<'_>) -> T) -> T {
        let mut batch = self.batch(Bytes::new(), None);
        let result = work(&mut batch);
        batch.finish().flush();
        result
    }

    /// Repeats `step` until it returns `true`, giving the thread's other tasks a turn in between.
    async fn run_in_steps(&self, mut step: impl FnMut(&mut Context<'_>) -> bool) {
        while !self.run(|batch| step(&mut batch.0)) {
            tokio::task::yield_now().await;
        }
    }

    /// The configured account of this name.
    pub(crate) fn account(&self, name: &str) -> Option<Arc<Account>> {
        self.shared.accounts.find(name.as_bytes()).filter(|it| it.is_configured.load(Relaxed))
    }

    /// Switches to the accounts of `options`, one after another. Existing subscriptions stay.
    pub(crate) fn configure(&self, options: &Options) {
        let (accounts, system_account) =
            (options.all_accounts(), options.system_account.as_deref());
        let names: std::collections::HashSet<_> = accounts.iter().map(|it| &*it.name).collect();
        for account in self.shared.accounts.all() {
            if account.is_configured.load(Relaxed) && !names.contains(account.name()) {
                self.remove_account(account.name());
            }
        }
        for config in &accounts {
            self.upsert_account(AccountSpec { config, system_account });
        }
    }

    /// Adds an account or changes its rules. Locks are held for short steps only, but the call
    /// lasts until all are done, so keep it off the I/O threads.
    pub(crate) fn upsert_account(&self, spec: AccountSpec<'_>) -> Arc<Account> {
        let name = Word::parse(&spec.config.name).expect("account names are validated");
        let account = self.shared.accounts.find_or_create(name);
        self.shared.has_services.fetch_or(!spec.config.service_imports.is_empty(), Relaxed);
        let updating = account.updating.lock();
        let old = account.tables.read().rules.streams.clone();
        let rules = Rules::new(spec, &old);
        let (mut update, _replaced) =
            self.run(|batch| RulesUpdate::begin(&mut batch.0, account.clone(), rules, old));
        while !self.run(|batch| update.step(&mut batch.0)) {}
        account.is_configured.store(true, Relaxed);
        drop(updating);
        account
    }

    /// Ends an account's imports and mappings, and admits no more endpoints to it. Its memory goes
    /// once those that are attached have left.
    pub(crate) fn remove_account(&self, name: &str) {
        if self.account(name).is_some() {
            let spec = AccountSpec { config: &config::Account::new(name), system_account: None };
            self.upsert_account(spec).is_configured.store(false, Relaxed);
        }
    }

    /// Frees the paths of requests that were never answered, and accounts that nothing uses.
    pub(crate) fn tidy(&self) {
        let now = Instant::now();
        self.shared
            .accounts
            .all()
            .iter()
            .for_each(|account| account.reply_paths.lock().expire(now));
        self.shared.accounts.forget_unused();
    }

    /// A mailbox whose publishers are paced while it holds more than `capacity` bytes.
    pub(crate) fn mailbox(&self, owner: MailboxOwner, capacity: usize) -> Arc<Mailbox> {
        Arc::new(Mailbox { outbox: Outbox::internal(self.budget.clone(), capacity), owner })
    }

    pub(crate) fn attach(
        &self,
        account: &Arc<Account>,
        endpoint: Endpoint,
        who: Principal,
    ) -> Attachment {
        let (id, outbox, framing) = match &endpoint {
            Endpoint::Client(client) => (client.id, &client.outbox, Framing::Protocol),
            Endpoint::Internal(mailbox) => {
                (self.next_internal_id.fetch_add(1, Relaxed), &mailbox.outbox, Framing::Records)
            }
        };
        let subscriber = Arc::new(Subscriber {
            id,
            outbox: outbox.clone(),
            framing,
            takes_headers: false.into(),
            has_entries: false.into(),
            rights: who.rights.clone().into(),
            account: account.key.clone(),
            endpoint,
        });
        Attachment {
            account: account.clone(),
            subscriber,
            principal: who,
            options: PublishOptions::default(),
        }
    }

    /// Ends an attachment's subscriptions and watches. On an I/O thread, use
    /// [`Broker::detach_in_turns`].
    pub(crate) fn detach(&self, attachment: Attachment) {
        if let Some(mut departure) = self.run(|batch| Departure::begin(&mut batch.0, attachment)) {
            while !self.run(|batch| departure.step(&mut batch.0)) {}
        }
    }

    /// As [`Broker::detach`], giving the thread's other tasks a turn between the steps.
    pub(crate) async fn detach_in_turns(&self, attachment: Attachment) {
        if let Some(mut departure) = self.run(|batch| Departure::begin(&mut batch.0, attachment)) {
            self.run_in_steps(|cx| departure.step(cx)).await;
        }
    }

    /// Gives an attachment new rights and limits. Returns an error for each subscription that it
    /// has lost by them.
    pub(crate) async fn set_principal(
        &self,
        of: &mut Attachment,
        who: Principal,
    ) -> Vec<ProtocolError> {
        let permissions =
            |who: &Principal| who.rights.as_ref().map(|it| Arc::as_ptr(&it.permissions).addr());
        let is_changed = permissions(&who) != permissions(&of.principal);
        of.subscriber.rights.store(who.rights.clone());
        of.principal = who;
        if !is_changed || !of.subscriber.has_entries.load(Relaxed) {
            return Vec::new();
        }
        let mut update = self.run(|batch| RightsUpdate::begin(&mut batch.0, of));
        self.run_in_steps(|cx| update.step(cx, of)).await;
        update.revoked
    }

    pub(crate) fn has_links(&self) -> bool {
        !self.shared.links.load().is_empty()
    }

    /// From now on the link is told of every change of local interest. What was there before
    /// follows through [`Batch::send_snapshot`]; the two may overlap, which does no harm.
    pub(crate) fn add_link(&self, link: &Arc<Link>) {
        let earlier = self.shared.links.rcu(|links| [links, std::slice::from_ref(link)].concat());
        let is_replaced = |old: &&Arc<Link>| {
            old.peer_name == link.peer_name && old.outbox.condition() == Condition::Closed
        };
        earlier.iter().filter(is_replaced).for_each(|old| drop(old.reading.lock()));
    }

    /// Forgets a link and its interest. Its outbox must be closed already, which is what keeps
    /// messages from it meanwhile.
    pub(crate) async fn remove_link(&self, link: &Link) {
        let others = |links: &[Arc<Link>]| {
            links.iter().filter(|it| it.id != link.id).cloned().collect::<Vec<_>>()
        };
        self.shared.links.rcu(|links| others(links));
        link.barrier.lift();
        let mut removal = LinkRemoval::new(link, self.shared.accounts.all());
        self.run_in_steps(|cx| removal.step(cx)).await;
    }

    /// Joins a leaf link to `account`, with `client` as the publisher of its messages. As with
    /// [`Broker::add_link`], what was there before follows through [`Batch::send_snapshot`].
    pub(crate) fn add_leaf(
        &self,
        account: &Arc<Account>,
        link: Arc<Link>,
        client: Arc<Client>,
    ) -> LeafAttachment {
        let publisher = self.attach(account, Endpoint::Client(client), Principal::default());
        self.run(|batch| LeafAttachment::join(&mut batch.0, link, publisher))
    }

    /// Applies a change of the account's stream imports to a leaf link's interest. The link's
    /// outbox is notified when there is one.
    pub(crate) async fn update_leaf_imports(&self, leaf: &mut LeafAttachment) {
        let mut update = self.run(|batch| ImportsUpdate::begin(&mut batch.0, leaf));
        self.run_in_steps(|cx| update.step(cx, leaf)).await;
    }

    /// Forgets a leaf link and its interest. Its outbox must be closed already.
    pub(crate) async fn remove_leaf(&self, leaf: &LeafAttachment) {
        let mut removal = LinkRemoval::new(leaf.link(), self.run(|batch| leaf.leave(&mut batch.0)));
        self.run_in_steps(|cx| removal.step(cx)).await;
    }

    /// Sets what may cross routes: `import` as the publish side, `export` as the subscribe side.
    /// Peers are told of the interest that this newly allows or forbids.
    pub(crate) fn set_route_permissions(&self, permissions: Option<Arc<Permissions>>) {
        for account in self.shared.accounts.set_link_permissions(permissions.clone()) {
            self.run(|batch| {
                interest::set_link_permissions(&mut batch.0, &account, permissions.clone());
            });
        }
    }

    /// Waits until the peers that are answering have acted on all that they were sent so far.
    pub(crate) async fn sync_peers(&self) {
        let links = self.shared.links.load_full();
        let answering = links.iter().filter(|link| !link.is_silent.load(Relaxed));
        let tickets: Vec<_> =
            answering.filter_map(|link| Some((link, link.barrier.request()?))).collect();
        tickets.iter().for_each(|(link, _)| link.outbox.notify());
        let deadline = tokio::time::Instant::now() + MAX_SYNC_WAIT;
        for (link, ticket) in tickets {
            link.barrier.wait(ticket, deadline).await;
        }
    }
}
