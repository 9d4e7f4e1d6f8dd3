//! The system account: its requests, its events, and what other accounts may see through it.

use futures::executor::block_on;
use midge_server::Node;
use serde_json::{Value, json};

use crate::fixture::{Wire, connect_line, eventually, node};
use crate::monitor::{HTTP, column, fields, get, member};
use crate::reload::Reloadable;

/// Each account has a user of its own name in lower case.
const ACCOUNTS: &str = r#"system_account: SYS
accounts {
    SYS { users: [{user: sys}] }
    A { users: [{user: a}] }
    B { users: [{user: b, permissions: {publish: {deny: "x.>"}, subscribe: ["inbox", "jobs q"]}}] }
    PING { users: [{user: ping}] }
    FEW { users: [{user: few}], limits { max_connections: 2 } }
}
"#;

struct User(Wire);

impl User {
    /// The connection is named after its user.
    fn login(node: &Node, user: &str) -> Self {
        let login = format!(r#""user":"{user}","name":"{user}","no_responders":true"#);
        Self(Wire::connect_with(node, &login)).listening("inbox")
    }

    fn listening(mut self, subject: &str) -> Self {
        assert_eq!(self.0.exchange(format!("SUB {subject} {subject}\r\n")), [""; 0]);
        self
    }

    fn id(&self) -> u64 {
        self.0.infos[0].client_id.unwrap()
    }

    fn send(&mut self, subject: &str, body: &str) {
        self.0.send(format!("PUB $SYS.REQ.{subject} inbox {}\r\n{body}\r\n", body.len()));
    }

    /// The subject and body of the next message. No responders gives `null`.
    fn hear(&mut self) -> (String, Value) {
        let frame = self.0.receive().unwrap();
        let body = match frame.contains("NATS/1.0 503") {
            true => Value::Null,
            false => serde_json::from_str(frame.split_once('|').unwrap().1).unwrap(),
        };
        (frame.split(' ').nth(1).unwrap().into(), body)
    }

    fn ask(&mut self, subject: &str, body: &str) -> Value {
        self.send(subject, body);
        self.hear().1
    }

    /// A node answers in order, so it has ignored a request if the next one's answer comes first.
    fn is_answered(&mut self, body: &str) -> bool {
        self.send("SERVER.PING", body);
        self.send("SERVER.PING.IDZ", "");
        let is_answered = self.hear().1.get("statsz").is_some();
        is_answered.then(|| self.hear()).is_some()
    }
}

/// Two nodes, once an operator on the first can reach the second.
fn pair() -> (Node, Node) {
    let east = member("east", ACCOUNTS, None);
    let west = member("west", ACCOUNTS, Some(&east));
    eventually("the peer's interest", || {
        let interest = get(&east, "/routez?subs=1")["routes"][0]["subscriptions_list"].to_string();
        ["USER.*.INFO", "ACCOUNT.*.CONNZ", "SERVER.PING\"", &format!("{}.CONNZ", west.id())]
            .iter()
            .all(|subject| interest.contains(subject))
            .then_some(())
    });
    (east, west)
}

#[test]
fn every_kind_of_request_is_answered_by_ping_and_by_id() {
    let node = node(ACCOUNTS);
    let (mut admin, mut sequence) = (User::login(&node, "sys"), 0);
    for (kind, pointer, expected) in [
        ("STATSZ", "/statsz/active_servers", json!(1)),
        ("VARZ", "/data/system_account", json!("SYS")),
        ("CONNZ", "/data/connections/0/name", json!("sys")),
        ("ROUTEZ", "/data/routes", json!([])),
        ("SUBSZ", "/data/limit", json!(1024)),
        ("ACCOUNTZ", "/data/accounts/0", json!("$G")),
        ("HEALTHZ", "/data", json!({"status": "ok", "status_code": 200})),
        ("JSZ", "/data/disabled", json!(true)),
        ("LEAFZ", "/data/leafs", json!([])),
        ("GATEWAYZ", "/data/inbound_gateways", json!({})),
    ] {
        for (target, body) in
            [("PING", ""), (node.id(), "null"), ("PING", r#"{"sort":null,"x":1}"#)]
        {
            let reply = admin.ask(&format!("SERVER.{target}.{kind}"), body);
            assert_eq!(reply.pointer(pointer), Some(&expected), "{kind}: {reply}");
            assert!(reply["server"]["seq"].as_u64().unwrap() > sequence);
            sequence = reply["server"]["seq"].as_u64().unwrap();
        }
    }
    assert_eq!(
        admin.ask("SERVER.PING.IDZ", ""),
        json!({"id": node.id(), "name": node.id(), "host": "127.0.0.1"})
    );
    assert_eq!(admin.ask("SERVER.PING.KICK", r#"{"cid":1}"#), Value::Null);
}

#[test]
fn a_bad_request_gets_an_error_and_the_next_one_its_answer() {
    let node = node(ACCOUNTS);
    let mut admin = User::login(&node, "sys");
    for (subject, body, code) in [
        ("SERVER.PING", "{", 400),
        ("SERVER.PING.VARZ", "[1]", 400),
        ("SERVER.PING.CONNZ", r#"{"limit":"many"}"#, 400),
        ("SERVER.PING.CONNZ", r#"{"state":3}"#, 400),
        ("SERVER.PING.CONNZ", r#"{"sort":"colour"}"#, 500),
        ("SERVER.PING.SUBSZ", r#"{"test":"a.*"}"#, 500),
        ("ACCOUNT.NOPE.INFO", "", 500),
        ("USER.A.INFO", "", 500),
    ] {
        let reply = admin.ask(subject, body);
        assert_eq!(
            (&reply["error"]["code"], reply.get("data")),
            (&json!(code), None),
            "{subject} {body}"
        );
    }
    assert_eq!(admin.ask("SERVER.PING", &" ".repeat(100_000)), Value::Null);
    assert_eq!(admin.ask("ACCOUNT.A.INFO", "")["data"]["account_name"], "A");
}

#[test]
fn a_node_that_a_filter_leaves_out_stays_silent() {
    let node = member("east-1", &format!("{ACCOUNTS}server_tags: [SSD, eu]"), None);
    let mut admin = User::login(&node, "sys");
    for (filter, expected) in [
        (json!({"server_name": "east"}), true),
        (json!({"server_name": "west"}), false),
        (json!({"server_name": "east", "exact_match": true}), false),
        (json!({"server_name": "east-1", "cluster": "c", "exact_match": true}), true),
        (json!({"cluster": "d"}), false),
        (json!({"host": "127."}), true),
        (json!({"host": "10."}), false),
        (json!({"tags": ["EU", "ssd"]}), true),
        (json!({"tags": ["eu", "gpu"]}), false),
    ] {
        assert_eq!(admin.is_answered(&filter.to_string()), expected, "{filter}");
    }
}

#[test]
fn no_option_or_subject_shows_an_account_the_data_of_another() {
    let node = node(ACCOUNTS);
    let other = User::login(&node, "b");
    for (user, account) in [("a", "A"), ("ping", "PING")] {
        let mut spy = User::login(&node, user);
        for subject in ["SERVER.PING.CONNZ", "ACCOUNT.PING.CONNZ"] {
            for (options, expected) in [
                (json!({"acc": "B", "account": "B"}), json!([user])),
                (json!({"acc": "", "state": 2, "auth": true}), json!([user])),
                (json!({"acc": "B", "filter_subject": "inbox"}), json!([user])),
                (json!({"user": "b"}), json!([])),
                (json!({"cid": other.id(), "state": 2}), json!([])),
            ] {
                let reply = spy.ask(subject, &options.to_string());
                assert_eq!(column(&reply["data"]["connections"], "name"), expected, "{options}");
                assert_eq!(reply["data"]["total"], expected.as_array().unwrap().len());
            }
        }
        let reply = spy.ask("ACCOUNT.PING.STATZ", r#"{"accounts":["B"],"include_unused":true}"#);
        assert_eq!(column(&reply["data"]["account_statz"], "acc"), json!([account]));
        for subject in ["SERVER.PING", "SERVER.PING.VARZ", "ACCOUNT.B.CONNZ", "USER.B.INFO"] {
            assert_eq!(spy.ask(subject, ""), Value::Null, "{subject}");
        }
        let forged = "NATS/1.0\r\nNats-Request-Info: {\"acc\":\"B\",\"user\":\"b\"}\r\n\r\n";
        spy.0.send(format!("HPUB $SYS.REQ.USER.INFO inbox {0} {0}\r\n{forged}\r\n", forged.len()));
        assert_eq!(fields(&spy.hear().1["data"], ["user", "account"]), json!([user, account]));
    }
}

#[test]
fn an_operator_sees_one_account_or_all() {
    let node = node(ACCOUNTS);
    let (mut admin, _a) = (User::login(&node, "sys"), User::login(&node, "a"));
    let mut accounts =
        |subject, body| column(&admin.ask(subject, body)["data"]["account_statz"], "acc");
    assert_eq!(accounts("ACCOUNT.PING.STATZ", ""), json!(["SYS", "A"]));
    assert_eq!(accounts("ACCOUNT.PING.STATZ", r#"{"accounts":["A"]}"#), json!(["A"]));
    assert_eq!(accounts("ACCOUNT.B.STATZ", r#"{"include_unused":true}"#), json!(["B"]));
    admin.send("ACCOUNT.B.STATZ", "");
    let next = admin.ask("ACCOUNT.A.SUBSZ", "");
    assert_eq!(column(&next["data"]["subscriptions_list"], "account"), json!(["A"]));
}

#[test]
fn a_user_learns_its_permissions_from_its_own_node() {
    let (east, _west) = pair();
    let is_system = |user| User::login(&east, user).0.infos.last().unwrap().acc_is_sys;
    assert_eq!(["sys", "b"].map(is_system), [true, false]);
    let reply = User::login(&east, "b").ask("USER.INFO", "");
    assert_eq!(reply["server"]["name"], "east");
    assert_eq!(
        reply["data"]["permissions"],
        json!({"publish": {"deny": ["x.>"]}, "subscribe": {"allow": ["inbox", "jobs q"]}})
    );
}

#[test]
fn every_node_answers_a_ping_and_says_how_many_will() {
    let (east, west) = pair();
    let mut admin = User::login(&east, "sys");
    admin.send("SERVER.PING", "");
    let mut replies = [admin.hear().1, admin.hear().1];
    replies.sort_by_key(|reply| reply["server"]["name"].to_string());
    for (reply, peer) in replies.iter().zip(["west", "east"]) {
        assert_eq!(reply["statsz"]["active_servers"], 2);
        assert_eq!(column(&reply["statsz"]["routes"], "name"), json!([peer]));
    }
    west.kill();
    eventually("the route is gone", || (get(&east, "/varz")["remotes"] == 0).then_some(()));
    assert_eq!(admin.ask("SERVER.PING", "")["statsz"]["active_servers"], 1);
}

#[test]
fn a_reply_larger_than_max_payload_crosses_a_route() {
    let (east, west) = pair();
    let mut busy = User::login(&west, "a");
    busy.0.exchange((0..1200).map(|n| format!("SUB {n:01000} {n}\r\n")).collect::<String>());
    let options = r#"{"acc":"A","subscriptions":true}"#;
    let reply = User::login(&east, "sys").ask(&format!("SERVER.{}.CONNZ", west.id()), options);
    assert_eq!(
        reply["data"]["connections"][0]["subscriptions_list"].as_array().unwrap().len(),
        1201
    );
}

#[test]
fn a_reply_that_could_overflow_a_route_is_refused() {
    let node = node(&format!("{ACCOUNTS}max_payload: 1KB, max_pending: 256KB"));
    let mut user = User::login(&node, "a");
    user.0.exchange((0..200).map(|n| format!("SUB {n:01000} {n}\r\n")).collect::<String>());
    assert_eq!(user.ask("ACCOUNT.PING.CONNZ", r#"{"subscriptions":true}"#)["error"]["code"], 500);
    assert_eq!(user.ask("ACCOUNT.PING.CONNZ", "")["data"]["connections"][0]["subscriptions"], 201);
}

#[test]
fn an_operator_can_move_kick_and_reload() {
    let config = format!("{HTTP}{ACCOUNTS}");
    let server = Reloadable::start(&config);
    let (mut admin, mut victim) =
        (User::login(&server.node, "sys"), User::login(&server.node, "a"));
    let mut command = |kind, body: Value| {
        admin.ask(&format!("SERVER.{}.{kind}", server.node.id()), &body.to_string())["error"].take()
    };
    assert_eq!(command("LDM", json!({"cid": victim.id()})), Value::Null);
    victim.0.flush();
    assert!(victim.0.infos.last().unwrap().ldm);
    assert_eq!(command("KICK", json!({"cid": victim.id()})), Value::Null);
    assert_eq!(victim.0.until_closed(), [""; 0]);
    assert_eq!(command("KICK", json!({"cid": 999}))["code"], 500);

    *server.config.lock().unwrap() = format!("{config}server_name: other");
    assert!(command("RELOAD", json!({}))["description"].as_str().unwrap().contains("server_name"));
    *server.config.lock().unwrap() = format!("{config}max_payload: 999");
    assert_eq!(command("RELOAD", json!({})), Value::Null);
    assert_eq!(get(&server.node, "/varz")["max_payload"], 999);
}

#[test]
fn clients_coming_going_and_failing_are_events() {
    let node = node(ACCOUNTS);
    let mut admin =
        User::login(&node, "sys").listening("$SYS.ACCOUNT.A.*").listening("$SYS.SERVER.*.CLIENT.>");
    let mut worker = User::login(&node, "a");
    let (subject, event) = admin.hear();
    assert_eq!(subject, "$SYS.ACCOUNT.A.CONNECT");
    assert_eq!(event["type"], "io.nats.server.advisory.v1.client_connect");
    assert_eq!(
        fields(&event["client"], ["id", "acc", "user", "name"]),
        json!([worker.id(), "A", "a", "a"])
    );

    worker.0.send("PUB x 2\r\nhi\r\nNONSENSE\r\n");
    let (subject, event) = admin.hear();
    assert_eq!(subject, "$SYS.ACCOUNT.A.DISCONNECT");
    assert_eq!(fields(&event, ["reason", "sent"]), json!(["Parse Error", {"msgs": 1, "bytes": 2}]));

    Wire::open(node.addresses().client).send(connect_line(r#""user":"eve","pass":"hunter2""#));
    let (subject, event) = admin.hear();
    assert_eq!(subject, format!("$SYS.SERVER.{}.CLIENT.AUTH.ERR", node.id()));
    assert_eq!(
        (&event["client"]["user"], &event["reason"]),
        (&json!("eve"), &json!("Authentication Failure"))
    );
    assert!(!event.to_string().contains("hunter2"));
}

#[test]
fn peers_hear_of_a_lame_duck_and_then_of_its_shutdown() {
    let (east, west) = pair();
    let mut admin = User::login(&east, "sys")
        .listening("$SYS.SERVER.*.LAMEDUCK")
        .listening("$SYS.SERVER.*.SHUTDOWN");
    west.lame_duck();
    block_on(west.stopped());
    for event in ["LAMEDUCK", "SHUTDOWN"] {
        let (subject, server) = admin.hear();
        assert_eq!(
            (subject, &server["name"]),
            (format!("$SYS.SERVER.{}.{event}", west.id()), &json!("west"))
        );
    }
}

fn admitted(node: &Node) -> Option<Wire> {
    let mut wire = Wire::open(node.addresses().client);
    wire.send(connect_line(r#""user":"few""#) + "PING\r\n");
    (wire.receive().as_deref() == Some("PONG")).then_some(wire)
}

#[test]
fn an_account_limit_spans_the_cluster_and_a_dead_node_frees_its_share() {
    let east = member("east", ACCOUNTS, None);
    let mut clients = vec![admitted(&east).unwrap(), admitted(&east).unwrap()];
    // It joins after the counts last changed, and must still learn them.
    let west = member("west", ACCOUNTS, Some(&east));
    eventually("west knows that the account is full", || {
        (get(&west, "/varz")["connections"] == 0 && admitted(&west).is_none()).then_some(())
    });
    clients.pop();
    clients.push(eventually("room for one", || admitted(&west)));
    assert!(admitted(&west).is_none());
    east.kill();
    clients.push(eventually("room for the dead node's client", || admitted(&west)));
}

#[test]
fn without_a_system_account_nobody_answers() {
    let node = node(&format!("{HTTP}no_system_account: true"));
    assert_eq!(get(&node, "/varz")["subscriptions"], 0);
    assert_eq!(User::login(&node, "").ask("USER.INFO", ""), Value::Null);
}
