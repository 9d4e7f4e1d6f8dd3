//! Builds replies on other threads, so that the control thread stays free for `/healthz`.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking};

/// Runs one job at a time, in the order of arrival. Clones share the queue.
#[derive(Clone)]
pub(super) struct JobQueue(Arc<Semaphore>);

impl JobQueue {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }

    /// Dropping the future cancels a job that has not started.
    pub(super) async fn run<T: Send + 'static>(
        self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let turn = self.0.acquire_owned().await;
        spawn_blocking(move || {
            // The job holds the turn, because it runs on after its caller has hung up.
            let _turn = turn;
            job()
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn a_stuck_job_holds_up_its_own_queue_only() {
        let (listings, summaries) = (JobQueue::new(), JobQueue::new());
        let (release, gate) = mpsc::channel::<()>();
        let mut stuck = Box::pin(listings.clone().run(move || gate.recv()));
        assert!(poll!(&mut stuck).is_pending());
        drop(stuck);

        assert_eq!(summaries.run(|| 7).await.unwrap(), 7);
        assert_eq!(listings.0.available_permits(), 0);
        drop(release);
        assert_eq!(listings.run(|| 8).await.unwrap(), 8);
    }
}
