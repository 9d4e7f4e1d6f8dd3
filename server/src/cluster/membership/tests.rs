//! Single decisions of membership. Whole clusters are the business of the simulation.

use std::net::SocketAddr;

use midge_proto::{Info, ProtocolError};

use super::address_book::{FORGET_REFUSING, FORGET_UNREACHABLE};
use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// A node with the id `M`, on a clock that the test turns.
struct Node {
    membership: Membership,
    now: Instant,
}

fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn named(text: &str, is_dynamic: bool) -> ClusterName {
    ClusterName { text: text.into(), is_dynamic }
}

fn gnatsd(id: &str, port: u16) -> Info {
    let connect_urls = vec![format!("{id}:4222")];
    Info { server_id: id.into(), proto: 1, port, connect_urls, ..Info::default() }
}

fn nats(id: &str, port: u16) -> Info {
    Info { proto: 3, ..gnatsd(id, port) }
}

fn midge(id: &str, port: u16) -> Info {
    Info { midge_version: Some("1".into()), route_dialects: vec![1, 2], ..nats(id, port) }
}

fn dials(actions: Vec<Action>) -> Vec<Dial> {
    let dial = |action| if let Action::Dial(dial) = action { Some(dial) } else { None };
    actions.into_iter().filter_map(dial).collect()
}

fn introduced(actions: &[Action]) -> Vec<(LinkId, &str)> {
    let pairs = actions.iter().filter_map(|action| match action {
        Action::Introduce { link, peer } => Some((*link, &*peer.id)),
        _ => None,
    });
    pairs.collect()
}

impl Node {
    fn new() -> Self {
        let now = Instant::now();
        Self { membership: Membership::new(now, "M".into(), named("m", true), 7), now }
    }

    fn with_seed(port: u16) -> (Self, Dial) {
        let mut node = Self::new();
        let dial = dials(node.step(Event::Configured(vec![address(port).into()]))).remove(0);
        (node, dial)
    }

    /// Steps, and answers the look-ups of IP addresses on the spot.
    fn step(&mut self, event: Event) -> Vec<Action> {
        let mut actions = self.membership.step(self.now, event);
        for action in actions.clone() {
            if let Action::Resolve(endpoint) = action
                && let Ok(address) = endpoint.to_string().parse()
            {
                actions.extend(self.step(Event::Resolved { endpoint, addresses: vec![address] }));
            }
        }
        actions
    }

    fn greet(&mut self, link: LinkId, info: &Info, dial: Option<Dial>) -> Vec<Action> {
        let peer = Arc::new(Peer::new(info, address(0).ip()));
        self.step(Event::Greeted { link, peer, dial })
    }

    fn hear_of(&mut self, link: LinkId, id: &str, port: u16) -> Vec<Action> {
        let peer =
            GossipedPeer { id: id.into(), endpoint: address(port).into(), wants_login: false };
        self.step(Event::Gossip { link, peer })
    }

    fn tick(&mut self) -> Vec<Action> {
        self.now = self.membership.next_tick();
        self.step(Event::Tick)
    }

    fn wait(&mut self, span: Duration) -> Vec<Action> {
        let end = self.now + span;
        let mut actions = Vec::new();
        while self.membership.next_tick() <= end {
            actions.extend(self.tick());
        }
        self.now = end;
        actions
    }

    /// Fails every dial within `span`, and returns how long after the start each was made.
    fn fail_dials(&mut self, span: Duration, was_refused: bool) -> Vec<Duration> {
        let (start, mut times) = (self.now, Vec::new());
        while self.now < start + span {
            for Dial { address, .. } in dials(self.tick()) {
                times.push(self.now - start);
                self.step(Event::DialEnded { address, was_refused });
            }
        }
        times
    }
}

#[test]
fn a_configured_route_is_retried_for_ever_with_a_capped_back_off() {
    let (mut node, dial) = Node::with_seed(1);
    node.step(Event::DialEnded { address: dial.address, was_refused: true });
    let times = node.fail_dials(FORGET_REFUSING * 3, true);
    let gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(times[0] <= SECOND / 10 && times[times.len() - 1] > FORGET_REFUSING * 2);
    assert!(gaps[4..].iter().all(|gap| (SECOND / 2..=SECOND).contains(gap)));
    assert_ne!(gaps[10], gaps[11], "there is no jitter");
}

