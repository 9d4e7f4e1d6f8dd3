//! The other clients and programs, whose behaviour the measured ones should not feel.
//!
//! They have a thread of their own, so that their work is not timed as the server's.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use midge_cli::connection::Dialer;
use midge_cli::load::{Client, Endpoint, Subscription};
use tokio::sync::oneshot;

use super::deployment::{Deployment, fetch};
use super::load::Disturbance;
use super::operator;
use super::shapes::{SUBJECT, numbered_subscriptions};
use crate::cores::lower_thread_priority;
use crate::names::subscription;

/// How many logins of a storm are under way at once.
const STORM_WIDTH: usize = 32;

/// Computes until it is dropped.
pub(super) struct BusyThread {
    _is_wanted: Arc<()>,
}

impl BusyThread {
    pub(super) fn start() -> Self {
        let is_wanted = Arc::new(());
        let owner = Arc::downgrade(&is_wanted);
        thread::spawn(move || while owner.strong_count() > 0 {});
        Self { _is_wanted: is_wanted }
    }
}

/// Runs `measure` while the disturbance goes on.
pub(super) async fn during<T>(
    disturbance: Disturbance,
    deployment: &Deployment,
    measure: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (endpoint, http_port) = (deployment.placement.receivers[0].clone(), deployment.extra_port);
    let (ready, is_ready) = oneshot::channel();
    let (stop, is_stopped) = oneshot::channel::<()>();
    let thread = thread::spawn(move || {
        crate::block_on(async {
            tokio::select! {
                Err(error) = disturb(disturbance, &endpoint, http_port, ready) => Err(error),
                _ = is_stopped => Ok(()),
            }
        })
    });
    let result = async {
        is_ready.await?;
        measure.await
    }
    .await;
    drop(stop);
    thread.join().ok().context("the disturbance panicked")?.context("the disturbance failed")?;
    result
}

async fn disturb(
    disturbance: Disturbance,
    endpoint: &Endpoint,
    http_port: u16,
    ready: oneshot::Sender<()>,
) -> Result<Infallible> {
    let subscriptions = match disturbance {
        Disturbance::StuckReader => vec![subscription(format!("{SUBJECT}.>"))],
        Disturbance::Departure(count) => numbered_subscriptions(0..count),
        _ => Vec::new(),
    };
    let client = subscriber(endpoint, &subscriptions).await?;
    let _tenants = match disturbance {
        Disturbance::Pushes => operator::occupy_accounts(endpoint).await?,
        _ => Vec::new(),
    };
    // If nobody waits any more, the stop signal follows.
    let _ = ready.send(());

    match disturbance {
        Disturbance::StuckReader => {}
        Disturbance::Departure(_) => {
            tokio::time::sleep(Duration::from_millis(50)).await;
            drop(client);
        }
        Disturbance::Polling(paths) => {
            let mut second = tokio::time::interval(Duration::from_secs(1));
            loop {
                second.tick().await;
                for path in paths {
                    fetch(http_port, path).await?;
                }
            }
        }
        Disturbance::BcryptStorm => {
            let url = format!("hashed:bench@{}", endpoint.url.address()).parse()?;
            storm(&Endpoint { url, ..endpoint.clone() }).await?;
        }
        Disturbance::TlsStorm => storm(endpoint).await?,
        Disturbance::Pushes => return operator::push_for_ever(endpoint).await,
    }
    pending().await
}

/// A client that has subscribed, and will read nothing unless it is asked to.
pub(super) async fn subscriber(to: &Endpoint, subscriptions: &[Subscription]) -> Result<Client> {
    let mut client = Client::open(to).await?;
    client.subscribe(subscriptions);
    client.flush(|_| ()).await?;
    Ok(client)
}

async fn storm(Endpoint { url, dialer }: &Endpoint) -> Result<()> {
    async fn log_in_for_ever(endpoint: impl Fn() -> Endpoint) -> Result<()> {
        loop {
            Client::open(&endpoint()).await?;
        }
    }
    lower_thread_priority()?;
    // A new dialer has no TLS session to resume.
    let endpoint = || Endpoint { url: url.clone(), dialer: Dialer::new(dialer.options().clone()) };
    try_join_all((0..STORM_WIDTH).map(|_| log_in_for_ever(endpoint))).await.map(drop)
}
