//! Threads for work that is slow on purpose: TLS handshakes, signatures and bcrypt.
//!
//! They run at low priority, so a storm of logins takes only the CPU that established clients
//! leave. Each kind of work has its own threads, started on first use: a handshake takes a
//! millisecond and must not wait behind password hashes that take a hundred.

use std::io;
use std::sync::{Arc, OnceLock};

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

use super::scheduling;
use crate::config::{CORES, Options};

/// A handle to the node's background threads.
///
/// Dropping a future that it returned cancels the work, unless that is already running.
#[derive(Debug, Clone, Default)]
pub(crate) struct Offload(Arc<Pools>);

#[derive(Debug, Default)]
struct Pools {
    handshakes: Pool,
    hashes: Pool,
}

impl Offload {
    pub fn new(options: &Options) -> Self {
        let pool = || Pool { lowers_priority: options.scheduling_hints, runtime: OnceLock::new() };
        Self(Arc::new(Pools { handshakes: pool(), hashes: pool() }))
    }

    /// Runs public-key cryptography.
    ///
    /// `work` is only polled elsewhere: its sockets stay registered with the caller's runtime.
    pub fn handshake<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = io::Result<T>> {
        self.0.handshakes.run("midge-handshake", work)
    }

    /// Runs a password hash, when a thread is free.
    pub fn hash<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = io::Result<T>> {
        self.0.hashes.run("midge-bcrypt", async { work() })
    }
}

#[derive(Debug, Default)]
struct Pool {
    lowers_priority: bool,
    runtime: OnceLock<io::Result<Runtime>>,
}

impl Pool {
    fn run<T: Send + 'static>(
        &self,
        name: &'static str,
        work: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = io::Result<T>> {
        let task = match self.runtime.get_or_init(|| self.start_runtime(name)) {
            Ok(runtime) => Ok(AbortOnDropHandle::new(runtime.spawn(work))),
            Err(error) => Err(io::Error::from(error.kind())),
        };
        async { Ok(task?.await?) }
    }

    fn start_runtime(&self, name: &str) -> io::Result<Runtime> {
        let mut builder = Builder::new_multi_thread();
        if self.lowers_priority {
            builder.on_thread_start(scheduling::make_background);
        }
        builder.worker_threads(CORES.get().div_ceil(2)).thread_name(name).build()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // A plain drop would block, which async code may not.
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[tokio::test]
    async fn busy_hash_threads_delay_no_handshake_and_skip_abandoned_work() {
        let offload = Offload::default();
        let threads = CORES.get().div_ceil(2);
        let (all_busy, gate) =
            (Arc::new(Barrier::new(threads + 1)), Arc::new(Barrier::new(threads + 1)));
        let blockers: Vec<_> = (0..threads)
            .map(|_| {
                let (all_busy, gate) = (all_busy.clone(), gate.clone());
                offload.hash(move || (all_busy.wait(), gate.wait()))
            })
            .collect();
        all_busy.wait();

        static RAN: AtomicBool = AtomicBool::new(false);
        drop(offload.hash(|| RAN.store(true, Ordering::SeqCst)));
        assert_eq!(offload.handshake(async { 7 }).await.unwrap(), 7);

        gate.wait();
        futures::future::try_join_all(blockers).await.unwrap();
        offload.hash(|| ()).await.unwrap();
        assert!(!RAN.load(Ordering::SeqCst));
    }
}
