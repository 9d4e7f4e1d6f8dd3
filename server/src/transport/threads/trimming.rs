//! Gives freed memory back to the system, at a time when that delays nobody.
//!
//! glibc keeps freed pages that lie below any live allocation until it is told to let go. While it
//! does so, threads that allocate have to wait. The heap belongs to the process, so the state here
//! is shared by all nodes in it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

const CHECK_EVERY: Duration = Duration::from_millis(500);

/// A process that is never quiet is trimmed after this many checks, which is a minute.
const MAX_CHECKS: usize = 120;

static BUSY_THREADS: AtomicUsize = AtomicUsize::new(0);
static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

/// Puts trimming off for as long as it lives.
pub(super) struct BusyThread(());

impl BusyThread {
    pub(super) fn new() -> Self {
        BUSY_THREADS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for BusyThread {
    fn drop(&mut self) {
        BUSY_THREADS.fetch_sub(1, Relaxed);
    }
}

/// Has the heap trimmed on another thread, once no I/O thread is busy.
pub(crate) fn return_free_memory() {
    if IS_REQUESTED.swap(true, Relaxed) {
        return;
    }
    let trimmer = thread::Builder::new().name("midge-trim".into()).spawn(|| {
        wait_until_quiet(|| {
            thread::sleep(CHECK_EVERY);
            BUSY_THREADS.load(Relaxed)
        });
        IS_REQUESTED.store(false, Relaxed);
        trim();
    });
    if trimmer.is_err() {
        IS_REQUESTED.store(false, Relaxed);
    }
}

fn wait_until_quiet(next_busy_count: impl FnMut() -> usize) {
    std::iter::repeat_with(next_busy_count).take(MAX_CHECKS).find(|&busy| busy == 0);
}

fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `malloc_trim` takes no pointer, locks each arena itself, and touches free chunks only.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long trimming is put off, if threads are busy for the first `busy_checks`.
    fn delay(busy_checks: u32) -> Duration {
        let mut checks = 0;
        wait_until_quiet(|| {
            checks += 1;
            usize::from(checks <= busy_checks)
        });
        checks * CHECK_EVERY
    }

    #[test]
    fn trimming_waits_for_busy_threads_but_not_for_ever() {
        assert_eq!([0, 9, u32::MAX].map(delay), [500, 5000, 60_000].map(Duration::from_millis));
    }
}