#[test]
fn a_route_to_oneself_is_not_dialled_again() {
    let (mut node, dial) = Node::with_seed(1);
    let actions = node.greet(1, &midge("M", 1), Some(dial.clone()));
    assert!(actions.contains(&Action::Close { link: 1, why: Hangup::Myself }));
    node.step(Event::DialEnded { address: dial.address, was_refused: false });
    assert_eq!(dials(node.wait(60 * SECOND)), []);
}

#[test]
fn a_name_is_resolved_afresh_and_each_new_address_is_dialled() {
    let (mut node, endpoint) = (Node::new(), Address { host: "nodes".into(), port: 1 });
    let resolved = |ports: &[u16]| Event::Resolved {
        endpoint: endpoint.clone(),
        addresses: ports.iter().copied().map(address).collect(),
    };
    node.step(Event::Configured(vec![endpoint.clone()]));
    let first = dials(node.step(resolved(&[1, 2])));
    assert_eq!(first.iter().map(|dial| dial.address.port()).collect::<Vec<_>>(), [1, 2]);
    node.greet(1, &nats("A", 1), Some(first[0].clone()));
    node.greet(2, &nats("B", 2), Some(first[1].clone()));

    assert!(node.wait(10 * SECOND).contains(&Action::Resolve(endpoint.clone())));
    let [later] = &dials(node.step(resolved(&[1, 2, 3])))[..] else { panic!("not one dial") };
    assert_eq!(later.address, address(3));
}

#[test]
fn a_newcomer_is_introduced_only_to_peers_that_share_a_dialect_with_it() {
    let mut node = Node::new();
    node.greet(1, &gnatsd("G", 1), None);
    assert_eq!(introduced(&node.greet(2, &nats("N", 2), None)), []);
    assert_eq!(introduced(&node.greet(3, &midge("X", 3), None))[..2], [(1, "X"), (2, "X")]);
    assert_eq!(introduced(&node.greet(4, &gnatsd("H", 4), None)), [(1, "H"), (3, "H")]);
}

#[test]
fn gossip_leads_to_one_dial_and_none_for_a_known_node() {
    let mut node = Node::new();
    node.greet(1, &nats("A", 1), None);
    node.greet(2, &nats("B", 2), None);
    assert_eq!(dials(node.hear_of(1, "C", 3)).len(), 1);
    for (id, port) in [("C", 3), ("A", 1), ("M", 9)] {
        assert_eq!(dials(node.hear_of(2, id, port)), []);
    }
}

#[test]
fn a_refusing_node_is_forgotten_soon_and_an_unreachable_one_late() {
    for (was_refused, timeout) in [(true, FORGET_REFUSING), (false, FORGET_UNREACHABLE)] {
        let mut node = Node::new();
        node.greet(1, &nats("A", 1), None);
        node.hear_of(1, "B", 2);
        node.step(Event::DialEnded { address: address(2), was_refused });
        let last = node.fail_dials(timeout * 2, was_refused).pop().unwrap();
        assert!((timeout - 5 * SECOND..timeout).contains(&last), "{last:?}");
    }
}

#[test]
fn a_live_route_stays_and_a_silent_one_gives_way() {
    let mut node = Node::new();
    node.greet(1, &nats("A", 1), None);
    let duplicate = Action::Close { link: 2, why: Hangup::Duplicate };
    assert_eq!(node.greet(2, &nats("A", 1), None), [duplicate]);

    node.step(Event::Silence { link: 1, is_silent: true });
    let actions = node.greet(3, &nats("A", 1), None);
    assert!(actions.contains(&Action::Close { link: 1, why: Hangup::Replaced }));
    assert!(actions.contains(&Action::Admit(3)));
    assert_eq!(node.step(Event::Closed(1)), [], "a late close disturbed the successor");
}

#[test]
fn a_restarted_node_replaces_its_former_self_once_that_is_silent() {
    let mut node = Node::new();
    let replaced = Action::Close { link: 1, why: Hangup::Replaced };
    node.greet(1, &nats("Old", 1), None);
    assert!(!node.greet(2, &nats("New", 1), None).contains(&replaced));
    assert!(node.step(Event::Silence { link: 1, is_silent: true }).contains(&replaced));
}

