//! The I/O threads, and the one place that decides which of them a connection runs on.
//!
//! Each thread has a runtime of its own and a connection never moves, so nothing is stolen or
//! handed between threads on a message's way.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::task::unconstrained;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{coalescing, idleness, polling, scheduling};
use crate::config::Options;

/// Dropping the last clone stops the threads, and the tasks on them.
#[derive(Clone)]
pub(crate) struct Workers(Arc<Shared>);

struct Shared {
    runtimes: Vec<Handle>,
    next: AtomicUsize,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Workers {
    pub(crate) fn start(options: &Options) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        let runtimes = (0..options.workers.get()).map(|index| {
            let mut builder = Builder::new_current_thread();
            if options.coalesce {
                builder.on_thread_park(coalescing::end_turn);
            }
            let runtime = run_on_thread(&format!("midge-io-{index}"), builder, stop.clone())?;
            runtime.spawn(async { scheduling::make_prompt() });
            runtime.spawn(idleness::run());
            if options.poll {
                runtime.spawn(polling::run());
            }
            Ok(runtime)
        });
        let runtimes = runtimes.collect::<io::Result<_>>()?;
        Ok(Self(Arc::new(Shared { runtimes, next: 0.into(), stop, _stop_on_drop: guard })))
    }

    /// The runtime that listeners should run on: a lone thread then hands nothing over.
    pub(crate) fn first(&self) -> &Handle {
        &self.0.runtimes[0]
    }

    /// Moves `socket` to the next thread in turn, and runs `session` on it there.
    pub(crate) fn serve<F>(
        &self,
        socket: TcpStream,
        session: impl FnOnce(TcpStream) -> F + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        // Sessions yield once per batch. tokio's own budget would cut a wide flush short.
        let start = |socket| drop(tokio::spawn(unconstrained(session(socket))));
        let runtime = &self.0.runtimes[self.0.next.fetch_add(1, Relaxed) % self.0.runtimes.len()];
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
