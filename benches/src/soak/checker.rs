//! What was sent, what arrived, and which of the difference is excused. No I/O.
//!
//! Each node has one publisher, whose events go to every subscriber and whose jobs go to one
//! member of a queue group. Both are numbered. A duplicate or a reordering is always a violation.
//! A loss is excused only if a node on the message's way was out when it was sent.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;
use std::{fmt, mem};

pub(super) const NODES: usize = 5;

/// A message sent this long before an outage may still have been inside the node.
pub(super) const IN_FLIGHT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Event,
    Job,
}

/// A message's identity. It travels as the reply subject, which the load engine reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Id {
    pub(super) kind: Kind,
    pub(super) origin: usize,
    pub(super) number: usize,
}

impl Id {
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let (kind, rest) = str::from_utf8(text).ok()?.split_once('.')?;
        let (origin, number) = rest.split_once('.')?;
        let kind = match kind {
            "Event" => Kind::Event,
            "Job" => Kind::Job,
            _ => return None,
        };
        Some(Self { kind, origin: origin.parse().ok()?, number: number.parse().ok()? })
    }

    /// Varied, and known to the receiver.
    pub(super) fn size(self) -> usize {
        if self.number.is_multiple_of(100) { 20_000 } else { self.number * 37 % 400 }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}.{}.{}", self.kind, self.origin, self.number)
    }
}

/// A broken promise. `at` is the receiver's node.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Violation {
    #[error("{id} was duplicated on its way to node {at}")]
    Duplicated { id: Id, at: usize },
    #[error("{id} reached node {at} out of order")]
    Reordered { id: Id, at: usize },
    #[error("{id} was lost on its way to node {at}, though both nodes were up")]
    Lost { id: Id, at: usize },
    #[error("{0} was lost to the queue group, though every node was up")]
    JobLost(Id),
    #[error("a message that nobody sent reached node {at}")]
    Invented { at: usize },
}

/// What one subscriber has seen.
#[derive(Debug, Clone)]
pub(super) struct Reader {
    node: usize,
    /// The event expected next from each origin. Unknown until a visitor's first event.
    next_event: [Option<usize>; NODES],
    last_job: [Option<usize>; NODES],
    /// Origins and numbers that were skipped.
    gaps: BTreeSet<(usize, usize)>,
}

impl Reader {
    /// A subscriber that is owed every event since the start.
    pub(super) fn resident(node: usize) -> Self {
        Self { next_event: [Some(0); NODES], ..Self::visitor(node) }
    }

    /// A subscriber that is owed every event between its first and its last.
    pub(super) fn visitor(node: usize) -> Self {
        Self { node, next_event: [None; NODES], last_job: [None; NODES], gaps: BTreeSet::new() }
    }

    /// Whether it has got, from each origin, an event beyond that many.
    pub(super) fn is_past(&self, counts: [usize; NODES]) -> bool {
        self.next_event.iter().zip(counts).all(|(&next, count)| next > Some(count))
    }

    /// Whether it has got the last of that many events from each origin.
    pub(super) fn has_reached(&self, counts: [usize; NODES]) -> bool {
        self.next_event == counts.map(Some)
    }
}

/// Times are since the start of the soak.
#[derive(Debug, Default)]
pub(super) struct Checker {
    /// For each origin and number, when the event and the job were sent.
    sent_at: [Vec<Duration>; NODES],
    is_job_done: [Vec<bool>; NODES],
    outages: [Vec<Range<Duration>>; NODES],
    pub(super) deliveries: u64,
    pub(super) excused_losses: u64,
}

impl Checker {
    /// Returns the event and the job to send.
    pub(super) fn send(&mut self, origin: usize, now: Duration) -> [Id; 2] {
        let number = self.sent_at[origin].len();
        self.sent_at[origin].push(now);
        self.is_job_done[origin].push(false);
        [Kind::Event, Kind::Job].map(|kind| Id { kind, origin, number })
    }

    /// How many events, and as many jobs, each origin has sent.
    pub(super) fn sent(&self) -> [usize; NODES] {
        self.sent_at.each_ref().map(Vec::len)
    }

    pub(super) fn begin_outage(&mut self, node: usize, now: Duration) {
        self.outages[node].push(now.saturating_sub(IN_FLIGHT)..Duration::MAX);
    }

    pub(super) fn end_outages(&mut self, now: Duration) {
        for outage in self.outages.iter_mut().filter_map(|outages| outages.last_mut()) {
            outage.end = outage.end.min(now);
        }
    }

    pub(super) fn was_out(&self, node: usize, time: Duration) -> bool {
        self.outages[node].iter().any(|outage| outage.contains(&time))
    }

