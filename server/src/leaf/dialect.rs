//! Spells interest and messages for a leaf link.

use midge_proto::{Groups, LeafOp, Message, Word};
use smallvec::SmallVec;

use crate::broker::{Dialect, InterestChange, LinkOut, Relay, queue_name};
use crate::link::{LineLimit, MAX_WEIGHT, Marks, address_len, frame_with_groups, word_len};
use crate::transport::Output;

pub(super) struct LeafDialect {
    pub takes_headers: bool,
    /// Whether the peer is a midge node, which knows retries.
    pub reads_marks: bool,
    pub supports_tracing: bool,
    /// The broker has checked this, but a trace's header is added later.
    pub max_payload: usize,
    pub limit: LineLimit,
}

impl Dialect for LeafDialect {
    /// The broker tells a leaf link only what is news to it.
    fn announce(&self, change: &InterestChange<'_>, out: &mut Output<'_>) {
        let (subject, queue) = (change.filter.as_subject(), change.queue);
        if self.limit.allows(subject.as_bytes(), subject.as_bytes().len() + word_len(queue)) {
            out.frame(&match change.members.min(MAX_WEIGHT) as u32 {
                0 => LeafOp::NoInterest { subject, queue },
                weight => LeafOp::Interest { subject, queue: queue.zip(Some(weight)) },
            });
        }
    }

    fn forward(&self, outgoing: &LinkOut<'_>, out: &mut Output<'_>) {
        let headers = outgoing.message.headers.filter(|it| self.takes_headers && !it.is_empty());
        let message = Message { headers, ..*outgoing.message };
        let (len, size) = (address_len(&message), message.size());
        if size > self.max_payload || !self.limit.allows(message.subject.as_bytes(), len) {
            return;
        } else if outgoing.picks.is_empty() {
            return out.message(LeafOp::Msg { groups: Groups::default(), message }, size);
        }
        // Accounts and their imports end at the link.
        let groups = outgoing.picks.iter().map(|pick| queue_name::unscoped(pick.queue));
        let groups: SmallVec<[Word<&[u8]>; 4]> = groups.collect();
        let marks =
            self.reads_marks.then(|| Marks { is_imported: false, retry: outgoing.retry.cloned() });
        frame_with_groups(&groups, marks, (&self.limit, &message, len), |groups| {
            out.message(LeafOp::Msg { groups, message }, size);
        });
    }

    fn relay(&self) -> Relay {
        if self.reads_marks { Relay::Returning } else { Relay::Duplicating }
    }

    fn supports_tracing(&self) -> bool {
        self.supports_tracing
    }
}
