//! Decides whether a message is traced (ADR-41), and publishes this node's report on it.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use midge_proto::{Headers, HeadersBuf, Message, Subject};
use serde::Serialize;

use super::{reserved, route};
use crate::broker::account::Account;
use crate::broker::context::Context;
use crate::broker::dispatch::{Envelope, TimedEvent, Trace, TraceEvent, TracedPeer, header, text};
use crate::broker::shared::ServerIdentity;
use crate::config::MessageTrace;

/// Encoding one event uses up as much of a batch as this many bytes of output.
const EVENT_COST: usize = 1024;

/// What a message's headers ask for.
pub(super) enum Request {
    Untraced,
    /// Its trace context asks for a trace, but the account's sampling has passed it over.
    NotSampled,
    Traced(Box<Trace>),
}

/// A quick test that rules out nearly all headers without `Nats-Trace-Dest`.
#[inline(always)]
pub(super) fn may_name_destination(block: &[u8]) -> bool {
    memchr::memchr_iter(b'D', block).any(|at| block[at..].starts_with(b"Dest"))
}

/// `config` is the account's `msg_trace`.
pub(super) fn request_in(
    headers: Headers<'_>,
    config: Option<&MessageTrace>,
    is_from_link: bool,
) -> Request {
    let hop = headers.get(header::HOP).filter(|_| is_from_link);
    let (destination, is_dry_run) = match (headers.get(header::DESTINATION), config) {
        (Some(destination), _) => {
            let only = headers.get(header::ONLY).unwrap_or_default();
            let is_dry_run =
                ["1", "true", "on"].iter().any(|it| only.eq_ignore_ascii_case(it.as_bytes()));
            (Subject::new(destination.into()).ok(), is_dry_run)
        }
        (None, Some(config)) if is_sampled(headers) && (hop.is_some() || !is_from_link) => {
            if !is_from_link && !rand::random_ratio(config.sampling.into(), 100) {
                return Request::NotSampled;
            }
            (Some(config.dest.as_subject().to_storage()), false)
        }
        _ => (None, false),
    };
    // A dry run with nowhere to report to is still not delivered.
    if destination.is_none() && !is_dry_run {
        return Request::Untraced;
    }
    let hop = hop.map(text).unwrap_or_default();
    Request::Traced(Box::new(Trace { is_dry_run, destination, hop, ..Trace::default() }))
}

/// Whether a W3C `traceparent` header has its `sampled` flag set.
fn is_sampled(headers: Headers<'_>) -> bool {
    let parent = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(b"traceparent"));
    let flags = parent.and_then(|(_, value)| str::from_utf8(value).ok()?.split('-').nth(3));
    flags.is_some_and(|it| it.len() == 2 && u8::from_str_radix(it, 16).is_ok_and(|it| it & 1 == 1))
}

/// Runs `deliver` under `trace`, and then publishes the report. `deliver` returns its refusal.
pub(super) fn observe(
    cx: &mut Context<'_>,
    mut trace: Box<Trace>,
    (peer, message): (TracedPeer, &Message<'_>),
    deliver: impl FnOnce(&mut Context<'_>) -> Option<String>,
) {
    let account = cx.current().0.clone();
    trace.account = account.name().into();
    let (acc, subj) = (trace.account.clone(), text(message.subject.as_bytes()));
    trace.note(TraceEvent::Ingress { peer, acc, subj, error: None });
    cx.scratch.state.trace = Some(trace);
    let refusal = deliver(cx);
    let mut trace = cx.scratch.state.trace.take().expect("only this function ends a trace");
    if let TraceEvent::Ingress { error, .. } = &mut trace.events[0].event {
        *error = refusal;
    }
    publish_report(cx, &account, &trace, message);
}

#[derive(Serialize)]
struct Report<'a> {
    server: Server<'a>,
    request: TracedMessage,
    #[serde(skip_serializing_if = "Option::is_none")]
    hops: Option<usize>,
    events: &'a [TimedEvent],
}

#[derive(Serialize)]
struct Server<'a> {
    #[serde(flatten)]
    identity: &'a ServerIdentity,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<Arc<String>>,
    flags: u8,
    seq: u64,
    time: Timestamp,
}

#[derive(Serialize)]
struct TracedMessage {
    header: BTreeMap<String, Vec<String>>,
    msgsize: usize,
}

fn publish_report(
    cx: &mut Context<'_>,
    account: &Arc<Account>,
    trace: &Trace,
    traced: &Message<'_>,
) {
    let destination = trace.destination.as_ref().map(Subject::borrowed);
    let Some(destination) = destination.filter(|&it| !reserved::is_closed_to_node(it)) else {
        return;
    };
    let mut header = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in traced.header_fields().iter() {
        header.entry(text(name)).or_default().push(text(value));
    }
    let report = Report {
        server: Server {
            identity: &cx.shared.identity,
            cluster: cx.shared.cluster_name.load_full(),
            flags: 0,
            seq: cx.shared.trace_reports.fetch_add(1, Relaxed) + 1,
            time: Timestamp::now(),
        },
        request: TracedMessage { header, msgsize: traced.size() },
        hops: Some(trace.hops).filter(|&hops| hops > 0),
        events: &trace.events,
    };
    let json = serde_json::to_vec(&report).expect("plain fields always serialise");
    cx.scratch.state.staging.spend(json.len() + trace.events.len() * EVENT_COST);

    let mut headers = HeadersBuf::default();
    let accepted = traced.header_fields().get("Accept-Encoding");
    let (encoding, payload) = compress(json, &text(accepted.unwrap_or_default()));
    headers.push("Content-Encoding", encoding).expect("a constant value");
    let headers = accepted.map(|_| headers.as_bytes());
    cx.enter(account);
    route::route(
        cx,
        &Envelope::new(&Message { headers, ..Message::new(destination, &payload) }),
        0,
    );
}

/// Returns the name of the encoding that was chosen from `accepted`, and the encoded bytes.
fn compress(json: Vec<u8>, accepted: &str) -> (&'static str, Vec<u8>) {
    const IN_MEMORY: &str = "writing to memory cannot fail";
    let accepts = |name: &str| accepted.split(',').any(|it| it.trim().eq_ignore_ascii_case(name));
    if accepts("snappy") || accepts("s2") {
        let mut encoder = snap::write::FrameEncoder::new(Vec::new());
        encoder.write_all(&json).expect(IN_MEMORY);
        ("snappy", encoder.into_inner().expect(IN_MEMORY))
    } else if accepts("gzip") {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&json).expect(IN_MEMORY);
        ("gzip", encoder.finish().expect(IN_MEMORY))
    } else {
        ("identity", json)
    }
}
