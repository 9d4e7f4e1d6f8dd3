//! The dialect of nats-server 2.x.
//!
//! Interest is counted per filter and queue group. A message crosses as one frame, which lists the
//! groups that the receiver should pick a member of.
//!
//! Between midge nodes, a queue message that is passed on lists the reserved group `_sys_` once
//! for each earlier hop. The receiver then spares its plain subscribers a second copy.

use std::sync::LazyLock;
use std::{iter, slice};

use midge_proto::{Groups, Message, ParseError, RouteOp, Word};
use smallvec::SmallVec;

use super::{LineLimit, address_len};
use crate::broker::{
    Arrival, Batch, Change, ChangeKind, Crossing, Dialect, RESERVED_QUEUE, Relay, RouteId,
};
use crate::cluster::peer::Peer;
use crate::transport::Output;

const HOP_MARK: &[u8] = RESERVED_QUEUE;

static HOP_MARK_WORD: LazyLock<Word<&[u8]>> =
    LazyLock::new(|| Word::parse(HOP_MARK).expect("it has no blanks"));

pub struct Nats {
    takes_headers: bool,
    marks_hops: bool,
    limit: LineLimit,
}

impl Nats {
    pub(super) fn new(peer: &Peer, limit: LineLimit) -> Self {
        Self { takes_headers: peer.takes_headers, marks_hops: peer.is_midge, limit }
    }

    #[inline(always)]
    pub(super) fn apply(
        &self,
        op: &RouteOp<'_>,
        route: RouteId,
        batch: &mut Batch<'_>,
    ) -> Result<(), ParseError> {
        let (account, subject, queue, weight) = match *op {
            RouteOp::Rmsg { account, groups, ref message } => {
                let marks =
                    if self.marks_hops && !groups.is_empty() { hop_marks(groups) } else { 0 };
                let arrival = Arrival {
                    account: account.into_bytes(),
                    is_for_plain: marks == 0,
                    groups: groups.iter(),
                    hops: marks.saturating_add(1),
                };
                batch.receive(arrival, message);
                return Ok(());
            }
            RouteOp::Interest { account, subject, queue: None } => (account, subject, None, 1),
            RouteOp::Interest { account, subject, queue: Some((queue, weight)) } => {
                (account, subject, Some(queue), weight)
            }
            RouteOp::NoInterest { account, subject, queue } => (account, subject, queue, 0),
            _ => return Err(ParseError::UnknownOperation),
        };
        // A malformed filter matches nothing, and is no reason to drop everybody's route.
        if let Ok(filter) = subject.into_filter() {
            batch.set_interest(route, account, filter, queue, weight);
        }
        Ok(())
    }

    /// Lists the chosen groups, in as many frames as the line limit requires.
    #[inline(never)]
    fn forward_to_groups(
        &self,
        crossing: &Crossing<'_>,
        message: Message<'_>,
        used: usize,
        out: &mut Output<'_>,
    ) {
        let (mut picks, mut marks) =
            (crossing.picks, if self.marks_hops { crossing.hops } else { 0 });
        loop {
            let mut names: SmallVec<[_; 8]> =
                iter::repeat_n(*HOP_MARK_WORD, marks.into()).collect();
            let mut len = used + names.len() * (HOP_MARK.len() + 1);
            let fitting = picks.iter().take_while(|pick| {
                len += pick.queue.as_bytes().len() + 1;
                len <= self.limit.room
            });
            names.extend(fitting.map(|pick| pick.queue));
            let listed = names.len() - usize::from(marks);
            let op =
                RouteOp::Rmsg { account: crossing.account, groups: Groups::new(&names), message };
            out.message(op, message.size());

            picks = &picks[listed..];
            if picks.is_empty() {
                return;
            } else if listed == 0 || !self.marks_hops {
                // nats-server would give a second frame to its plain subscribers again.
                return self.limit.warn(message.subject.as_bytes());
            }
            marks = marks.max(1);
        }
    }
}

impl Dialect for Nats {
    fn announce(&self, change: &Change<'_>, out: &mut Output<'_>) {
        let Change { kind, account, filter, queue, members, .. } = *change;
        let is_news = match kind {
            ChangeKind::Listed { is_first } => is_first,
            ChangeKind::Added => queue.is_some() || members == 1,
            ChangeKind::Removed => queue.is_some() || members == 0,
        };
        let subject = filter.as_subject();
        let queue_len = queue.map_or(0, |queue| queue.into_bytes().len());
        let len = account.as_bytes().len() + subject.as_bytes().len() + queue_len;
        if is_news && self.limit.allows(subject.as_bytes(), len) {
            out.frame(&match u32::try_from(members).unwrap_or(u32::MAX) {
                0 => RouteOp::NoInterest { account, subject, queue },
                weight => RouteOp::Interest { account, subject, queue: queue.zip(Some(weight)) },
            });
        }
    }

    fn forward(&self, crossing: &Crossing<'_>, out: &mut Output<'_>) {
        let Crossing { account, message, picks, .. } = *crossing;
        let headers = message.headers.filter(|block| self.takes_headers && !block.is_empty());
        let message = Message { headers, ..*message };
        let len = account.as_bytes().len() + address_len(&message);
        if !self.limit.allows(message.subject.as_bytes(), len) {
            return;
        }
        let groups = match picks {
            [] => Groups::default(),
            [only] if crossing.hops == 0 && len + only.queue.as_bytes().len() < self.limit.room => {
                Groups::new(slice::from_ref(&only.queue))
            }
            _ => return self.forward_to_groups(crossing, message, len, out),
        };
        out.message(RouteOp::Rmsg { account, groups, message }, message.size());
    }

    fn relay(&self) -> Relay {
        if self.marks_hops { Relay::Counted } else { Relay::Duplicating }
    }
}

#[inline]
fn hop_marks(groups: Groups<'_>) -> u8 {
    let marks = groups.iter().take_while(|name| name.as_bytes() == HOP_MARK).count();
    u8::try_from(marks).unwrap_or(u8::MAX)
}
