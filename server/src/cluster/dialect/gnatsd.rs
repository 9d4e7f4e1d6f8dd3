//! The dialect of gnatsd 1.x.
//!
//! Every subscription is announced by itself, under the sid `RSID:<cid>:<sid>`, or
//! `QRSID:<cid>:<sid>` for a queue member. A plain message crosses once and is delivered by
//! subject. A queue message crosses once per group, addressed to the member that its origin chose.
//! There are no headers and no accounts, so only the global account's traffic crosses.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use midge_proto::{Message, ParseError, RouteOp, Word};
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::broker::{Batch, Dialect, InterestChange, InterestEvent, Link, LinkIn, LinkOut, Relay};
use crate::config::GLOBAL_ACCOUNT;
use crate::link::{LineLimit, address_len};
use crate::transport::Output;
use crate::two_generation_map::TwoGenerationMap;

const PLAIN_PREFIX: &[u8] = b"RSID:";
const QUEUE_PREFIX: &[u8] = b"QRSID:";

/// A departed member's group is remembered for one to two times this long.
const GENERATION: Duration = Duration::from_secs(30);

/// A generation also ends at this size, so that churn cannot use up memory.
const GENERATION_SIZE: usize = 1 << 17;

pub struct Gnatsd {
    members: Mutex<Members>,
    limit: LineLimit,
}

/// The group behind each `QRSID` that the peer may still use. A message names only the member,
/// which may have left while the message was on its way.
struct Members {
    present: HashMap<Word, Word>,
    departed: TwoGenerationMap<Word, Word>,
}

impl Gnatsd {
    pub(super) fn new(limit: LineLimit) -> Self {
        let departed = TwoGenerationMap::new(GENERATION_SIZE, |_| 1);
        Self { members: Mutex::new(Members { present: HashMap::new(), departed }), limit }
    }

    #[inline(always)]
    pub(super) fn apply(
        &self,
        op: &RouteOp<'_>,
        link: &Arc<Link>,
        batch: &mut Batch<'_>,
    ) -> Result<(), ParseError> {
        match *op {
            RouteOp::Msg { sid, ref message } => {
                match sid.into_bytes().strip_prefix(QUEUE_PREFIX) {
                    None => batch.receive(&incoming(link, &[]), message),
                    Some(member) => self.receive_for_member(link, sid, member, message, batch),
                }
            }
            RouteOp::Sub { subject, queue, sid } => {
                // A malformed filter matches nothing, and is no reason to drop everybody's route.
                if let Ok(filter) = subject.into_filter() {
                    batch.add_remote_subscription(link, global(), (filter, queue), sid);
                }
            }
            RouteOp::Unsub { sid } => batch.remove_remote_subscription(link, global(), sid),
            _ => return Err(ParseError::UnknownOperation),
        }
        Ok(())
    }

    /// Delivers to the member named, else to another of its group. An unknown one is dropped.
    #[inline(never)]
    fn receive_for_member(
        &self,
        link: &Arc<Link>,
        qrsid: Word<&[u8]>,
        member: &[u8],
        message: &Message<'_>,
        batch: &mut Batch<'_>,
    ) {
        let Some(member) = parse_member(member) else { return };
        if !batch.receive_for_member(global(), member, message) {
            let group = self.members.lock().group_of(&qrsid.to_storage()).cloned();
            if let Some(group) = group {
                batch.receive(&incoming(link, &[group.borrowed()]), message);
            }
        }
    }

    pub(super) fn age(&self, now: Instant) {
        let Members { present, departed } = &mut *self.members.lock();
        if departed.age(now, GENERATION) {
            present.shrink_to(2 * present.len());
        }
    }
}

impl Dialect for Gnatsd {
    fn announce(&self, change: &InterestChange<'_>, out: &mut Output<'_>) {
        let InterestChange { event, account, filter, queue, subscriber, .. } = *change;
        let Some((client, sid)) = subscriber.filter(|_| account == global()) else { return };
        let prefix = if queue.is_some() { QUEUE_PREFIX } else { PLAIN_PREFIX };
        let mut text = SmallVec::<[u8; 64]>::new();
        for part in [prefix, itoa::Buffer::new().format(client).as_bytes(), b":", sid.as_bytes()] {
            text.extend_from_slice(part);
        }
        let Ok(sid) = Word::new(&text[..]) else { return };
        let subject = filter.as_subject();
        let len =
            subject.as_bytes().len() + queue.map_or(0, |it| it.into_bytes().len()) + text.len();
        if !self.limit.allows(subject.as_bytes(), len) {
            return;
        }
        match event {
            InterestEvent::Added | InterestEvent::Listed { .. } => {
                if let Some(queue) = queue {
                    self.members.lock().present.insert(sid.to_storage(), queue.to_storage());
                }
                out.frame(&RouteOp::Sub { subject, queue, sid });
            }
            InterestEvent::Restated => {}
            InterestEvent::Removed => {
                if queue.is_some() {
                    self.members.lock().depart(&sid.to_storage());
                }
                out.frame(&RouteOp::Unsub { sid });
            }
        }
    }

    fn forward(&self, outgoing: &LinkOut<'_>, out: &mut Output<'_>) {
        let (message, used) = (*outgoing.message, address_len(outgoing.message));
        let members = outgoing.picks.iter().filter_map(|pick| pick.sid);
        for sid in outgoing.plain_sid.into_iter().chain(members) {
            if self.limit.allows(message.subject.as_bytes(), used + sid.as_bytes().len()) {
                out.message(RouteOp::Msg { sid, message }, message.payload.len());
            }
        }
    }

    fn relay(&self) -> Relay {
        Relay::GroupOnly
    }

    fn supports_tracing(&self) -> bool {
        false
    }
}

impl Members {
    fn group_of(&mut self, qrsid: &Word) -> Option<&Word> {
        self.present.get(qrsid).or_else(|| self.departed.get_mut(qrsid).map(|group| &*group))
    }

    fn depart(&mut self, qrsid: &Word) {
        if let Some((qrsid, group)) = self.present.remove_entry(qrsid) {
            self.departed.insert(qrsid, group);
        }
    }
}

#[inline(always)]
fn global() -> Word<&'static [u8]> {
    Word::parse(GLOBAL_ACCOUNT).expect("a valid name")
}

/// A message for the plain subscribers, or else for `groups`.
#[inline(always)]
fn incoming<'a>(link: &'a Arc<Link>, groups: &'a [Word<&'a [u8]>]) -> LinkIn<'a> {
    let is_for_plain = groups.is_empty();
    LinkIn {
        link,
        account: global(),
        origin: None,
        is_for_plain,
        groups,
        retry: None,
        is_imported: false,
    }
}

/// Reads `<cid>:<sid>`. The client chose the sid, so that may contain `:` itself.
fn parse_member(text: &[u8]) -> Option<(u64, Word<&[u8]>)> {
    let colon = text.iter().position(|&byte| byte == b':')?;
    let client = str::from_utf8(&text[..colon]).ok()?.parse().ok()?;
    Some((client, Word::new(&text[colon + 1..]).ok()?))
}
