//! A service decides logins, in config mode and in operator mode.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use futures::StreamExt;
use midge_server::Node;
use nkeys::{KeyPair, XKey};
use serde_json::{Value, json};

use super::mint::{body_of, merged, mint, now, user_token};
use super::site::{Site, detail_of, heard, listening, payload, request_json};
use crate::auth::{NOTHING, REFUSED, admits, login, token, with_password};
use crate::certificates::{Authority, dial, named};
use crate::fixture::{Wire, connect_line, eventually, node, options};
use crate::reload::Reloadable;

const SUBJECT: &str = "$SYS.REQ.USER.AUTH";

fn config(issuer: &KeyPair, keys: &str) -> String {
    let issuer = issuer.public_key();
    format!(
        "system_account: SYS
        accounts {{
            AUTH {{ users: [{{user: auth, password: pw}}], jetstream: enabled }}
            APP {{ users: [{{user: app, password: pw}}] }}
            SYS {{ users: [{{user: sys, password: pw}}] }}
        }}
        authorization {{ auth_callout {{
            issuer: {issuer}, account: AUTH, auth_users: [auth], allowed_accounts: [APP, AUTH]
            {keys}
        }} }}
        "
    )
}

struct Service {
    wire: Wire,
    issuer: KeyPair,
}

struct Request {
    claims: Value,
    reply: String,
}

impl Request {
    fn user_key(&self) -> &str {
        self.claims["nats"]["user_nkey"].as_str().unwrap()
    }

    fn answer(&self, signer: &KeyPair, fields: Value) -> String {
        let fields = merged(json!({"aud": self.claims["iss"]}), fields);
        mint(signer, self.user_key(), "authorization_response", fields)
    }

    /// An answer that admits the client to `APP`, unless `claims` say otherwise.
    fn grant(&self, issuer: &KeyPair, claims: Value) -> String {
        let user = user_token(issuer, self.user_key(), merged(json!({"aud": "APP"}), claims));
        self.answer(issuer, json!({"jwt": user}))
    }
}

impl Service {
    fn of(node: &Node, issuer: &KeyPair) -> Self {
        Self {
            wire: listening(Wire::connect_with(node, &login("auth")), SUBJECT),
            issuer: issuer.clone(),
        }
    }

    fn take(&mut self) -> Request {
        let frame = self.wire.receive().unwrap();
        Request { claims: body_of(payload(&frame)), reply: frame.split(' ').nth(3).unwrap().into() }
    }

    fn admit(&mut self, mut client: Wire, claims: Value) -> Wire {
        let request = self.take();
        self.wire.publish(&request.reply, &request.grant(&self.issuer, claims));
        assert_eq!(client.receive().unwrap(), "PONG");
        client
    }
}

fn knock(node: &Node, fields: &str) -> Wire {
    let mut wire = Wire::open(node.addresses().client);
    wire.send(connect_line(fields) + "PING\r\n");
    wire
}

#[test]
fn the_service_sees_the_credentials_and_sets_account_name_and_permissions() {
    let issuer = KeyPair::new_account();
    let node = node(&config(&issuer, ""));
    // It waits for the service, which is not there yet.
    let mut client = knock(&node, &login("app"));
    let mut service = Service { wire: Wire::connect_with(&node, &login("auth")), issuer };
    service.wire.send(format!("SUB {SUBJECT} 1\r\n"));
    let request = service.take();
    assert_eq!(request.claims["iss"], node.id());
    assert_eq!(
        request.claims["nats"]["connect_opts"],
        json!({"user": "app", "pass": "pw", "protocol": 1})
    );
    let claims = json!({"name": "ann", "pub": {"deny": ["shut"]}});
    service.wire.publish(&request.reply, &request.grant(&service.issuer, claims));
    assert_eq!(client.receive().unwrap(), "PONG");

    let info = request_json(&mut client, "$SYS.REQ.USER.INFO", "");
    assert_eq!((&info["data"]["user"], &info["data"]["account"]), (&json!("ann"), &json!("APP")));
    let mut other = listening(service.admit(knock(&node, ""), json!({})), "*");
    assert_eq!(heard(&mut client, &mut other, &["open", "shut"]), ["open"]);
    assert!(admits(&node, &login("sys")) && !admits(&node, &with_password("auth", "wrong")));
    assert_eq!(service.wire.flush(), NOTHING);
}

