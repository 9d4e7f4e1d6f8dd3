//! Gives a thread's spare buffers back once it has had no input for a while.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::memory::return_free_memory;
use crate::transport::output::pool;

const IDLE: Duration = Duration::from_secs(1);

const WORTH_RETURNING: usize = 1 << 20;

thread_local! {
    static HAS_HAD_INPUT: Cell<bool> = const { Cell::new(false) };
    static SLEEPER: Cell<Option<Waker>> = const { Cell::new(None) };
}

pub(in crate::transport) fn note_input() {
    if !HAS_HAD_INPUT.replace(true)
        && let Some(sleeper) = SLEEPER.take()
    {
        sleeper.wake();
    }
}

/// The task that does it. It does not wake a thread that stays idle.
pub(super) async fn run() {
    loop {
        poll_fn(|cx| {
            if HAS_HAD_INPUT.get() {
                return Poll::Ready(());
            }
            SLEEPER.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await;
        while HAS_HAD_INPUT.take() {
            tokio::time::sleep(IDLE).await;
        }
        if pool::release() > WORTH_RETURNING {
            return_free_memory();
        }
    }
}
