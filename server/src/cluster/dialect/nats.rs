//! The dialect of nats-server 2.x.
//!
//! Interest is counted per filter and queue group. A message crosses as one frame, which lists the
//! groups that the receiver should pick a member of. Between midge nodes that list also carries
//! [`Marks`].

use std::slice;
use std::sync::Arc;

use midge_proto::{Groups, Message, ParseError, RouteOp, WithdrawnInterest, Word};
use smallvec::SmallVec;

use crate::broker::{
    Batch, Dialect, InterestChange, InterestEvent, Link, LinkIn, LinkOut, NamedOrigins, Relay,
    RemoteSpec, queue_name,
};
use crate::cluster::peer::Peer;
use crate::link::{LineLimit, MAX_WEIGHT, Marks, address_len, frame_with_groups, word_len};
use crate::transport::Output;

/// Stands for the leaf cluster of a peer that does not name it in every frame.
const ANY_LEAF: &str = "_";

pub struct Nats {
    takes_headers: bool,
    reads_marks: bool,
    supports_tracing: bool,
    withdraws_by_origin: bool,
    reads_origins: bool,
    limit: LineLimit,
}

impl Nats {
    pub(super) fn new(peer: &Peer, limit: LineLimit) -> Self {
        let Peer { takes_headers, reads_marks, supports_tracing, withdraws_by_origin, .. } = *peer;
        let reads_origins = peer.named_origins != NamedOrigins::None;
        Self {
            takes_headers,
            reads_marks,
            supports_tracing,
            withdraws_by_origin,
            reads_origins,
            limit,
        }
    }

    /// `LMSG` for a message from a leaf cluster, and else `RMSG`.
    #[inline(always)]
    fn write(
        &self,
        outgoing: &LinkOut<'_>,
        groups: Groups<'_>,
        message: Message<'_>,
        out: &mut Output<'_>,
    ) {
        let account = outgoing.account;
        match outgoing.origin.filter(|_| self.reads_origins) {
            None => out.message(RouteOp::Rmsg { account, groups, message }, message.size()),
            Some(origin) => {
                out.message(RouteOp::Lmsg { origin, account, groups, message }, message.size());
            }
        }
    }

    #[inline(always)]
    pub(super) fn apply(
        &self,
        op: &RouteOp<'_>,
        link: &Arc<Link>,
        batch: &mut Batch<'_>,
    ) -> Result<(), ParseError> {
        match *op {
            RouteOp::Rmsg { account, groups, ref message }
            | RouteOp::Lmsg { account, groups, ref message, .. } => {
                let origin =
                    if let RouteOp::Lmsg { origin, .. } = *op { Some(origin) } else { None };
                let plain = LinkIn {
                    link,
                    account,
                    origin,
                    is_for_plain: true,
                    groups: &[],
                    retry: None,
                    is_imported: false,
                };
                if groups.is_empty() {
                    batch.receive(&plain, message);
                } else {
                    self.receive_for_groups(plain, groups, message, batch);
                }
                Ok(())
            }
            _ => self.apply_interest(op, link, batch),
        }
    }

    #[inline(never)]
    fn receive_for_groups(
        &self,
        plain: LinkIn<'_>,
        groups: Groups<'_>,
        message: &Message<'_>,
        batch: &mut Batch<'_>,
    ) {
        let (mut marks, mut names) = (Marks::default(), SmallVec::<[_; 4]>::new());
        for name in groups.iter() {
            if !(self.reads_marks && marks.read(name)) {
                names.push(name);
            }
        }
        let (is_imported, retry) = (marks.is_imported, marks.retry.as_ref());
        let is_for_plain = retry.is_none();
        batch.receive(
            &LinkIn { is_for_plain, groups: &names, retry, is_imported, ..plain },
            message,
        );
    }

