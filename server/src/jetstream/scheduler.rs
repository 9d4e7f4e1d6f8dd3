//! The threads that run streams, and their timers.
//!
//! A stream is an [`Actor`]: it takes a turn when something wakes it, and otherwise costs nothing.
//! A turn may block on the disk. Few threads run at once, since that makes batches large, but when
//! actors wait and no turn has ended for a moment, another thread joins in. So one slow stream
//! delays the others by milliseconds at most.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// How long waiting actors may see no progress before the running turns count as blocked.
const STALL: Duration = Duration::from_millis(2);
const IDLE_THREAD_LIFE: Duration = Duration::from_secs(10);
const MAX_THREADS: usize = 256;

pub(crate) trait Actor: Send + 'static {
    /// Does a bounded amount of work. `waker` asks for another turn.
    fn turn(&mut self, waker: &Waker) -> Next;
}

/// When an actor wants its next turn, if nothing wakes it sooner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    WhenWoken,
    At(Instant),
    /// After the other actors that are waiting.
    Again,
    /// Never: the actor is dropped.
    Done,
}

#[derive(Clone)]
pub(crate) struct Scheduler(Arc<Pool>);

struct Pool {
    state: Mutex<State>,
    /// How many turns run at once while none is blocked.
    concurrency: usize,
    work: Condvar,
    timer: Condvar,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Arc<Task>>,
    timers: BTreeMap<(Instant, usize), Arc<Task>>,
    actors: usize,
    threads: usize,
    /// Threads that take actors from the queue, or have been called to. Blocked ones do not count.
    running: usize,
    /// Advances when the running threads are taken for blocked.
    epoch: u64,
    /// Sleeping threads that have been called to work.
    called: usize,
    sleeping: usize,
    turns_started: u64,
    /// Whether the timer thread is checking the queue for a stall.
    is_watched: bool,
    is_stopping: bool,
}

const IDLE: u8 = 0;
/// In the queue or in a turn.
const SCHEDULED: u8 = 1;
/// Woken since its turn began.
const WOKEN: u8 = 2;

struct Task {
    state: AtomicU8,
    slot: Mutex<Slot>,
    pool: Arc<Pool>,
}

struct Slot {
    actor: Option<Box<dyn Actor>>,
    /// The time of the task's entry in [`State::timers`], which may have fired.
    timer: Option<Instant>,
}

impl Scheduler {
    pub fn start(concurrency: NonZeroUsize) -> io::Result<Self> {
        let pool = Arc::new(Pool {
            state: Mutex::default(),
            concurrency: concurrency.get(),
            work: Condvar::new(),
            timer: Condvar::new(),
            ended: Condvar::new(),
        });
        let timers = pool.clone();
        thread::Builder::new().name("midge-timers".into()).spawn(move || timers.run_timers())?;
        Ok(Self(pool))
    }

    /// Adds the actor that `make` builds around its own waker, and returns what else that gives.
    /// The actor's first turn follows.
    pub fn spawn<A: Actor, T>(&self, make: impl FnOnce(&Waker) -> (A, T)) -> T {
        let slot = Mutex::new(Slot { actor: None, timer: None });
        let task = Arc::new(Task { state: AtomicU8::new(SCHEDULED), slot, pool: self.0.clone() });
        let (actor, handle) = make(&Waker::from(task.clone()));
        task.slot.lock().actor = Some(Box::new(actor));
        self.0.state.lock().actors += 1;
        self.0.enqueue(task);
        handle
    }

    /// Whether an actor is waiting for its turn.
    pub fn has_backlog(&self) -> bool {
        !self.0.state.lock().queue.is_empty()
    }

    /// Waits until every actor is done, and ends the threads.
    pub fn finish(&self) {
        let mut state = self.0.state.lock();
        self.0.ended.wait_while(&mut state, |state| state.actors > 0);
        state.is_stopping = true;
        state.timers.clear();
        self.0.work.notify_all();
        self.0.timer.notify_one();
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(SCHEDULED | WOKEN, Ordering::AcqRel) == IDLE {
            self.pool.enqueue(self.clone());
        }
    }
}

