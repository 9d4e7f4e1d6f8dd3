//! The chores of a running node: expiring reply paths, and returning memory after a peak.

use std::sync::Arc;
use std::time::Duration;

use crate::client::ClientContext;
use crate::jetstream::JetStream;
use crate::transport;

const INTERVAL: Duration = Duration::from_secs(2);

/// Rough costs, only for telling that a lot has been freed.
const ACCOUNT_BYTES: usize = 8192;
const CONNECTION_BYTES: usize = 2048;
const SUBSCRIPTION_BYTES: usize = 256;

/// Returning memory briefly stops allocation, so it must be worth it.
const WORTH_RETURNING: usize = 2 << 20;

pub(super) async fn run(context: Arc<ClientContext>, jetstream: Option<Arc<JetStream>>) {
    let (broker, mut usage) = (&context.broker, Usage::default());
    loop {
        tokio::time::sleep(INTERVAL).await;
        broker.tidy();
        jetstream.iter().for_each(|jetstream| jetstream.tidy());

        let (inspector, clients) = (broker.inspect(), context.registry.totals());
        let held = inspector.accounts() * ACCOUNT_BYTES
            + clients.connections * CONNECTION_BYTES
            + inspector.subscriptions() * SUBSCRIPTION_BYTES
            + broker.budget().take_peak().max(broker.budget().used());
        let closed = clients.closed_for.values().sum::<u64>() as usize;
        let freed =
            closed * CONNECTION_BYTES + inspector.subscriptions_removed() * SUBSCRIPTION_BYTES;
        if usage.has_fallen(held, freed) {
            transport::return_free_memory();
        }
    }
}

/// Follows an estimate of the memory in use, from one reading to the next.
#[derive(Default)]
struct Usage {
    peak: usize,
    freed: usize,
}

impl Usage {
    /// `freed` is the total since the start. What was freed since the last reading counts as in
    /// use until now, so that a peak between two readings is not missed.
    fn has_fallen(&mut self, held: usize, freed: usize) -> bool {
        let recent = held + freed.saturating_sub(std::mem::replace(&mut self.freed, freed));
        self.peak = self.peak.max(recent);
        let has_fallen = recent < self.peak / 2 && self.peak - recent > WORTH_RETURNING;
        if has_fallen {
            self.peak = recent;
        }
        has_fallen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts<const N: usize>(readings_in_mib: [(usize, usize); N]) -> [bool; N] {
        let mut usage = Usage::default();
        readings_in_mib.map(|(held, freed)| usage.has_fallen(held << 20, freed << 20))
    }

    #[test]
    fn a_peak_that_came_and_went_between_two_readings_is_noticed_once() {
        assert_eq!(verdicts([(1, 0), (1, 70), (1, 70), (1, 70)]), [false, false, true, false]);
    }

    #[test]
    fn steady_churn_is_no_reason_to_return_memory() {
        assert_eq!(verdicts([(1, 10), (1, 20), (1, 30)]), [false; 3]);
    }
}
