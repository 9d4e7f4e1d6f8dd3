//! The monitoring port: its JSON endpoints, its metrics and the files of its status page.

use std::collections::{BTreeSet, HashMap};
use std::io::{Read, Write};

use midge_server::Node;
use serde_json::{Value, json};

use crate::certificates::{Authority, dial};
use crate::fixture::{Wire, connect_line, eventually, node};
use crate::reload::Reloadable;

pub const HTTP: &str = "http: '127.0.0.1:-1'\n";

struct Response {
    status: u16,
    /// Names are in lower case.
    headers: HashMap<String, String>,
    body: String,
}

fn request(mut stream: impl Read + Write, path: &str) -> Option<Response> {
    write!(stream, "GET {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").ok()?;
    let mut text = String::new();
    stream.read_to_string(&mut text).ok()?;
    let (head, body) = text.split_once("\r\n\r\n")?;
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    Some(Response {
        status: head.split(' ').nth(1)?.parse().ok()?,
        headers: headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect(),
        body: body.into(),
    })
}

fn fetch(node: &Node, path: &str) -> Response {
    request(dial(node.addresses().monitor.unwrap()), path).unwrap()
}

pub fn get_text(node: &Node, path: &str) -> String {
    let Response { status, body, .. } = fetch(node, path);
    assert_eq!(status, 200, "{path}: {body}");
    body
}

pub fn get(node: &Node, path: &str) -> Value {
    serde_json::from_str(&get_text(node, path)).unwrap()
}

/// One field of each object in a list. A list that was left out is empty.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().into_iter().flatten().map(|row| row[field].clone()).collect()
}

/// These fields of one object.
pub fn fields<const N: usize>(object: &Value, names: [&str; N]) -> Value {
    names.iter().map(|name| object[name].clone()).collect()
}

/// A node called `name` with a route listener, once it has a route to `seed`.
pub fn member(name: &str, config: &str, seed: Option<&Node>) -> Node {
    let routes = seed.map(|it| format!("'nats://{}'", it.addresses().cluster.unwrap()));
    let member = node(&format!(
        "{HTTP}server_name: '{name}'\ncluster {{ name: c, listen: '127.0.0.1:-1', routes: [{}] }}\n{config}",
        routes.unwrap_or_default()
    ));
    for end in seed.into_iter().flat_map(|seed| [seed, &member]) {
        eventually("a route", || (get(end, "/varz")["remotes"] != 0).then_some(()));
    }
    member
}

