//! One configuration, prepared for the sessions that run under it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::auth::{Authenticator, Entrance};
use crate::config::{AccountLimits, Address, Options};
use crate::login::Login;
use crate::transport::{Endpoint, OutputLimits, TlsError};

pub(crate) struct Settings {
    pub options: Arc<Options>,
    standard: Port,
    websocket: Option<Port>,
    account_limits: HashMap<String, AccountLimits>,
    /// Cancelled when the last session has moved on to newer settings.
    pub(super) retired: CancellationToken,
    _retire_on_drop: DropGuard,
}

/// What differs between the client port and the WebSocket port.
pub(super) struct Port {
    pub endpoint: Endpoint,
    pub authenticator: Authenticator,
    /// What INFO says; port 0 stands for the one that was bound.
    pub address: Address,
    pub ping_interval: Duration,
}

impl Settings {
    pub(crate) fn new(options: Arc<Options>) -> Result<Self, TlsError> {
        let standard = Port {
            endpoint: Endpoint::client(&options)?,
            authenticator: Authenticator::new(&options, Entrance::Standard),
            address: options.client_advertise.clone().unwrap_or_else(|| options.listen()),
            ping_interval: options.ping_interval,
        };
        let websocket = options.websocket.as_ref().map(|websocket| {
            Endpoint::websocket(&options, websocket).map(|endpoint| Port {
                endpoint,
                authenticator: Authenticator::new(&options, Entrance::WebSocket),
                address: websocket.advertise.as_ref().unwrap_or(&websocket.listen).clone(),
                ping_interval: websocket.ping_interval.unwrap_or(options.ping_interval),
            })
        });
        let retired = CancellationToken::new();
        Ok(Self {
            standard,
            websocket: websocket.transpose()?,
            account_limits: options
                .accounts
                .iter()
                .map(|it| (it.name.clone(), it.limits))
                .collect(),
            _retire_on_drop: retired.clone().drop_guard(),
            retired,
            options,
        })
    }

    pub(super) fn port(&self, is_websocket: bool) -> &Port {
        self.websocket.as_ref().filter(|_| is_websocket).unwrap_or(&self.standard)
    }

    pub(super) fn output_limits(&self) -> OutputLimits {
        OutputLimits {
            max_pending: self.options.max_pending,
            write_deadline: self.options.write_deadline,
        }
    }

    /// The strictest of the node's limits, the account's and those that JWTs set.
    pub(super) fn limits(&self, login: &Login) -> AccountLimits {
        let own = self.account_limits.get(&*login.identity.account).copied().unwrap_or_default();
        own.stricter(login.limits()).within(&self.options)
    }
}
