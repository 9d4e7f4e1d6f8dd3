//! TLS on the client port and on routes: when the handshake comes, whom it admits, what it carries.

use std::io::{Read, Write};
use std::net::TcpListener;

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::HEXLOWER;
use midge_server::Node;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair, PublicKeyData,
    SanType, date_time_ymd,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::version::{TLS12, TLS13};
use rustls::{CipherSuite, NamedGroup, ServerConfig, ServerConnection};

use crate::auth::{NOTHING, REFUSED, login};
use crate::certificates::{Authority, Holder, TlsClient, TlsSocket, dial, named};
use crate::fixture::{Wire, connect_line, eventually, node, options};

/// Reads the plain INFO and starts TLS.
pub fn upgrade(node: &Node, client: &TlsClient<'_>) -> Wire<TlsSocket> {
    Wire::over(client.wrap(Wire::open(node.addresses().client).stream))
}

/// The answer to CONNECT and PING; `None` if the handshake fails.
pub fn answer(node: &Node, client: &TlsClient<'_>, fields: &str) -> Option<String> {
    let mut wire = upgrade(node, client);
    wire.stream.write_all((connect_line(fields) + "PING\r\n").as_bytes()).ok()?;
    wire.receive()
}

pub fn admits(node: &Node, client: &TlsClient<'_>) -> bool {
    answer(node, client, "").is_some_and(|answer| answer == "PONG")
}

#[test]
fn small_and_large_messages_cross_both_versions_whole_and_in_order() {
    let authority = Authority::new();
    let node = node(&authority.block(""));
    assert!(Wire::open(node.addresses().client).infos[0].tls_required);
    // More than the sockets hold, so that the node has to wait in mid-record.
    let sizes = (0..2000).chain([1 << 20; 12]);
    let payloads: Vec<_> =
        sizes.enumerate().map(|(n, size)| (n % 10).to_string().repeat(size)).collect();
    for version in [&TLS12, &TLS13] {
        let mut wire = upgrade(&node, &TlsClient { versions: vec![version], ..authority.client() });
        assert_eq!(wire.exchange(connect_line("") + "SUB a 1\r\n"), NOTHING);
        payloads.iter().for_each(|payload| wire.publish("a", payload));
        let expected =
            payloads.iter().map(|payload| format!("MSG a 1 {}|{payload}", payload.len()));
        assert!(wire.flush().into_iter().eq(expected));
    }
}

