//! A running node: the handle that its owner holds.

mod accounts;
mod addresses;
mod housekeeping;
mod leaves;
mod lifecycle;
mod monitoring;
mod peering;
mod startup;
#[doc(hidden)]
pub mod testing;
mod testing_tokens;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use addresses::Addresses;
use lifecycle::Core;
pub use lifecycle::ReloadError;
pub use startup::StartError;
use tokio::sync::watch;

use crate::config::{ConfigError, Options};

/// Starts a node, and returns once all its listeners are bound.
///
/// The node runs on threads of its own, so this needs no async runtime.
///
/// ```
/// use midge_server::config::Options;
///
/// let node = midge_server::start(Options { port: 0, ..Options::default() })?;
/// let url = format!("nats://{}", node.addresses().client);
/// # assert!(!url.ends_with(":0"));
/// // Connect any NATS client to `url`. Dropping `node` shuts it down.
/// # Ok::<(), midge_server::StartError>(())
/// ```
pub fn start(options: Options) -> Result<Node, StartError> {
    startup::start(options, None).map(Node)
}

/// Starts a node whose [`Node::reload`] takes its new options from `load`.
pub fn start_reloadable(
    options: Options,
    load: impl Fn() -> Result<Options, ConfigError> + Send + Sync + 'static,
) -> Result<Node, StartError> {
    startup::start(options, Some(Arc::new(load))).map(Node)
}

/// Fails if [`start`] would, for any reason but a port that is taken. It opens no socket.
pub fn check(options: &Options) -> Result<(), StartError> {
    startup::check(options)
}

/// A running node. Dropping it starts a shutdown without waiting for it.
///
/// Its futures may be awaited on any runtime.
pub struct Node(Arc<Core>);

impl Node {
    /// The id that INFO gives, which is new at every start.
    pub fn id(&self) -> &str {
        &self.0.context.node.id
    }

    /// Where it listens, with the real port in place of any 0.
    pub fn addresses(&self) -> Addresses {
        self.0.addresses
    }

    /// The options in force.
    pub fn options(&self) -> Arc<Options> {
        self.0.options.borrow().clone()
    }

    /// The options in force, now and after each reload.
    pub fn watch_options(&self) -> watch::Receiver<Arc<Options>> {
        self.0.options.subscribe()
    }

    /// Loads the configuration again and applies it to live clients, all or nothing.
    pub async fn reload(&self) -> Result<(), ReloadError> {
        let core = self.0.clone();
        self.0
            .control
            .spawn(async move { core.reload().await })
            .await
            .unwrap_or(Err(ReloadError::Stopped))
    }

    /// Stops accepting clients, asks those there are to move, closes them gradually, and stops.
    pub fn lame_duck(&self) {
        self.0.lame_duck.cancel();
    }

    /// Whether [`Node::lame_duck`] has been called.
    pub fn is_lame_duck(&self) -> bool {
        self.0.lame_duck.is_cancelled()
    }

    /// Stops the node, once clients and peers have been sent what it had accepted for them.
    pub async fn shutdown(&self) {
        self.0.shutdown.cancel();
        self.stopped().await;
    }

    /// Stops the node as a crash would: every socket just closes. For testing failures.
    pub fn kill(&self) {
        self.0.stop_threads();
    }

    /// Waits until the node has stopped.
    pub async fn stopped(&self) {
        self.0.stopped.cancelled().await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.0.shutdown.cancel();
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Node")
            .field("id", &self.id())
            .field("addresses", &self.addresses())
            .finish()
    }
}
