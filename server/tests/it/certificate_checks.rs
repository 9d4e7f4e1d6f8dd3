//! Whom certificates admit on each listener, their expiry, and what the operator is told.
//! The rules for chains have their tests in `midge-tls`.

use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

use midge_server::config::Options;
use rcgen::{BasicConstraints, CertificateParams, DnType, DnValue, IsCa, date_time_ymd};
use rustls::{ClientConnection, StreamOwned};

use crate::binary::Server;
use crate::certificates::{Authority, dial, named};
use crate::fixture::{Wire, connect_line, eventually, node, options};
use crate::monitor::{HTTP, get, get_text};
use crate::reload::Reloadable;
use crate::tls::{admits, await_route, greets, member};

fn until(year: i32) -> CertificateParams {
    let mut params = named("node", &["127.0.0.1"]);
    params.not_after = date_time_ymd(year, 1, 1);
    params
}

/// The three places for a `tls` block.
fn listeners([client, cluster, websocket]: [&str; 3]) -> String {
    format!(
        "{client} cluster {{ listen: '127.0.0.1:-1'\n{cluster} }}
         websocket {{ listen: '127.0.0.1:-1'\n{websocket} }}\n"
    )
}

#[test]
fn every_listener_applies_the_same_rules() {
    let (authority, guest) = (Authority::new(), Authority::from(named("guest", &[])));
    let mut marked = named("app", &[]);
    marked.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let mut lapsed = marked.clone();
    lapsed.not_after = date_time_ymd(2001, 1, 1);
    let lapsed = Authority::from(lapsed);
    let plain = named("admin", &[]);
    for (trusted, holder, is_admitted) in [
        (&authority, authority.issue(&marked), true),
        (&authority, authority.issue_version1(&plain), true),
        (&guest, guest.itself(), true),
        (&guest, guest.issue(&plain), false),
        (&lapsed, lapsed.issue(&plain), false),
    ] {
        let files = authority.files(&authority.issue(&until(4000)));
        let tls = format!("tls {{ {files}, verify: true, ca_file: '{}' }}\n", trusted.ca_file());
        let (node, client) = (node(&listeners([&tls; 3])), authority.client().showing(&holder));
        let mut websocket = client.wrap(dial(node.addresses().websocket.unwrap()));
        let answers = websocket.write_all(b"GET / HTTP/1.1\r\n\r\n").is_ok()
            && websocket.read_exact(&mut [0; 4]).is_ok();
        assert_eq!([admits(&node, &client), greets(&node, &client), answers], [is_admitted; 3]);
    }
}

#[test]
fn an_optional_certificate_may_be_absent_but_not_invalid() {
    let (authority, foreign) = (Authority::new(), Authority::new());
    let tls = authority.block("verify: optional");
    let node = node(&listeners([&tls; 3]));
    assert!(!Wire::open(node.addresses().client).infos[0].tls_verify);
    let [good, bad] = [&authority, &foreign].map(|issuer| issuer.issue(&named("ann", &[])));
    assert!(
        admits(&node, &authority.client()) && admits(&node, &authority.client().showing(&good))
    );
    assert!(!admits(&node, &authority.client().showing(&bad)));
    assert!(!greets(&node, &authority.client()));

    let mapped = authority.block("verify: optional, verify_and_map: true");
    assert!(Options::from_config_text(&mapped).unwrap_err().to_string().contains("contradicts"));
}

#[test]
fn subjects_in_older_encodings_are_mapped() {
    let authority = Authority::new();
    let users = "authorization { users: [{user: 'CN=Zoë'}, {user: 'CN=Zoe'}] }";
    let node = node(&(authority.block("verify_and_map: true") + users));
    let names = [
        DnValue::BmpString("Zoë".try_into().unwrap()),
        DnValue::TeletexString("Zoe".try_into().unwrap()),
    ];
    for name in names {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        assert!(admits(&node, &authority.client().showing(&authority.issue(&params))));
    }
}

#[test]
fn a_session_cannot_be_resumed_once_its_certificate_has_expired() {
    let authority = Authority::new();
    let node = node(&authority.block("verify: true"));
    let logs_in = |config| {
        let session = ClientConnection::new(config, "127.0.0.1".try_into().unwrap()).unwrap();
        let socket = Wire::open(node.addresses().client).stream;
        let mut wire = Wire::over(StreamOwned::new(session, socket));
        wire.stream.write_all((connect_line("") + "PING\r\n").as_bytes()).is_ok()
            && wire.receive().is_some()
    };
    let config = eventually("a login with a short-lived certificate", || {
        let mut params = named("ann", &[]);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        params.not_after = date_time_ymd(1970, 1, 1) + now + Duration::from_secs(2);
        let config = authority.client().showing(&authority.issue(&params)).config();
        logs_in(config.clone()).then_some(config)
    });
    eventually("a refusal", || (!logs_in(config.clone())).then_some(()));
}

