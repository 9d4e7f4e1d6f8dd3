//! Guesses which connection speaks next, so that a polling thread can read that socket directly.
//!
//! In a lone caller's requests the same two connections take turns, and reading the expected one
//! is quicker than asking the runtime which sockets are ready. A wrong guess costs only time.

use std::cell::{Cell, RefCell};
use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use socket2::SockRef;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;

use super::yielding::let_ready_tasks_run;

/// Right guesses in a row before any is acted on.
const HITS_NEEDED: u8 = 8;

/// Reads for a speaker that answers at once: about 20 µs.
const READS_IF_PROMPT: usize = 24;

/// One that does not may need this very core. It gets another chance after this many inputs.
const DOUBT: u8 = u8::MAX;

/// A direct read has to clear its room first. Whatever is longer comes the ordinary way.
const DIRECT_READ_SIZE: usize = 4 << 10;

struct Speaker {
    task: Waker,
    doubt: u8,
}

impl Default for Speaker {
    fn default() -> Self {
        Self { task: Waker::noop().clone(), doubt: 0 }
    }
}

#[derive(Default)]
struct Dialogue {
    /// Those of the last two inputs, which may be the same.
    speakers: [Speaker; 2],
    inputs: usize,
    hits: u8,
}

impl Dialogue {
    fn expected(&mut self) -> &mut Speaker {
        &mut self.speakers[self.inputs % 2]
    }

    fn note(&mut self, task: &Waker) {
        let expected = self.expected();
        if expected.task.will_wake(task) {
            expected.doubt = expected.doubt.saturating_sub(1);
            self.hits = self.hits.saturating_add(1);
        } else {
            *expected = Speaker { task: task.clone(), doubt: 0 };
            self.hits = 0;
        }
        self.inputs = self.inputs.wrapping_add(1);
    }

    fn is_steady(&self) -> bool {
        self.hits >= HITS_NEEDED
    }
}

thread_local! {
    static DIALOGUE: RefCell<Dialogue> = RefCell::default();
    static MAY_READ_DIRECTLY: Cell<bool> = const { Cell::new(false) };
}

/// Notes that the connection which `task` serves has input.
pub(in crate::transport) fn note_input(task: &Waker) {
    DIALOGUE.with_borrow_mut(|dialogue| dialogue.note(task));
}

/// A number that changes with each input on this thread.
pub(in crate::transport) fn inputs() -> usize {
    DIALOGUE.with_borrow(|dialogue| dialogue.inputs)
}

pub(in crate::transport) fn is_steady() -> bool {
    DIALOGUE.with_borrow(Dialogue::is_steady)
}

/// Keeps reading for a moment, if the expected speaker has been prompt. Returns whether input came.
pub(in crate::transport) async fn await_prompt_speaker() -> bool {
    if DIALOGUE.with_borrow_mut(|dialogue| dialogue.expected().doubt > 0) {
        return false;
    }
    for _ in 0..READS_IF_PROMPT {
        if try_expected_speaker().await {
            return true;
        }
    }
    DIALOGUE.with_borrow_mut(|dialogue| dialogue.expected().doubt = DOUBT);
    false
}

/// Has the expected speaker's task read its socket once. Returns whether input came.
pub(in crate::transport) async fn try_expected_speaker() -> bool {
    let before = inputs();
    MAY_READ_DIRECTLY.set(true);
    DIALOGUE.with_borrow_mut(|dialogue| dialogue.expected().task.wake_by_ref());
    let_ready_tasks_run().await;
    MAY_READ_DIRECTLY.set(false);
    inputs() != before
}

pub(in crate::transport) fn may_read_directly() -> bool {
    MAY_READ_DIRECTLY.get()
}

/// A socket that, when it is being tried, is read though the runtime does not know it to be ready.
#[derive(Debug)]
pub(in crate::transport) struct Eager<S>(pub S);

impl<S: AsyncRead + AsRef<TcpStream> + Unpin> AsyncRead for Eager<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let usual = Pin::new(&mut self.0).poll_read(cx, out);
        if usual.is_ready() || !MAY_READ_DIRECTLY.take() {
            return usual;
        }
        let room = out.initialize_unfilled_to(DIRECT_READ_SIZE.min(out.remaining()));
        match (&*SockRef::from(self.0.as_ref())).read(room) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            outcome => Poll::Ready(outcome.map(|len| out.advance(len))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::Wake;

    use super::*;

    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    /// The connection that is expected after these have spoken in turn, over and over.
    fn expected_after(round: &[usize]) -> Option<usize> {
        let tasks = [(); 3].map(|()| Waker::from(Arc::new(Task)));
        let mut dialogue = Dialogue::default();
        round.repeat(12).into_iter().for_each(|speaker| dialogue.note(&tasks[speaker]));
        let expected = tasks.iter().position(|task| task.will_wake(&dialogue.expected().task));
        expected.filter(|_| dialogue.is_steady())
    }

    #[test]
    fn only_one_speaker_or_two_in_turn_are_guessed_at() {
        assert_eq!(expected_after(&[1]), Some(1));
        assert_eq!(expected_after(&[2, 1]), Some(2));
        assert_eq!(expected_after(&[0, 1, 2, 1]), None);
        assert_eq!(expected_after(&[0, 0, 1]), None);
    }
}
