//! A cluster of embedded nodes with JetStream, and requests that are repeated as a client would.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::executor::block_on;
use midge_server::Node;
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::fixture::{Wire, eventually};
use crate::streams::client::{Received, accounts, code, options_in};

/// How long a request may go unanswered before it is sent again.
const SILENCE: Duration = Duration::from_secs(2);

/// Its nodes are called `n0`, `n1` and so on. Node `i` has the tag `n<i>`.
pub struct Cluster {
    members: Vec<Member>,
    /// The route ports of the founders.
    routes: Vec<u16>,
}

struct Member {
    node: Option<Node>,
    folder: TempDir,
    /// Bound and not listening, which keeps the route port reserved while the node is down.
    reservation: Socket,
}

impl Member {
    fn new() -> Self {
        let reservation = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        reservation.set_reuse_address(true).unwrap();
        reservation.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self { node: None, folder: tempfile::tempdir().unwrap(), reservation }
    }

    fn route_port(&self) -> u16 {
        self.reservation.local_addr().unwrap().as_socket().unwrap().port()
    }
}

impl Cluster {
    pub fn start(size: usize) -> Self {
        let members: Vec<_> = (0..size).map(|_| Member::new()).collect();
        let routes = members.iter().map(Member::route_port).collect();
        let mut cluster = Self { members, routes };
        (0..size).for_each(|index| cluster.restart(index));
        cluster.await_health();
        cluster
    }

    /// Starts another node, and returns its index.
    pub fn add(&mut self) -> usize {
        self.members.push(Member::new());
        self.restart(self.members.len() - 1);
        self.await_health();
        self.members.len() - 1
    }

