//! A message log too plain to be wrong, and random changes and questions to put to it and a real one.

use std::collections::BTreeMap;

use fastrand::Rng;
use midge_proto::Subject;
use midge_store::{MessageLog, Meta, Selector, State};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    pub time: u64,
    pub subject: Vec<u8>,
    pub headers: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Stored {
    fn len(&self) -> u64 {
        (self.subject.len() + self.headers.len() + self.payload.len()) as u64
    }
}

#[derive(Debug, Clone, Default)]
pub struct Model {
    pub messages: BTreeMap<u64, Stored>,
    last_seq: u64,
    last_time: u64,
}

/// A few subjects are busy and many are rare, so that both kinds of subject index are used.
fn any_subject(rng: &mut Rng) -> String {
    match rng.u8(..10) {
        0..4 => "a.busy".into(),
        4..7 => format!("{}.{}", rng.char('a'..='c'), rng.u8(..3)),
        _ => format!("{}.{}.{}", rng.char('a'..='c'), rng.u8(..3), rng.u8(..30)),
    }
}

fn any_selector(rng: &mut Rng) -> Selector {
    let wildcards = ["a.*", "a.>", "*.1", "b.2.*", "*.*.7", "c.>", "c.*.3", "none.>", "*.>"];
    let count = rng.usize(..4);
    let mut filter = || match rng.bool() {
        true => any_subject(rng).parse().unwrap(),
        false => rng.choice(wildcards).unwrap().parse().unwrap(),
    };
    Selector::new((0..count).map(|_| filter()))
}

fn selects(selector: &Selector, subject: &[u8]) -> bool {
    let (filters, subject) = (selector.filters(), Subject::parse(subject).unwrap());
    filters.is_empty() || filters.iter().any(|filter| filter.matches(subject))
}