    pub(super) fn receive(
        &mut self,
        reader: &mut Reader,
        reply: Option<&[u8]>,
        size: usize,
    ) -> Result<(), Violation> {
        let at = reader.node;
        let was_sent = |id: &Id| self.sent().get(id.origin) > Some(&id.number) && id.size() == size;
        let id = reply.and_then(Id::parse).filter(was_sent).ok_or(Violation::Invented { at })?;
        let Id { kind, origin, number } = id;
        self.deliveries += 1;

        if kind == Kind::Job {
            if mem::replace(&mut self.is_job_done[origin][number], true) {
                return Err(Violation::Duplicated { id, at });
            } else if reader.last_job[origin].replace(number) > Some(number) {
                return Err(Violation::Reordered { id, at });
            }
            return Ok(());
        }
        let next = reader.next_event[origin].unwrap_or(number);
        if reader.gaps.contains(&(origin, number)) {
            return Err(Violation::Reordered { id, at });
        } else if number < next {
            return Err(Violation::Duplicated { id, at });
        }
        reader.gaps.extend((next..number).map(|skipped| (origin, skipped)));
        reader.next_event[origin] = Some(number + 1);
        Ok(())
    }

    /// Closes the reader's gaps among the events sent before `time`.
    pub(super) fn judge_gaps(
        &mut self,
        reader: &mut Reader,
        time: Duration,
    ) -> Result<(), Violation> {
        let at = reader.node;
        let is_due = |&(origin, number): &(usize, usize)| self.sent_at[origin][number] < time;
        for (origin, number) in reader.gaps.extract_if(.., is_due) {
            let sent_at = self.sent_at[origin][number];
            if !self.was_out(origin, sent_at) && !self.was_out(at, sent_at) {
                return Err(Violation::Lost { id: Id { kind: Kind::Event, origin, number }, at });
            }
            self.excused_losses += 1;
        }
        Ok(())
    }

    /// For the end: whatever a resident has not got by now is lost.
    pub(super) fn judge_resident(&mut self, reader: &mut Reader) -> Result<(), Violation> {
        for (origin, sent) in self.sent().into_iter().enumerate() {
            let next = reader.next_event[origin].unwrap_or(0);
            reader.gaps.extend((next..sent).map(|number| (origin, number)));
        }
        self.judge_gaps(reader, Duration::MAX)
    }

    /// A job that no member has got, and that no outage excuses: any node may have been picked.
    pub(super) fn missing_job(&self) -> Option<Id> {
        (0..NODES).find_map(|origin| {
            let mut jobs = self.is_job_done[origin].iter().zip(&self.sent_at[origin]);
            let is_excused = |sent_at| (0..NODES).any(|node| self.was_out(node, sent_at));
            let number = jobs.position(|(&is_done, &sent_at)| !is_done && !is_excused(sent_at))?;
            Some(Id { kind: Kind::Job, origin, number })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Node 0 has sent ten of each kind, one a second.
    fn checker() -> Checker {
        let mut checker = Checker::default();
        for second in 0..10 {
            checker.send(0, SECOND * second);
        }
        checker
    }

    fn id(kind: Kind, number: usize) -> Id {
        Id { kind, origin: 0, number }
    }

    fn deliver(checker: &mut Checker, reader: &mut Reader, id: Id) -> Result<(), Violation> {
        checker.receive(reader, Some(id.to_string().as_bytes()), id.size())
    }

    #[test]
    fn a_loss_is_excused_only_by_an_outage_of_its_own_nodes_at_its_own_time() {
        for (node, lost, is_excused) in
            [(0, 4, true), (1, 4, true), (2, 4, false), (1, 2, false), (1, 6, false), (1, 9, false)]
        {
            let (mut checker, mut reader) = (checker(), Reader::resident(1));
            checker.begin_outage(node, SECOND * 4);
            checker.end_outages(SECOND * 6);
            for number in (0..10).filter(|&number| number != lost) {
                deliver(&mut checker, &mut reader, id(Kind::Event, number)).unwrap();
            }
            let violation = Violation::Lost { id: id(Kind::Event, lost), at: 1 };
            assert_eq!(
                checker.judge_resident(&mut reader).err(),
                (!is_excused).then_some(violation)
            );
        }
    }

    #[test]
    fn a_visitor_is_owed_nothing_before_its_first_event() {
        let (mut checker, mut reader) = (checker(), Reader::visitor(1));
        deliver(&mut checker, &mut reader, id(Kind::Event, 5)).unwrap();
        assert_eq!(checker.judge_gaps(&mut reader, Duration::MAX), Ok(()));
        deliver(&mut checker, &mut reader, id(Kind::Event, 7)).unwrap();
        assert!(checker.judge_gaps(&mut reader, Duration::MAX).is_err());
    }

    #[test]
    fn a_job_must_reach_exactly_one_member() {
        let (mut checker, job) = (checker(), id(Kind::Job, 0));
        assert_eq!(checker.missing_job(), Some(job));
        deliver(&mut checker, &mut Reader::resident(1), job).unwrap();
        assert_eq!(checker.missing_job(), Some(id(Kind::Job, 1)));
        let again = deliver(&mut checker, &mut Reader::resident(2), job);
        assert_eq!(again, Err(Violation::Duplicated { id: job, at: 2 }));
    }

    #[test]
    fn a_message_that_was_never_sent_is_a_violation() {
        let (mut checker, mut reader) = (checker(), Reader::resident(1));
        for reply in [&b"Event.0.10"[..], b"Event.9.0", b"other"] {
            let outcome = checker.receive(&mut reader, Some(reply), id(Kind::Event, 10).size());
            assert_eq!(outcome, Err(Violation::Invented { at: 1 }));
        }
    }
}
