//! A cheap way for a task to let others run.

use std::future::poll_fn;
use std::mem;
use std::task::Poll;

/// Goes to the back of the run queue. Unlike `yield_now`, it costs no system call, and so
/// learns of no new input.
pub(super) fn let_ready_tasks_run() -> impl Future<Output = ()> {
    let mut has_yielded = false;
    poll_fn(move |cx| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}
