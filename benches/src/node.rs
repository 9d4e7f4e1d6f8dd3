//! A server process on loopback, which ends when it is dropped.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};
use std::{env, iter};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpStream;

use crate::cores::Cores;

/// A server recovers its streams before it listens.
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// `given`, or else a release build of midge-server: fresh under `cargo run`, and otherwise
/// the one beside this program.
pub(crate) fn server_program(given: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = given {
        return Ok(path.to_owned());
    }
    let beside = env::current_exe()?.with_file_name("midge-server");
    let Some(cargo) = env::var_os("CARGO") else { return Ok(beside) };
    let built = Command::new(cargo).args(["build", "--release", "-p", "midge-server"]).status()?;
    ensure!(built.success(), "cannot build midge-server");
    Ok(beside.with_file_name("../release/midge-server"))
}

/// A port below the range that outgoing connections draw from, so that none takes it before
/// the server binds it, or while the server restarts.
pub(crate) fn free_port() -> Result<u16> {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(rand::random()));
    iter::repeat_with(|| 15_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 16_384)
        .take(1000)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .context("no free port")
}

/// How to start a node.
#[derive(Debug, Clone)]
pub(crate) struct Launch {
    program: PathBuf,
    flags: Vec<String>,
    log: PathBuf,
    pub(crate) port: u16,
}

impl Launch {
    /// The node will append its output to `log`.
    pub(crate) fn new(program: &Path, log: &Path) -> Result<Self> {
        let port = free_port()?;
        let (program, log) = (program.to_owned(), log.to_owned());
        let launch = Self { program, flags: Vec::new(), log, port };
        Ok(launch.flag("-a", "127.0.0.1").flag("-p", port))
    }

    pub(crate) fn flag(self, name: &str, value: impl ToString) -> Self {
        self.flags(&[name.to_owned(), value.to_string()])
    }

    pub(crate) fn flags(mut self, flags: &[String]) -> Self {
        self.flags.extend_from_slice(flags);
        self
    }

    /// Listens for routes on `port`, and dials the nodes that listen on `seeds`.
    pub(crate) fn cluster(self, port: u16, seeds: &[u16]) -> Self {
        let url = |port: &u16| format!("nats://127.0.0.1:{port}");
        let launch = self.flag("--cluster_name", "bench").flag("--cluster", url(&port));
        match seeds {
            [] => launch,
            _ => launch.flag("--routes", seeds.iter().map(url).collect::<Vec<_>>().join(",")),
        }
    }

    /// Returns once the node accepts clients.
    pub(crate) async fn start(&self, cores: Cores) -> Result<Node> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let mut command = Command::new(&self.program);
        command.args(&self.flags).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = cores.spawn_server(|| command.spawn())?;
        let child = child.with_context(|| format!("cannot run {}", self.program.display()))?;
        let mut node = Node { child, log: self.log.clone() };

        let started = Instant::now();
        while TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await.is_err() {
            node.check_alive()?;
            ensure!(started.elapsed() < START_TIMEOUT, "the server does not listen");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(node)
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    child: Child,
    log: PathBuf,
}

impl Node {
    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub(crate) fn kill(&mut self) {
        // These fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Fails, quoting the end of the log, if the process has ended.
    pub(crate) fn check_alive(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = fs::read(&self.log)?;
        let end = String::from_utf8_lossy(&log[log.len().saturating_sub(300)..]);
        bail!("the server ended with {status}; its log ends {:?}", end.trim())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}