    /// Starts a node that is down.
    pub fn restart(&mut self, index: usize) {
        let routes: Vec<_> =
            self.routes.iter().map(|it| format!("nats://127.0.0.1:{it}")).collect();
        let member = &mut self.members[index];
        let config = format!(
            "server_name: n{index}, server_tags: [n{index}]\n{}
            cluster {{ name: C, listen: \"127.0.0.1:{}\", routes: {routes:?} }}",
            accounts(&[("A", "jetstream: enabled")]),
            member.route_port(),
        );
        // The threads of a node that was killed may hold its port for a moment.
        let start = || midge_server::start(options_in(&member.folder, &config)).ok();
        member.node = Some(eventually("the node starts", start));
    }

    pub fn kill(&mut self, index: usize) {
        self.members[index].node.take().unwrap().kill();
    }

    pub fn stop(&mut self, index: usize) {
        block_on(self.members[index].node.take().unwrap().shutdown());
    }

    pub fn wipe(&mut self, index: usize) {
        self.kill(index);
        self.members[index].folder = tempfile::tempdir().unwrap();
    }

    pub fn up(&self) -> Vec<usize> {
        (0..self.members.len()).filter(|index| self.members[*index].node.is_some()).collect()
    }

    pub fn login(&self, index: usize, user: &str) -> Wire {
        let fields = format!(r#""no_responders":true,"user":"{user}","pass":"pw""#);
        Wire::connect_with(self.members[index].node.as_ref().unwrap(), &fields)
    }

    /// Sends one request. `None` for silence or no responders.
    pub fn ask(&self, via: usize, user: &str, request: (&str, &str, &str)) -> Option<Received> {
        static INBOXES: AtomicU64 = AtomicU64::new(0);
        let (subject, headers, body) = request;
        let inbox = format!("_INBOX.{}", INBOXES.fetch_add(1, Relaxed));
        let block = format!("NATS/1.0\r\n{headers}\r\n");
        let sizes = format!("{} {}", block.len(), block.len() + body.len());
        let mut wire = self.login(via, user);
        let sent = format!("SUB {inbox} 1\r\nHPUB {subject} {inbox} {sizes}\r\n{block}{body}\r\n");
        let frame =
            wire.exchange(sent).into_iter().next().or_else(|| wire.receive_within(SILENCE))?;
        Some(Received::parse(&frame).1).filter(|reply| reply.status != Some(503))
    }

    /// The first reply to `$JS.API.<call>` other than "temporarily unavailable".
    pub fn api_as(&self, user: &str, call: &str, body: Value) -> Value {
        let (subject, body) = (format!("$JS.API.{call}"), body.to_string());
        eventually(call, || {
            let reply = self.ask(self.up()[0], user, (&subject, "", &body))?.json();
            (code(&reply) != Some(10008)).then_some(reply)
        })
    }

    pub fn api(&self, call: &str, body: Value) -> Value {
        self.api_as("a", call, body)
    }

    /// Repeats a call until it succeeds.
    pub fn ok(&self, call: &str, body: Value) -> Value {
        eventually(call, || Some(self.api(call, body.clone())).filter(|it| code(it).is_none()))
    }

    /// Makes a call that fails with `done` if an earlier, unanswered try has taken effect.
    pub fn carry_out(&self, user: &str, call: &str, body: Value, done: u64) {
        let is_done = || code(&self.api_as(user, call, body.clone())).is_none_or(|it| it == done);
        eventually(call, || is_done().then_some(()));
    }

    /// Creates the stream `S` on `s.>`, with further `fields`.
    pub fn create(&self, replicas: usize, mut fields: Value) {
        (fields["name"], fields["subjects"]) = ("S".into(), json!(["s.>"]));
        fields["num_replicas"] = replicas.into();
        self.ok("STREAM.CREATE.S", fields);
        self.await_hosts(|hosts| hosts.len() == replicas);
    }

    pub fn update(&self, field: &str, value: Value) {
        let mut config = self.ok("STREAM.INFO.S", json!({}))["config"].take();
        config[field] = value;
        self.ok("STREAM.UPDATE.S", config);
    }

    /// Waits until `S` is at rest on nodes that `are_right`. Its leader comes first among them.
    pub fn await_hosts(&self, are_right: impl Fn(&[usize]) -> bool) -> Vec<usize> {
        eventually("the stream is in place", || {
            let group = self.ok("STREAM.INFO.S", json!({}))["cluster"].take();
            let peers = group["replicas"].as_array().cloned().unwrap_or_default();
            let is_at_rest =
                group["desired"].is_null() && peers.iter().all(|it| it["current"] == true);
            let names = [&group["leader"]].into_iter().chain(peers.iter().map(|it| &it["name"]));
            let hosts: Vec<_> = names.map(index_of).collect::<Option<_>>()?;
            (is_at_rest && are_right(&hosts)).then_some(hosts)
        })
    }

    pub fn leader(&self) -> usize {
        let leader = || index_of(&self.ok("STREAM.INFO.S", json!({}))["cluster"]["leader"]);
        eventually("a running leader", || leader().filter(|it| self.up().contains(it)))
    }

    pub fn hand_to(&self, index: usize) {
        eventually("the hand-over", || {
            let preferred = json!({"placement": {"preferred": format!("n{index}")}});
            (self.leader() == index).then_some(()).or_else(|| {
                self.api("STREAM.LEADER.STEPDOWN.S", preferred);
                None
            })
        });
    }

    /// Stores `m<n>` for each `n`, exactly once and through each node in turn, as sequence `n`.
    pub fn fill(&self, numbers: std::ops::RangeInclusive<u64>) {
        for n in numbers {
            let (id, body, up) = (format!("Nats-Msg-Id: {n}\r\n"), format!("m{n}"), self.up());
            let ack = eventually("an ack", || {
                let ack = self.ask(up[n as usize % up.len()], "a", ("s.x", &id, &body))?.json();
                code(&ack).is_none().then_some(ack)
            });
            assert_eq!(ack["seq"], n);
        }
    }

    /// Checks that each copy of `S`, when it leads, has what [`Self::fill`] stored up to `last`.
    pub fn assert_all_hold(&self, last: u64) {
        for host in self.await_hosts(|_| true) {
            self.hand_to(host);
            assert_eq!(self.ok("STREAM.INFO.S", json!({}))["state"]["last_seq"], last);
            for seq in 1..=last {
                let found = self.api("STREAM.MSG.GET.S", json!({"seq": seq}));
                let data = data_encoding::BASE64.encode(format!("m{seq}").as_bytes());
                assert_eq!(found["message"]["data"], data, "on n{host}: {found}");
            }
        }
    }

    /// A node's own answer to a monitoring request such as `JSZ`.
    pub fn monitor(&self, index: usize, kind: &str, options: Value) -> Value {
        let id = self.members[index].node.as_ref().unwrap().id();
        let (subject, body) = (format!("$SYS.REQ.SERVER.{id}.{kind}"), options.to_string());
        eventually(kind, || self.ask(index, "sys", (&subject, "", &body))).json()["data"].take()
    }

    pub fn await_health(&self) {
        for index in self.up() {
            let is_well = || self.monitor(index, "HEALTHZ", json!({}))["status"] == "ok";
            eventually("a healthy node", || is_well().then_some(()));
        }
    }
}

/// The stores must be closed before their folders go.
impl Drop for Cluster {
    fn drop(&mut self) {
        self.up().into_iter().for_each(|index| self.kill(index));
    }
}

pub fn index_of(name: &Value) -> Option<usize> {
    name.as_str()?.strip_prefix('n')?.parse().ok()
}
