//! Which arriving messages `sub` shows, and under which number.

use std::collections::{HashMap, VecDeque};

use midge_proto::{Filter, Message, Subject, Word};

use crate::message::Label;

/// Replies are matched to this many of the latest requests.
const REMEMBERED_REQUESTS: usize = 100_000;

/// Applies `--ignore-subject`, `--match-replies` and `--count`.
pub(super) struct Selection {
    pub(super) ignored: Vec<Filter>,
    pub(super) replies: Option<ReplyMatcher>,
    pub(super) limit: Option<u64>,
    pub(super) shown: u64,
}

impl Selection {
    /// `None` for a message to leave out. `sid` is the subscription that brought it.
    #[inline]
    pub(super) fn label(&mut self, sid: Word<&[u8]>, message: &Message<'_>) -> Option<Label> {
        if let Some(replies) = &mut self.replies
            && replies.claims(sid, message.subject)
        {
            return replies.label(sid, message.subject);
        }
        if self.is_full() || self.ignored.iter().any(|filter| filter.matches(message.subject)) {
            return None;
        }
        self.shown += 1;
        if let Some((replies, reply)) = self.replies.as_mut().zip(message.reply) {
            replies.expect(reply, self.shown);
        }
        Some(Label::Message(self.shown))
    }

    /// Whether `--count` has been reached.
    pub(super) fn is_full(&self) -> bool {
        self.limit == Some(self.shown)
    }

    /// Whether a request that was shown has had no reply yet.
    pub(super) fn awaits_reply(&self) -> bool {
        self.replies.as_ref().is_some_and(|replies| replies.unanswered > 0)
    }
}

/// Recognises the replies to the requests that were shown.
pub(super) struct ReplyMatcher {
    /// The subscription on all inboxes.
    inboxes: Filter,
    sid: Word,
    /// By reply subject, the request's number and the replies so far.
    requests: HashMap<Vec<u8>, (u64, u64)>,
    oldest_first: VecDeque<Vec<u8>>,
    unanswered: usize,
}

impl ReplyMatcher {
    pub(super) fn new(inboxes: Filter, sid: Word) -> Self {
        Self {
            inboxes,
            sid,
            requests: HashMap::new(),
            oldest_first: VecDeque::new(),
            unanswered: 0,
        }
    }

    /// Whether the message is a reply, or is here only because all inboxes are watched.
    fn claims(&self, sid: Word<&[u8]>, subject: Subject<&[u8]>) -> bool {
        sid == self.sid || self.requests.contains_key(subject.as_bytes())
    }

    fn label(&mut self, sid: Word<&[u8]>, subject: Subject<&[u8]>) -> Option<Label> {
        // A reply comes twice if the user's subjects cover the inboxes too.
        if sid != self.sid && self.inboxes.matches(subject) {
            return None;
        }
        let (request, replies) = self.requests.get_mut(subject.as_bytes())?;
        self.unanswered -= usize::from(*replies == 0);
        *replies += 1;
        Some(Label::Reply { request: *request, nth: *replies })
    }

    fn expect(&mut self, reply: Subject<&[u8]>, request: u64) {
        let mut replaced = self.requests.insert(reply.as_bytes().to_vec(), (request, 0));
        if replaced.is_none() {
            self.oldest_first.push_back(reply.as_bytes().to_vec());
        }
        if self.oldest_first.len() > REMEMBERED_REQUESTS {
            replaced = self.oldest_first.pop_front().and_then(|old| self.requests.remove(&old));
        }
        self.unanswered += usize::from(!matches!(replaced, Some((_, 0))));
    }
}
