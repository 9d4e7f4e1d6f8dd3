//! Servers, credentials, contexts, TLS and WebSocket.

use std::fs;

use data_encoding::BASE64URL_NOPAD;
use nkeys::KeyPair;
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{ClosedPort, Midge, Mock, Server, midge};

const PASSWORD_CONFIG: &str = "authorization { user: ann, password: 's3cr/t' }";

#[test]
fn the_first_server_that_answers_is_used() {
    let (nobody, server) = (ClosedPort::new(), Server::start(""));
    let (closed, open) = (nobody.address(), &server.address);
    midge(&format!("-s {closed},nats://{open} pub a x")).run().succeeds();
    midge(&format!("pub a x -s {closed}"))
        .run()
        .fails_with(&format!("cannot connect to nats://{closed}"));

    let rtt = midge(&format!("rtt --json -s {closed},{open}")).run().ends_with_error(&closed);
    let [times] = &rtt.json_lines()[..] else { panic!("{}", rtt.text()) };
    assert_eq!(times["url"], format!("nats://{open}"));
    assert!(["min", "rtt", "max"].map(|key| times[key].as_u64().unwrap()).is_sorted());
}

#[test]
fn a_silent_or_foreign_port_is_named_as_such() {
    let (silent, foreign) = (Mock::new(), Mock::new());
    midge("rtt --timeout 1s -s").arg(silent.address()).run().fails_with("no greeting within 1s");
    let rtt = midge("rtt -s").arg(foreign.address()).spawn();
    let mut peer = foreign.accept();
    peer.say("SSH-2.0-OpenSSH\r\n");
    rtt.exit().fails_with("not the client port of a NATS server");
}

#[test]
fn a_password_may_come_from_flags_environment_or_url_and_never_prints() {
    let server = Server::start(PASSWORD_CONFIG);
    let address = &server.address;
    let outcomes = [
        server.midge("rtt --trace --user ann --password s3cr/t").run().succeeds(),
        server.midge("rtt --trace --user ann").env("NATS_PASSWORD", "s3cr/t").run().succeeds(),
        midge(&format!("rtt --trace -s ann:s3cr%2Ft@{address}")).run().succeeds(),
        midge(&format!("rtt -s ann:s3cr@{address}")).run().fails_with("refused the credentials"),
        midge(&format!("rtt -s ann:s3cr/t@{address}")).run().fails_with("%2F"),
        server.midge("rtt").run().fails_with("give --user and --password"),
        midge("rtt --help").env("NATS_PASSWORD", "s3cr/t").run().succeeds(),
    ];
    assert!(outcomes[0].stderr.contains(">>> PING\n<<< PONG\n"));
    for outcome in outcomes {
        assert!(!outcome.stderr.contains("s3cr") && !outcome.text().contains("s3cr"));
    }
}

#[test]
fn a_token_works_in_each_of_its_spellings() {
    let server = Server::start("authorization { token: t0ken }");
    assert!(!server.midge("rtt --trace --token t0ken").run().succeeds().stderr.contains("t0ken"));
    server.midge("rtt --user t0ken").run().succeeds();
    server.midge("rtt").env("NATS_TOKEN", "t0ken").run().succeeds();
    midge("rtt -s").arg(format!("t0ken@{}", server.address)).run().succeeds();
}

#[test]
fn an_nkey_signs_the_nonce() {
    let key = KeyPair::new_user();
    let server =
        Server::start(&format!("authorization {{ users: [{{nkey: {}}}] }}", key.public_key()));
    let with_seed = |seed: String| server.midge("rtt --nkey seed").file("seed", seed).run();
    with_seed(key.seed().unwrap() + "\n").succeeds();
    with_seed(KeyPair::new_user().seed().unwrap()).fails_with("refused the credentials");
    with_seed(key.public_key()).fails_with("no valid NKey user seed");
    server.midge("rtt --nkey").arg(key.seed().unwrap()).run().fails_with("not its content");
}

#[test]
fn a_creds_file_gives_its_jwt_and_a_signature() {
    let (mock, key) = (Mock::new(), KeyPair::new_user());
    let creds = format!(
        "-----BEGIN NATS USER JWT-----\r\neyJ0.e30.c2ln\r\n------END NATS USER JWT------\r\n\r\n\
         -----BEGIN USER NKEY SEED-----\r\n{}\r\n------END USER NKEY SEED------\r\n",
        key.seed().unwrap()
    );
    let _rtt = midge("rtt --creds creds -s").arg(mock.address()).file("creds", creds).spawn();
    let (_peer, connect) = mock.welcome();
    assert_eq!((&connect["jwt"], connect.get("nkey")), (&json!("eyJ0.e30.c2ln"), None));
    let signature = BASE64URL_NOPAD.decode(connect["sig"].as_str().unwrap().as_bytes()).unwrap();
    key.verify(b"challenge", &signature).unwrap();
}

