//! A server on free loopback ports: embedded, or the program in `NATS_SERVER_BIN`.

use std::ffi::OsStr;
use std::fs;
use std::process::{Child, Command, Stdio};

use midge_server::config::Options;
use midge_server::{Addresses, Node};
use serde_json::Value;

use super::{Midge, eventually, midge};

/// Dropping it ends the server without warning its clients.
pub struct Server {
    /// `host:port` of the client listener.
    pub address: String,
    monitoring: Option<String>,
    cluster: Option<String>,
    websocket: Option<String>,
    _running: Box<dyn Send>,
}

impl Server {
    pub fn start(config: &str) -> Self {
        let config = format!("listen: \"127.0.0.1:-1\"\n{config}");
        match std::env::var_os("NATS_SERVER_BIN") {
            Some(program) => Self::external(&program, &config),
            None => Self::embedded(&config),
        }
    }

    /// A node of the cluster that `seed` is in, or the first of a new one.
    pub fn node(name: &str, seed: Option<&Self>, config: &str) -> Self {
        let route = seed.map(|seed| format!("\"nats://{}\"", seed.cluster.as_ref().unwrap()));
        let routes = route.unwrap_or_default();
        Self::start(&format!(
            "server_name: {name}
             cluster {{ name: test, listen: \"127.0.0.1:-1\", routes: [{routes}] }}
             {config}"
        ))
    }

    /// The binary, pointed at this server.
    pub fn midge(&self, line: &str) -> Midge {
        midge(line).env("NATS_URL", &self.address)
    }

    pub fn monitoring(&self) -> &str {
        self.monitoring.as_ref().unwrap()
    }

    pub fn websocket(&self) -> &str {
        self.websocket.as_ref().unwrap()
    }

    fn embedded(config: &str) -> Self {
        let node = midge_server::start(Options::from_config_text(config).unwrap()).unwrap();
        let Addresses { client, monitor, cluster, websocket, .. } = node.addresses();
        let [monitoring, cluster, websocket] =
            [monitor, cluster, websocket].map(|address| Some(address?.to_string()));
        Self {
            address: client.to_string(),
            monitoring,
            cluster,
            websocket,
            _running: Box::new(Embedded(node)),
        }
    }

    fn external(program: &OsStr, config: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let (config_file, ports) = (directory.path().join("conf"), directory.path().join("ports"));
        fs::write(&config_file, config).unwrap();
        fs::create_dir(&ports).unwrap();
        let mut command = Command::new(program);
        command.arg("-c").arg(config_file).arg("--ports_file_dir").arg(&ports);
        let process = Process(command.stderr(Stdio::null()).spawn().unwrap());

        let urls: Value = eventually(|| {
            let file = fs::read_dir(&ports).unwrap().next().ok_or("the server did not start")?;
            let json = fs::read(file.unwrap().path()).map_err(|error| error.to_string())?;
            serde_json::from_slice(&json).map_err(|error| error.to_string())
        });
        let address =
            |listener: &str| Some(urls[listener][0].as_str()?.split_once("://")?.1.to_owned());
        Self {
            address: address("nats").unwrap(),
            monitoring: address("monitoring"),
            cluster: address("cluster"),
            websocket: address("websocket"),
            _running: Box::new((process, directory)),
        }
    }
}

struct Embedded(Node);

impl Drop for Embedded {
    fn drop(&mut self) {
        self.0.kill();
    }
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
