//! The output buffers that each thread keeps for reuse, so that a batch allocates nothing.

use std::cell::RefCell;
use std::sync::Arc;

use super::budget::Budget;

/// What one thread may keep: enough for the largest batch, so that it faults in no pages.
const MAX_BYTES: usize = 24 << 20;
const MAX_BUFFERS: usize = 1024;

/// A thread that works for no budget keeps nothing.
#[derive(Default)]
struct Pool {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
    budget: Option<Arc<Budget>>,
    /// What the budget has set aside: the most that `bytes` has been. It is not lowered when a
    /// buffer is taken, so that reusing one writes to nothing that threads share.
    reserved: usize,
}

impl Pool {
    fn put(&mut self, buffer: Vec<u8>) {
        let bytes = self.bytes + buffer.capacity();
        let can_reserve = |more| self.budget.as_ref().is_some_and(|it| it.reserve_for_pool(more));
        if bytes <= MAX_BYTES
            && self.buffers.len() < MAX_BUFFERS
            && (bytes <= self.reserved || can_reserve(bytes - self.reserved))
        {
            (self.bytes, self.reserved) = (bytes, self.reserved.max(bytes));
            self.buffers.push(buffer);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Some(budget) = &self.budget {
            budget.release_from_pool(self.reserved);
        }
    }
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

/// Makes this thread's pool count towards `budget`.
pub(super) fn charge_to(budget: &Arc<Budget>) {
    POOL.with_borrow_mut(|pool| {
        if !pool.budget.as_ref().is_some_and(|current| Arc::ptr_eq(current, budget)) {
            *pool = Pool::default();
            pool.budget = Some(budget.clone());
        }
    });
}

pub(super) fn take() -> Option<Vec<u8>> {
    POOL.with_borrow_mut(|pool| pool.buffers.pop().inspect(|it| pool.bytes -= it.capacity()))
}

/// Keeps `buffer` if the pool has room for it.
pub(super) fn put(buffer: Vec<u8>) {
    POOL.with_borrow_mut(|pool| pool.put(buffer));
}

/// Frees this thread's buffers, and returns their size.
pub(in crate::transport) fn release() -> usize {
    POOL.take().bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of ten buffers of 1 KiB this thread keeps.
    fn kept(budget: &Arc<Budget>) -> usize {
        charge_to(budget);
        (0..10).for_each(|_| put(Vec::with_capacity(1024)));
        std::iter::from_fn(take).count()
    }

    #[test]
    fn the_pools_of_all_threads_share_an_eighth_of_the_budget() {
        let budget = Budget::new(8 * 3 * 1024);
        let kept_elsewhere =
            || std::thread::scope(|scope| scope.spawn(|| kept(&budget)).join().unwrap());
        assert_eq!([kept(&budget), kept(&budget), kept_elsewhere()], [3, 3, 0]);
        release();
        assert_eq!(kept_elsewhere(), 3);
    }
}