#[test]
fn contexts_are_read_and_yield_to_environment_and_flags() {
    let server = Server::start(PASSWORD_CONFIG);
    let nobody = ClosedPort::new();
    let good = json!({"url": server.address, "user": "ann", "password": "s3cr/t", "token": ""});
    let saved = |line: &str, selected: &str| {
        midge(line)
            .file(".config/nats/context.txt", selected)
            .file(".config/nats/context/good.json", good.to_string())
            .file(".config/nats/context/dead.json", json!({"url": nobody.address()}).to_string())
            .file(
                ".config/nats/context/proxy.json",
                json!({"url": nobody.address(), "socks_proxy": "p"}).to_string(),
            )
    };
    saved("rtt", "good\n").run().succeeds();
    saved("rtt --context good", "dead").run().succeeds();
    saved("rtt", "dead").env("NATS_CONTEXT", "good").run().succeeds();
    saved("rtt", "good").env("NATS_URL", nobody.address()).run().fails_with(&nobody.address());
    saved("rtt -s", "good").arg(&server.address).env("NATS_URL", nobody.address()).run().succeeds();
    saved("rtt --token other", "good").run().fails_with("refused the credentials");
    saved("rtt --no-context -s", "good").arg(&server.address).run().fails_with("give --user");
    saved("rtt --context absent", "good").run().fails_with("cannot load context \"absent\"");
    saved("rtt", "proxy").run().fails_with("SOCKS proxy");
}

#[test]
fn completions_cover_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = midge("completions").arg(shell).run().succeeds();
        assert!(script.text().contains("request") && script.text().contains("headers-only"));
    }
}

/// An authority, and one certificate from it that serves both sides.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let params = |names: &[&str], common_name: &str| {
            let names: Vec<_> = names.iter().map(ToString::to_string).collect();
            let mut params = rcgen::CertificateParams::new(names).unwrap();
            params.distinguished_name.push(rcgen::DnType::CommonName, common_name);
            params
        };
        let mut authority = params(&[], "authority");
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let authority_key = rcgen::KeyPair::generate().unwrap();
        let authority = rcgen::CertifiedIssuer::self_signed(authority, authority_key).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let leaf = params(&["127.0.0.1"], "leaf").signed_by(&key, &authority).unwrap();

        let directory = tempfile::tempdir().unwrap();
        for (name, pem) in
            [("ca", authority.pem()), ("cert", leaf.pem()), ("key", key.serialize_pem())]
        {
            fs::write(directory.path().join(name), pem).unwrap();
        }
        Self(directory)
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn block(&self, extra: &str) -> String {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| self.path(name));
        format!(
            "tls {{ ca_file: '{ca}', cert_file: '{cert}', key_file: '{key}', timeout: 20\n{extra} }}"
        )
    }
}

/// Sends a message that spans many records and frames, there and back.
#[track_caller]
fn assert_carries_traffic(midge: impl Fn(&str) -> Midge) {
    let _service = midge("reply a --echo").listen();
    let body: Vec<u8> = (0..=250).cycle().take(900_000).collect();
    assert!(midge("request a -rn").run_with_input(&body).succeeds().stdout == body);
}

#[test]
fn tls_is_used_when_required_and_the_server_is_verified() {
    let certificates = Certificates::new();
    let server = Server::start(&certificates.block(""));
    assert_carries_traffic(|line| server.midge(line).env("NATS_CA", certificates.path("ca")));
    server.midge("rtt").run().fails_with("TLS handshake failed: invalid peer certificate");
    let by_other_name = server.address.replace("127.0.0.1", "localhost");
    let rtt = midge("rtt --tlsca").arg(certificates.path("ca")).arg("-s").arg(by_other_name);
    rtt.run().fails_with("not valid for name");
    server.midge("rtt --tlsca empty").file("empty", "").run().fails_with("no PEM certificate");
}

#[test]
fn tls_is_never_given_up_silently() {
    let server = Server::start("");
    midge("rtt -s").arg(format!("tls://{}", server.address)).run().fails_with("does not offer TLS");
    server.midge("rtt --tlsca ca").run().fails_with("does not offer TLS");
}

#[test]
fn client_certificates_and_handshake_first_work() {
    let certificates = Certificates::new();
    let with_identity = |midge: Midge| {
        let files = [("--tlsca", "ca"), ("--tlscert", "cert"), ("--tlskey", "key")];
        files.iter().fold(midge, |midge, (flag, name)| midge.arg(flag).arg(certificates.path(name)))
    };
    let server = Server::start(&certificates.block("verify: true"));
    with_identity(server.midge("rtt")).run().succeeds();
    server.midge("rtt --tlsca").arg(certificates.path("ca")).run().fails_with("give --tlscert");

    let server = Server::start(&certificates.block("verify: true, handshake_first: true"));
    with_identity(server.midge("rtt --tlsfirst")).run().succeeds();
    with_identity(server.midge("rtt --timeout 1s")).run().fails_with("--tlsfirst");
}

#[test]
fn websockets_carry_traffic_with_and_without_tls() {
    let start =
        |tls: &str| Server::start(&format!("websocket {{ listen: \"127.0.0.1:-1\"\n{tls} }}"));
    let plain = start("no_tls: true");
    assert_carries_traffic(|line| {
        midge(line).env("NATS_URL", format!("ws://{}", plain.websocket()))
    });

    let certificates = Certificates::new();
    let secure = start(&certificates.block(""));
    let url = format!("wss://{}/any/path", secure.websocket());
    assert_carries_traffic(|line| {
        midge(line).env("NATS_URL", &url).env("NATS_CA", certificates.path("ca"))
    });
}
