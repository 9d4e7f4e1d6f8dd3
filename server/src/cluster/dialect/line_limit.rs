//! The longest line that a peer accepts.
//!
//! A peer hangs up on a longer one, so one client could break a route for everybody. What does
//! not fit is left out instead.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use midge_proto::{Escaped, Message, Route, Side, Word};

use crate::cluster::peer::{DialectKind, Peer};

/// The largest number of queue members that a line can give, since it has nine digits at most.
pub(super) const MAX_WEIGHT: usize = 999_999_999;

pub(super) struct LineLimit {
    /// For the words that clients choose; the verb, blanks and numbers are allowed for already.
    pub room: usize,
    peer: String,
    has_warned: AtomicBool,
}

impl LineLimit {
    const GNATSD: usize = 4096;
    const FRAMING: usize = 64;

    pub(super) fn new(kind: DialectKind, peer: &Peer) -> Self {
        let is_gnatsd = kind == DialectKind::Gnatsd && !peer.is_midge;
        let limit = if is_gnatsd { Self::GNATSD } else { Route::LIMITS.max_control_line };
        Self { room: limit - Self::FRAMING, peer: peer.name.clone(), has_warned: false.into() }
    }

    /// Whether a line about `subject` fits, if its words take `len` bytes in all.
    #[inline(always)]
    pub(super) fn allows(&self, subject: &[u8], len: usize) -> bool {
        let fits = len <= self.room;
        if !fits {
            self.warn(subject);
        }
        fits
    }

    #[cold]
    pub(super) fn warn(&self, subject: &[u8]) {
        if !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                "Route to {:?}: lines longer than {} bytes cannot cross it, such as one for \"{}\"",
                self.peer,
                self.room,
                Escaped(&subject[..subject.len().min(80)]),
            );
        }
    }
}

/// The bytes that a message's subject and reply take in its line.
#[inline(always)]
pub(super) fn address_len(message: &Message<'_>) -> usize {
    message.subject.as_bytes().len() + message.reply.map_or(0, |reply| reply.into_bytes().len())
}

#[inline(always)]
pub(super) fn word_len(word: Option<Word<&[u8]>>) -> usize {
    word.map_or(0, |word| word.into_bytes().len())
}