#[test]
fn discovered_peers_may_have_their_own_certificates_or_share_one() {
    let authority = Authority::new();
    for hosts in [["127.0.0.1"], ["localhost"]] {
        let tls = |hosts| authority.block_for(&authority.issue(&named("node", hosts)), "");
        let seed = member(&tls(&["localhost"]), None);
        let [one, other] = [(); 2].map(|()| {
            let node = member(&tls(&hosts), Some(("localhost", &seed)));
            await_route(&node, &seed);
            node
        });
        await_route(&one, &other);
    }
}

#[test]
fn each_listeners_expiry_is_in_varz_and_the_metrics() {
    let authority = Authority::new();
    let blocks =
        [3001, 3002, 3003].map(|year| authority.block_for(&authority.issue(&until(year)), ""));
    let node = node(&(listeners(blocks.each_ref().map(String::as_str)) + HTTP));
    let (varz, metrics) = (get(&node, "/varz"), get_text(&node, "/metrics"));
    for (listener, block, year) in [
        ("client", &varz, 3001),
        ("cluster", &varz["cluster"], 3002),
        ("websocket", &varz["websocket"], 3003),
    ] {
        assert_eq!(block["tls_cert_not_after"], format!("{year}-01-01T00:00:00Z"));
        let seconds = date_time_ymd(year, 1, 1).unix_timestamp();
        let sample =
            format!("certificate_expiry_time_seconds{{listener=\"{listener}\"}} {seconds}");
        assert!(metrics.contains(&sample), "{metrics}");
    }
    assert!(get(&crate::fixture::node(HTTP), "/varz").get("tls_cert_not_after").is_none());
}

#[test]
fn an_expired_certificate_fails_a_check_and_a_reload() {
    let authority = Authority::new();
    let [good, old] =
        [4000, 2001].map(|year| authority.block_for(&authority.issue(&until(year)), ""));
    let running = Reloadable::start(&listeners([&good; 3]));
    for (index, listener) in ["client", "cluster", "websocket"].into_iter().enumerate() {
        let config = listeners(std::array::from_fn(|at| if at == index { &*old } else { &*good }));
        let checked = midge_server::check(&options(&config)).unwrap_err().to_string();
        for error in [checked, running.try_reload(&config).unwrap_err().to_string()] {
            assert!(error.contains(listener) && error.contains("expired on 2001-01-01"), "{error}");
        }
    }
    assert!(admits(&running.node, &authority.client()));
}

#[test]
fn the_log_names_a_refused_certificate_and_stays_quiet_about_probes() {
    let authority = Authority::new();
    let tls = authority.block("verify: true, handshake_first: true, timeout: 30");
    let server = Server::start(&listeners([&tls; 3]), &["-l", "log", "-D"], &[]);
    let ports = server.ports();
    let expired = authority.issue(&until(2001));
    for listener in ["nats", "cluster", "websocket"] {
        let url = ports[listener][0].as_str().unwrap();
        let address = url.split_once("://").unwrap().1.parse().unwrap();
        for _ in 0..10 {
            drop(dial(address));
            dial(address).write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
            let mut refused = authority.client().showing(&expired).wrap(dial(address));
            let alert = refused.read_exact(&mut [0]).unwrap_err().to_string();
            assert!(alert.contains("CertificateExpired"), "{alert}");
        }
    }
    let log = eventually("every failure is logged, if only for debugging", || {
        Some(server.logged("")).filter(|log| log.matches("TLS handshake error").count() == 90)
    });
    let is_warning = |line: &&str| line.contains("[WRN]") && line.contains("TLS handshake");
    let (refusals, noise): (Vec<_>, Vec<_>) =
        log.lines().filter(is_warning).partition(|line| line.contains(r#"certificate "CN=node""#));
    assert_eq!((refusals.len(), noise.len()), (3, 3), "{log}");
    assert!(refusals.iter().all(|line| line.ends_with("it expired on 2001-01-01T00:00:00Z")));
}
