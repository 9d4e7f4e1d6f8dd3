//! Starts a node's monitoring port and system account, and tells them of reloads and shutdown.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tracing::info;

use crate::config::{Address, Options};
use crate::monitor::{Monitor, Security};
use crate::snapshot::Observer;
use crate::system::{self, ReloadRequest, System};
use crate::transport::{Listener, Offload};

/// Requests for a reload that may wait behind the one in progress.
const RELOAD_BACKLOG: usize = 8;

pub(super) struct Monitoring {
    observer: Arc<Observer>,
    monitor: Option<Arc<Monitor>>,
    system: Option<Arc<System>>,
}

impl Monitoring {
    /// Starts both, and returns them with the system account's requests for a reload.
    pub(super) fn start(
        observer: Observer,
        listener: Option<Listener>,
        security: Security,
        offload: Offload,
        control: &Handle,
    ) -> (Self, mpsc::Receiver<ReloadRequest>) {
        let (options, observer) = (observer.options(), Arc::new(observer));
        let (reloads, requests) = mpsc::channel(RELOAD_BACKLOG);
        let system = system::start(observer.clone(), reloads, control);
        let monitor = listener.zip(options.monitor.as_ref()).map(|(listener, monitor)| {
            let scheme = if monitor.https { "https" } else { "http" };
            let address = Address::new(&monitor.listen.host, listener.address().port());
            info!("Starting {scheme} monitor on {address}");
            Monitor::start(listener, security, observer.clone(), offload, control)
        });
        (Self { observer, monitor, system }, requests)
    }

    /// Must be the last step of a reload, since it tells scripts that the new options hold.
    pub(super) fn finish_reload(&self, options: Arc<Options>, security: Security) {
        if let Some(monitor) = &self.monitor {
            monitor.reload(security);
        }
        self.observer.note_reload(options);
    }

    pub(super) fn announce_lame_duck(&self) {
        self.observer.note_leaving();
        self.system.as_deref().map(System::announce_lame_duck);
    }

    /// Must be called before clients and routes are closed, so that they get the event.
    pub(super) fn announce_shutdown(&self) {
        self.observer.note_leaving();
        self.system.as_deref().map(System::announce_shutdown);
    }
}
