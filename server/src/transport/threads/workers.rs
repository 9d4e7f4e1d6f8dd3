//! The I/O threads, and the one place that decides which of them a connection runs on.
//!
//! Each thread has a runtime of its own and a connection never moves, so no task is stolen on a
//! message's way.

use std::io;
use std::sync::Arc;
use std::thread;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::task::unconstrained;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::load::{self, Load};
use super::{coalescing, polling, scheduling};
use crate::config::Options;

/// Dropping the last clone stops the threads, and the tasks on them.
#[derive(Clone)]
pub(crate) struct Workers(Arc<Shared>);

struct Shared {
    workers: Vec<Worker>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

struct Worker {
    runtime: Handle,
    load: Arc<Load>,
}

impl Worker {
    fn start(index: usize, options: &Options, stop: CancellationToken) -> io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        builder.on_thread_unpark(load::resume_measuring);
        if options.coalesce {
            builder.on_thread_park(coalescing::end_turn);
        }
        let runtime = run_on_thread(&format!("midge-io-{index}"), builder, stop)?;
        let load = Arc::<Load>::default();
        runtime.spawn(load::measure(load.clone()));
        if options.scheduling_hints {
            runtime.spawn(async { scheduling::make_prompt() });
        }
        if options.poll {
            runtime.spawn(polling::run());
        }
        Ok(Self { runtime, load })
    }

    fn weight(&self) -> usize {
        weight(self.runtime.metrics().num_alive_tasks(), self.load.percent())
    }
}

/// A new connection goes to the thread with the least weight. The load is up to a second old, so
/// it only scales the number of connections: by itself it would send a whole storm to one thread.
fn weight(tasks: usize, busy_percent: usize) -> usize {
    (tasks + 1) * (busy_percent / 10 + 2)
}

impl Workers {
    pub(crate) fn start(options: &Options) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        let start = |index| Worker::start(index, options, stop.clone());
        let workers = (0..options.workers.get()).map(start).collect::<io::Result<_>>()?;
        Ok(Self(Arc::new(Shared { workers, stop, _stop_on_drop: guard })))
    }

    /// The runtime that listeners should run on: a lone thread then hands nothing over.
    pub(crate) fn first(&self) -> &Handle {
        &self.0.workers[0].runtime
    }

    /// Moves `socket` to the least loaded thread, and runs `session` on it there.
    pub(crate) fn serve<F>(
        &self,
        socket: TcpStream,
        session: impl FnOnce(TcpStream) -> F + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        // Sessions yield once per batch. tokio's own budget would make a socket look full.
        let start = |socket| drop(tokio::spawn(unconstrained(session(socket))));
        let lightest = self.0.workers.iter().min_by_key(|worker| worker.weight());
        let runtime = lightest.map_or(self.first(), |worker| &worker.runtime);
        let entered = (runtime.id() != Handle::current().id()).then(|| runtime.enter());
        match entered {
            None => start(socket),
            Some(_) => match socket.into_std().and_then(TcpStream::from_std) {
                Ok(socket) => start(socket),
                Err(error) => tracing::error!("Cannot hand a connection to its thread: {error}"),
            },
        }
    }

    pub(crate) fn stop(&self) {
        self.0.stop.cancel();
    }
}

/// Starts a thread with a runtime of its own, which lives until `stop`.
pub(crate) fn start_thread(name: &str, stop: CancellationToken) -> io::Result<Handle> {
    run_on_thread(name, Builder::new_current_thread(), stop)
}

fn run_on_thread(name: &str, mut builder: Builder, stop: CancellationToken) -> io::Result<Handle> {
    let runtime = builder.enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name(name.into()).spawn(move || {
        runtime.block_on(stop.cancelled());
        runtime.shutdown_background();
    })?;
    Ok(handle)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many connections each thread has after `arrivals` more. A thread is its connections and
    /// its load.
    fn placed<const N: usize>(mut threads: [(usize, usize); N], arrivals: usize) -> [usize; N] {
        for _ in 0..arrivals {
            threads.iter_mut().min_by_key(|(tasks, busy)| weight(*tasks, *busy)).unwrap().0 += 1;
        }
        threads.map(|(tasks, _)| tasks)
    }

    #[test]
    fn new_connections_fill_the_gaps_that_others_have_left() {
        assert_eq!(placed([(100, 0), (0, 0), (40, 5), (100, 0)], 160), [100; 4]);
    }

    #[test]
    fn a_busy_thread_is_passed_over_and_a_storm_is_spread_among_the_others() {
        assert_eq!(placed([(100, 95), (100, 0), (100, 0), (100, 0)], 900), [100, 400, 400, 400]);
    }
}