impl Task {
    /// Runs one turn, and returns whether the task must go back into the queue.
    fn run(self: &Arc<Self>) -> bool {
        self.state.swap(SCHEDULED, Ordering::AcqRel);
        let mut slot = self.slot.lock();
        let Some(actor) = &mut slot.actor else { return false };
        let waker = Waker::from(self.clone());
        // A panic ends one actor only.
        match catch_unwind(AssertUnwindSafe(|| actor.turn(&waker))).unwrap_or(Next::Done) {
            Next::Again => return true,
            Next::WhenWoken => {}
            Next::At(deadline) => self.set_timer(&mut slot, deadline),
            Next::Done => {
                _ = catch_unwind(AssertUnwindSafe(|| slot.actor = None));
                let mut state = self.pool.state.lock();
                slot.timer.inspect(|time| drop(state.timers.remove(&self.timer_key(*time))));
                state.actors -= 1;
                self.pool.ended.notify_all();
                return false;
            }
        }
        drop(slot);
        self.state.compare_exchange(SCHEDULED, IDLE, Ordering::AcqRel, Ordering::Acquire).is_err()
    }

    fn timer_key(self: &Arc<Self>, time: Instant) -> (Instant, usize) {
        (time, Arc::as_ptr(self).addr())
    }

    /// A timer that will fire earlier stays, since a turn too many costs less than moving it.
    fn set_timer(self: &Arc<Self>, slot: &mut Slot, deadline: Instant) {
        if slot.timer.is_some_and(|set| set <= deadline && set > Instant::now()) {
            return;
        }
        let mut state = self.pool.state.lock();
        if let Some(old) = slot.timer.replace(deadline) {
            state.timers.remove(&self.timer_key(old));
        }
        if state.timers.first_key_value().is_none_or(|((first, _), _)| deadline < *first) {
            self.pool.timer.notify_one();
        }
        state.timers.insert(self.timer_key(deadline), self.clone());
    }
}

impl Pool {
    fn enqueue(self: &Arc<Self>, task: Arc<Task>) {
        let mut state = self.state.lock();
        state.queue.push_back(task);
        let is_called = state.running < self.concurrency && self.call_thread(&mut state);
        let needs_watch = (!is_called || state.queue.len() > 1) && !state.is_watched;
        state.is_watched |= needs_watch;
        // On one core a woken thread runs at once, and would only meet the lock.
        drop(state);
        if is_called {
            self.work.notify_one();
        }
        if needs_watch {
            self.timer.notify_one();
        }
    }

    /// Picks a sleeping thread, which the caller must notify, or starts one. Failing both, the
    /// stall watch tries again.
    fn call_thread(self: &Arc<Self>, state: &mut State) -> bool {
        if state.sleeping == state.called {
            let pool = self.clone();
            let builder = thread::Builder::new().name("midge-streams".into());
            if state.threads == MAX_THREADS || builder.spawn(move || pool.run_actors()).is_err() {
                return false;
            }
            state.threads += 1;
            state.sleeping += 1;
        }
        state.called += 1;
        state.running += 1;
        true
    }

    fn run_actors(&self) {
        let mut state = self.state.lock();
        loop {
            let has_no_call = |state: &mut State| state.called == 0 && !state.is_stopping;
            self.work.wait_while_for(&mut state, has_no_call, IDLE_THREAD_LIFE);
            state.sleeping -= 1;
            if state.called == 0 {
                state.threads -= 1;
                return;
            }
            state.called -= 1;
            self.drain_queue(&mut state);
            state.sleeping += 1;
        }
    }

    fn drain_queue(&self, state: &mut MutexGuard<'_, State>) {
        while let Some(task) = state.queue.pop_front() {
            state.turns_started += 1;
            let epoch = state.epoch;
            if MutexGuard::unlocked(state, || task.run()) {
                state.queue.push_back(task);
            }
            if epoch != state.epoch {
                // This thread was taken for blocked, and another may have its place.
                if state.running >= self.concurrency {
                    return self.watch_queue(state);
                }
                state.running += 1;
            }
        }
        state.running -= 1;
    }

