//! Operator mode with the official CLI and clients, in a cluster of midge and nats-server.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use nkeys::KeyPair;
use serde_json::Value;
use tempfile::TempDir;

use crate::fixture::{PATIENCE, eventually};
use crate::harness::Kind::{Midge, Nats};
use crate::harness::{Cluster, Node, await_path, go_program, interpreter, output};
use crate::mint::{Creds, body_of};

/// The keys and tokens that `nats auth` keeps: an operator, the system account's user `admin`,
/// and the account `shop` with its user `ann`.
struct Keys {
    home: TempDir,
}

impl Keys {
    fn new() -> Self {
        let keys = Self { home: tempfile::tempdir().unwrap() };
        keys.run("auth operator add acme");
        keys.run("auth user add admin SYSTEM --defaults --credential admin.creds");
        keys.run("auth account add shop --defaults");
        keys.run("auth user add ann shop --defaults --credential ann.creds");
        keys
    }

    fn nats(&self, line: &str) -> Command {
        let mut command = Command::new("nats");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.home.path()).env("XDG_DATA_HOME", self.home.path());
        command.env("NATS_TIMEOUT", "20s").current_dir(&self.home).args(line.split(' '));
        command
    }

    fn run(&self, line: &str) -> String {
        output(&mut self.nats(line))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn ann(&self) -> Creds {
        let text = fs::read_to_string(self.path("ann.creds")).unwrap();
        let line = |start| text.lines().find(|line| line.starts_with(start)).unwrap();
        Creds { key: KeyPair::from_seed(line("SU")).unwrap(), jwt: line("eyJ").into() }
    }

    /// Each node runs in a folder of its own, so the resolver's is relative.
    fn config(&self) -> String {
        let store = self.path("nats/nsc/stores/acme");
        let token = fs::read_to_string(store.join("accounts/SYSTEM/SYSTEM.jwt")).unwrap();
        format!(
            "operator: {:?}\nresolver {{ type: full, dir: jwt, interval: '200ms' }}
            resolver_preload {{ {}: {token} }}\nauthorization {{ timeout: 20 }}",
            store.join("acme.jwt"),
            body_of(&token)["sub"]
        )
    }

    /// Pushes `shop` through `node`, until all `count` nodes have confirmed it.
    fn push(&self, node: &Node, count: usize) {
        let line = format!("auth account push shop --creds admin.creds -s {}", node.client);
        eventually("a push that reaches every node", || {
            let printed = String::from_utf8(self.nats(&line).output().unwrap().stdout).unwrap();
            printed.contains(&format!("Success {count} Failed 0")).then_some(())
        });
    }
}

#[tokio::main(flavor = "current_thread")]
async fn rust_client(url: &str, creds: PathBuf) -> String {
    let options = async_nats::ConnectOptions::with_credentials_file(creds).await.unwrap();
    let client = options.connection_timeout(PATIENCE).connect(url).await.unwrap();
    let reply = client.request("$SYS.REQ.USER.INFO", "".into()).await.unwrap();
    String::from_utf8(reply.payload.into()).unwrap()
}

#[test]
fn the_official_clients_log_in_with_a_credentials_file() {
    let keys = Keys::new();
    let node = Node::alone(Midge, &keys.config());
    keys.push(&node, 1);
    let (url, creds) = (format!("nats://{}", node.client), keys.path("ann.creds"));
    let programs = [
        go_program("credentials"),
        interpreter("python3", "python/credentials.py"),
        interpreter("node", "javascript/credentials.js"),
    ];
    let replies = programs.map(|mut program| output(program.arg(&url).arg(&creds)));
    for reply in replies.iter().chain([&rust_client(&url, creds)]) {
        let data = serde_json::from_str::<Value>(reply).unwrap()["data"].take();
        assert_eq!([&data["user_name"], &data["account_name"]], ["ann", "shop"]);
    }
}

#[test]
fn nats_auth_pushes_to_a_mixed_cluster_and_revokes_a_connected_user() {
    for kinds in [[Midge, Nats, Midge], [Nats, Midge, Nats]] {
        let keys = Keys::new();
        let nodes = Cluster::start(&kinds, &keys.config()).nodes;
        keys.push(&nodes[0], 3);
        let [mut first, mut second, third] =
            [0, 1, 2].map(|n| keys.ann().try_login(nodes[n].client).unwrap());
        second.exchange("SUB news 1\r\n");
        await_path(&mut first, "news", &mut second);

        keys.run("auth user rm ann shop --revoke --force");
        keys.push(&nodes[1], 3);
        for mut client in [first, second, third] {
            assert_eq!(client.until_closed(), ["-ERR 'User Authentication Revoked'"]);
        }
    }
}