#[test]
fn publishes_before_an_abrupt_close_are_delivered() {
    let authority = Authority::new();
    let node = node(&authority.block(""));
    let [mut subscriber, mut publisher] = [(); 2].map(|()| upgrade(&node, &authority.client()));
    subscriber.exchange(connect_line("") + "SUB a 1\r\n");
    publisher.exchange(connect_line(r#""protocol": 0"#));
    publisher.send("PUB a 4\r\nlast\r\n");
    drop(publisher);
    assert_eq!(subscriber.receive().unwrap(), "MSG a 1 4|last");
}

#[test]
fn plain_text_and_silence_are_closed_without_an_answer() {
    let node = node(&Authority::new().block("timeout: 0.05"));
    for sent in ["CONNECT {}\r\nPING\r\n", ""] {
        let mut socket = Wire::open(node.addresses().client).stream;
        socket.write_all(sent.as_bytes()).unwrap();
        let mut said = Vec::new();
        let ending = std::io::copy(&mut socket, &mut said).err().map(|error| error.kind());
        assert_ne!(ending, Some(std::io::ErrorKind::WouldBlock));
        assert!(said.len() <= 7, "more than a TLS alert: {said:?}");
    }
}

#[test]
fn allow_non_tls_serves_both_kinds() {
    let authority = Authority::new();
    let node = node(&(authority.block("") + "allow_non_tls: true"));
    let plain = Wire::connect(&node);
    assert!(plain.infos[0].tls_available && !plain.infos[0].tls_required);
    assert!(admits(&node, &authority.client()));
}

#[test]
fn handshake_first_sends_info_inside_tls() {
    let authority = Authority::new();
    for setting in ["true", "'20s'"] {
        let node = node(&authority.block(&format!("handshake_first: {setting}")));
        let mut wire = Wire::over(authority.client().wrap(dial(node.addresses().client)));
        assert_eq!(wire.exchange(connect_line("")), NOTHING);
        assert!(wire.infos[0].tls_required);
    }
}

#[test]
fn handshake_first_with_a_fallback_also_serves_a_client_that_waits_for_info() {
    let authority = Authority::new();
    assert!(admits(&node(&authority.block("handshake_first: auto")), &authority.client()));
}

#[test]
fn verify_admits_only_the_holder_of_a_current_certificate_from_the_authority() {
    let (authority, foreign) = (Authority::new(), Authority::new());
    let node = node(&authority.block("verify: true"));
    assert!(Wire::open(node.addresses().client).infos[0].tls_verify);
    let (current, mut expired, mut for_servers) =
        (named("ann", &[]), named("ann", &[]), named("ann", &[]));
    expired.not_after = date_time_ymd(2001, 1, 1);
    for_servers.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let stolen = |holder| Holder { key: KeyPair::generate().unwrap(), ..holder };

    let good = [authority.issue(&current), authority.issue_version1(&current), authority.itself()];
    let bad = [
        foreign.issue(&current),
        foreign.issue_version1(&current),
        foreign.itself(),
        authority.issue(&expired),
        authority.issue_version1(&expired),
        authority.issue(&for_servers),
        stolen(authority.issue(&current)),
        stolen(authority.issue_version1(&current)),
        stolen(authority.itself()),
    ];
    for version in [&TLS12, &TLS13] {
        let client = || TlsClient { versions: vec![version], ..authority.client() };
        assert_eq!(answer(&node, &client(), ""), None);
        assert_eq!(
            good.each_ref().map(|holder| admits(&node, &client().showing(holder))),
            [true; 3]
        );
        assert_eq!(
            bad.each_ref().map(|holder| admits(&node, &client().showing(holder))),
            [false; 9]
        );
    }
}

#[test]
fn verify_still_wants_the_configured_credentials() {
    let authority = Authority::new();
    let node =
        node(&(authority.block("verify: true") + "authorization { user: ann, password: pw }"));
    let holder = authority.issue(&named("ann", &["ann"]));
    let client = authority.client().showing(&holder);
    assert_eq!(answer(&node, &client, "").unwrap(), REFUSED);
    assert_eq!(answer(&node, &client, &login("ann")).unwrap(), "PONG");
}

#[test]
fn verify_and_map_takes_the_user_from_the_certificate_alone() {
    let authority = Authority::new();
    let accounts = r#"accounts {
        MAIL { users: [{user: "ann@example.test"}] }, DNS { users: [{user: "host.test"}] }
        URI { users: [{user: "spiffe://test/ann"}] }, SUBJECT { users: [{user: "CN=carol,O=Acme"}] }
    }"#;
    let node = node(&(authority.block("verify_and_map: true") + accounts));
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Acme");
    params.distinguished_name.push(DnType::CommonName, "carol");
    params.subject_alt_names = vec![
        SanType::URI("spiffe://test/ann".try_into().unwrap()),
        SanType::DnsName("host.test".try_into().unwrap()),
        SanType::Rfc822Name("ann@example.test".try_into().unwrap()),
    ];
    for account in ["MAIL", "DNS", "URI", "SUBJECT"] {
        let mut wire = upgrade(&node, &authority.client().showing(&authority.issue(&params)));
        wire.exchange(connect_line(&login("host.test")));
        wire.flush();
        assert_eq!(wire.infos[0].remote_account.as_deref(), Some(account));
        params.subject_alt_names.pop();
    }
    let unlisted = authority.issue(&named("carol,O=Acme", &[]));
    assert_eq!(
        answer(&node, &authority.client().showing(&unlisted), r#""user": "host.test""#).unwrap(),
        REFUSED
    );
}

#[test]
fn pinned_certs_admit_only_the_listed_keys() {
    let authority = Authority::new();
    let [pinned, other] = [(); 2].map(|()| authority.issue(&named("ann", &[])));
    let pin = HEXLOWER.encode(digest(&SHA256, &pinned.key.subject_public_key_info()).as_ref());
    let node = node(&authority.block(&format!("verify: true, pinned_certs: ['{pin}']")));
    assert!(admits(&node, &authority.client().showing(&pinned)));
    assert_eq!(answer(&node, &authority.client().showing(&other), ""), None);
}

#[test]
fn the_version_suite_and_curve_are_the_configured_ones() {
    let authority = Authority::new();
    let old_client = TlsClient { versions: vec![&TLS12], ..authority.client() };
    let modern = node(&authority.block("min_version: '1.3'"));
    assert!(admits(&modern, &authority.client()) && !admits(&modern, &old_client));

    let narrow = node(&authority.block(
        "cipher_suites: [TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305], curve_preferences: [CurveP256]",
    ));
    let mut wire = upgrade(&narrow, &old_client);
    wire.exchange(connect_line(""));
    let session = &wire.stream.conn;
    assert_eq!(
        session.negotiated_cipher_suite().unwrap().suite(),
        CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
    );
    assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), NamedGroup::secp256r1);
}

