//! The pid file and the ports file, through which scripts find the running server.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fs, process};

use midge_server::Addresses;
use midge_server::config::{Address, Options};
use tracing::error;

use super::program::program_name;

/// Writes the pid file, if there is to be one. It stays after the process has ended.
pub fn write_pid(options: &Options) -> Result<(), String> {
    let Some(path) = &options.pid_file else { return Ok(()) };
    fs::write(path, process::id().to_string())
        .map_err(|error| format!("Cannot write the pid file {}: {error}", path.display()))
}

/// Writes the pid file ahead of `start`, so that it is there when the server is ready.
pub fn with_pid_file<T, E: ToString>(
    options: &Options,
    start: impl FnOnce() -> Result<T, E>,
) -> Result<T, String> {
    let path = options.pid_file.as_ref().filter(|path| path.is_file());
    let previous = path.and_then(|path| Some((path, fs::read(path).ok()?)));
    write_pid(options)?;
    start().map_err(|error| {
        // A start usually fails because a server is running already. Give its pid file back.
        if let Some((path, pid)) = previous {
            let _ = fs::write(path, pid);
        }
        error.to_string()
    })
}

/// The file that lists the listeners' URLs. Dropping this removes it.
pub struct PortsFile(PathBuf);

impl PortsFile {
    /// Writes the file, if there is to be one. A failure is logged, and the server runs on.
    pub fn write(options: &Options, bound: &Addresses) -> Option<Self> {
        let name = format!("{}_{}.ports", program_name(), process::id());
        let path = options.ports_file_dir.as_ref()?.join(name);
        // Launchers read the file the moment it appears, so it must appear whole.
        let unfinished = path.with_extension("tmp");
        let content = serde_json::json!(listeners(options, bound)).to_string();
        let written = fs::write(&unfinished, content).and_then(|()| fs::rename(&unfinished, &path));
        written
            .map_err(|error| error!("Cannot write the ports file {}: {error}", path.display()))
            .ok()?;
        Some(Self(path))
    }
}

impl Drop for PortsFile {
    fn drop(&mut self) {
        // The file may have been removed already.
        let _ = fs::remove_file(&self.0);
    }
}

fn listeners(options: &Options, bound: &Addresses) -> BTreeMap<&'static str, Vec<String>> {
    let nats = |tls: bool| if tls { "tls" } else { "nats" };
    let client = options.listen();
    let configured = [
        Some((nats(options.tls.is_some()), &client)),
        options.cluster.as_ref().map(|cluster| (nats(cluster.tls.is_some()), &cluster.listen)),
        options
            .monitor
            .as_ref()
            .map(|monitor| (if monitor.https { "https" } else { "http" }, &monitor.listen)),
        options
            .websocket
            .as_ref()
            .map(|ws| (if ws.tls.is_some() { "wss" } else { "ws" }, &ws.listen)),
    ];
    let bound = [
        ("nats", Some(bound.client)),
        ("cluster", bound.cluster),
        ("monitoring", bound.monitor),
        ("websocket", bound.websocket),
    ];
    let listeners = configured.into_iter().zip(bound).filter_map(|(configured, (name, bound))| {
        let ((scheme, listen), bound) = configured.zip(bound)?;
        let url = |host| format!("{scheme}://{}", Address::new(host, bound.port()));
        Some((name, hosts(&listen.host, bound).into_iter().map(url).collect()))
    });
    listeners.collect()
}

/// The host as configured or, for a wildcard, the machine's addresses with IPv4 loopback first.
fn hosts(configured: &str, bound: SocketAddr) -> Vec<String> {
    if !bound.ip().is_unspecified() {
        return vec![configured.into()];
    }
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let mut ips: Vec<_> = interfaces
        .filter(|interface| !interface.is_link_local())
        .map(|interface| interface.ip())
        .collect();
    ips.retain(|ip| ip.is_ipv4() || bound.is_ipv6());
    ips.sort_by_key(|ip| (ip.is_ipv6(), !ip.is_loopback()));
    ips.iter().map(ToString::to_string).collect()
}