#[test]
fn of_two_midge_nodes_the_lesser_id_chooses_the_connection() {
    let mut node = Node::new();
    assert!(node.greet(1, &midge("Z", 1), None).contains(&Action::Admit(1)));
    assert_eq!(node.greet(2, &midge("A", 2), None), []);
    assert_eq!(node.greet(3, &midge("A", 2), None), []);
    assert!(node.step(Event::Chosen(3)).contains(&Action::Admit(3)));
    assert_eq!(node.step(Event::Closed(2)), []);
}

#[test]
fn a_reload_closes_the_routes_that_it_removes_and_no_others() {
    let (mut node, dial) = Node::with_seed(1);
    node.greet(1, &nats("A", 1), Some(dial));
    node.greet(2, &nats("B", 2), None);
    let actions = node.step(Event::Configured(vec![address(3).into()]));
    let closed: Vec<_> = actions.iter().filter(|a| matches!(a, Action::Close { .. })).collect();
    assert_eq!(closed, [&Action::Close { link: 1, why: Hangup::Unconfigured }]);
    assert_eq!(dials(actions)[0].address, address(3));
    node.step(Event::DialEnded { address: address(1), was_refused: false });
    assert_eq!(dials(node.wait(60 * SECOND)), []);
}

#[test]
fn a_made_up_name_yields_and_a_configured_one_does_not() {
    let mut node = Node::new();
    node.greet(1, &nats("A", 1), None);
    let mut hear = |name: ClusterName| node.step(Event::Named { link: 2, name });
    assert_eq!(hear(named("a", true)), []);
    assert_eq!(hear(named("z", true)), [Action::Rename(named("z", true))]);
    assert_eq!(hear(named("east", false)), [Action::Rename(named("east", false))]);
    assert_eq!(hear(named("zz", true)), []);
    let why = ProtocolError::ClusterNameMismatch { theirs: "west".into(), ours: "east".into() };
    assert_eq!(hear(named("west", false)), [Action::Close { link: 2, why: why.into() }]);
}

#[test]
fn a_lame_duck_is_unlisted_at_once_and_not_redialled() {
    let mut node = Node::new();
    node.greet(1, &nats("A", 1), None);
    let dial = dials(node.hear_of(1, "B", 2)).remove(0);
    node.greet(2, &nats("B", 2), Some(dial));
    let urls = ListenerUrls { tcp: vec!["A:4222".into()], ..ListenerUrls::default() };
    assert_eq!(node.step(Event::Leaving(2)), [Action::Advertise(urls)]);
    node.step(Event::Closed(2));
    node.step(Event::DialEnded { address: address(2), was_refused: false });
    assert_eq!(dials(node.wait(60 * SECOND)), []);
}

#[test]
fn clients_wait_for_the_interest_of_the_seed_and_of_the_members_that_it_names() {
    let (mut node, dial) = Node::with_seed(1);
    let mut early = node.greet(1, &midge("X", 1), Some(dial));
    early.extend(node.hear_of(1, "Y", 2));
    early.extend(node.step(Event::Synced(1)));
    early.extend(node.greet(2, &midge("Y", 2), None));
    assert!(!early.contains(&Action::ReleaseClients));
    assert_eq!(node.step(Event::Synced(2)), [Action::ReleaseClients]);
}

#[test]
fn clients_wait_for_no_dead_seed_and_only_briefly_for_a_mute_one() {
    let (mut node, dial) = Node::with_seed(1);
    let refused = Event::DialEnded { address: dial.address, was_refused: true };
    assert_eq!(node.step(refused), [Action::ReleaseClients]);

    let (mut node, _) = Node::with_seed(1);
    assert_eq!(node.wait(STARTUP_HOLD), [Action::ReleaseClients]);
}

#[test]
fn peers_are_reminded_of_each_other() {
    let mut node = Node::new();
    node.greet(1, &nats("A", 1), None);
    node.greet(2, &nats("B", 2), None);
    let actions = node.wait(REGOSSIP_INTERVAL);
    assert!(matches!(introduced(&actions)[..], [(1, "B")] | [(2, "A")]));
}

#[test]
fn nobody_is_told_of_a_peer_that_may_yet_refuse_our_password() {
    let (mut node, dial) = Node::with_seed(1);
    node.greet(1, &nats("B", 2), None);
    let guarded = Info { auth_required: true, ..nats("A", 1) };
    assert_eq!(node.greet(2, &guarded, Some(dial)), [Action::Admit(2)]);
    assert_eq!(introduced(&node.step(Event::Synced(2))), [(1, "A")]);
}
