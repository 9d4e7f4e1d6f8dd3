//! Accounts, permissions, imports, JetStream domains and reloads across real links.

use std::sync::Arc;

use futures::executor::block_on;
use midge_server::Node;
use parking_lot::Mutex;

use super::peer::Peer;
use super::{crossing, hub, leaf, remotes, settle, url, user};
use crate::fixture::{Wire, eventually, options};

/// A node, and a function that replaces a text in its config and reloads it.
fn reloadable(config: &str) -> (Arc<Node>, impl Fn(&str, &str) + use<>) {
    let text = Arc::new(Mutex::new(config.to_owned()));
    let source = text.clone();
    let node = midge_server::start_reloadable(options(config), move || Ok(options(&source.lock())));
    let node = Arc::new(node.unwrap());
    (node.clone(), move |old: &str, new: &str| {
        let changed = text.lock().replace(old, new);
        *text.lock() = changed;
        block_on(node.reload()).unwrap();
    })
}

#[test]
fn permissions_and_deny_lists_narrow_a_wildcard_in_both_directions() {
    let hub = hub(
        "",
        r#"authorization { users: [{ user: root, password: pw }, { user: edge, password: pw,
        permissions: { publish: ["mark.>", "s.up", "s.kept"], subscribe: { deny: "s.up" } } }] }"#,
    );
    let leaf = leaf(&hub, "edge:pw@", r#"deny_exports: "s.kept", deny_imports: "s.unwanted""#, "");
    let (root, edge) = (&mut user(&hub, "root"), &mut Wire::connect(&leaf));
    let subjects = ["s.up", "s.kept", "s.unwanted", "s.down"];
    assert_eq!(crossing(edge, root, "s.*", &subjects), ["s.up"]);
    assert_eq!(crossing(root, edge, "s.*", &subjects), ["s.kept", "s.down"]);
}

const SHARING: &str = r#"
    leafnodes { listen: "127.0.0.1:-1", authorization { timeout: 30 } }
    accounts {
        A { users: [{ user: a, password: pw }], exports: [{ service: svc }, { stream: "feed.*" }] }
        B {
            users: [{ user: b, password: pw }], mappings { old: new }
            imports: [{ service: { account: A, subject: svc }, to: ask }, { stream: { account: A, subject: "feed.*" }, prefix: one }]
        }
    }"#;

#[test]
fn a_hubs_mappings_and_service_imports_serve_a_leafs_clients() {
    let (hub, _) = reloadable(SHARING);
    let leaf = leaf(&hub, "b:pw@", "", "");
    let (mut service, mut neighbour, mut edge) =
        (user(&hub, "a"), user(&hub, "b"), Wire::subscribe(&leaf, "in 1"));
    service.exchange("SUB svc 1\r\n");
    neighbour.exchange("SUB new workers 1\r\n");
    settle(&mut edge, &mut neighbour);
    edge.send("PUB old 1\r\nx\r\nPUB ask in 0\r\n\r\n");
    assert_eq!(neighbour.receive().unwrap(), "MSG new 1 1|x");
    let request = service.receive().unwrap();
    service.publish(request.split(' ').nth(3).unwrap(), "done");
    assert_eq!(edge.receive().unwrap(), "MSG in 1 4|done");
}

