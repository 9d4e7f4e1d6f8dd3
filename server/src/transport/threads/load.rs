//! Measures how busy each I/O thread is, and frees the spare buffers of one that has gone quiet.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::trimming::{BusyThread, return_free_memory};
use crate::transport::output::pool;

const INTERVAL: Duration = Duration::from_secs(1);

/// From this percentage of its time, a thread is spared the pause that trimming the heap causes.
const BUSY_FROM: usize = 25;

/// Below this percentage, a thread can afford to allocate its buffers anew.
const QUIET_BELOW: usize = 3;

const WORTH_RETURNING: usize = 1 << 20;

thread_local! {
    /// The measuring task, while its thread is quiet.
    static SLEEPER: Cell<Option<Waker>> = const { Cell::new(None) };
}

/// The percentage of the last second that a thread spent working.
#[derive(Debug, Default)]
pub(super) struct Load(AtomicUsize);

impl Load {
    pub(super) fn percent(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// Call this whenever the thread wakes up.
pub(super) fn resume_measuring() {
    if let Some(sleeper) = SLEEPER.take() {
        sleeper.wake();
    }
}

/// The task that keeps `load` current. It does not wake a thread that stays idle.
pub(super) async fn measure(load: Arc<Load>) {
    let metrics = Handle::current().metrics();
    let mut busy = None;
    loop {
        let (start, worked) = (Instant::now(), metrics.worker_total_busy_duration(0));
        tokio::time::sleep(INTERVAL).await;
        let worked = metrics.worker_total_busy_duration(0).saturating_sub(worked);
        let percent = (100.0 * worked.div_duration_f64(start.elapsed())) as usize;
        load.0.store(percent, Relaxed);
        busy = (percent >= BUSY_FROM).then(|| busy.take().unwrap_or_else(BusyThread::new));
        if percent < QUIET_BELOW {
            if pool::release() > WORTH_RETURNING {
                return_free_memory();
            }
            until_resumed().await;
        }
    }
}

fn until_resumed() -> impl Future<Output = ()> {
    let mut has_slept = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut has_slept, true) {
            return Poll::Ready(());
        }
        SLEEPER.set(Some(cx.waker().clone()));
        Poll::Pending
    })
}