    #[inline(never)]
    fn apply_interest(
        &self,
        op: &RouteOp<'_>,
        link: &Arc<Link>,
        batch: &mut Batch<'_>,
    ) -> Result<(), ParseError> {
        let any_leaf = Word::parse(ANY_LEAF).expect("it has no blanks");
        let weighted = |queue: Option<(_, u32)>| {
            queue.map_or((None, 1), |(name, weight)| (Some(name), weight))
        };
        let (origin, account, subject, (queue, weight)) = match *op {
            RouteOp::Interest { account, subject, queue } => {
                (None, account, subject, weighted(queue))
            }
            RouteOp::NoInterest { account, subject, queue } => (None, account, subject, (queue, 0)),
            RouteOp::LeafInterest { origin, account, subject, queue } => {
                let origin = if self.withdraws_by_origin { origin } else { any_leaf };
                (Some(origin), account, subject, weighted(queue))
            }
            RouteOp::NoLeafInterest(words) => {
                let it =
                    words.resolve(self.withdraws_by_origin).ok_or(ParseError::UnknownOperation)?;
                (it.origin.or(Some(any_leaf)), it.account, it.subject, (it.queue, 0))
            }
            _ => return Err(ParseError::UnknownOperation),
        };
        // A client of nats-server must not join an importer's group by guessing its scoped name.
        let is_forged = !self.reads_marks && queue.is_some_and(queue_name::is_midge_only);
        // A malformed filter matches nothing, and is no reason to drop everybody's route.
        if let (Ok(filter), false) = (subject.into_filter(), is_forged) {
            batch.set_remote_interest(link, account, RemoteSpec { filter, queue, origin }, weight);
        }
        Ok(())
    }

    /// Lists the marks and the chosen groups, in as many frames as the line limit requires.
    #[inline(never)]
    fn forward_to_groups(
        &self,
        outgoing: &LinkOut<'_>,
        message: Message<'_>,
        used: usize,
        out: &mut Output<'_>,
    ) {
        let groups: SmallVec<[_; 4]> = outgoing.picks.iter().map(|pick| pick.queue).collect();
        let (is_imported, retry) = (outgoing.is_imported, outgoing.retry.cloned());
        let marks = self.reads_marks.then_some(Marks { is_imported, retry });
        frame_with_groups(&groups, marks, (&self.limit, &message, used), |groups| {
            self.write(outgoing, groups, message, out);
        });
    }
}

impl Dialect for Nats {
    fn announce(&self, change: &InterestChange<'_>, out: &mut Output<'_>) {
        let InterestChange { event, account, filter, queue, origin, members, .. } = *change;
        let is_news = match event {
            InterestEvent::Listed { is_first } => is_first,
            InterestEvent::Restated => true,
            InterestEvent::Added => queue.is_some() || members == 1,
            InterestEvent::Removed => queue.is_some() || members == 0,
        };
        let subject = filter.as_subject();
        let len = account.as_bytes().len()
            + subject.as_bytes().len()
            + word_len(queue)
            + word_len(origin);
        if is_news && self.limit.allows(subject.as_bytes(), len) {
            let weighted = queue.zip(Some(members.min(MAX_WEIGHT) as u32));
            out.frame(&match (origin, members) {
                (None, 0) => RouteOp::NoInterest { account, subject, queue },
                (None, _) => RouteOp::Interest { account, subject, queue: weighted },
                (Some(_), 0) => {
                    let origin = origin.filter(|_| self.withdraws_by_origin);
                    RouteOp::NoLeafInterest(
                        WithdrawnInterest { origin, account, subject, queue }.into(),
                    )
                }
                (Some(origin), _) => {
                    RouteOp::LeafInterest { origin, account, subject, queue: weighted }
                }
            });
        }
    }

    fn forward(&self, outgoing: &LinkOut<'_>, out: &mut Output<'_>) {
        let LinkOut { account, message, origin, picks, retry, is_imported, .. } = *outgoing;
        let headers = message.headers.filter(|block| self.takes_headers && !block.is_empty());
        let message = Message { headers, ..*message };
        let len = account.as_bytes().len() + word_len(origin) + address_len(&message);
        if !self.limit.allows(message.subject.as_bytes(), len) {
            return;
        }
        let groups = match picks {
            _ if is_imported || retry.is_some() => None,
            [] => Some(Groups::default()),
            [only] if len + only.queue.as_bytes().len() < self.limit.room => {
                Some(Groups::new(slice::from_ref(&only.queue)))
            }
            _ => None,
        };
        match groups {
            Some(groups) => self.write(outgoing, groups, message, out),
            None => self.forward_to_groups(outgoing, message, len, out),
        }
    }

    fn relay(&self) -> Relay {
        if self.reads_marks { Relay::Returning } else { Relay::Duplicating }
    }

    fn supports_tracing(&self) -> bool {
        self.supports_tracing
    }
}