#[test]
fn a_links_interest_draws_one_copy_of_an_imported_stream_also_after_a_reload() {
    let (hub, reload) = reloadable(SHARING);
    let (mut exporter, mut leaf) =
        (user(&hub, "a"), Peer::leaf(&hub, r#","user":"b","pass":"pw""#));
    leaf.exchange("LS+ >\r\nLS+ *.feed.x\r\nLS+ *.feed.* g 1\r\n");
    exporter.exchange("PUB feed.x 0\r\n\r\n");
    assert_eq!(leaf.exchange(""), ["LMSG one.feed.x | g 0|"]);
    reload("prefix: one", "prefix: two");
    let sent = eventually("the new import holds", || {
        leaf.exchange("");
        exporter.exchange("PUB feed.x 0\r\n\r\n");
        Some(leaf.exchange("")).filter(|it| it.iter().any(|frame| frame.contains(" | g ")))
    });
    assert_eq!(sent, ["LMSG two.feed.x | g 0|"]);
}

#[test]
fn a_reload_closes_only_the_link_whose_login_is_gone() {
    let (hub, reload) = reloadable(
        r#"leafnodes { listen: "127.0.0.1:-1", authorization { timeout: 30,
        users: [{ user: kept, password: pw }, { user: gone, password: pw }] } }"#,
    );
    let [mut kept, mut gone] =
        ["kept", "gone"].map(|it| Peer::leaf(&hub, &format!(r#","user":"{it}","pass":"pw""#)));
    reload("gone", "added");
    assert_eq!(gone.last_words(), "-ERR 'Authorization Violation'");
    let mut added = Peer::leaf(&hub, r#","user":"added","pass":"pw""#);
    added.exchange("LS+ a\r\n");
    assert_eq!(kept.exchange(""), ["LS+ a"]);
}

#[test]
fn a_remote_whose_settings_change_is_dialled_again() {
    let hub = hub("", "");
    let (leaf, reload) = reloadable(&format!(
        "leafnodes {{ {} }}",
        remotes(&format!("url: \"{}\", deny_exports: s.a", url(&hub)))
    ));
    let (core, edge) = (&mut Wire::connect(&hub), &mut Wire::connect(&leaf));
    assert_eq!(crossing(edge, core, "s.*", &["s.a", "s.b"]), ["s.b"]);
    reload("exports: s.a", "exports: s.b");
    assert_eq!(crossing(edge, core, "s.*", &["s.a", "s.b"]), ["s.a"]);
}

#[test]
fn each_side_reaches_the_others_streams_by_its_domain() {
    let folder = tempfile::tempdir().unwrap();
    let jetstream = |domain| {
        format!("jetstream {{ domain: {domain}, store_dir: {:?} }}", folder.path().join(domain))
    };
    let hub = hub("", &jetstream("core"));
    let leaf = leaf(&hub, "", "", &jetstream("edge"));
    for (near, far, domain) in [(&leaf, &hub, "core"), (&hub, &leaf, "edge")] {
        let (mut client, mut witness) = (Wire::subscribe(near, "in 1"), Wire::connect(far));
        let mut ask = |subject: &str, body: &str| {
            settle(&mut client, &mut witness);
            client.send(format!("PUB {subject} in {}\r\n{body}\r\n", body.len()));
            client.receive().unwrap()
        };
        let api = format!("$JS.{domain}.API");
        let created = ask(
            &format!("{api}.STREAM.CREATE.S"),
            &format!(r#"{{"name":"S","subjects":["{domain}"]}}"#),
        );
        assert!(!created.contains("error"), "{created}");
        assert!(ask(domain, "item").contains(&format!(r#""domain":"{domain}""#)));
        ask(
            &format!("{api}.CONSUMER.CREATE.S.C"),
            r#"{"stream_name":"S","config":{"durable_name":"C","ack_policy":"explicit"}}"#,
        );
        let item = ask(&format!("{api}.CONSUMER.MSG.NEXT.S.C"), "1");
        assert!(
            item.starts_with(&format!("MSG {domain} 1 $JS.ACK.")) && item.ends_with("|item"),
            "{item}"
        );
        assert_eq!(ask(item.split(' ').nth(3).unwrap(), "+ACK"), "MSG in 1 0|");
    }
}

#[test]
fn an_account_without_jetstream_uses_its_default_domain() {
    let folder = tempfile::tempdir().unwrap();
    let hub = hub("", &format!("jetstream {{ domain: core, store_dir: {:?} }}", folder.path()));
    let leaf = leaf(&hub, "", "", r#"default_js_domain { "$G": core }"#);
    let mut client = Wire::subscribe(&leaf, "in 1");
    settle(&mut client, &mut Wire::connect(&hub));
    client.send("PUB $JS.API.INFO in 0\r\n\r\n");
    assert!(client.receive().unwrap().contains(r#""domain":"core""#));
}
