//! The events that one traced message causes on this node (ADR-41).
//!
//! Dispatch records them as it goes. The pipeline starts a trace and publishes its report.

use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use midge_proto::{HeadersBuf, Message, Subject};
use midge_sublist::Set;
use serde::Serialize;

use crate::broker::account::{Sink, StreamImport};
use crate::broker::endpoint::{Endpoint, Link, MailboxOwner, Subscriber, queue_name};

/// The names of the headers that tracing reads and writes.
pub(crate) mod header {
    pub(crate) const DESTINATION: &str = "Nats-Trace-Dest";
    pub(crate) const ONLY: &str = "Nats-Trace-Only";
    pub(crate) const HOP: &str = "Nats-Trace-Hop";
}

/// A report lists no more events than this, so that a wide fan-out cannot make it huge.
const MAX_EVENTS: usize = 4096;

#[derive(Default)]
pub(crate) struct Trace {
    /// Whether the message is only followed, and delivered to nobody.
    pub is_dry_run: bool,
    /// Where reports go, in the account that the message is in. `None` in an account that
    /// allows no tracing.
    pub destination: Option<Subject>,
    /// The account that the message entered in. Events name only the others.
    pub account: String,
    /// The message's position in the tree of servers. Empty on the first server.
    pub hop: String,
    /// How many servers the message has been sent to from here.
    pub hops: usize,
    pub events: Vec<TimedEvent>,
}

#[derive(Serialize)]
pub(crate) struct TimedEvent {
    #[serde(flatten)]
    pub event: TraceEvent,
    ts: Timestamp,
}

#[derive(Serialize)]
#[serde(tag = "type")]
pub(crate) enum TraceEvent {
    #[serde(rename = "in")]
    Ingress {
        #[serde(flatten)]
        peer: TracedPeer,
        acc: String,
        subj: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    #[serde(rename = "sm")]
    Mapping { to: String },
    #[serde(rename = "se")]
    StreamExport { acc: String, to: String },
    #[serde(rename = "si")]
    ServiceImport { acc: String, from: String, to: String },
    #[serde(rename = "js")]
    Stream { stream: String },
    #[serde(rename = "eg")]
    Egress(Egress),
}

#[derive(Serialize, Default)]
pub(crate) struct Egress {
    #[serde(flatten)]
    peer: TracedPeer,
    #[serde(skip_serializing_if = "Option::is_none")]
    hop: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    acc: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sub: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'static str>,
}

/// The connection by which a message entered or left.
#[derive(Serialize, Default)]
pub(crate) struct TracedPeer {
    kind: u8,
    cid: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
}

impl TracedPeer {
    // The numbers that ADR-41 gives to the kinds of connection.
    const CLIENT: u8 = 0;
    const ROUTE: u8 = 1;
    const SYSTEM: u8 = 3;
    const LEAF: u8 = 4;
    const JETSTREAM: u8 = 5;

    pub(crate) fn of_link(link: &Link) -> Self {
        let (kind, cid) =
            link.leaf().map_or((Self::ROUTE, link.id), |it| (Self::LEAF, it.client_id));
        Self { kind, cid, name: Some(link.peer_name.clone()) }
    }

    pub(crate) fn of_endpoint(endpoint: &Endpoint) -> Self {
        match endpoint {
            Endpoint::Client(client) => {
                let name = client.profile.lock().name.as_deref().map(String::from);
                Self { kind: Self::CLIENT, cid: client.id, name }
            }
            Endpoint::Internal(mailbox) => match mailbox.owner {
                MailboxOwner::System => Self { kind: Self::SYSTEM, ..Self::default() },
                MailboxOwner::JetStream | MailboxOwner::Stream(_) => {
                    Self { kind: Self::JETSTREAM, ..Self::default() }
                }
            },
        }
    }
}

impl Trace {
    #[cold]
    pub(crate) fn note(&mut self, event: TraceEvent) {
        if self.events.len() < MAX_EVENTS
            || matches!(&event, TraceEvent::Egress(it) if it.hop.is_some())
        {
            self.events.push(TimedEvent { event, ts: Timestamp::now() });
        }
    }

    /// Records a local receiver. One in an account that allows no tracing stays hidden.
    #[cold]
    pub(super) fn note_subscriber(
        &mut self,
        subscriber: &Subscriber,
        set: Set<'_, Sink>,
        import: Option<&StreamImport>,
        subject: Subject<&[u8]>,
        is_denied: bool,
    ) {
        let account = text(subscriber.account.as_bytes());
        match import.map(|import| import.allow_trace.load(Relaxed)) {
            Some(false) => return,
            Some(true) => {
                let (acc, to) = (account.clone(), text(subject.as_bytes()));
                self.note(TraceEvent::StreamExport { acc, to });
            }
            None => {}
        }
        if let Endpoint::Internal(mailbox) = &subscriber.endpoint
            && let MailboxOwner::Stream(name) = &mailbox.owner
        {
            return self.note(TraceEvent::Stream { stream: name.to_string() });
        }
        self.note(TraceEvent::Egress(Egress {
            peer: TracedPeer::of_endpoint(&subscriber.endpoint),
            acc: Some(account).filter(|account| *account != self.account),
            sub: Some(text(set.filter.as_bytes())),
            queue: set.queue.map(|queue| text(queue_name::unscoped(queue).as_bytes())),
            error: is_denied
                .then_some("Not delivered: the subscriber may not receive this subject"),
            ..Egress::default()
        }));
    }

    /// Records a link. Returns the headers to send, if the peer will go on with the trace.
    #[cold]
    pub(super) fn note_link(&mut self, link: &Link, message: &Message<'_>) -> Option<HeadersBuf> {
        let peer = TracedPeer::of_link(link);
        if !link.dialect.supports_tracing() {
            let error = Some(match self.is_dry_run {
                true => "Not delivered: the remote server does not support message tracing",
                false => "Delivered, but the remote server does not support message tracing",
            });
            self.note(TraceEvent::Egress(Egress { peer, error, ..Egress::default() }));
            return None;
        }
        self.hops += 1;
        let separator = if self.hop.is_empty() { "" } else { "." };
        let hop = format!("{}{separator}{}", self.hop, self.hops);
        let mut headers = HeadersBuf::default();
        headers.copy_without(message.header_fields(), &[header::HOP]);
        headers.push(header::HOP, &hop).ok()?;
        self.note(TraceEvent::Egress(Egress { peer, hop: Some(hop), ..Egress::default() }));
        Some(headers)
    }
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
