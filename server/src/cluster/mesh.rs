//! The state that all route sessions share, and the place where membership's decisions take effect.
//!
//! Whatever needs only a link's outbox is done on the spot. Whatever needs the network or a timer
//! becomes a [`DriverCommand`], for the driver or a simulation to run.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use midge_proto::Control;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::link::Link;
use super::membership::{Action, ClusterName, Dial, Event, LinkId, Membership};
use super::peer::{ListenerUrls, ServerId};
use super::profile::{Profile, Settings};
use super::view::RouteView;
use crate::auth::Permissions;
use crate::broker::Broker;
use crate::config::Address;
use crate::link::LinkTotals;
use crate::logging::Throttle;
use crate::transport::FailureLog;
use crate::transport::{CloseReason, Outbox};

/// Work that needs I/O.
#[derive(Debug)]
pub enum DriverCommand {
    /// Answer with [`Event::Resolved`].
    Resolve(Address),
    /// Run a session on the connection, and answer with [`Event::DialEnded`].
    Dial(Dial),
    /// Send [`Event::Tick`] at this time, instead of at the one given before.
    TickAt(Instant),
}

/// What the cluster means for this node's clients.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterView {
    /// The cluster's name.
    pub name: String,
    /// Where the other nodes take clients.
    pub peer_urls: ListenerUrls,
    /// False while a starting node does not know its peers' interest yet.
    pub is_ready: bool,
}

pub struct Mesh {
    pub broker: Arc<Broker>,
    pub warnings: Throttle,
    pub failed_handshakes: FailureLog,
    pub view: watch::Sender<ClusterView>,
    pub peers: watch::Sender<Vec<ServerId>>,
    /// Read freely; replaced only under the lock of `state`.
    profile: ArcSwap<Profile>,
    state: Mutex<State>,
    commands: mpsc::UnboundedSender<DriverCommand>,
}

struct State {
    membership: Membership,
    links: BTreeMap<LinkId, Arc<Link>>,
    last_link: LinkId,
    tick_at: Option<Instant>,
    /// What the links that have ended carried.
    past: LinkTotals,
    is_stopped: bool,
}

impl Mesh {
    /// `seed` decides the jitter of redials.
    pub fn new(
        now: Instant,
        broker: Arc<Broker>,
        settings: Settings,
        seed: u64,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<DriverCommand>) {
        let name = ClusterName::from_wire(settings.cluster.name.as_deref(), false)
            .unwrap_or_else(|| ClusterName::generated(settings.server_id()));
        let state = State {
            membership: Membership::new(now, settings.server_id().into(), name.clone(), seed),
            links: BTreeMap::new(),
            last_link: 0,
            tick_at: None,
            past: LinkTotals::default(),
            is_stopped: false,
        };
        let view = ClusterView {
            name: name.text.clone(),
            peer_urls: ListenerUrls::default(),
            is_ready: false,
        };
        let (commands, inbox) = mpsc::unbounded_channel();
        let settings = Arc::new(settings);
        let mesh = Arc::new(Self {
            broker,
            warnings: Throttle::default(),
            failed_handshakes: FailureLog::default(),
            view: watch::Sender::new(view),
            peers: watch::Sender::default(),
            profile: ArcSwap::from_pointee(Profile {
                settings: settings.clone(),
                name,
                is_leaving: false,
            }),
            state: Mutex::new(state),
            commands,
        });
        mesh.configure(now, settings);
        (mesh, inbox)
    }

    pub fn profile(&self) -> Arc<Profile> {
        self.profile.load_full()
    }

    /// Puts new settings into effect, for live routes too.
    pub fn configure(&self, now: Instant, settings: Arc<Settings>) {
        let permissions = Permissions::for_routes(&settings.cluster.permissions);
        self.broker.set_route_permissions(permissions.map(Arc::new));
        let (endpoints, name) = (settings.endpoints(), &settings.cluster.name);
        if *name != self.profile.load().settings.cluster.name {
            self.report(now, Event::NameConfigured(name.clone()));
        }
        self.revise(&self.state.lock(), |profile| profile.settings = settings);
        self.report(now, Event::Configured(endpoints));
    }

    /// Tells the peers to stop sending clients here. Routes carry on.
    pub fn enter_lame_duck(&self) {
        self.revise(&self.state.lock(), |profile| profile.is_leaving = true);
    }

