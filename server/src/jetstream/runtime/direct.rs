//! Direct gets: stored messages sent as they are, with no JSON around them.

use midge_proto::{Filter, Headers, HeadersBuf, Message, Subject};
use midge_store::{Error, MessageLog, Selector};

use super::get::{self, GetRequest};
use super::origin::{LAST_SEQUENCE, NUM_PENDING, Origin};
use super::scratch::Scratch;
use super::turn::Turn;
use crate::jetstream::port::DIRECT_GET_PREFIX;
use crate::jetstream::stream_config::StreamConfig;
use crate::jetstream::time::Timestamp;
use crate::jetstream::{json, names};

const MAX_SUBJECTS: usize = 1024;

/// The subjects on which a stream takes direct gets.
pub(super) fn subjects(config: &StreamConfig) -> Vec<String> {
    if config.allow_direct { subjects_of(&config.name).into() } else { Vec::new() }
}

/// The subjects of the direct gets that are addressed to `stream`.
pub(super) fn subjects_of(stream: &str) -> [String; 2] {
    ["", ".>"].map(|tail| format!("{DIRECT_GET_PREFIX}{stream}{tail}"))
}

/// Answers one request that came on one of [`subjects`].
#[inline]
pub(super) fn answer(request: &Message<'_>, turn: &mut Turn<'_>) {
    let Some(reply) = request.reply else { return };
    let machine = &turn.replica.machine;
    let mut get = DirectGet {
        reply,
        stream: &machine.config.name,
        log: &machine.contents.log,
        max_bytes: turn.connection.scope.max_batch_bytes,
        scratch: turn.scratch,
    };
    if let Err(Failure(code, text)) = get.answer(request) {
        get.send_status(&HeadersBuf::with_description(code, text));
    }
}

/// The status line of an answer that has no message.
struct Failure(u16, &'static str);

const NOT_FOUND: Failure = Failure(404, "Message Not Found");
const BAD_REQUEST: Failure = Failure(408, "Bad Request");
const EMPTY_REQUEST: Failure = Failure(408, "Empty Request");

/// A read that failed is never passed off as a missing message.
impl From<Error> for Failure {
    fn from(_: Error) -> Self {
        Self(500, "Message Unreadable")
    }
}

struct DirectGet<'a> {
    reply: Subject<&'a [u8]>,
    stream: &'a str,
    log: &'a MessageLog,
    /// The most that one batch may hold.
    max_bytes: u64,
    scratch: &'a mut Scratch,
}

/// Where a batch stands, as of the message last sent.
#[derive(Clone, Copy)]
struct Progress {
    pending: u64,
    last_seq: u64,
}

