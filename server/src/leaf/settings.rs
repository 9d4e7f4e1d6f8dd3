//! One configuration, prepared for the links that run under it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::auth::{Authenticator, DomainBoundary, Entrance};
use crate::config::{AccountLimits, LeafListener, LeafRemote, Options};
use crate::transport::{Endpoint, OutputLimits, TlsDialler, TlsError};

/// A reload replaces it whole.
pub(crate) struct Settings {
    pub(super) options: Arc<Options>,
    pub(super) port: Option<Port>,
    /// Those that are not disabled.
    pub(super) remotes: Vec<Arc<Remote>>,
    account_limits: HashMap<String, AccountLimits>,
}

/// The leaf listener.
pub(super) struct Port {
    pub config: LeafListener,
    pub endpoint: Endpoint,
    authenticator: Authenticator,
    /// For leaves that come through the WebSocket port.
    websocket_authenticator: Option<Authenticator>,
}

pub(super) struct Remote {
    pub config: LeafRemote,
    /// Present if the remote has a `tls` block.
    pub tls: Option<TlsDialler>,
}

/// The settings that a link was made under. When they change, it has to be made again.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Premises {
    pub cluster: Option<Box<str>>,
    pub isolates_all: bool,
    pub max_payload: usize,
    pub is_api_shared: bool,
}

impl Settings {
    pub(crate) fn new(options: Arc<Options>) -> Result<Self, TlsError> {
        let port = options.leafnodes.listener.as_ref().map(|config| {
            Endpoint::with_tls(config.tls.as_ref(), false).map(|endpoint| Port {
                config: config.clone(),
                endpoint,
                authenticator: Authenticator::new(&options, Entrance::Leaf),
                websocket_authenticator: (options.websocket.as_ref())
                    .map(|_| Authenticator::new(&options, Entrance::LeafWebSocket)),
            })
        });
        let remotes = options.leafnodes.remotes.iter().filter(|it| !it.is_disabled).map(|config| {
            let tls = config.tls.as_ref().map(TlsDialler::new).transpose()?;
            Ok(Arc::new(Remote { config: config.clone(), tls }))
        });
        Ok(Self {
            port: port.transpose()?,
            remotes: remotes.collect::<Result<_, TlsError>>()?,
            account_limits: options
                .accounts
                .iter()
                .map(|it| (it.name.clone(), it.limits))
                .collect(),
            options,
        })
    }

    pub(super) fn output_limits(&self) -> OutputLimits {
        let Options { max_pending, write_deadline, ref leafnodes, .. } = *self.options;
        OutputLimits {
            max_pending,
            write_deadline: leafnodes.write_deadline.unwrap_or(write_deadline),
        }
    }

    /// The stricter of the node's and the account's limits.
    pub(super) fn limits(&self, account: &str) -> AccountLimits {
        self.account_limits.get(account).copied().unwrap_or_default().within(&self.options)
    }

    /// `cluster` is this node's.
    pub(super) fn premises(&self, account: &str, cluster: Option<&str>) -> Premises {
        Premises {
            cluster: cluster.map(Box::from),
            isolates_all: self.options.leafnodes.isolate,
            max_payload: self.limits(account).max_payload.unwrap_or(self.options.max_payload),
            is_api_shared: self
                .options
                .default_js_domains
                .get(account)
                .is_some_and(String::is_empty),
        }
    }

    pub(super) fn domain(&self) -> Option<&str> {
        self.options.jetstream.as_ref()?.domain.as_deref()
    }

    pub(super) fn boundary(&self, account: &str, peer_domain: Option<&str>) -> DomainBoundary {
        let own_domain = self.domain().filter(|&own| Some(own) != peer_domain);
        DomainBoundary {
            is_api_shared: self.premises(account, None).is_api_shared,
            is_system: self.options.system_account.as_deref() == Some(account),
            own_api: own_domain.map(|domain| format!("$JS.{domain}.API.").into()),
        }
    }
}

impl Port {
    pub fn authenticator(&self, is_websocket: bool) -> &Authenticator {
        self.websocket_authenticator
            .as_ref()
            .filter(|_| is_websocket)
            .unwrap_or(&self.authenticator)
    }
}