    /// Ends every link, and makes no more.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        state.links.values().for_each(|link| link.shut_down());
    }

    /// Takes note of a new connection.
    pub fn open_link(&self, now: Instant, address: SocketAddr, dial: Option<Dial>) -> Arc<Link> {
        let outbox = Outbox::new(self.broker.budget().clone(), self.profile.load().settings.limits);
        let mut state = self.state.lock();
        state.last_link += 1;
        let link = Arc::new(Link::new(now, state.last_link, outbox, address, dial));
        state.links.insert(link.id, link.clone());
        if state.is_stopped {
            link.shut_down();
        }
        link
    }

    /// Takes note that a link has ended.
    pub fn close_link(&self, now: Instant, link: &Link, reason: CloseReason) {
        let mut state = self.state.lock();
        state.links.remove(&link.id);
        state.past.add_ended(&link.received, &link.outbox, reason);
        drop(state);
        self.list_peers();
        self.report(now, Event::Closed(link.id));
    }

    /// Brings `peers` up to date, after a link has become a route or ended.
    pub fn list_peers(&self) {
        let state = self.state.lock();
        let routes = state.links.values().filter_map(|link| link.admission.get());
        let peers: Vec<_> = routes.map(|route| route.peer.id.clone()).collect();
        if *self.peers.borrow() != peers {
            self.peers.send_replace(peers);
        }
    }

    /// Tells membership of an event, and does as it says. Returns the link it admitted, if any.
    pub fn report(&self, now: Instant, event: Event) -> Option<LinkId> {
        let mut state = self.state.lock();
        if state.is_stopped {
            return None;
        }
        if matches!(event, Event::Tick) {
            state.tick_at = None;
        }
        let actions = state.membership.step(now, event);
        let tick_at = state.membership.next_tick();
        if state.tick_at.is_none_or(|armed| tick_at < armed) {
            state.tick_at = Some(tick_at);
            self.command(DriverCommand::TickAt(tick_at));
        }
        let mut admitted = None;
        for action in actions {
            match action {
                Action::Resolve(endpoint) => self.command(DriverCommand::Resolve(endpoint)),
                Action::Dial(dial) => self.command(DriverCommand::Dial(dial)),
                Action::Admit(link) => admitted = Some(link),
                Action::Close { link, why } => {
                    _ = state.links.get(&link).map(|link| link.hang_up(why));
                }
                Action::Introduce { link, peer } => {
                    state
                        .links
                        .get(&link)
                        .inspect(|link| link.send(&Control::Info(&peer.introduction)));
                }
                Action::Rename(name) => self.rename(&state, name),
                Action::Advertise(urls) => {
                    self.view.send_modify(|view| view.peer_urls = urls);
                }
                Action::ReleaseClients => {
                    self.view.send_modify(|view| view.is_ready = true);
                }
            }
        }
        admitted
    }

    /// The routes, in the order in which they were connected.
    pub fn routes(&self) -> Vec<RouteView> {
        let state = self.state.lock();
        let live = state.links.values().filter(|link| !link.is_hung_up());
        live.filter_map(|link| RouteView::of(link, &state.membership)).collect()
    }

    /// The links that have become routes and have not been hung up.
    pub fn admitted_links(&self) -> Vec<Arc<Link>> {
        let is_route = |link: &&Arc<Link>| link.admission.get().is_some() && !link.is_hung_up();
        self.state.lock().links.values().filter(is_route).cloned().collect()
    }

    pub fn totals(&self) -> LinkTotals {
        let state = self.state.lock();
        let mut totals = state.past;
        state.links.values().for_each(|link| totals.add_traffic(&link.received, &link.outbox));
        totals
    }

    fn rename(&self, state: &State, name: ClusterName) {
        tracing::info!("Cluster name is {:?}", name.text);
        self.view.send_modify(|view| view.name.clone_from(&name.text));
        self.revise(state, |profile| profile.name = name);
    }

    /// Changes the profile, and has every session bring its peer up to date.
    fn revise(&self, state: &State, change: impl FnOnce(&mut Profile)) {
        let mut profile = Profile::clone(&self.profile.load());
        change(&mut profile);
        self.profile.store(Arc::new(profile));
        state.links.values().for_each(|link| link.outbox.notify());
    }

    fn command(&self, command: DriverCommand) {
        // Nobody listens once the node has stopped.
        _ = self.commands.send(command);
    }
}
