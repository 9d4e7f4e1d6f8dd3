//! What a reload does to live clients.

use std::sync::{Arc, Barrier, Mutex};

use futures::executor::block_on;
use midge_server::{Node, ReloadError};
use nkeys::KeyPair;

use crate::auth::{NOTHING, REFUSED, admits, login, signed, with_password};
use crate::certificates::Authority;
use crate::fixture::{Wire, connect_line, eventually, options};
use crate::monitor::{HTTP, get};
use crate::permissions::{cannot_publish, publish_all};
use crate::tls;

pub struct Reloadable {
    pub node: Node,
    pub config: Arc<Mutex<String>>,
}

impl Reloadable {
    pub fn start(text: &str) -> Self {
        let config = Arc::new(Mutex::new(text.to_owned()));
        let source = config.clone();
        let node = midge_server::start_reloadable(options(text), move || {
            Ok(options(&source.lock().unwrap()))
        });
        Self { node: node.unwrap(), config }
    }

    pub fn try_reload(&self, text: &str) -> Result<(), ReloadError> {
        text.clone_into(&mut self.config.lock().unwrap());
        block_on(self.node.reload())
    }

    pub fn reload(&self, text: &str) {
        self.try_reload(text).unwrap();
    }

    fn client(&self, user: &str) -> Wire {
        Wire::connect_with(&self.node, &login(user))
    }
}

fn users(entries: &str) -> String {
    format!("authorization {{ users: [{entries}] }}")
}

#[test]
fn only_clients_whose_credentials_no_longer_pass_are_closed() {
    let key = KeyPair::new_user();
    let [hash, rehashed, changed] =
        ["pw", "pw", "new"].map(|password| bcrypt::hash(password, 4).unwrap());
    let kept = format!(
        "{{user: plain, password: pw}}, {{user: hashed, password: '{hash}'}}, {{nkey: {}}}",
        key.public_key()
    );
    let server = Reloadable::start(&users(&format!(
        "{kept}, {{user: rehashed, password: '{hash}'}}, {{user: changed, password: '{hash}'}}, {{user: removed, password: pw}}"
    )));
    let mut signer = Wire::open(server.node.addresses().client);
    signer.exchange(connect_line(&signed(&key, signer.infos[0].nonce.as_ref().unwrap())));
    let mut staying =
        [server.client("plain"), server.client("hashed"), server.client("rehashed"), signer];
    let leaving = [server.client("changed"), server.client("removed")];
    for wire in &mut staying {
        wire.exchange("SUB a 1\r\n");
    }

    server.reload(&users(&format!("{kept}, {{user: rehashed, password: '{rehashed}'}}, {{user: changed, password: '{changed}'}}")));
    for mut wire in leaving {
        assert_eq!(wire.until_closed(), [REFUSED]);
    }
    assert!(!admits(&server.node, &login("changed")));
    publish_all(&mut Wire::connect_with(&server.node, &with_password("changed", "new")), &["a"]);
    for wire in &mut staying {
        assert_eq!(wire.flush(), ["MSG a 1 0|"]);
    }
}

#[test]
fn turning_authentication_on_judges_everybody_by_what_they_gave() {
    let server = Reloadable::start("");
    let (mut ann, mut anonymous) = (server.client("ann"), Wire::connect(&server.node));
    let mut silent = Wire::open(server.node.addresses().client);
    server.reload("authorization { user: ann, password: pw, timeout: 60 }");
    assert_eq!(ann.flush(), NOTHING);
    assert_eq!(anonymous.until_closed(), [REFUSED]);
    silent.send("SUB > 1\r\n");
    assert_eq!(silent.until_closed(), [REFUSED]);
}

#[test]
fn a_user_moved_to_another_account_is_closed_without_an_error() {
    let config = |home: &str, other: &str| {
        format!("accounts {{ {home} {{ users: [{{user: ann, password: pw}}] }}, {other} {{}} }}")
    };
    let server = Reloadable::start(&config("A", "B"));
    let mut ann = server.client("ann");
    server.reload(&config("B", "A"));
    assert_eq!(ann.until_closed(), NOTHING);
}

#[test]
fn changed_permissions_apply_to_existing_subscriptions() {
    let config = |permissions: &str| {
        users(&format!("{{user: root, password: pw}}, {{user: ann, password: pw {permissions}}}"))
    };
    let server = Reloadable::start(&config(""));
    let (mut ann, mut root) = (server.client("ann"), server.client("root"));
    ann.exchange("SUB a.secret 1\r\nSUB a.* 2\r\n");

    server.reload(&config(", permissions: {publish: own, subscribe: {deny: a.secret}}"));
    assert_eq!(
        ann.receive().unwrap(),
        r#"-ERR 'Permissions Violation for Subscription to "a.secret" (sid "1")'"#
    );
    assert_eq!(publish_all(&mut ann, &["own", "other"]), [cannot_publish("other")]);
    publish_all(&mut root, &["a.secret", "a.open"]);
    assert_eq!(ann.flush(), ["MSG a.open 2 0|"]);

    server.reload(&config(""));
    assert_eq!(publish_all(&mut ann, &["other", "a.secret"]), ["MSG a.secret 2 0|"]);
}

