//! Checks the hand-over between writers in every order that threads could take.
//!
//! All of an outbox's state is behind one lock, which is released in the middle of an operation
//! only for the write to the socket. So one thread can produce every interleaving: it runs the
//! actors' steps in every order, and also from inside that write. The owner runs only when it has
//! been woken, so a lost wake-up leaves frames unwritten.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use midge_proto::Buffer;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;

use super::Outbox;
use crate::transport::close::CloseReason;
use crate::transport::output::budget::Budget;
use crate::transport::output::frames::Frames;
use crate::transport::output::pacing::{OutputLimits, Pace};
use crate::transport::stream::Writer;

const NOTICE: &str = "-ERR 'Slow Consumer'\r\n";

#[derive(Debug, Clone, Copy)]
enum Step {
    Push(&'static str),
    Flush,
    Close,
    Cut,
}

/// A depth-first walk over all choices: each run replays the last, up to its last open choice.
#[derive(Debug, Default)]
struct Choices {
    /// The option taken at each choice, and how many there were.
    path: Vec<(usize, usize)>,
    position: usize,
}

impl Choices {
    fn choose(&mut self, options: usize) -> usize {
        if self.position == self.path.len() {
            self.path.push((0, options));
        }
        self.position += 1;
        self.path[self.position - 1].0
    }

    fn next_run(mut self) -> Option<Self> {
        while self.path.pop_if(|(taken, options)| *taken + 1 == *options).is_some() {}
        self.path.last_mut()?.0 += 1;
        Some(Self { path: self.path, position: 0 })
    }
}

#[derive(Default)]
struct Owner {
    is_woken: AtomicBool,
}

impl Wake for Owner {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Relaxed);
    }
}

#[derive(Default)]
struct World {
    choices: Choices,
    scripts: Vec<VecDeque<Step>>,
    /// The actor that is inside the write, by index. The owner comes after the scripts.
    running: Vec<usize>,
    /// The frames that were pushed before any close or cut, in order.
    accepted: String,
    has_ended: bool,
    wire: Vec<u8>,
    fills_left: usize,
    is_full: bool,
    /// As with tokio, only the latest writer to find the socket full is woken.
    waiting_for_room: Option<Waker>,
    owner_saw_the_end: bool,
}

#[derive(Clone)]
struct Run {
    outbox: Arc<Outbox>,
    owner: Arc<Owner>,
    world: Arc<Mutex<World>>,
}

impl Run {
    /// Lets one actor take one step. Returns false if none did.
    fn step(&self, may_stop: bool) -> bool {
        let mut world = self.world.lock();
        let (owner, reader) = (world.scripts.len(), world.scripts.len() + 1);
        let mut ready: Vec<_> = (0..owner).filter(|&at| !world.scripts[at].is_empty()).collect();
        let is_owner_ready = self.owner.is_woken.load(Relaxed) && !world.owner_saw_the_end;
        ready.extend(is_owner_ready.then_some(owner));
        ready.extend(world.is_full.then_some(reader));
        ready.retain(|actor| !world.running.contains(actor));
        if ready.is_empty() {
            return false;
        }
        let choice = world.choices.choose(ready.len() + usize::from(may_stop));
        let Some(&actor) = ready.get(choice) else { return false };
        if actor == reader {
            world.is_full = false;
            world.waiting_for_room.take().into_iter().for_each(Waker::wake);
            return true;
        }
        let step = world.scripts.get_mut(actor).and_then(VecDeque::pop_front);
        match step {
            Some(Step::Push(frame)) if !world.has_ended => world.accepted += frame,
            Some(Step::Close | Step::Cut) => world.has_ended = true,
            _ => {}
        }
        world.running.push(actor);
        drop(world);
        self.take(step);
        self.world.lock().running.pop();
        true
    }

