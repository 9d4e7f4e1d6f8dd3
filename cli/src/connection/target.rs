//! The servers that a command may use, and the search for one that answers.

use std::time::Duration;

use rand::distr::{Alphanumeric, SampleString};

use super::{Dialer, Link, ServerUrl, Unreachable};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Where and how to connect, once flags, environment and context are merged.
#[derive(Clone)]
pub struct Target {
    /// The servers, in order of preference.
    pub servers: Vec<ServerUrl>,
    /// Dials any of them.
    pub dialer: Dialer,
    /// What the subjects for replies start with.
    pub inbox_prefix: String,
}

impl Target {
    /// Connects to the first server that accepts.
    pub async fn dial(&self) -> Result<(ServerUrl, Link), Unreachable> {
        let mut failures = Vec::new();
        for url in &self.servers {
            match self.dialer.dial(url).await {
                Ok(link) => return Ok((url.clone(), link)),
                Err(error) => failures.push((url.clone(), error)),
            }
        }
        Err(Unreachable(failures))
    }

    /// Dials until a server accepts, or refuses the credentials.
    pub(super) async fn redial(self) -> Result<(ServerUrl, Link), Unreachable> {
        let mut pause = FIRST_PAUSE;
        loop {
            // Waiting first keeps a server that accepts and hangs up from making us spin.
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            match self.dial().await {
                Err(error) if !error.is_final() => pause = LONGEST_PAUSE.min(pause * 2),
                outcome => return outcome,
            }
        }
    }

    /// A subject for replies that nobody else uses.
    pub(crate) fn new_inbox(&self) -> String {
        format!("{}.{}", self.inbox_prefix, Alphanumeric.sample_string(&mut rand::rng(), 22))
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.dialer.options().timeout
    }
}