#[test]
fn a_request_can_still_be_answered_after_a_reload() {
    let config = users(
        "{user: root, password: pw}, {user: ann, password: pw, permissions: {allow_responses: true}}",
    );
    let server = Reloadable::start(&config);
    let (mut ann, mut root) = (server.client("ann"), server.client("root"));
    ann.exchange("SUB service 1\r\n");
    root.exchange("SUB r 1\r\nPUB service r 0\r\n\r\n");
    server.reload(&config);
    assert_eq!(publish_all(&mut ann, &["r"]), ["MSG service 1 r 0|"]);
    assert_eq!(root.flush(), ["MSG r 1 0|"]);
}

#[test]
fn a_removed_import_stops_feeding_existing_subscriptions() {
    let config = |imports: &str| {
        format!(
            "accounts {{
                A {{ users: [{{user: a, password: pw}}], exports: [{{stream: news}}] }}
                B {{ users: [{{user: b, password: pw}}], imports: [{imports}] }}
            }}"
        )
    };
    let import = "{stream: {account: A, subject: news}}";
    let server = Reloadable::start(&config(import));
    let (mut a, mut b) = (server.client("a"), server.client("b"));
    b.exchange("SUB news 1\r\n");
    for (imports, copies) in [(import, 1), ("", 0), (import, 1)] {
        server.reload(&config(imports));
        publish_all(&mut a, &["news"]);
        assert_eq!(b.flush().len(), copies);
    }
}

#[test]
fn new_handshakes_use_new_certificates_and_open_connections_stay() {
    let (old, new) = (Authority::new(), Authority::new());
    let server = Reloadable::start(&old.block(""));
    let mut open = tls::upgrade(&server.node, &old.client());
    open.exchange(connect_line(""));
    server.reload(&new.block(""));
    assert!(tls::admits(&server.node, &new.client()) && !tls::admits(&server.node, &old.client()));
    assert_eq!(open.flush(), NOTHING);
}

#[test]
fn a_reload_that_fails_changes_nothing() {
    let server = Reloadable::start(&users("{user: ann, password: pw}"));
    let mut ann = server.client("ann");
    let error = server
        .try_reload(&(users("{user: bob, password: pw}") + "\nserver_name: other"))
        .unwrap_err();
    assert!(error.to_string().contains("server_name"), "{error}");
    assert_eq!(ann.flush(), NOTHING);
    assert!(!admits(&server.node, &login("bob")));
}

#[test]
fn removing_no_auth_user_ends_guest_access() {
    let listed = users("{user: ann, password: pw}, {user: guest, password: pw}");
    let server = Reloadable::start(&format!("{listed}\nno_auth_user: guest"));
    let (mut ann, mut guest) = (server.client("ann"), Wire::connect(&server.node));
    server.reload(&listed);
    assert_eq!(guest.until_closed(), [REFUSED]);
    assert_eq!(ann.flush(), NOTHING);
    assert!(!admits(&server.node, ""));
}

#[test]
fn a_cluster_is_renamed_one_node_at_a_time() {
    let config = |name: &str, routes: &str| {
        format!("cluster {{ name: '{name}', listen: 127.0.0.1:-1, routes: [{routes}] }}")
    };
    let first = Reloadable::start(&config("east", ""));
    let seed = first.node.addresses().cluster.unwrap().to_string();
    let second = Reloadable::start(&config("east", &seed));
    let await_view = |server: &Reloadable, name: &str, nodes: usize| {
        eventually(&format!("{nodes} in {name}"), || {
            let info = Wire::open(server.node.addresses().client).infos.remove(0);
            let seen = (info.cluster.as_deref(), info.connect_urls.len().max(1));
            (seen == (Some(name), nodes)).then_some(())
        });
    };
    await_view(&first, "east", 2);

    first.reload(&config("west", ""));
    await_view(&first, "west", 1);
    await_view(&second, "east", 1);
    second.reload(&config("west", &seed));
    await_view(&first, "west", 2);

    second.reload(&config("", &seed));
    first.reload(&config("north", ""));
    await_view(&second, "north", 2);
}

#[test]
fn monitoring_answers_while_a_reload_reads_its_file() {
    let gate = Arc::new(Barrier::new(2));
    let loader = gate.clone();
    let node = midge_server::start_reloadable(options(HTTP), move || {
        // The test learns that the load has begun, and then lets it go on.
        loader.wait();
        loader.wait();
        Ok(options(HTTP))
    });
    let node = Arc::new(node.unwrap());
    let reloading = node.clone();
    let reload = std::thread::spawn(move || block_on(reloading.reload()));
    gate.wait();
    assert_eq!(get(&node, "/healthz")["status"], "ok");
    gate.wait();
    reload.join().unwrap().unwrap();
}