impl Model {
    fn selected<'a>(&'a self, selector: &'a Selector) -> impl DoubleEndedIterator<Item = u64> {
        let messages = self.messages.iter();
        messages.filter(|(_, stored)| selects(selector, &stored.subject)).map(|(&seq, _)| seq)
    }

    fn on_subject<'a>(&'a self, subject: &'a [u8]) -> impl DoubleEndedIterator<Item = u64> {
        let messages = self.messages.iter();
        messages.filter(move |(_, stored)| stored.subject == subject).map(|(&seq, _)| seq)
    }

    fn any_seq(&self, rng: &mut Rng) -> u64 {
        let first = self.messages.keys().next().map_or(0, |first| first - 1);
        match rng.u8(..8) {
            0 => first + 1,
            1 => self.last_seq,
            _ => rng.u64(first..=self.last_seq + 1),
        }
    }

    /// Makes the change that `seed` stands for, here and in `log`, and compares what they answer.
    pub fn change(&mut self, log: &mut MessageLog, seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        match rng.u16(..1000) {
            0..550 => (0..rng.u8(1..12)).for_each(|_| self.append(log, rng)),
            550..870 => {
                for _ in 0..rng.u8(1..12) {
                    let seq = self.any_seq(rng);
                    self.removed(Some(seq), log.remove(seq).unwrap());
                }
            }
            870..890 => {
                let seq = self.any_seq(rng);
                self.removed(Some(seq), log.erase(seq).unwrap());
            }
            890..960 => {
                let (selector, below, limit) =
                    (any_selector(rng), self.any_seq(rng), rng.u64(..30));
                let selected = self.selected(&selector).filter(|&seq| seq < below);
                let mut expected: Vec<_> = selected.take(limit as usize).collect();
                let count = expected.len() as u64;
                expected.reverse();
                let each = |meta: Meta| self.removed(expected.pop(), Some(meta));
                assert_eq!(log.purge(&selector, below, limit, each).unwrap(), count);
            }
            960..997 => {
                (self.last_seq, self.last_time) =
                    (self.last_seq + rng.u64(1..4), self.last_time + 1);
                log.skip_to(self.last_seq, self.last_time);
            }
            _ => assert_eq!(log.clear(), std::mem::take(&mut self.messages).len() as u64),
        }
    }

    fn append(&mut self, log: &mut MessageLog, rng: &mut Rng) {
        self.last_seq += if rng.u8(..20) == 0 { rng.u64(1..5) } else { 1 };
        // Now and then the clock steps back.
        self.last_time = (self.last_time + rng.u64(..10)).saturating_sub(2);
        let mut payload =
            vec![0; if rng.u8(..100) == 0 { rng.usize(..3000) } else { rng.usize(..40) }];
        rng.fill(&mut payload);
        let headers = if rng.u8(..4) == 0 { b"NATS/1.0\r\n\r\n".to_vec() } else { Vec::new() };
        let (seq, time, subject) = (self.last_seq, self.last_time, any_subject(rng).into_bytes());
        let appended = log.append(seq, time, &subject, &headers, &payload).unwrap();
        let mut before = self.on_subject(&subject).collect::<Vec<_>>().into_iter();
        assert_eq!(appended.count, before.len() as u64 + 1);
        assert_eq!(appended.previous, before.clone().next_back().unwrap_or(0));
        self.messages.insert(seq, Stored { time, subject, headers, payload });
        if rng.u8(..5) == 0 {
            let oldest = before.next().or(Some(seq));
            self.removed(oldest, log.remove_oldest_of(appended.subject_id).unwrap());
        }
    }

    fn removed(&mut self, seq: Option<u64>, answer: Option<Meta>) {
        let removed = seq.and_then(|seq| self.messages.remove_entry(&seq));
        assert_eq!(answer, removed.as_ref().map(|(seq, stored)| self.meta(*seq, stored)));
    }

    fn meta<'a>(&self, seq: u64, stored: &'a Stored) -> Meta<'a> {
        Meta {
            seq,
            time: stored.time,
            subject: &stored.subject,
            len: stored.len(),
            has_headers: !stored.headers.is_empty(),
            subject_count: self.on_subject(&stored.subject).count() as u64,
        }
    }

    /// Each selected subject in order, with its count and its last sequence.
    fn subjects(&self, selector: &Selector) -> Vec<(&[u8], u64, u64)> {
        let mut subjects = BTreeMap::new();
        for seq in self.selected(selector) {
            let (count, last) = subjects.entry(&self.messages[&seq].subject[..]).or_default();
            (*count, *last) = (*count + 1, seq);
        }
        subjects.into_iter().map(|(subject, (count, last))| (subject, count, last)).collect()
    }

    /// Compares the totals and every message.
    pub fn assert_same_contents(&self, log: &MessageLog) {
        let empty_first = if self.last_seq == 0 { 0 } else { self.last_seq + 1 };
        let state = State {
            messages: self.messages.len() as u64,
            bytes: self.messages.values().map(Stored::len).sum(),
            with_headers: self.messages.values().filter(|m| !m.headers.is_empty()).count() as u64,
            first_seq: self.messages.keys().next().copied().unwrap_or(empty_first),
            last_seq: self.last_seq,
            last_time: self.last_time,
            subjects: self.subjects(&Selector::all()).len() as u64,
        };
        assert_eq!(log.state(), state);
        let mut from = 0;
        for (&seq, stored) in &self.messages {
            let message = log.next(&Selector::all(), from).unwrap().unwrap();
            assert_eq!((message.seq(), message.time()), (seq, stored.time));
            let parts = [message.subject(), message.headers(), message.payload()];
            assert_eq!(parts, [&stored.subject[..], &stored.headers, &stored.payload]);
            from = seq + 1;
        }
        assert!(log.next(&Selector::all(), from).unwrap().is_none());
    }

    /// Compares the answers to one random question of each kind.
    pub fn assert_same_answers(&self, log: &MessageLog, rng: &mut Rng) {
        let (selector, seq, subject) = (any_selector(rng), self.any_seq(rng), any_subject(rng));
        let stored = self.messages.get(&seq);
        assert_eq!(
            log.get(seq).unwrap().map(|m| m.payload().to_vec()),
            stored.map(|m| m.payload.clone())
        );
        assert_eq!(log.meta(seq).unwrap(), stored.map(|stored| self.meta(seq, stored)));
        assert_eq!(log.contains(seq).unwrap(), stored.is_some());

        let selected: Vec<_> = self.selected(&selector).collect();
        let (before, after) = selected.split_at(selected.partition_point(|&other| other < seq));
        assert_eq!(log.next(&selector, seq).unwrap().map(|m| m.seq()), after.first().copied());
        assert_eq!(log.next_meta(&selector, seq).unwrap().map(|m| m.seq), after.first().copied());
        assert_eq!(log.count(&selector, seq).unwrap(), after.len() as u64);
        assert_eq!(log.last_matching(&selector, seq.max(1) - 1).unwrap(), before.last().copied());
        assert_eq!(log.last_matching(&selector, u64::MAX).unwrap(), selected.last().copied());

        let subject = subject.as_bytes();
        assert_eq!(log.first_of(subject).unwrap(), self.on_subject(subject).next());
        assert_eq!(
            log.subject(subject).map(|state| state.last),
            self.on_subject(subject).next_back()
        );
        let (expected, offset, limit) =
            (self.subjects(&selector), rng.usize(..4), rng.usize(..300));
        let (page, total) = log.subjects(&selector, offset, limit);
        let page: Vec<_> =
            page.iter().map(|state| (state.subject, state.count, state.last)).collect();
        assert_eq!(total, expected.len());
        assert_eq!(page, expected.into_iter().skip(offset).take(limit).collect::<Vec<_>>());

        let time = rng.u64(..=self.last_time + 5);
        let at_time = self.messages.iter().find(|(_, stored)| stored.time >= time);
        assert_eq!(log.seq_at_time(time).unwrap(), at_time.map(|(&seq, _)| seq));
        let first = self.messages.keys().next().copied().unwrap_or(u64::MAX);
        let holes = (first..=self.last_seq).filter(|seq| !self.messages.contains_key(seq));
        assert!(log.deleted().unwrap().into_iter().flatten().eq(holes));
    }
}
