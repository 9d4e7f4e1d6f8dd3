use std::fs;
use std::time::Duration;

use midge_server::config::{Address, AllowResponses, HandshakeFirst, Options, Source, TlsVersion};

use super::{assert_refused, issue, options, refusal};

#[test]
fn an_empty_file_gives_the_defaults() {
    let read = Options { config_digest: None, warnings: Vec::new(), ..options("") };
    assert_eq!(read, Options::default());
}

#[test]
fn addresses_are_read_in_every_form() {
    for (text, host, port) in [
        ("listen: 10.0.0.1:5", "10.0.0.1", 5),
        ("listen: localhost:-1", "localhost", 0),
        ("listen: \"[::1]:5\"", "::1", 5),
        ("host: \"::\", listen: :5", "::", 5),
        ("net: \"[::1]\", listen: 5", "::1", 5),
        ("port: 0", "127.0.0.1", 4222),
    ] {
        assert_eq!(options(text).listen(), Address::new(host, port), "{text}");
    }
    assert_refused(&[
        ("port: 70000", "65535"),
        ("listen: localhost", "host:port"),
        ("host: a:1", "without a port"),
    ]);
}

#[test]
fn routes_keep_their_credentials_and_default_their_port() {
    let text = "cluster { listen: 127.0.0.1:1, routes: [\n nats-route://a:p%40ss@one:7/\n \"nats://[::1]\", two:8, nats://:5, \"nats://b:x,y@three:9\" ] }";
    let routes = options(text).cluster.unwrap().routes;
    let addresses: Vec<_> = routes.iter().map(|route| route.address.to_string()).collect();
    assert_eq!(addresses, ["one:7", "[::1]:6222", "two:8", "127.0.0.1:5", "three:9"]);
    let passwords: Vec<_> =
        routes.iter().map(|route| Some(route.credentials.as_ref()?.password.expose())).collect();
    assert_eq!(passwords, [Some("p@ss"), None, None, None, Some("x,y")]);
}

#[test]
fn default_permissions_go_whole_to_users_without_their_own() {
    let users = options(
        r#"authorization {
             default_permissions { publish: a, allow_responses: { max: -1, ttl: 5s } }
             users: [{ user: plain }, { user: own, permissions: { sub: { allow: ["b q.*"], deny: c } }, clients: [websocket, MQTT] }]
           }
           accounts { A { users: [{ user: other }] } }"#,
    )
    .authorization
    .users;
    let (plain, own) =
        (users[0].permissions.as_ref().unwrap(), users[1].permissions.as_ref().unwrap());
    assert_eq!(plain.publish.allow[0].subject.to_string(), "a");
    assert_eq!(
        plain.responses,
        Some(AllowResponses { max: None, expires: Some(Duration::from_secs(5)) })
    );
    assert!(own.publish.allow.is_empty() && own.responses.is_none());
    assert_eq!(own.subscribe.allow[0].queue.as_ref().unwrap().to_string(), "q.*");
    assert!(users[1].connection_types.websocket && !users[1].connection_types.standard);
    assert_eq!((users[2].account.as_str(), &users[2].permissions), ("A", &None));
}

#[test]
fn anonymous_clients_get_in_only_beside_a_lone_system_account() {
    let admits = |rest: &str| {
        options(&format!("system_account: S\naccounts {{ S {{ users: [{{ user: s }}] }}\n{rest}"))
            .authorization
            .allow_anonymous
    };
    assert!(admits("}"));
    assert!(
        !admits("A {} }")
            && !admits("}\nauthorization {}")
            && !admits("}\nno_auth_user: s")
            && !admits("}\nno_sys_acc: true")
    );
}

#[test]
fn what_could_not_start_or_would_mislead_is_refused() {
    assert_refused(&[
        ("lame_duck_grace_period: 3m", "not below lame_duck_duration"),
        ("lame_duck_duration: 20s", "at least 30s"),
        ("system_account: S", "not declared"),
        ("system_account: \"$G\"", "not declared"),
        ("no_auth_user: ghost", "in no list of users"),
        ("websocket { port: 1 }", "no_tls"),
        ("http: 1, https: 2", "HTTP or HTTPS"),
        ("https: 2", "needs the `tls` block"),
        ("port: 5, http_port: 5", "another listener has port 5"),
        ("max_total_pending: 1k", "above max_total_pending"),
        ("server_name: \"a b\"", "without spaces"),
        ("log_file: /no/such/folder/log", "no folder"),
        ("authorization { password: p }", "no user"),
        (
            "authorization { token: t }, accounts { A { users: [{ user: a }] } }",
            "only one of those",
        ),
        (
            "authorization { users: [{ user: a }] }, accounts { A { users: [{ user: a }] } }",
            "listed twice",
        ),
        (
            "authorization { users: [{ user: a, permissions: { publish: [] } }] }",
            "empty allow list",
        ),
        (
            "authorization { users: [{ user: a, permissions: { publish: \"a q\" } }] }",
            "only `subscribe`",
        ),
        ("cluster { port: 1, authorization { token: t } }", "not a token"),
        (
            "websocket { port: 80, no_tls: true, headers { Upgrade: x } }",
            "belongs to the handshake",
        ),
        ("websocket { allowed_origins: [\"https://*.a.com\"] }", "no wildcards"),
    ]);
}

