//! The longest line that a peer accepts.
//!
//! A peer hangs up on a longer one, so one client could break a link for everybody. What does
//! not fit is left out instead.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use midge_proto::{Escaped, Message, Route, Side, Word};

/// The largest number of queue members that a line can give, since it has nine digits at most.
pub(crate) const MAX_WEIGHT: usize = 999_999_999;

pub(crate) struct LineLimit {
    /// For the words that clients choose; the verb, blanks and numbers are allowed for already.
    pub room: usize,
    peer: String,
    has_warned: AtomicBool,
}

impl LineLimit {
    const FRAMING: usize = 64;

    /// The limit of midge and nats-server.
    pub(crate) fn new(peer: &str) -> Self {
        Self::of_size(Route::LIMITS.max_control_line, peer)
    }

    pub(crate) fn of_size(limit: usize, peer: &str) -> Self {
        Self { room: limit - Self::FRAMING, peer: peer.into(), has_warned: false.into() }
    }

    /// Whether a line about `subject` fits, if its words take `len` bytes in all.
    #[inline(always)]
    pub(crate) fn allows(&self, subject: &[u8], len: usize) -> bool {
        let fits = len <= self.room;
        if !fits {
            self.warn(subject);
        }
        fits
    }

    #[cold]
    pub(crate) fn warn(&self, subject: &[u8]) {
        if !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                "Link to {:?}: lines longer than {} bytes cannot cross it, such as one for \"{}\"",
                self.peer,
                self.room,
                Escaped(&subject[..subject.len().min(80)]),
            );
        }
    }
}

/// The bytes that a message's subject and reply take in its line.
#[inline(always)]
pub(crate) fn address_len(message: &Message<'_>) -> usize {
    message.subject.as_bytes().len() + message.reply.map_or(0, |reply| reply.into_bytes().len())
}

#[inline(always)]
pub(crate) fn word_len(word: Option<Word<&[u8]>>) -> usize {
    word.map_or(0, |word| word.into_bytes().len())
}
