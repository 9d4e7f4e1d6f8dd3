//! Sends a message to the links that are interested in it: one frame for each.

use std::mem;
use std::sync::Arc;

use midge_proto::{Subject, Word};
use midge_sublist::SetId;
use smallvec::SmallVec;

use super::dispatcher::{ACK_PREFIX, Dispatcher, Envelope};
use crate::broker::endpoint::{Link, LinkOut, Pick, Retry};
use crate::transport::Condition;

/// The queue members that have been chosen behind links.
pub(super) type Picks<'a> = SmallVec<[(&'a Arc<Link>, Pick<'a>); 4]>;

/// Sends to the links with the interest at `plain`, and to those in `picks`. Returns whether any
/// took the message.
#[inline(never)]
pub(crate) fn forward(
    to: &mut Dispatcher<'_>,
    plain: &[(SetId, usize)],
    picks: &mut [(&Arc<Link>, Pick<'_>)],
    retry: Option<&Retry>,
    envelope: &Envelope<'_>,
) -> bool {
    let (tables, mut is_taken) = (to.tables, false);
    if !tables.may_leave(envelope.message.subject) {
        return false;
    }
    let plain = plain.iter().map(|&(set, index)| &tables.remote.members(set)[index]);
    for interest in plain.clone().filter(|it| picks.iter().all(|(link, _)| link.id != it.link.id)) {
        let sid = interest.sid.as_ref().map(Word::borrowed);
        is_taken |= send(to, &interest.link, sid, &[], retry, envelope);
    }
    if picks.len() > 1 {
        picks.sort_unstable_by_key(|(link, _)| link.id);
    }
    for same_link in picks.chunk_by(|one, next| one.0.id == next.0.id) {
        let link = same_link[0].0;
        let interest = plain.clone().find(|interest| interest.link.id == link.id);
        let sid = interest.and_then(|it| it.sid.as_ref()).map(Word::borrowed);
        let picks: SmallVec<[_; 4]> = same_link.iter().map(|&(_, pick)| pick).collect();
        is_taken |= send(to, link, sid, &picks, retry, envelope);
    }
    is_taken
}

/// Writes one frame, unless the link is closed.
#[inline(always)]
pub(super) fn send(
    to: &mut Dispatcher<'_>,
    link: &Link,
    plain_sid: Option<Word<&[u8]>>,
    picks: &[Pick<'_>],
    retry: Option<&Retry>,
    envelope: &Envelope<'_>,
) -> bool {
    let condition = link.outbox.condition();
    if condition == Condition::Closed {
        return false;
    }
    to.state.is_any_behind |= condition != Condition::Clear;
    let Envelope { message, shown_as, source, is_imported, .. } = *envelope;
    let account = to.account.key.borrowed();
    if link.paused.is_any() {
        link.paused.find(account, message.subject, &mut to.state.matches, &mut to.state.pauses);
    }
    let origin = source.origin();
    let outgoing = LinkOut { account, message, origin, plain_sid, picks, retry, is_imported };
    if let Some(terms) = link.leaf() {
        terms.rights.note_sent(message, to.now);
    }
    if shown_as.is_some() || source.whole_reply.is_some() || to.state.trace.is_some() {
        return send_rewritten(to, link, outgoing, envelope);
    }
    link.dialect.forward(&outgoing, &mut to.state.staging.to(&link.outbox));
    true
}

/// A link carries the subject to route by. The one to show follows an `@` in the reply subject,
/// and a trace's position goes into the headers.
#[inline(never)]
fn send_rewritten(
    to: &mut Dispatcher<'_>,
    link: &Link,
    outgoing: LinkOut<'_>,
    envelope: &Envelope<'_>,
) -> bool {
    let (mut message, shown_as) = (*outgoing.message, envelope.shown_as);
    message.reply = envelope.source.whole_reply.filter(|_| link.leaf().is_some()).or(message.reply);
    let traced_headers = to.state.trace.as_mut().and_then(|it| it.note_link(link, &message));
    if let Some(headers) = &traced_headers {
        message.headers = Some(headers.as_bytes());
    } else if to.state.is_dry_run() {
        return false;
    }
    let mut joined = mem::take(&mut to.state.renamed);
    let ack = message.reply.filter(|reply| reply.as_bytes().starts_with(ACK_PREFIX));
    if let Some((ack, shown_as)) = ack.zip(shown_as) {
        joined.clear();
        for part in [ack.as_bytes(), b"@", shown_as.as_bytes()] {
            joined.extend_from_slice(part);
        }
        message.reply = Subject::new(&joined[..]).ok();
    }
    let outgoing = LinkOut { message: &message, ..outgoing };
    link.dialect.forward(&outgoing, &mut to.state.staging.to(&link.outbox));
    to.state.renamed = joined;
    true
}