#[test]
fn each_name_is_served_with_its_own_certificate() {
    let authority = Authority::new();
    let [first, second] = [["127.0.0.1"], ["second.test"]]
        .map(|hosts| authority.files(&authority.issue(&named("node", &hosts))));
    let node = node(&format!("tls {{ certs: [{{ {first} }}, {{ {second} }}] }}"));
    for host in ["127.0.0.1", "second.test"] {
        assert!(admits(&node, &TlsClient { host, ..authority.client() }), "{host}");
    }
}

/// A node with a route listener, which dials `host` at the route port of `seed`.
pub fn member(tls: &str, seed: Option<(&str, &Node)>) -> Node {
    let route = seed.map(|(host, seed)| {
        format!("'nats://{host}:{}'", seed.addresses().cluster.unwrap().port())
    });
    node(&format!(
        "cluster {{ name: c, listen: '127.0.0.1:-1', routes: [{}]\n{tls} }}",
        route.unwrap_or_default()
    ))
}

/// Whether the route port greets this client.
pub fn greets(node: &Node, client: &TlsClient<'_>) -> bool {
    client.wrap(dial(node.addresses().cluster.unwrap())).read_exact(&mut [0; 4]).is_ok()
}

pub fn await_route(from: &Node, to: &Node) {
    let (mut publisher, mut subscriber) = (Wire::connect(from), Wire::subscribe(to, "a 1"));
    eventually("a message crosses the route", || {
        publisher.exchange("PUB a 0\r\n\r\n");
        subscriber.flush().pop()
    });
}

#[test]
fn a_route_port_wants_a_certificate_even_without_verify() {
    let (authority, foreign) = (Authority::new(), Authority::new());
    let node = member(&authority.block(""), None);
    assert!(greets(&node, &authority.client().showing(&authority.issue(&named("peer", &[])))));
    assert!(!greets(&node, &authority.client().showing(&foreign.issue(&named("peer", &[])))));
    assert!(!greets(&node, &authority.client()));
}

#[test]
fn checking_known_urls_admits_only_peers_named_in_routes() {
    let authority = Authority::new();
    let other = member(&authority.block(""), None);
    let node = member(
        &authority.block("verify_cert_and_check_known_urls: true"),
        Some(("127.0.0.1", &other)),
    );
    let [known, unknown] =
        [["127.0.0.1"], ["other.test"]].map(|hosts| authority.issue(&named("peer", &hosts)));
    assert!(greets(&node, &authority.client().showing(&known)));
    assert!(!greets(&node, &authority.client().showing(&unknown)));
}

#[test]
fn nodes_may_share_one_self_signed_certificate() {
    let authority = Authority::new();
    let tls = authority.block_for(&authority.itself(), "");
    let seed = member(&tls, None);
    await_route(&member(&tls, Some(("127.0.0.1", &seed))), &seed);
}

#[test]
fn a_dialled_peer_must_have_the_dialled_name_unless_insecure() {
    let authority = Authority::new();
    let misnamed = authority.block_for(&authority.issue(&named("node", &["other.test"])), "");
    let seed = member(&misnamed, None);
    await_route(&member(&authority.block("insecure: true"), Some(("127.0.0.1", &seed))), &seed);

    // The same certificate on a listener that can report how the node's handshake ends.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let _node = node(&format!(
        "cluster {{ listen: '127.0.0.1:-1', routes: ['nats://{}']\n{} }}",
        listener.local_addr().unwrap(),
        authority.block("")
    ));
    let identity = options(&misnamed).tls.unwrap().identities.remove(0);
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(identity.chain, identity.key.clone_key());
    let mut session = ServerConnection::new(config.unwrap().into()).unwrap();
    assert!(session.complete_io(&mut listener.accept().unwrap().0).is_err());
}