    fn take(&self, step: Option<Step>) {
        match step {
            Some(Step::Push(frame)) => {
                let mut frames = Frames::default();
                frames.put(frame.as_bytes());
                self.outbox.push(frames);
            }
            Some(Step::Flush) => _ = self.outbox.flush(Instant::now(), Pace::Incidental),
            Some(Step::Close) => self.outbox.close(CloseReason::Shutdown),
            Some(Step::Cut) => self.outbox.cut(CloseReason::MaxPending),
            None => {
                self.owner.is_woken.store(false, Relaxed);
                let status = self.outbox.poll(&mut Context::from_waker(&self.owner.clone().into()));
                if status.ending.is_some() && status.is_drained {
                    self.world.lock().owner_saw_the_end = true;
                    // As in `Connection::close`, which hangs up at this point.
                    assert!(self.outbox.detach().is_some(), "the socket is still being written");
                }
            }
        }
    }
}

impl Writer for Run {}

impl AsyncWrite for Run {
    /// Takes everything, or one byte after which the socket is full.
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut world = self.world.lock();
        let outcome = if world.is_full {
            world.waiting_for_room = Some(cx.waker().clone());
            Poll::Pending
        } else {
            world.is_full = world.fills_left > 0 && world.choices.choose(2) == 1;
            world.fills_left -= usize::from(world.is_full);
            let len = if world.is_full { 1 } else { bytes.len() };
            world.wire.extend(&bytes[..len]);
            Poll::Ready(Ok(len))
        };
        drop(world);
        while self.step(true) {}
        outcome
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Runs `scripts` in every order, over a socket that fills once at any write or never, and checks
/// each outcome. Returns the number of runs.
fn explore(scripts: &[&[Step]], check: impl Fn(&World, &str)) -> usize {
    let limits = OutputLimits { max_pending: 1 << 20, write_deadline: Duration::from_secs(3600) };
    let (mut next, mut runs) = (Some(Choices::default()), 0);
    while let Some(choices) = next {
        let scripts = scripts.iter().map(|steps| steps.iter().copied().collect()).collect();
        let world = World { choices, scripts, fills_left: 1, ..World::default() };
        let run = Run {
            outbox: Outbox::new(Budget::new(usize::MAX), limits),
            owner: Arc::default(),
            world: Arc::new(Mutex::new(world)),
        };
        run.outbox.set_slow_consumer_notice(true);
        run.outbox.attach(Box::new(run.clone()));
        run.take(None);
        while run.step(false) {}

        run.outbox.detach();
        let world = std::mem::take(&mut *run.world.lock());
        check(&world, &String::from_utf8_lossy(&world.wire));
        assert_eq!(world.owner_saw_the_end, world.has_ended, "{:?}", world.choices);
        assert_eq!((run.outbox.pending(), run.outbox.budget().used()), (0, 0));
        (next, runs) = (world.choices.next_run(), runs + 1);
    }
    runs
}

const A: &[Step] = &[Step::Push("a1;"), Step::Flush];
const B: &[Step] = &[Step::Push("b1;"), Step::Flush];
const A_TWICE: &[Step] = &[Step::Push("a1;"), Step::Flush, Step::Push("a2;"), Step::Flush];

fn is_complete(world: &World, wire: &str) {
    assert_eq!(wire, world.accepted, "{:?}", world.choices);
}

#[test]
fn every_frame_is_written_once_and_in_order() {
    let runs = explore(&[A_TWICE, B], is_complete);
    assert!(runs > 1000, "{runs}");
}

#[test]
fn a_close_waits_for_the_frames_before_it() {
    let runs = explore(&[A, B, &[Step::Close]], is_complete);
    assert!(runs > 1000, "{runs}");
}

#[test]
fn a_cut_leaves_whole_frames_without_a_gap_and_then_the_notice() {
    let runs = explore(&[A, B, &[Step::Cut]], |world, wire| {
        let frames = wire.strip_suffix(NOTICE).unwrap_or_else(|| panic!("{wire}"));
        assert!(world.accepted.starts_with(frames), "{wire}");
        assert!(frames.is_empty() || frames.ends_with(';'), "{wire}");
    });
    assert!(runs > 1000, "{runs}");
}