#[test]
fn an_answer_that_does_not_fit_is_a_refusal_with_its_reason_in_the_event() {
    let (issuer, stranger) = (KeyPair::new_account(), KeyPair::new_account());
    let node = node(&config(&issuer, ""));
    let mut service = Service::of(&node, &issuer);
    let mut events =
        listening(Wire::connect_with(&node, &login("sys")), "$SYS.SERVER.*.CLIENT.AUTH.ERR");
    let user = |signer, key: &str| json!({"jwt": user_token(signer, key, json!({"aud": "APP"}))});
    let (someone, _earlier_client) = (KeyPair::new_user().public_key(), knock(&node, ""));
    let earlier = service.take();
    type Answer<'a> = &'a dyn Fn(&Request) -> String;
    let answers: [(Answer<'_>, &str); 10] = [
        (&|_| String::new(), "empty"),
        (&|it| it.answer(&issuer, json!({"error": "not today"})), "not today"),
        (&|_| earlier.grant(&issuer, json!({})), "answer's `sub`"),
        (&|it| it.answer(&issuer, json!({"aud": "N"})), "answer's `aud`"),
        (&|it| it.answer(&stranger, user(&issuer, it.user_key())), "not the `issuer`"),
        (&|it| it.answer(&issuer, user(&stranger, it.user_key())), "not the `issuer`"),
        (&|it| it.answer(&issuer, user(&issuer, &someone)), "user JWT's `sub`"),
        (&|it| it.grant(&issuer, json!({"aud": "NOWHERE"})), "names no account"),
        (&|it| it.grant(&issuer, json!({"exp": 100})), "expired"),
        (&|it| it.grant(&issuer, json!({"src": ["192.0.2.0/24"]})), "may not connect from"),
    ];
    for (answer, reason) in answers {
        let (mut client, request) = (knock(&node, &token("secret")), service.take());
        service.wire.publish(&request.reply, &answer(&request));
        assert_eq!(client.until_closed(), [REFUSED], "{reason}");
        let detail = detail_of(&mut events, &client);
        assert!(detail.contains(reason), "{detail:?} lacks {reason:?}");
    }
}

#[test]
fn a_leaf_that_its_listener_lists_skips_the_service_and_sees_no_request() {
    let issuer = KeyPair::new_account();
    let listed = "authorization { user: edge, password: pw, account: AUTH }";
    let hub =
        node(&format!("{}leafnodes {{ listen: '127.0.0.1:-1', {listed} }}", config(&issuer, "")));
    let (mut service, address) = (Service::of(&hub, &issuer), hub.addresses().leafnodes.unwrap());
    let leaf = node(&format!("leafnodes {{ remotes: [{{ url: 'nats://edge:pw@{address}' }}] }}"));
    let mut spy = listening(Wire::connect(&leaf), ">");
    eventually("the link", || {
        service.wire.publish("probe", "");
        spy.flush().pop()
    });
    service.admit(knock(&hub, &token("secret")), json!({}));
    service.wire.publish("last", "");
    let mut frames =
        std::iter::from_fn(|| spy.receive()).take_while(|it| !it.starts_with("MSG last"));
    assert_eq!(frames.find(|frame| frame.contains(SUBJECT)), None);
}

#[test]
fn a_silent_or_absent_service_refuses_logins() {
    let issuer = KeyPair::new_account();
    let node = node(&config(&issuer, "").replace("authorization {", "authorization { timeout: 1,"));
    // On a busy machine CONNECT itself may be late.
    let is_refused =
        |lines: Vec<String>| lines == [REFUSED] || lines == ["-ERR 'Authentication Timeout'"];
    assert!(is_refused(knock(&node, "").until_closed()));
    let mut service = Wire::open(node.addresses().client);
    service.send(format!("{}SUB {SUBJECT} 1\r\n", connect_line(&login("auth"))));
    assert!(is_refused(knock(&node, "").until_closed()));
}

#[test]
fn no_other_user_of_the_services_account_sees_a_request_even_through_a_stream() {
    let (issuer, store) = (KeyPair::new_account(), tempfile::tempdir().unwrap());
    let node =
        node(&format!("{}jetstream {{ store_dir: {:?} }}", config(&issuer, ""), store.path()));
    let mut service = Service::of(&node, &issuer);
    let mut insider = service.admit(knock(&node, ""), json!({"aud": "AUTH"}));
    let stream = json!({"name": "S", "subjects": [SUBJECT, "own"], "no_ack": true}).to_string();
    assert_eq!(
        request_json(&mut insider, "$JS.API.STREAM.CREATE.S", &stream)["error"],
        Value::Null
    );
    let mut insider = listening(insider, "$SYS.>");
    service.admit(knock(&node, &token("secret")), json!({}));
    assert_eq!(insider.exchange("PUB own 0\r\n\r\n"), NOTHING);
    let first = eventually("the stream's first message", || {
        let reply = request_json(&mut insider, "$JS.API.STREAM.MSG.GET.S", r#"{"seq": 1}"#);
        reply["message"]["subject"].as_str().map(String::from)
    });
    assert_eq!(first, "own");
    for (wire, subject) in [(&mut insider, "$SYS._INBOX.x"), (&mut service.wire, SUBJECT)] {
        assert!(
            wire.exchange(format!("PUB {subject} 0\r\n\r\n"))[0].contains("Permissions Violation")
        );
    }
    futures::executor::block_on(node.shutdown());
}

#[test]
fn a_reload_keeps_admitted_users_unless_the_logins_change() {
    let issuer = KeyPair::new_account();
    let (text, server) = (config(&issuer, ""), Reloadable::start(&config(&issuer, "")));
    let mut service = Service::of(&server.node, &issuer);
    let mut client = service.admit(knock(&server.node, ""), json!({}));
    server.reload(&format!("{text}max_payload: 500000"));
    assert_eq!((client.flush().len(), service.wire.flush().len()), (0, 0));
    assert!(server.try_reload(&config(&KeyPair::new_account(), "")).is_err());
    server.reload(&text.replace("user: app", "user: shop"));
    assert_eq!(client.until_closed(), [REFUSED]);
}

#[test]
fn the_service_is_shown_a_clients_certificate() {
    let (issuer, authority) = (KeyPair::new_account(), Authority::new());
    let node = node(&format!(
        "{}allow_non_tls: true\n{}",
        config(&issuer, ""),
        authority.block("verify: true")
    ));
    let (mut service, holder) = (Service::of(&node, &issuer), authority.issue(&named("ann", &[])));
    let mut socket = dial(node.addresses().client);
    BufReader::new(&mut socket).skip_until(b'\n').unwrap();
    let mut client = Wire::over(authority.client().showing(&holder).wrap(socket));
    client.send(connect_line(""));
    let tls = service.take().claims["nats"]["client_tls"].take();
    let pem = tls["verified_chains"][0][0].as_str().unwrap();
    let shown = options(&authority.block_for(&holder, "")).tls.unwrap().identities.remove(0).chain;
    assert_eq!(
        (midge_tls::pem::certificates(pem.as_bytes()).unwrap(), &tls["version"]),
        (shown, &json!("1.3"))
    );
}

#[tokio::test]
async fn with_an_xkey_requests_are_sealed_and_only_that_key_seals_answers() {
    let (issuer, xkey) = (KeyPair::new_account(), XKey::new());
    let node = Arc::new(node(&config(&issuer, &format!("xkey: {}", xkey.public_key()))));
    let options = async_nats::ConnectOptions::with_user_and_password("auth".into(), "pw".into());
    let service = options.connect(node.addresses().client.to_string()).await.unwrap();
    let mut requests = service.subscribe(SUBJECT).await.unwrap();
    for (sealer, is_admitted) in [(&xkey, true), (&XKey::new(), false)] {
        let node = node.clone();
        let client = tokio::task::spawn_blocking(move || knock(&node, &token("secret")).receive());
        let message = requests.next().await.unwrap();
        let headers = message.headers.unwrap();
        let server =
            XKey::from_public_key(headers.get("Nats-Server-Xkey").unwrap().as_str()).unwrap();
        let opened = String::from_utf8(xkey.open(&message.payload, &server).unwrap()).unwrap();
        let request =
            Request { claims: body_of(&opened), reply: message.reply.unwrap().to_string() };
        assert_eq!(request.claims["nats"]["connect_opts"]["auth_token"], "secret");
        let answer = sealer.seal(request.grant(&issuer, json!({})).as_bytes(), &server).unwrap();
        service.publish(request.reply, answer.into()).await.unwrap();
        assert_eq!(client.await.unwrap().unwrap(), if is_admitted { "PONG" } else { REFUSED });
    }
}

#[test]
fn in_operator_mode_the_service_places_users_in_allowed_accounts_which_can_revoke_them() {
    let site = Site::start();
    let (app, closed, gate) = (site.add(json!({})), site.add(json!({})), site.operator.account());
    let (own, sentinel) = (gate.user(json!({})), gate.user(json!({})));
    site.update(&gate, json!({}));
    let mut bystander = site.try_login(&sentinel).unwrap();
    let settings = json!({"auth_users": [own.key.public_key()], "allowed_accounts": [app.id]});
    site.update(&gate, json!({"authorization": settings}));
    assert_eq!(bystander.until_closed(), [REFUSED]);

    let mut service = Service {
        wire: listening(site.try_login(&own).unwrap(), SUBJECT),
        issuer: gate.key.clone(),
    };
    let mut attempt = |answerer: &KeyPair, account: &KeyPair| {
        let (mut client, request) = (sentinel.knock(site.node.addresses().client), service.take());
        let user = user_token(account, request.user_key(), json!({}));
        service.wire.publish(&request.reply, &request.answer(answerer, json!({"jwt": user})));
        (client.receive().unwrap() == "PONG").then_some(client)
    };
    assert!(attempt(&gate.key, &closed.key).is_none() && attempt(&app.key, &app.key).is_none());
    let mut client = attempt(&gate.key, &app.key).unwrap();
    assert_eq!(heard(&mut client, &mut listening(site.login(&app), "a"), &["a"]), ["a"]);
    site.update(&app, json!({"revocations": {"*": now()}}));
    assert_eq!(client.until_closed(), ["-ERR 'User Authentication Revoked'"]);
}
