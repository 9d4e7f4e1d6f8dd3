//! Who publishes what, and who listens: the flows that the catalog is made of.
//!
//! As on a connection that serves an application, neighbouring messages differ in subject and in
//! size. The order is random, and the same in every run.

use std::iter;
use std::ops::Range;

use midge_cli::load::{Flow, Subscription};
use midge_proto::HeadersBuf;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::names::{name, subscription};

pub(super) const SUBJECT: &str = "bench";
pub(super) const SIZE: usize = 128;

/// Matches every [`application_subjects`] subject.
const ANY_SUBJECT: &str = "bench.*.*.*";

/// Few enough for every cache that nats-server has.
const USUAL_SUBJECTS: usize = 64;

/// Distinct subjects of four tokens and 16 to 34 bytes, such as `bench.orders.17.created`.
pub(super) fn application_subjects(count: usize) -> impl Iterator<Item = String> {
    const SERVICES: [&str; 5] = ["orders", "payments", "iot", "inventory", "notifications"];
    const EVENTS: [&str; 7] = ["created", "paid", "updated", "sent", "expired", "error", "moved"];
    (0..count).map(|n| format!("{SUBJECT}.{}.{n}.{}", SERVICES[n % 5], EVENTS[n % 7]))
}

/// Sizes from half of `mean` to one and a half times it, which average exactly `mean`.
pub(super) fn sizes_around(mean: usize) -> Vec<usize> {
    // One round of large messages must still fit in the processor's cache.
    let (pairs, mut rng) = (((256 << 10) / mean).clamp(2, 2048), SmallRng::seed_from_u64(2));
    let offsets = (0..pairs).map(|_| rng.random_range(0..=mean / 2));
    shuffled(offsets.flat_map(|offset| [mean - offset, mean + offset]))
}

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

fn spread_over(subjects: impl Iterator<Item = String>) -> Flow {
    let subjects = shuffled(subjects.map(name));
    Flow { subjects, sizes: sizes_around(SIZE), ..Flow::new(name(SUBJECT), SIZE) }
}

/// One publisher that uses `count` subjects equally often, and nobody listening yet.
fn interleaved(count: usize, size: usize) -> Flow {
    let (distinct, sizes) = (application_subjects(count).collect::<Vec<_>>(), sizes_around(size));
    let mut subjects: Vec<_> = shuffled(distinct.iter().cycle().take(sizes.len()).map(name));
    subjects.dedup();
    Flow { subjects, sizes, ..Flow::new(name(SUBJECT), size) }
}

/// Each of the subscribers has a literal subscription for each subject.
fn with_literals(subjects: usize, size: usize, subscribers: u32) -> Flow {
    let each: Vec<_> = application_subjects(subjects).map(subscription).collect();
    let (copies, subscribers) = (subscribers, vec![each; subscribers as usize]);
    Flow { subscribers, copies, ..interleaved(subjects, size) }
}

pub(super) fn pair(size: usize) -> Flow {
    with_literals(USUAL_SUBJECTS, size, 1)
}

pub(super) fn pair_over(subjects: usize) -> Flow {
    with_literals(subjects, SIZE, 1)
}

pub(super) fn fan_out(subscribers: u32) -> Flow {
    with_literals(USUAL_SUBJECTS, SIZE, subscribers)
}

pub(super) fn fan_in(publishers: usize) -> Flow {
    Flow { publishers, ..pair(SIZE) }
}

/// One subscriber with the one subscription `filter`.
pub(super) fn heard_through(filter: &str) -> Flow {
    interleaved(USUAL_SUBJECTS, SIZE).fan_out(&name(filter), 1)
}

/// Every message has the same subject and size.
pub(super) fn one_subject(size: usize, subscribers: u32) -> Flow {
    Flow::new(name(SUBJECT), size).fan_out(&name(SUBJECT), subscribers)
}

/// Flows that share no subject.
pub(super) fn independent(flows: usize) -> Vec<Flow> {
    let flow = |n| {
        let subjects = application_subjects(USUAL_SUBJECTS).map(|rest| format!("flow{n}.{rest}"));
        spread_over(subjects).fan_out(&name(format!("flow{n}.>")), 1)
    };
    (0..flows).map(flow).collect()
}

pub(super) fn queue_groups(groups: u32, members: u32) -> Flow {
    (0..groups).fold(interleaved(USUAL_SUBJECTS, SIZE), |flow, group| {
        flow.queue_group(&name(ANY_SUBJECT), name(format!("workers{group}")), members)
    })
}

pub(super) fn with_headers() -> Flow {
    let mut headers = HeadersBuf::default();
    headers.push("Trace-Id", "4bf92f3577b34da6").expect("a well-formed header");
    Flow { headers: Some(headers), ..pair(SIZE) }
}

pub(super) fn with_churn(every: usize) -> Flow {
    Flow { churn_every: Some(every), ..pair(SIZE) }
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
    Flow { sizes, ..pair(SIZE) }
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

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn neighbouring_messages_differ_in_subject_and_sizes_average_their_name() {
        for size in [16, 128, 4096] {
            let Flow { subjects, sizes, .. } = pair(size);
            assert!(subjects.windows(2).all(|pair| pair[0] != pair[1]));
            assert_eq!(subjects.iter().collect::<HashSet<_>>().len(), USUAL_SUBJECTS);
            assert_eq!(sizes.iter().sum::<usize>(), size * sizes.len());
            assert!(sizes.iter().collect::<HashSet<_>>().len() > 16);
        }
    }
}