fn named(node: &Node, name: &str, script: &str) -> Wire {
    let mut wire = Wire::connect_with(node, &format!(r#""name":{}"#, json!(name)));
    wire.exchange(script);
    wire
}

fn names(node: &Node, query: &str) -> Value {
    column(&get(node, &format!("/connz?{query}"))["connections"], "name")
}

const TRAFFIC: [&str; 4] = ["in_msgs", "in_bytes", "out_msgs", "out_bytes"];

#[test]
fn counters_are_exact_right_after_a_flush_and_outlive_their_clients() {
    let node = node(HTTP);
    let mut client = named(&node, "both", "SUB a 1\r\nSUB * 2\r\n");
    for round in 1..=50 {
        client.exchange("PUB a 3\r\nabc\r\nHPUB b 12 14\r\nNATS/1.0\r\n\r\nhi\r\n");
        let expected = json!([2 * round, 17 * round, 3 * round, 20 * round]);
        assert_eq!(fields(&get(&node, "/varz"), TRAFFIC), expected);
        assert_eq!(fields(&get(&node, "/connz")["connections"][0], TRAFFIC), expected);
    }
    drop(client);
    let varz =
        eventually("it has gone", || Some(get(&node, "/varz")).filter(|it| it["connections"] == 0));
    assert_eq!(fields(&varz, TRAFFIC), json!([100, 850, 150, 1000]));
    assert_eq!(varz["total_connections"], 1);
}

#[test]
fn connections_are_sorted_then_paged() {
    let node = node(HTTP);
    let _clients = [
        named(&node, "a", "SUB x 1\r\nSUB y 2\r\n"),
        named(&node, "b", "SUB x 1\r\nSUB x 2\r\nSUB z 3\r\nPUB n 9\r\n123456789\r\n"),
        named(&node, "c", "PUB x 1\r\n1\r\nPUB y 2\r\n12\r\nPUB x 0\r\n\r\n"),
    ];
    for (order, expected) in [
        ("", ["a", "b", "c"]),
        ("start", ["a", "b", "c"]),
        ("uptime", ["c", "b", "a"]),
        ("subs", ["b", "a", "c"]),
        ("msgs_to", ["b", "a", "c"]),
        ("bytes_to", ["a", "b", "c"]),
        ("msgs_from", ["c", "b", "a"]),
        ("bytes_from", ["b", "c", "a"]),
        ("last", ["c", "b", "a"]),
        ("idle", ["a", "b", "c"]),
    ] {
        assert_eq!(names(&node, &format!("sort={order}")), json!(expected), "{order}");
        assert_eq!(names(&node, &format!("sort={order}&offset=1&limit=1")), json!([expected[1]]));
    }
    let beyond = get(&node, &format!("/connz?offset={0}&limit={0}", i64::MAX));
    assert_eq!(fields(&beyond, ["total", "num_connections", "connections"]), json!([3, 0, []]));
    assert_eq!(names(&node, "acc=$G&filter_subject=z"), json!(["b"]));
    assert_eq!(names(&node, "acc=$G&filter_subject=*"), json!(["a", "b"]));
}

#[test]
fn the_latest_closed_connections_are_remembered_with_their_reasons() {
    let node = node(&format!("{HTTP}max_closed_clients: 2, max_payload: 4"));
    let _open = named(&node, "open", "");
    for (name, last_words) in [("forgotten", "X\r\n"), ("rude", "X\r\n"), ("greedy", "PUB a 5\r\n")]
    {
        let mut client = named(&node, name, "SUB a 1\r\n");
        client.send(last_words);
        client.until_closed();
        eventually("it is listed", || {
            (names(&node, "state=closed&sort=stop")[0] == name).then_some(())
        });
    }
    let rows = &get(&node, "/connz?state=closed&sort=reason")["connections"];
    assert_eq!(column(rows, "reason"), json!(["Maximum Message Payload Exceeded", "Parse Error"]));
    assert_eq!(column(rows, "subscriptions"), json!([1, 1]));
    assert_eq!(names(&node, "state=all"), json!(["open", "rude", "greedy"]));
    assert_eq!(names(&node, &format!("state=all&cid={}", rows[0]["cid"])), json!(["greedy"]));
}

#[test]
fn pages_of_subscriptions_cover_each_exactly_once() {
    let node = node(HTTP);
    let subscribe = |count| (0..count).map(|n| format!("SUB s.{n} {n}\r\n")).collect::<String>();
    let _clients = [1500, 0, 7, 600].map(|count| named(&node, "", &subscribe(count)));
    let mut seen = BTreeSet::new();
    for offset in (0..2400).step_by(400) {
        let page = get(&node, &format!("/subsz?subs=1&offset={offset}&limit=400"));
        assert_eq!(page["total"], 2107);
        for row in page["subscriptions_list"].as_array().unwrap() {
            assert!(seen.insert(fields(row, ["cid", "subject"]).to_string()), "{row} came twice");
        }
    }
    assert_eq!(seen.len(), 2107);
    let rows = &get(&node, "/connz?subs=1")["connections"];
    assert_eq!(rows[0]["subscriptions_list"].as_array().unwrap().len(), 1500);
    let reached = get(&node, "/subsz?subs=1&test=s.5&offset=1");
    assert_eq!(
        (&reached["total"], column(&reached["subscriptions_list"], "sid")),
        (&json!(3), json!(["5", "5"]))
    );
}

#[test]
fn subscriptions_that_came_and_went_are_counted() {
    let node = node(HTTP);
    let _client = named(&node, "", "SUB a 1\r\nSUB b 2\r\nSUB c 3\r\nUNSUB 2\r\nPUB a 0\r\n\r\n");
    let counts = ["num_subscriptions", "num_inserts", "num_removes", "num_matches"];
    assert_eq!(fields(&get(&node, "/subsz?acc=$G"), counts), json!([2, 3, 1, 1]));
}

#[test]
fn a_bad_option_is_refused_by_name() {
    let node = node(HTTP);
    for (path, option, value) in [
        ("/connz?", "sort", "colour"),
        ("/connz?", "sort", "stop"),
        ("/connz?", "limit", "many"),
        ("/connz?", "offset", "1.5"),
        ("/connz?", "cid", "-1"),
        ("/connz?", "state", "ajar"),
        ("/connz?", "auth", "perhaps"),
        ("/connz?", "filter_subject", "a"),
        ("/connz?acc=A&", "filter_subject", "a..b"),
        ("/routez?", "subs", "2"),
        ("/subsz?", "test", "a.*"),
        ("/subsz?", "acc", "NOPE"),
        ("/accountz?", "acc", "NOPE"),
        ("/accstatz?", "unused", "yes"),
    ] {
        let Response { status, body, headers } = fetch(&node, &format!("{path}{option}={value}"));
        assert_eq!((status, headers["content-type"].as_str()), (400, "text/plain; charset=utf-8"));
        assert!(body.starts_with(&format!("invalid {option} \"{value}\": ")), "{body}");
    }
}

#[test]
fn odd_names_and_subjects_come_back_as_text() {
    let node = node(HTTP);
    let name = "<script>\"\\\n\u{1b}[2J";
    let mut client = named(&node, name, "");
    client.exchange(b"SUB a\xff\"b 1\r\n");
    let row = &get(&node, "/connz?subs=1")["connections"][0];
    assert_eq!(fields(row, ["name", "subscriptions_list"]), json!([name, ["a\u{fffd}\"b"]]));
    assert!(!fetch(&node, "/metrics").body.contains("<script"));
}

#[test]
fn no_endpoint_shows_a_secret() {
    let token = node(&format!(
        "{HTTP}authorization {{ token: hunter2 }}
        cluster {{ listen: '127.0.0.1:-1', authorization {{ user: r, password: hunter2 }} }}"
    ));
    let _client = Wire::connect_with(&token, r#""auth_token":"hunter2""#);
    let users = member("users", "authorization { users: [{user: ann, password: hunter2}] }", None);
    let _ann = Wire::connect_with(&users, r#""user":"ann","pass":"hunter2""#);
    let mut muddled = Wire::open(users.addresses().client);
    muddled.send(connect_line(r#""user":"hunter2","pass":"ann""#));
    muddled.until_closed();
    eventually("it is listed", || (get(&users, "/connz?state=closed")["total"] == 1).then_some(()));
    for path in ["/varz", "/connz?auth=1&state=all", "/routez", "/accountz?acc=$G", "/metrics"] {
        for node in [&token, &users] {
            assert!(!get_text(node, path).contains("hunter2"), "{path}");
        }
    }
    assert!(get_text(&users, "/connz?auth=1").contains("ann"));
}

#[test]
fn an_account_shows_what_it_shares() {
    let node = node(&format!(
        r#"{HTTP}accounts {{
            A {{ exports: [{{service: help, accounts: [B]}}, {{stream: "feed.>"}}], mappings {{ "m.*": "n.$1" }} }}
            B {{ imports: [{{stream: {{account: A, subject: "feed.>"}}, prefix: in}}, {{service: {{account: A, subject: help}}, to: desk}}] }}
        }}"#
    ));
    let [a, b] =
        ["A", "B"].map(|it| get(&node, &format!("/accountz?acc={it}"))["account_detail"].take());
    assert_eq!(a["mappings"], json!({"m.*": [{"subject": "n.$1", "weight": 100}]}));
    assert_eq!(
        a["exports"],
        json!([
            {"subject": "help", "type": "service", "response_type": "Singleton", "approved_accounts": ["B"]},
            {"subject": "feed.>", "type": "stream"},
        ])
    );
    assert_eq!(column(&b["imports"], "subject"), json!(["feed.>", "help"]));
    assert_eq!(column(&b["imports"], "local_subject"), json!(["in.feed.>", "desk"]));
}

#[test]
fn routes_show_their_traffic_and_go_when_the_peer_dies() {
    let east = member("east", "no_system_account: true", None);
    let west = member("w\"st\\", "no_system_account: true", Some(&east));
    let mut far = Wire::subscribe(&west, "a 1");
    named(&east, "", "PUB a 5\r\nhello\r\n");
    assert_eq!(far.receive().unwrap(), "MSG a 1 5|hello");
    let row = &get(&east, "/routez?subs=1")["routes"][0];
    assert_eq!(
        fields(row, ["remote_id", "did_solicit", "subscriptions_list"]),
        json!([west.id(), false, ["a"]])
    );
    assert_eq!(fields(row, TRAFFIC), json!([0, 0, 1, 5]));
    let series = format!(r#"midge_route_up{{peer="w\"st\\",peer_id="{}"}}"#, west.id());
    assert_eq!(metrics(&east)[&series], 1.0);

    west.kill();
    eventually("the route is gone", || {
        (get(&east, "/routez")["routes"] == json!([])).then_some(())
    });
    assert!(!metrics(&east).contains_key(&series));
    assert_eq!(fields(&get(&east, "/varz"), ["out_msgs", "out_client_msgs"]), json!([1, 0]));
}

/// Each series with its value. It must be there once, under a declared type.
fn metrics(node: &Node) -> HashMap<String, f64> {
    let (text, mut values, mut family) = (get_text(node, "/metrics"), HashMap::new(), "#");
    for line in text.lines() {
        if let Some(declaration) = line.strip_prefix("# TYPE ") {
            family = declaration.split(' ').next().unwrap();
        } else if !line.starts_with('#') {
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert_eq!(series.split('{').next(), Some(family), "{series} has no type");
            assert_eq!(values.insert(series.to_owned(), value.parse().unwrap()), None, "{series}");
        }
    }
    values
}

#[test]
fn metrics_count_traffic_and_failed_logins() {
    let node = node(&format!("{HTTP}accounts {{ A {{ users: [{{user: a, password: pw}}] }} }}"));
    let mut client = Wire::connect_with(&node, r#""user":"a","pass":"pw""#);
    client.exchange("SUB a 1\r\nSUB a 2\r\nPUB a 3\r\nabc\r\n");
    Wire::open(node.addresses().client).send(connect_line(r#""user":"a""#));
    let values = eventually("the failure is counted", || {
        Some(metrics(&node)).filter(|it| it["midge_authentication_failures_total"] == 1.0)
    });
    for (series, expected) in [
        ("midge_healthy", 1.0),
        ("midge_connections", 1.0),
        ("midge_connections_accepted_total", 2.0),
        (r#"midge_connections_closed_total{reason="Authentication Failure"}"#, 1.0),
        (r#"midge_received_messages_total{kind="client"}"#, 1.0),
        (r#"midge_sent_bytes_total{kind="client"}"#, 6.0),
        (r#"midge_account_sent_messages_total{account="A"}"#, 2.0),
        (r#"midge_account_received_bytes_total{account="A"}"#, 3.0),
        (r#"midge_account_connections{account="$G"}"#, 0.0),
    ] {
        assert_eq!(values.get(series), Some(&expected), "{series}");
    }
}

#[test]
fn a_lame_duck_fails_its_health_check_but_can_still_be_watched() {
    let node = node(HTTP);
    let mut client = Wire::connect(&node);
    assert_eq!(get_text(&node, "/healthz?js-server-only=true"), r#"{"status":"ok"}"#);
    node.lame_duck();
    eventually("clients are told", || {
        client.flush();
        client.infos.last().unwrap().ldm.then_some(())
    });
    let Response { status, body, .. } = fetch(&node, "/healthz");
    assert_eq!(
        (status, &serde_json::from_str::<Value>(&body).unwrap()["status"]),
        (500, &json!("error"))
    );
    assert_eq!(get(&node, "/varz")["connections"], 1);
}

#[test]
fn the_load_time_moves_only_with_a_reload_that_took_effect() {
    let server = Reloadable::start(HTTP);
    let state = || fields(&get(&server.node, "/varz"), ["config_load_time", "max_payload"]);
    let before = state();
    server.try_reload(&format!("{HTTP}max_payload: 7, server_name: other")).unwrap_err();
    assert_eq!(state(), before);
    server.reload(&format!("{HTTP}max_payload: 7"));
    assert!(state()[0] != before[0] && state()[1] == 7);
}

#[test]
fn https_asks_for_no_certificate_and_shows_a_renewed_one() {
    let [old, new] = [Authority::new(), Authority::new()];
    let config = |it: &Authority| format!("https: '127.0.0.1:-1'\n{}", it.block("verify: true"));
    let server = Reloadable::start(&config(&old));
    let address = server.node.addresses().monitor.unwrap();
    let trusts = |it: &Authority| request(it.client().wrap(dial(address)), "/healthz").is_some();
    assert_eq!((trusts(&old), trusts(&new)), (true, false));
    server.reload(&config(&new));
    assert_eq!((trusts(&old), trusts(&new)), (false, true));
    assert!(request(dial(address), "/healthz").is_none());
}

#[test]
fn a_base_path_moves_everything() {
    let node = node(&format!("{HTTP}http_base_path: '/nats'"));
    let paths = ["/nats/varz", "/nats/", "/nats/status.js", "/nats", "/varz", "/"];
    assert_eq!(paths.map(|path| fetch(&node, path).status), [200, 200, 200, 307, 404, 404]);
    assert_eq!(fetch(&node, "/nats").headers["location"], "/nats/");
    assert_eq!(get(&node, "/nats/varz")["http_req_stats"], json!({"/": 1, "/varz": 2}));
}

#[test]
fn idle_sockets_cannot_keep_a_health_check_out() {
    let node = node(HTTP);
    let idle: Vec<_> = (0..270).map(|_| dial(node.addresses().monitor.unwrap())).collect();
    assert_eq!(fetch(&node, "/healthz").status, 200);
    assert!(request(&idle[0], "/healthz").is_none(), "the oldest made room");
}

#[test]
fn the_status_page_loads_only_files_that_the_node_serves() {
    let node = node(HTTP);
    assert!(
        fetch(&node, "/").headers["content-security-policy"].starts_with("default-src 'none';")
    );
    let (mut waiting, mut loaded) = (vec![String::new()], BTreeSet::new());
    while let Some(path) = waiting.pop() {
        let text = get_text(&node, &format!("/{path}"));
        let links = ["href=\"", "src=\"", "from \"./"].map(|mark| text.split(mark).skip(1));
        let links = links.into_iter().flatten().map(|rest| rest.split('"').next().unwrap());
        waiting.extend(links.map(String::from).filter(|link| loaded.insert(link.clone())));
    }
    assert!(loaded.contains("status.css") && loaded.contains("format.js"), "{loaded:?}");
}