impl DirectGet<'_> {
    #[inline]
    fn answer(&mut self, message: &Message<'_>) -> Result<(), Failure> {
        if message.headers.is_some_and(|block| names::needs_later_level(Headers::lenient(block))) {
            return Err(Failure(412, "Required Api Level"));
        }
        // A mirror is also asked under its origin's name.
        let named = message.subject.into_bytes().get(DIRECT_GET_PREFIX.len()..).unwrap_or_default();
        let key = memchr::memchr(b'.', named).map(|dot| &named[dot + 1..]);
        let found = match (key, message.payload) {
            (Some(key), b"") => get::last_by_subject(self.log, key)?,
            (None, b"") => return Err(EMPTY_REQUEST),
            (key, body) => {
                let request = json::parse_quickly(body).ok_or(Failure(408, "Malformed Request"))?;
                return self.answer_json(key, request);
            }
        };
        self.send(&found.ok_or(NOT_FOUND)?, false, None);
        Ok(())
    }

    fn answer_json(&mut self, key: Option<&[u8]>, request: GetRequest) -> Result<(), Failure> {
        let found = match key {
            // The subject alone says what is read, since permissions are written against it.
            Some(key) if request.is_empty() && !request.is_batched() => {
                get::last_by_subject(self.log, key)?
            }
            Some(_) => return Err(BAD_REQUEST),
            None if request.is_empty() && request.batch == 0 => return Err(EMPTY_REQUEST),
            None if request.is_contradictory() => return Err(BAD_REQUEST),
            None if !request.multi_last.is_empty() => return self.send_last_of_each(&request),
            None if request.batch > 0 => return self.send_range(&request),
            None => request.find(self.log)?,
        };
        self.send(&found.ok_or(NOT_FOUND)?, request.no_hdr, None);
        Ok(())
    }

    fn send_range(&mut self, request: &GetRequest) -> Result<(), Failure> {
        let (log, selector) = (self.log, request.selector().ok_or(NOT_FOUND)?);
        let start = request.start(log)?;
        let pending = Some(log.count(&selector, start)?).filter(|it| *it > 0).ok_or(NOT_FOUND)?;
        let next = |last_seq: u64| log.next(&selector, start.max(last_seq + 1));
        let end = self.send_batch(request, pending, next)?;
        self.send_status(&end);
        Ok(())
    }

    fn send_last_of_each(&mut self, request: &GetRequest) -> Result<(), Failure> {
        let log = self.log;
        let up_to = match (request.up_to_seq, request.up_to_time) {
            (0, Timestamp::UNSET) => log.state().last_seq,
            (0, time) => get::first_since(log, time)? - 1,
            (seq, _) => seq,
        };
        let mut seqs = last_of_each(log, &request.multi_last, up_to)?;
        let start = request.start(log)?;
        seqs.retain(|seq| *seq >= start);
        if seqs.is_empty() {
            return Err(Failure(404, "No Results"));
        }
        let (pending, mut seqs) = (seqs.len() as u64, seqs.into_iter());
        let next = |_| seqs.next().map_or(Ok(None), |seq| log.get(seq));
        let mut end = self.send_batch(request, pending, next)?;
        _ = end.push_number("Nats-UpTo-Sequence", up_to);
        self.send_status(&end);
        Ok(())
    }

    /// Sends the messages that `next` finds after a sequence, and returns the status that ends them.
    fn send_batch<'m>(
        &mut self,
        request: &GetRequest,
        pending: u64,
        mut next: impl FnMut(u64) -> Result<Option<midge_store::Message<'m>>, Error>,
    ) -> Result<HeadersBuf, Failure> {
        let or_unlimited = |limit| if limit == 0 { u64::MAX } else { limit };
        let mut bytes_left = or_unlimited(request.max_bytes);
        let mut progress = Progress { pending, last_seq: 0 };
        let mut room = self.max_bytes;
        for _ in 0..or_unlimited(request.batch) {
            let Some(message) = next(progress.last_seq)? else { break };
            progress.pending = progress.pending.saturating_sub(1);
            let sent = self.send(&message, request.no_hdr, Some(progress));
            progress.last_seq = message.seq();
            let stored =
                message.subject().len() + message.headers().len() + message.payload().len();
            (bytes_left, room) =
                (bytes_left.saturating_sub(stored as u64), room.saturating_sub(sent));
            if bytes_left == 0 || room == 0 {
                break;
            }
        }
        let mut end = HeadersBuf::with_description(204, "EOB");
        progress.write(&mut end);
        Ok(end)
    }

    /// Returns about how many bytes that puts on the wire.
    #[inline]
    fn send(
        &mut self,
        message: &midge_store::Message<'_>,
        is_bare: bool,
        progress: Option<Progress>,
    ) -> u64 {
        let Scratch { output, headers, .. } = self.scratch;
        let origin = Origin {
            stream: self.stream,
            subject: message.subject(),
            seq: message.seq(),
            time: Timestamp(message.time() as i64),
        };
        let replaced = if progress.is_some() { &[NUM_PENDING, LAST_SEQUENCE][..] } else { &[] };
        // Names and subjects hold no line break, so the headers are always valid.
        _ = origin.write(message.headers(), replaced, headers);
        progress.inspect(|progress| progress.write(headers));
        let headers = (!is_bare).then_some(headers.as_bytes());
        let answer = Message { headers, ..Message::new(self.reply, message.payload()) };
        output.publish(&answer);
        (answer.size() + self.reply.as_bytes().len()) as u64
    }

    fn send_status(&mut self, status: &HeadersBuf) {
        let headers = Some(status.as_bytes());
        self.scratch.output.publish(&Message { headers, ..Message::new(self.reply, b"") });
    }
}

impl Progress {
    fn write(&self, headers: &mut HeadersBuf) {
        _ = headers.push_number(NUM_PENDING, self.pending);
        _ = headers.push_number(LAST_SEQUENCE, self.last_seq);
    }
}

/// In order, the newest sequence up to `up_to` of each subject that matches one of `filters`.
fn last_of_each(log: &MessageLog, filters: &[String], up_to: u64) -> Result<Vec<u64>, Failure> {
    let filters: Result<Vec<Filter>, _> = filters.iter().map(|filter| filter.parse()).collect();
    let (mut seqs, mut newer) = (Vec::new(), Vec::new());
    log.for_each_subject(&Selector::new(filters.map_err(|_| BAD_REQUEST)?), |state| {
        if state.last > up_to {
            newer.extend(Filter::new(Box::from(state.subject)));
        } else if seqs.len() <= MAX_SUBJECTS {
            seqs.push(state.last);
        }
    });
    for subject in newer {
        if seqs.len() <= MAX_SUBJECTS {
            seqs.extend(log.last_matching(&Selector::new([subject]), up_to)?);
        }
    }
    if seqs.len() > MAX_SUBJECTS {
        return Err(Failure(413, "Too Many Results"));
    }
    seqs.sort_unstable();
    seqs.dedup();
    Ok(seqs)
}
