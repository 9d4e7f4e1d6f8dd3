//! Chooses the interface for a listener that names no host.
//!
//! Such a listener faces the network only if it requires a login, and a reload never moves it.

use super::address::{Listen, parse_host};
use crate::config::options::{LOOPBACK, is_loopback};
use crate::config::syntax::Load;
use crate::config::{Address, ConfigError, Result};

const EVERY_INTERFACE: &str = "0.0.0.0";
const HOST_VARIABLE: &str = "MIDGE_HOST";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Client,
    Route,
    Leaf,
    WebSocket,
    Monitoring,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Route => "route",
            Self::Leaf => "leaf",
            Self::WebSocket => "WebSocket",
            Self::Monitoring => "monitoring",
        }
    }

    fn how_to_open(self) -> &'static str {
        match self {
            Self::Route => "`host: 0.0.0.0` in the `cluster` block",
            Self::Leaf => "`host: 0.0.0.0` in the `leafnodes` block",
            _ => "`-a 0.0.0.0` or `host: 0.0.0.0`",
        }
    }
}

/// Where a listener binds.
pub(super) struct Binding {
    pub address: Address,
    /// See [`LocalOnly`](crate::config::LocalOnly).
    pub is_local_only: bool,
}

pub(super) struct Interfaces<'a> {
    /// The host from the flags, the file's top level or the environment.
    node_host: Option<String>,
    load: &'a Load,
}

impl<'a> Interfaces<'a> {
    pub fn new(client_host: Option<String>, load: &'a Load) -> Result<Self> {
        let variable = load.variable(HOST_VARIABLE).filter(|text| !text.trim().is_empty());
        let node_host = match (client_host, variable) {
            (None, Some(text)) => Some(parse_host(text.trim()).ok_or_else(|| {
                ConfigError::new("expected a host name or an IP address, without a port")
                    .in_key(HOST_VARIABLE)
            })?),
            (client_host, _) => client_host,
        };
        Ok(Self { node_host, load })
    }

    /// Returns `None` for a listener that is off. On a reload, `bound` is its present address.
    pub fn bind(
        &self,
        role: Role,
        listen: Listen,
        requires_login: bool,
        bound: Option<&Address>,
    ) -> Result<Option<Binding>> {
        let Some(port) = listen.port else { return Ok(None) };
        let bound = bound.map(|bound| &*bound.host);
        let (host, is_local_only) = match (listen.host, self.node_host.as_deref()) {
            (Some(host), _) => (host, false),
            // Clients may be local while peers are not.
            (None, Some(host)) if role == Role::Route && is_loopback(host) => {
                (self.choose(role, host, requires_login, bound)?, false)
            }
            (None, Some(host)) => (host.into(), false),
            (None, None) => {
                let host = self.choose(role, LOOPBACK, requires_login, bound)?;
                let is_local_only = host == LOOPBACK;
                if is_local_only && !requires_login {
                    self.warn_of_loopback(role);
                }
                (host, is_local_only)
            }
        };
        Ok(Some(Binding { address: Address { host, port }, is_local_only }))
    }

    /// Chooses between `loopback` and every interface.
    fn choose(
        &self,
        role: Role,
        loopback: &str,
        requires_login: bool,
        bound: Option<&str>,
    ) -> Result<String> {
        let name = role.name();
        if requires_login && bound == Some(loopback) {
            self.load.warn(|| format!("The {name} listener stays on {loopback} until a restart"));
        } else if requires_login {
            return Ok(EVERY_INTERFACE.into());
        } else if bound == Some(EVERY_INTERFACE) {
            let reason =
                format!("the {name} listener would face the network without authentication");
            let advice = format!("set {} if you mean that", role.how_to_open());
            return Err(ConfigError::new(reason).advise(advice));
        }
        Ok(loopback.into())
    }

    fn warn_of_loopback(&self, role: Role) {
        self.load.warn(|| {
            format!(
                "The {} listener has no host and admits anybody, so only this machine can reach \
                 it; {} opens it",
                role.name(),
                role.how_to_open()
            )
        });
    }
}