#[test]
fn a_missing_feature_is_named_unless_nothing_is_asked_of_it() {
    options("jetstream: disabled, leafnodes {}, ocsp: false, proxy_protocol: no, store_dir: x");
    options("jetstream { enabled: false, max_mem: 1G }, accounts { A { jetstream: enabled } }");
    assert_refused(&[
        ("mqtt { port: 1883 }", "start with --ignore_unsupported"),
        ("proxies { trusted: [x] }", "cannot be ignored"),
    ]);
}

#[test]
fn tls_files_are_read_and_checked_at_once() {
    let folder = tempfile::tempdir().unwrap();
    issue(folder.path(), "a");
    issue(folder.path(), "b");
    let block = |cert: &str, key: &str, rest: &str| {
        let path = folder.path().display();
        format!("tls {{ cert_file: '{path}/{cert}.pem', key_file: '{path}/{key}.pem', {rest} }}")
    };
    let read = options(&block(
        "a",
        "a-key",
        "timeout: 0.5, first: auto, cipher_suites: [TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305]",
    ));
    assert_eq!(read.authorization.timeout, Duration::from_millis(1500));
    let tls = read.tls.unwrap();
    assert_eq!(tls.handshake_first, HandshakeFirst::Fallback(Duration::from_millis(50)));
    assert_eq!(
        tls.cipher_suites,
        [rustls::CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256]
    );
    let only_new = options(&block("a", "a-key", "cipher_suites: [TLS_AES_128_GCM_SHA256]"));
    assert_eq!(only_new.tls.unwrap().min_version, TlsVersion::V1_3);

    assert!(refusal(&block("a", "b-key", "")).contains("does not belong to the certificate"));
    assert!(
        refusal(&block("a", "a", "")).contains("key_file: expected a file with a PEM private key")
    );
    assert!(refusal(&block("c", "a-key", "")).contains("cert_file: cannot read"));
    assert!(
        refusal(&block("a", "a-key", "verify_and_map: true")).contains("needs a list of users")
    );
}

pub fn reload(before: &str, after: &str) -> Result<Options, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let source = Source::file(file.path());
    fs::write(&file, before).unwrap();
    let running = source.load().unwrap();
    fs::write(&file, after).unwrap();
    source.reload(&running).map_err(|error| error.to_string())
}

#[test]
fn a_reload_names_the_key_that_needs_a_restart() {
    let reloaded = reload(
        "ping_max: 9, cluster { port: 1 }",
        "max_payload: 5, cluster { port: 1, routes: [localhost:2] }",
    )
    .unwrap();
    assert_eq!((reloaded.ping_max, reloaded.max_payload), (2, 5));
    for (after, key) in [
        ("port: 2, cluster { port: 1 }", "`port` at the top level"),
        ("max_pending: 2MB, cluster { port: 1 }", "`max_pending`"),
        ("cluster { port: 2 }", "`port` in `cluster`"),
        ("cluster { port: 1 }, ws { port: 2, no_tls: true }", "`websocket`"),
    ] {
        let refusal = reload("cluster { port: 1 }", after).unwrap_err();
        assert!(refusal.contains(key), "{refusal}");
    }
}

#[test]
fn the_keys_that_imply_a_trace_do_so_in_any_order() {
    for text in ["trace_headers: true, trace: false", "trace: false, trace_verbose: true"] {
        assert!(options(text).logging.trace, "{text}");
    }
}

#[test]
fn options_that_a_program_sets_are_checked_like_a_files() {
    let mut options = options("http_port: 8222, websocket { port: 80, no_tls: true }");
    options.monitor.as_mut().unwrap().base_path = "nats".into();
    assert!(options.validate().is_err());
    options.monitor = None;
    options.websocket.as_mut().unwrap().headers = vec![("A".into(), "b\r\nC: d".into())];
    assert!(options.validate().is_err());
}

#[test]
fn a_setting_without_the_effect_that_it_suggests_gets_a_warning() {
    assert!(
        options("accounts { \"a.b\" {} }").warnings.iter().any(|it| it.contains("each node alone"))
    );
}
