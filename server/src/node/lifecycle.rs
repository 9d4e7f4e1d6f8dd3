//! What happens to a node once it runs: reloads, lame duck mode and shutdown.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::monitoring::Monitoring;
use super::peering::{self, Peering};
use super::{Addresses, leaves};
use crate::client::{ClientContext, Settings};
use crate::config::{ConfigError, Options};
use crate::jetstream::JetStream;
use crate::leaf::{self, Leaves};
use crate::monitor::Security;
use crate::system::ReloadRequest;
use crate::transport::{CloseReason, Workers};

/// The longest pause between two clients that lame duck mode closes.
const MAX_CLOSE_GAP: Duration = Duration::from_secs(1);

/// Reads the configuration afresh.
pub(super) type Load = Arc<dyn Fn() -> Result<Options, ConfigError> + Send + Sync>;

/// Why a reload changed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReloadError {
    /// The node was started without a way to load its configuration.
    #[error("there is no configuration file to read")]
    NoSource,
    /// The new configuration is invalid, or changes something that cannot be reloaded.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// Its TLS settings cannot be used.
    #[error(transparent)]
    Tls(#[from] crate::TlsError),
    /// The node has stopped.
    #[error("the node has stopped")]
    Stopped,
}

pub(super) struct Core {
    pub addresses: Addresses,
    pub options: watch::Sender<Arc<Options>>,
    /// Held for the whole of a reload, so that two cannot interleave.
    pub load: Mutex<Option<Load>>,
    pub context: Arc<ClientContext>,
    /// Absent if the node has no route listener.
    pub peering: Option<Arc<Peering>>,
    pub jetstream: Option<Arc<JetStream>>,
    pub leaves: Arc<Leaves>,
    pub monitoring: Monitoring,
    pub workers: Workers,
    /// The thread for everything that is not a message: membership, monitoring, timers.
    pub control: Handle,
    pub lame_duck: CancellationToken,
    pub shutdown: CancellationToken,
    pub stopped: CancellationToken,
}

impl Core {
    pub(super) async fn reload(&self) -> Result<(), ReloadError> {
        let outcome = self.try_reload().await;
        match &outcome {
            Ok(()) => info!("Reloaded server configuration"),
            Err(error) => error!("Failed to reload server configuration: {error}"),
        }
        outcome
    }

    pub(super) async fn serve_reloads(
        self: Arc<Self>,
        mut requests: mpsc::Receiver<ReloadRequest>,
    ) {
        while let Some(asker) = requests.recv().await {
            _ = asker.send(self.reload().await.map_err(|error| error.to_string()));
        }
    }

    async fn try_reload(&self) -> Result<(), ReloadError> {
        let load = self.load.lock().await;
        let (read, running) =
            (load.clone().ok_or(ReloadError::NoSource)?, self.options.borrow().clone());
        // A large configuration takes seconds, and this thread must go on answering health checks.
        let prepared = spawn_blocking(move || prepare_reload(&read, &running)).await;
        let (options, settings, leaf_settings) = prepared.map_err(|_| ReloadError::Stopped)??;
        let route_settings = peering::settings(&options, &self.context, self.addresses)?;
        let security = Security::new(&options)?;

        // Nothing below can fail, which makes a reload all or nothing.
        let resolver =
            self.context.logins.resolver.get().zip(options.authorization.operator.as_ref());
        if resolver.is_some() {
            self.jetstream.iter().for_each(|jetstream| jetstream.configure_node(&options));
        } else {
            self.context.broker.configure(&options);
            self.jetstream.iter().for_each(|jetstream| jetstream.configure(&options));
        }
        if let Some((peering, settings)) = self.peering.as_ref().zip(route_settings) {
            peering.reload(settings);
        }
        self.leaves.reload(leaf_settings, &self.workers, &self.control);
        self.context.reconfigure(settings).await;
        self.options.send_replace(options.clone());
        if let Some((resolver, mode)) = resolver {
            resolver.reload(mode).await;
        }
        let cluster = self.peering.as_ref().map(|peering| &*peering.cluster);
        leaves::tell(&self.leaves, &options, self.addresses, cluster);
        self.monitoring.finish_reload(options, security);
        Ok(())
    }

    /// Waits for a reason to stop, and then stops the node.
    pub(super) async fn supervise(self: Arc<Self>, acceptors: Vec<JoinHandle<()>>) {
        tokio::select! {
            () = self.shutdown.cancelled() => {}
            () = self.lame_duck.cancelled() => {
                self.monitoring.announce_lame_duck();
                info!("Entering lame duck mode, stop accepting new clients");
            }
        }
        self.leaves.make_no_more_links();
        for acceptor in acceptors {
            acceptor.abort();
            _ = acceptor.await;
        }
        if self.lame_duck.is_cancelled() {
            match &self.peering {
                Some(peering) => peering.enter_lame_duck(),
                None => self.context.update_presence(|presence| presence.is_lame_duck = true),
            }
        }
        if let Some(jetstream) = self.jetstream.clone() {
            _ = spawn_blocking(move || jetstream.hand_over()).await;
        }
        tokio::select! {
            biased;
            () = self.shutdown.cancelled() => {}
            () = self.context.registry.until_empty() => {}
            () = self.send_clients_away() => {}
        }

        info!("Initiating Shutdown...");
        self.monitoring.announce_shutdown();
        // Before the clients go, so that they get their last acks and hear why their pulls end.
        if let Some(jetstream) = self.jetstream.clone() {
            _ = spawn_blocking(move || jetstream.stop()).await;
        }
        self.context.close_all().await;
        self.leaves.shut_down().await;
        if let Some(peering) = &self.peering {
            peering.shut_down().await;
        }
        info!("Server Exiting..");
        self.stop_threads();
    }

    async fn send_clients_away(&self) {
        let options = self.options.borrow().clone();
        sleep(options.lame_duck_grace_period).await;

        info!("Closing existing clients");
        let clients = self.context.registry.open();
        let time_left = options.lame_duck_duration.saturating_sub(options.lame_duck_grace_period);
        let gap = time_left.div_f64(clients.len().max(1) as f64).min(MAX_CLOSE_GAP);
        // Closing follows a schedule, since the gaps may be far below the timer's resolution.
        let mut due = tokio::time::Instant::now();
        for client in clients.iter().filter(|client| client.outbox.ending().is_none()) {
            tokio::time::sleep_until(due).await;
            client.outbox.close(CloseReason::Shutdown);
            due += gap.mul_f64(rand::random_range(0.5..1.0));
        }
    }

    pub(super) fn stop_threads(&self) {
        self.workers.stop();
        self.jetstream.iter().for_each(|jetstream| jetstream.stop());
        self.stopped.cancel();
    }
}

/// Reads and checks the new configuration, and compiles its users and permissions.
fn prepare_reload(
    load: &Load,
    running: &Options,
) -> Result<(Arc<Options>, Settings, leaf::Settings), ReloadError> {
    let options = Arc::new(load()?);
    options.validate()?;
    options.check_expiry()?;
    running.check_reload(&options)?;
    Ok((options.clone(), Settings::new(options.clone())?, leaf::Settings::new(options)?))
}