    fn watch_queue(&self, state: &mut State) {
        if !state.queue.is_empty() && !std::mem::replace(&mut state.is_watched, true) {
            self.timer.notify_one();
        }
    }

    fn run_timers(self: &Arc<Self>) {
        let mut state = self.state.lock();
        // When to check for a stall next, and the count of turns that would show one.
        let mut check: Option<(Instant, u64)> = None;
        while !state.is_stopping {
            let now = Instant::now();
            if let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 <= now) {
                let task = timer.remove();
                MutexGuard::unlocked(&mut state, || task.wake());
                continue;
            }
            if let Some((_, turns)) = check.take_if(|(time, _)| *time <= now) {
                state.is_watched = !state.queue.is_empty();
                if state.is_watched && turns == state.turns_started && state.called == 0 {
                    state.epoch += 1;
                    state.running = 0;
                    if self.call_thread(&mut state) {
                        self.work.notify_one();
                    }
                }
            }
            if state.is_watched && check.is_none() {
                check = Some((now + STALL, state.turns_started));
            }
            let first_timer = state.timers.first_key_value().map(|((time, _), _)| *time);
            match first_timer.into_iter().chain(check.map(|(time, _)| time)).min() {
                Some(deadline) => drop(self.timer.wait_until(&mut state, deadline)),
                None => self.timer.wait(&mut state),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::mpsc;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    impl<F: FnMut() -> Next + Send + 'static> Actor for F {
        fn turn(&mut self, _: &Waker) -> Next {
            self()
        }
    }

    fn spawn(scheduler: &Scheduler, actor: impl Actor) -> Waker {
        scheduler.spawn(|waker| (actor, waker.clone()))
    }

    #[test]
    fn blocked_actors_do_not_hold_up_another() {
        let scheduler = Scheduler::start(NonZeroUsize::MIN).unwrap();
        let (mut releases, (report, reports)) = (Vec::new(), mpsc::channel());
        for _ in 0..5 {
            let ((release, released), report) = (mpsc::channel(), report.clone());
            releases.push(release);
            spawn(&scheduler, move || {
                report.send(released.recv_timeout(PATIENCE).is_ok()).unwrap();
                Next::Done
            });
        }
        spawn(&scheduler, move || {
            releases.iter().for_each(|release| release.send(()).unwrap());
            Next::Done
        });
        scheduler.finish();
        assert_eq!(reports.try_iter().collect::<Vec<_>>(), [true; 5]);
    }

    #[test]
    fn no_wake_is_lost_among_four_threads() {
        let scheduler = Scheduler::start(NonZeroUsize::new(4).unwrap()).unwrap();
        let (report, reports) = mpsc::channel();
        let actors = [(); 8].map(|()| {
            let (count, report) = (Arc::new(AtomicUsize::new(0)), report.clone());
            let seen = count.clone();
            let actor = move || match seen.load(Ordering::SeqCst) {
                4000 => report.send(()).map_or(Next::Done, |()| Next::Done),
                _ => Next::WhenWoken,
            };
            (count, spawn(&scheduler, actor))
        });
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for (count, waker) in actors.iter().cycle().take(8000) {
                        count.fetch_add(1, Ordering::SeqCst);
                        waker.wake_by_ref();
                    }
                });
            }
        });
        (0..8).for_each(|_| reports.recv_timeout(PATIENCE).unwrap());
        scheduler.finish();
    }

    #[test]
    fn a_timer_gives_a_turn_at_its_time() {
        let scheduler = Scheduler::start(NonZeroUsize::MIN).unwrap();
        let (due, (report, reports)) = (Instant::now() + 5 * STALL, mpsc::channel());
        spawn(&scheduler, move || {
            let now = Instant::now();
            report.send(now).unwrap();
            if now < due { Next::At(due) } else { Next::Done }
        });
        scheduler.finish();
        assert!(reports.try_iter().count() <= 2);
    }
}
