//! A private network of hosts, each in a network namespace of its own. It needs no privileges.

use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use super::output;
use crate::fixture::eventually;

const INSIDE: &str = "INTEROP_PRIVATE_NETWORK";

/// Runs `test` in a new network namespace that has one bridge and no way out.
///
/// A process with threads cannot enter a user namespace, so the calling test is started again
/// under `unshare`.
pub fn in_private_network(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        ip("link add name bridge0 up type bridge");
        ip("address add 10.0.0.254/24 dev bridge0");
        return test();
    }
    let run = Command::new("unshare")
        .args(["--map-root-user", "--net"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(INSIDE, "1")
        .stderr(Stdio::inherit())
        .output();
    let report = String::from_utf8(run.unwrap().stdout).unwrap();
    assert!(report.contains("test result: ok. 1 passed"), "{report}");
}

fn ip(arguments: &str) {
    output(Command::new("ip").args(arguments.split(' ')));
}

/// A machine on the bridge of [`in_private_network`].
pub struct Host {
    pub ip: Ipv4Addr,
    /// Keeps the namespace alive until its input closes.
    holder: Child,
}

impl Host {
    pub fn new(number: u8) -> Self {
        let holder = Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn();
        let host = Self { ip: Ipv4Addr::new(10, 0, 0, number), holder: holder.unwrap() };
        let pid = host.holder.id().to_string();
        let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        eventually("a namespace", || (namespace(&pid) != namespace("self")).then_some(()));

        ip(&format!("link add name port{number} type veth peer name eth0 netns {pid}"));
        ip(&format!("link set port{number} master bridge0 up"));
        let address = format!("address add {}/24 dev eth0", host.ip);
        for arguments in [&address, "link set eth0 up", "link set lo up"] {
            output(host.command("ip").args(arguments.split(' ')));
        }
        host
    }

    /// A command that runs `program` on this host.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.holder.id().to_string()]).arg(program);
        command
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // `wait` closes the holder's input first.
        _ = self.holder.wait();
    }
}
