//! Who publishes what, and who listens: the flows that the catalog is made of.

use std::iter;
use std::ops::Range;

use midge_cli::load::{Flow, Subscription};
use midge_proto::HeadersBuf;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::names::{name, subscription};

pub(super) const SUBJECT: &str = "bench";
pub(super) const SIZE: usize = 128;

/// Distinct subjects of one length, a thousand to a branch.
fn numbered(numbers: Range<usize>) -> impl Iterator<Item = String> {
    numbers.map(|n| format!("{SUBJECT}.{:04}.{:03}", n / 1000, n % 1000))
}

pub(super) fn numbered_subscriptions(numbers: Range<usize>) -> Vec<Subscription> {
    numbered(numbers).map(subscription).collect()
}

/// In an order that is the same in every run, and that no prefetcher can guess.
fn shuffled<T>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.shuffle(&mut SmallRng::seed_from_u64(1));
    items
}

fn unheard() -> Flow {
    Flow::new(name(SUBJECT), SIZE)
}

fn spread_over(subjects: impl Iterator<Item = String>) -> Flow {
    Flow { subjects: shuffled(subjects.map(name)), ..unheard() }
}

pub(super) fn fan_out(subscribers: u32) -> Flow {
    unheard().fan_out(&name(SUBJECT), subscribers)
}

pub(super) fn pair(size: usize) -> Flow {
    Flow { sizes: vec![size], ..fan_out(1) }
}

pub(super) fn fan_in(publishers: usize) -> Flow {
    Flow { publishers, ..fan_out(1) }
}

pub(super) fn independent(flows: usize) -> Vec<Flow> {
    let flow = |subject: String| Flow::new(name(&subject), SIZE).fan_out(&name(&subject), 1);
    numbered(0..flows).map(flow).collect()
}

pub(super) fn queue_groups(groups: u32, members: u32) -> Flow {
    (0..groups).fold(unheard(), |flow, group| {
        flow.queue_group(&name(SUBJECT), name(format!("workers{group}")), members)
    })
}

pub(super) fn with_headers() -> Flow {
    let mut headers = HeadersBuf::default();
    headers.push("Trace-Id", "4bf92f3577b34da6").expect("a well-formed header");
    Flow { headers: Some(headers), ..fan_out(1) }
}

pub(super) fn with_churn(every: usize) -> Flow {
    Flow { churn_every: Some(every), ..fan_out(1) }
}

/// For servers that check or rewrite subjects: 16 in turn, heard through `filter`.
pub(super) fn renamed(filter: &str) -> Flow {
    spread_over(numbered(0..16)).fan_out(&name(filter), 1)
}

pub(super) fn under_wildcard(subjects: usize) -> Flow {
    spread_over(numbered(0..subjects)).fan_out(&name(format!("{SUBJECT}.>")), 1)
}

/// One subscriber, with a subscription for each subject.
pub(super) fn literals(subjects: usize) -> Flow {
    let subscribers = vec![numbered_subscriptions(0..subjects)];
    Flow { subscribers, copies: 1, ..spread_over(numbered(0..subjects)) }
}

pub(super) fn one_subject_each(subscribers: usize) -> Flow {
    let each = (0..subscribers).map(|n| numbered_subscriptions(n..n + 1)).collect();
    Flow { subscribers: each, ..literals(subscribers) }
}

/// Mostly small by count, and mostly large by bytes.
pub(super) fn mixed_sizes() -> Flow {
    let mix = [(0, 4096), (16, 4096), (128, 4096), (1 << 10, 1024), (8 << 10, 128), (64 << 10, 16)];
    let mix = mix.into_iter().chain([(1 << 20, 1), (8 << 20, 1)]);
    let sizes = shuffled(mix.flat_map(|(size, count)| iter::repeat_n(size, count)));
    Flow { sizes, ..fan_out(1) }
}

pub(super) fn long_subjects() -> Flow {
    let middle = ["a-very-long-token"; 13].join(".");
    let subjects = (0..1000).map(|n| format!("{SUBJECT}.{middle}.number.{n:03}"));
    spread_over(subjects).fan_out(&name(format!("{SUBJECT}.{middle}.*.*")), 1)
}

/// Subjects `bench.A.B.C` over 32 values each, under every filter with one `*` and under every
/// `bench.A.B.>`: four filters match each subject.
pub(super) fn overlapping_wildcards() -> Flow {
    let pairs = || (10..42).flat_map(|a| (10..42).map(move |b| (a, b)));
    let subjects =
        pairs().flat_map(|(a, b)| (10..42).map(move |c| format!("{SUBJECT}.{a}.{b}.{c}")));
    let filters = pairs().flat_map(|(a, b)| {
        [format!("*.{a}.{b}"), format!("{a}.*.{b}"), format!("{a}.{b}.*"), format!("{a}.{b}.>")]
    });
    let subscriptions = filters.map(|filter| subscription(format!("{SUBJECT}.{filter}"))).collect();
    Flow { subscribers: vec![subscriptions], copies: 4, ..spread_over(subjects) }
}
