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
    let (broker, mut peak) = (&context.broker, 0);
    loop {
        tokio::time::sleep(INTERVAL).await;
        broker.tidy();
        jetstream.iter().for_each(|jetstream| jetstream.tidy());

        let accounts = broker.inspect().accounts();
        let lasting = accounts * ACCOUNT_BYTES
            + context.registry.len() * CONNECTION_BYTES
            + broker.inspect().subscriptions() * SUBSCRIPTION_BYTES;
        let recent = lasting + broker.budget().take_peak().max(broker.budget().used());
        peak = recent.max(peak);
        if recent < peak / 2 && peak - recent > WORTH_RETURNING {
            transport::return_free_memory();
            peak = recent;
        }
    }
}
