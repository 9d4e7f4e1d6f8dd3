//! What may cross one leaf link, in either direction.
//!
//! Three things restrict a link: the permissions of the user that it logged in as, the dialler's
//! deny lists, and the subjects that stay within a JetStream domain. Both ends apply all three.

use std::sync::Arc;
use std::time::Instant;

use midge_proto::{Filter, Message, Subject, Word};

use super::grants::ResponseGrants;
use super::permissions::{Permissions, Publish};

/// How the interest that reveals a loop of links starts.
pub(crate) const LOOP_PROBE_PREFIX: &str = "$LDS.";

/// A hub with gateways puts `_GR_.<cluster>.<server>.` before reply subjects.
const GATEWAY_PREFIX: &[u8] = b"_GR_.";

/// Responses to imported requests have a secret in their subject, which is their permission.
const RESPONSE_PREFIX: &[u8] = b"_R_.";

const API_PREFIXES: [&[u8]; 3] = [b"$JS.API.", b"$KV.", b"$OBJ."];

type Queue<'a> = Option<Word<&'a [u8]>>;

/// Which end of the link this node is. The dialler is the one that the user's permissions bind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum LinkEnd {
    #[default]
    Acceptor,
    Dialler,
}

/// The verdict on something that a peer has sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    Accept,
    Ignore,
    /// The peer was told that it may not send this.
    Violation,
}

/// The JetStream subjects that one link does not carry.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct DomainBoundary {
    /// Whether `$JS.API.>`, `$KV.>` and `$OBJ.>` cross all the same.
    pub is_api_shared: bool,
    /// Whether the link is in the system account, where nats-server runs its JetStream clusters.
    pub is_system: bool,
    /// `$JS.<domain>.API.`, if this node has a domain that the peer is not in.
    pub own_api: Option<Box<str>>,
}

#[derive(Default)]
pub(crate) struct LinkRights {
    end: LinkEnd,
    user: Option<Arc<Permissions>>,
    /// The dialler's deny lists, seen as its user's would be.
    deny_lists: Option<Box<Permissions>>,
    grants: Option<Box<ResponseGrants>>,
    boundary: DomainBoundary,
}

impl LinkRights {
    pub fn new(
        end: LinkEnd,
        user: Option<Arc<Permissions>>,
        deny_lists: Option<Permissions>,
        boundary: DomainBoundary,
    ) -> Self {
        let responses = user.as_ref().and_then(|user| user.responses());
        let grants = responses.map(|limits| Box::new(ResponseGrants::new(limits)));
        Self { end, user, deny_lists: deny_lists.map(Box::new), grants, boundary }
    }

    /// Whether a message may go to the peer's plain subscribers, or to its members of `queue`.
    #[inline]
    pub fn may_send(&self, subject: Subject<&[u8]>, queue: Queue<'_>) -> bool {
        !self.boundary.holds_back(subject.as_bytes())
            && self.all(subject, |rules, subject| match self.end {
                LinkEnd::Acceptor => rules.may_receive(subject, queue),
                LinkEnd::Dialler => rules.may_publish(subject) == Publish::Allowed,
            })
    }

    /// Lets the peer answer `message`, if its user may only send responses.
    #[inline]
    pub fn note_sent(&self, message: &Message<'_>, now: Instant) {
        if let Some((grants, reply)) = self.grants.as_ref().zip(message.reply) {
            grants.grant(reply, now);
        }
    }

    /// Judges a message from the peer, which lists `groups`.
    #[inline]
    pub fn admit_message(
        &self,
        subject: Subject<&[u8]>,
        groups: &[Word<&[u8]>],
        now: Instant,
    ) -> Admission {
        if self.boundary.is_banned(subject.as_bytes()) {
            return Admission::Ignore;
        }
        let is_allowed = self.all(subject, |rules, subject| match self.end {
            LinkEnd::Acceptor => match rules.may_publish(subject) {
                Publish::Allowed => true,
                Publish::OnlyAsResponse => {
                    self.grants.as_ref().is_some_and(|grants| grants.spend(subject, now))
                }
                Publish::Denied => false,
            },
            LinkEnd::Dialler => {
                rules.may_receive(subject, None)
                    || groups.iter().any(|&queue| rules.may_receive(subject, Some(queue)))
            }
        });
        match is_allowed {
            true => Admission::Accept,
            // The peer cannot know which of its responses are too late.
            false if self.end == LinkEnd::Dialler || self.grants.is_some() => Admission::Ignore,
            false => Admission::Violation,
        }
    }

