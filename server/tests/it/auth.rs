//! Who gets in: tokens, passwords, NKeys, stand-ins for missing credentials, and timeouts.

use std::io::{BufRead, BufReader};
use std::net::{Shutdown, SocketAddr};
use std::process::{Command, Stdio};

use data_encoding::{BASE64, BASE64URL_NOPAD};
use midge_server::Node;
use nkeys::KeyPair;
use rustix::process::{Pid, Signal, kill_process};

use crate::fixture::{Wire, connect_line, node};

pub const REFUSED: &str = "-ERR 'Authorization Violation'";
pub const NOTHING: [&str; 0] = [];

/// CONNECT's fields for `user`, whose password is `pw`.
pub fn login(user: &str) -> String {
    with_password(user, "pw")
}

pub fn with_password(user: &str, password: &str) -> String {
    format!(r#""user": "{user}", "pass": "{password}""#)
}

pub fn token(text: &str) -> String {
    format!(r#""auth_token": "{text}""#)
}

/// CONNECT's fields for the holder of `key`, signing `nonce`.
pub fn signed(key: &KeyPair, nonce: &str) -> String {
    let signature = BASE64URL_NOPAD.encode(&key.sign(nonce.as_bytes()).unwrap());
    format!(r#""nkey": "{}", "sig": "{signature}""#, key.public_key())
}

fn admits_on(mut wire: Wire, fields: &str) -> bool {
    wire.send(connect_line(fields) + "PING\r\n");
    let answer = wire.receive().unwrap();
    if answer != "PONG" {
        assert_eq!((answer.as_str(), wire.receive()), (REFUSED, None));
    }
    answer == "PONG"
}

pub fn admits(node: &Node, fields: &str) -> bool {
    admits_on(Wire::open(node.addresses().client), fields)
}

#[test]
fn a_token_must_match_exactly_and_is_not_a_user_name() {
    let node = node("authorization { token: t0ken }");
    assert!(Wire::connect_with(&node, &token("t0ken")).infos[0].auth_required);
    for wrong in
        [String::new(), token(""), token("t0ke"), token("t0kenx"), with_password("t0ken", "")]
    {
        assert!(!admits(&node, &wrong), "{wrong}");
    }
}

#[test]
fn each_user_needs_its_own_password() {
    let node = node(
        "authorization { users: [{user: ann, password: pw}, {user: bob, password: b}, {user: cy}] }",
    );
    for right in [login("ann"), with_password("bob", "b"), with_password("cy", "")] {
        assert!(admits(&node, &right), "{right}");
    }
    for wrong in [
        String::new(),
        login("bob"),
        login("Ann"),
        login("cy"),
        with_password("ann", ""),
        token("pw"),
    ] {
        assert!(!admits(&node, &wrong), "{wrong}");
    }
}

#[test]
fn a_remembered_bcrypt_password_lets_in_no_other() {
    let hash = bcrypt::hash("pw", 4).unwrap();
    let node = node(&format!("authorization {{ user: ann, password: '{hash}' }}"));
    for _ in 0..2 {
        for wrong in ["", "pW", &hash] {
            assert!(!admits(&node, &with_password("ann", wrong)), "{wrong}");
        }
        assert!(admits(&node, &login("ann")));
    }
}

#[test]
fn operations_behind_connect_share_its_verdict() {
    let hash = bcrypt::hash("pw", 4).unwrap();
    let node = node(&format!("authorization {{ user: ann, password: '{hash}' }}"));
    let mut watcher = Wire::open(node.addresses().client);
    assert_eq!(
        watcher.exchange(connect_line(&login("ann")) + "SUB a 1\r\nPUB a 0\r\n\r\n"),
        ["MSG a 1 0|"]
    );

    for opening in [String::new(), connect_line(&with_password("ann", "no"))] {
        let mut stranger = Wire::open(node.addresses().client);
        stranger.send(opening + "PUB a 0\r\n\r\nPING\r\n");
        assert_eq!(stranger.until_closed(), [REFUSED]);
    }
    assert_eq!(watcher.flush(), NOTHING);
}

#[test]
fn an_nkey_must_sign_this_connections_nonce() {
    let (key, other) = (KeyPair::new_user(), KeyPair::new_user());
    let node = node(&format!("authorization {{ users: [{{nkey: {}}}] }}", key.public_key()));
    let admits = |fields: &dyn Fn(&str) -> String| {
        let wire = Wire::open(node.addresses().client);
        let fields = fields(wire.infos[0].nonce.as_ref().unwrap());
        admits_on(wire, &fields)
    };
    let padded = |nonce: &str| BASE64.encode(&key.sign(nonce.as_bytes()).unwrap());
    let earlier_nonce = Wire::open(node.addresses().client).infos[0].nonce.clone().unwrap();

    assert!(admits(&|nonce| signed(&key, nonce)));
    assert!(admits(&|nonce| format!(
        r#""nkey": "{}", "sig": "{}""#,
        key.public_key(),
        padded(nonce)
    )));
    assert!(!admits(&|_| signed(&key, &earlier_nonce)));
    assert!(!admits(&|nonce| signed(&other, nonce)));
    assert!(
        !admits(&|nonce| signed(&other, nonce).replace(&other.public_key(), &key.public_key()))
    );
    assert!(!admits(&|_| format!(r#""nkey": "{}""#, key.public_key())));
    assert!(!admits(&|_| with_password(&key.public_key(), "")));
}

#[test]
fn no_auth_user_stands_in_for_missing_credentials_only() {
    let hash = bcrypt::hash("pw", 4).unwrap();
    let node = node(&format!(
        "authorization {{ users: [{{user: guest, password: '{hash}', permissions: {{publish: open}}}}] }}
         no_auth_user: guest"
    ));
    let mut without_connect = Wire::open(node.addresses().client);
    assert!(!without_connect.infos[0].auth_required);
    for guest in [&mut without_connect, &mut Wire::connect(&node)] {
        assert_eq!(
            guest.exchange("PUB shut 0\r\n\r\n"),
            [r#"-ERR 'Permissions Violation for Publish to "shut"'"#]
        );
    }
    assert!(!admits(&node, &with_password("guest", "no")));
    assert!(!admits(&node, &token("any")));
}

#[test]
fn a_system_account_alone_leaves_the_global_account_open() {
    let system = "SYS { users: [{user: admin, password: pw}] }";
    let alone = node(&format!("accounts {{ {system} }}\nsystem_account: SYS"));
    let mut anonymous = Wire::connect(&alone);
    anonymous.flush();
    assert!(anonymous.infos[0].auth_required);
    assert_eq!(anonymous.infos[1].remote_account.as_deref(), Some("$G"));
    assert!(!admits(&alone, &with_password("admin", "no")));

    assert!(!admits(&node(&format!("accounts {{ {system}, A {{}} }}\nsystem_account: SYS")), ""));
}

#[test]
fn an_unfinished_connect_times_out() {
    let node = node("authorization { token: t, timeout: 0.05 }");
    for sent in ["", r#"CONNECT {"auth_token":"t""#] {
        let mut wire = Wire::open(node.addresses().client);
        wire.send(sent);
        assert_eq!(wire.until_closed(), ["-ERR 'Authentication Timeout'"]);
    }
}

#[test]
fn no_secret_reaches_the_log_even_when_tracing() {
    let mut server = Command::new(env!("CARGO_BIN_EXE_midge-server"))
        .args(["-a", "127.0.0.1", "-p", "-1", "-DVV", "--user", "ann", "--pass", "hush-configured"])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stderr.take().unwrap()).lines().map_while(Result::ok);
    let mut log = String::new();
    let address = lines.by_ref().inspect(|line| log += line).find_map(|line| {
        line.split_once("Listening for client connections on ")?.1.parse::<SocketAddr>().ok()
    });
    // The server is stopped even if this fails.
    let logins = std::panic::catch_unwind(|| {
        for sent in [
            connect_line(&with_password("ann", "hush-wrong")),
            connect_line(r#""auth_token": "hush-token", "jwt": "hush-jwt""#),
            connect_line(r#""nkey": "SUhush-seed", "sig": "hush-signature""#),
            "CONNECT {\"pass\": \"hush-malformed\r\n".into(),
            "CONNECT {\"verbose\": \"hush-mistyped\"}\r\n".into(),
            "CONECT {\"pass\": \"hush-misspelt\"}\r\n".into(),
        ] {
            let mut wire = Wire::open(address.unwrap());
            wire.send(sent);
            wire.until_closed();
        }
        Wire::open(address.unwrap())
            .exchange(connect_line(&with_password("ann", "hush-configured")));
    });
    // A clean exit writes out the whole log, which a kill would cut short.
    kill_process(Pid::from_child(&server), Signal::TERM).unwrap();
    log.extend(lines);
    server.wait().unwrap();
    assert!(logins.is_ok() && log.contains("CONNECT") && !log.contains("hush"), "{log}");
}

#[test]
fn a_client_that_publishes_and_hangs_up_behind_a_bcrypt_login_is_heard() {
    let hash = bcrypt::hash("pw", 4).unwrap();
    let node = node(&format!(
        "authorization {{ users: [{{user: ann, password: '{hash}'}}, {{user: bob, password: pw}}] }}"
    ));
    let (mut ann, mut bob) =
        (Wire::open(node.addresses().client), Wire::connect_with(&node, &login("bob")));
    bob.exchange("SUB a 1\r\n");
    ann.send(connect_line(&login("ann")) + "PUB a 0\r\n\r\n");
    ann.stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(bob.receive().unwrap(), "MSG a 1 0|");
}

#[test]
fn logins_that_are_abandoned_in_the_bcrypt_queue_are_never_judged() {
    // Far more work than any machine does before the node looks for clients that have left.
    let costly = bcrypt::hash("pw", 4).unwrap().replace("$04$", "$13$");
    let node = node(&format!("authorization {{ user: ann, password: '{costly}', timeout: 60 }}"));
    let mut guesses: Vec<_> = (0..100).map(|_| Wire::open(node.addresses().client)).collect();
    for guess in &mut guesses {
        guess.send(connect_line(&login("ann")) + "PING\r\n");
        guess.stream.shutdown(Shutdown::Write).unwrap();
    }
    let endings: Vec<_> = guesses.iter_mut().map(Wire::until_closed).collect();
    assert!(endings.iter().any(Vec::is_empty));
    assert!(endings.iter().flatten().all(|answer| answer == REFUSED));
}

/// Only a lower bound is checked, which a busy machine cannot break.
#[test]
fn a_refusal_costs_a_bcrypt_hash_whether_or_not_the_user_exists() {
    let [cheap, costly] = [4, 9].map(|cost| bcrypt::hash("pw", cost).unwrap());
    let node = node(&format!(
        "authorization {{ timeout: 30, users: [{{user: costly, password: '{costly}'}},
            {{user: cheap, password: '{cheap}'}}, {{user: plain, password: pw}}, {{user: bare}}] }}"
    ));
    for user in ["costly", "cheap", "plain", "bare", "unknown"] {
        let start = std::time::Instant::now();
        assert!(!admits(&node, &with_password(user, "wrong")));
        assert!(start.elapsed().as_millis() >= 5, "{user}");
    }
    assert!(admits(&node, &login("cheap")));
}