    /// Whether interest in `filter` could bring a message that this end would accept.
    pub fn may_announce(&self, filter: Filter<&[u8]>, queue: Queue<'_>) -> bool {
        let may_bring = |rules: &Permissions| match self.end {
            LinkEnd::Acceptor => rules.may_publish_any(filter),
            LinkEnd::Dialler => rules.may_receive_any(filter, queue),
        };
        !self.boundary.is_banned(filter.as_bytes())
            && (is_exempt(filter) || self.rules().all(may_bring))
    }

    /// Judges the peer's interest. Wildcards pass, since each message is checked.
    pub fn admit_interest(&self, filter: Filter<&[u8]>, queue: Queue<'_>) -> Admission {
        let subject = filter.as_subject();
        if self.boundary.holds_back(filter.as_bytes()) {
            Admission::Ignore
        } else if !filter.is_literal() || is_exempt(filter) || self.may_send(subject, queue) {
            Admission::Accept
        } else if self.end == LinkEnd::Acceptor
            && self.user.as_ref().is_some_and(|user| !user.may_receive(subject, queue))
        {
            Admission::Violation
        } else {
            Admission::Ignore
        }
    }

    /// Whether the node may publish a trace's report there for the peer: it is a subject that the
    /// peer may receive or could publish on itself.
    pub fn may_report_to(&self, subject: Subject<&[u8]>) -> bool {
        self.all(subject, |rules, subject| {
            rules.may_receive(subject, None) || rules.may_publish(subject) == Publish::Allowed
        })
    }

    pub fn is_in_system_account(&self) -> bool {
        self.boundary.is_system
    }

    fn rules(&self) -> impl Iterator<Item = &Permissions> {
        self.user.as_deref().into_iter().chain(self.deny_lists.as_deref())
    }

    /// Whether every set of rules `allows` the subject that a client would see.
    #[inline(always)]
    fn all(
        &self,
        subject: Subject<&[u8]>,
        allows: impl Fn(&Permissions, Subject<&[u8]>) -> bool,
    ) -> bool {
        self.user.is_none() && self.deny_lists.is_none()
            || subject.as_bytes().starts_with(RESPONSE_PREFIX)
            || self.rules().all(|rules| allows(rules, behind_gateway(subject).unwrap_or(subject)))
    }
}

impl DomainBoundary {
    /// Whether subjects that start like `text` cross in neither direction.
    #[inline]
    fn is_banned(&self, text: &[u8]) -> bool {
        text[0] == b'$'
            && (!self.is_api_shared && API_PREFIXES.iter().any(|it| text.starts_with(it))
                || text.starts_with(b"$NRG.")
                || self.is_system && text.starts_with(b"$JSC."))
    }

    /// Whether such subjects are not sent to the peer.
    #[inline]
    fn holds_back(&self, text: &[u8]) -> bool {
        self.is_banned(text)
            || self.own_api.as_ref().is_some_and(|api| text.starts_with(api.as_bytes()))
    }
}

/// Whether interest in `filter` crosses whatever the permissions say.
fn is_exempt(filter: Filter<&[u8]>) -> bool {
    let prefixes = [LOOP_PROBE_PREFIX.as_bytes(), GATEWAY_PREFIX, RESPONSE_PREFIX];
    prefixes.iter().any(|prefix| filter.as_bytes().starts_with(prefix))
}

/// The inbox in a reply subject that a gateway has prefixed.
#[inline]
pub(crate) fn behind_gateway(reply: Subject<&[u8]>) -> Option<Subject<&[u8]>> {
    let rest = reply.into_bytes().strip_prefix(GATEWAY_PREFIX)?;
    Subject::new(rest.splitn(3, |&byte| byte == b'.').nth(2)?).ok()
}
