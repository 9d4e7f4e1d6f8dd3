//! What matching, subscribing and unsubscribing cost in `midge-sublist`.

use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use midge_sublist::{Filter, Key, Matches, Subject, Sublist, Word};

/// As large as a server's subscription.
type Value = [u64; 6];

const MANY: usize = 100_000;

/// `count` copies of `pattern` with `#` replaced by distinct numbers.
fn numbered(pattern: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| pattern.replace('#', &number.to_string())).collect()
}

fn insert(list: &mut Sublist<Value>, filter: &str, queue: Option<&str>) -> Key {
    let queue = queue.map(|queue| Word::parse(queue).unwrap());
    list.insert(Filter::parse(filter).unwrap(), queue, Value::default())
}

fn filled(filters: &[String]) -> (Sublist<Value>, Vec<Key>) {
    let mut list = Sublist::new();
    let keys = filters.iter().map(|filter| insert(&mut list, filter, None)).collect();
    (list, keys)
}

fn matching(criterion: &mut Criterion) {
    let mut queues = Sublist::new();
    for queue in numbered("workers#", 12) {
        insert(&mut queues, "orders.0.paid", Some(&queue));
        insert(&mut queues, "orders.*.paid", Some(&queue));
    }
    let plain = |pattern, count| filled(&numbered(pattern, count)).0;

    let mut group = criterion.benchmark_group("match");
    for (name, list, subject_count) in [
        ("one_literal", plain("orders.#.paid", 1), 1),
        ("64_literals", plain("orders.#.paid", 64), 64),
        ("many_literals", plain("orders.#.paid", MANY), MANY),
        ("many_literals_missed", plain("others.#.paid", MANY), MANY),
        ("one_wildcard", plain("orders.>", 1), MANY),
        ("64_wildcards", plain("orders.#.*", 64), 64),
        ("many_wildcards", plain("orders.#.*", MANY), MANY),
        ("twelve_groups_on_two_filters", queues, 1),
    ] {
        // A prime stride, so that the table is not read in the order in which it was filled.
        let texts = (0..subject_count).map(|n| format!("orders.{}.paid", n * 7919 % subject_count));
        let subjects: Vec<Subject> = texts.map(|text| text.parse().unwrap()).collect();
        let (mut subjects, mut found) = (subjects.iter().cycle(), Matches::default());
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                list.matches(subjects.next().unwrap().borrowed(), &mut found);
                found.sets().map(|id| black_box(list.members(id))[0][0]).sum::<u64>()
            });
        });
    }
}

fn churn(criterion: &mut Criterion) {
    let (mut list, _) = filled(&numbered("orders.#.paid", MANY));
    let mut group = criterion.benchmark_group("insert_and_remove");
    for (name, filter) in [
        ("inbox", "_INBOX.Yq3k1PZx8WcT0aLmN5vB7d"),
        ("wildcard_inbox", "_INBOX.Yq3k1PZx8WcT0aLmN5vB7d.*"),
        ("second_member", "orders.0.paid"),
    ] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let key = insert(&mut list, black_box(filter), None);
                list.remove(key)
            });
        });
    }
}

fn bulk(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("bulk");
    group.sample_size(10).throughput(Throughput::Elements(MANY as u64));
    for (name, pattern) in [("literals", "a.#"), ("wildcards", "a.#.*"), ("one_subject", "a")] {
        let filters = numbered(pattern, MANY);
        group.bench_function(format!("insert_{name}"), |bencher| {
            bencher.iter_batched(|| (), |()| filled(&filters), BatchSize::PerIteration);
        });
        group.bench_function(format!("remove_{name}"), |bencher| {
            let empty = |(list, keys): &mut (Sublist<Value>, Vec<Key>)| {
                keys.iter().filter_map(|&key| list.remove(key)).count()
            };
            bencher.iter_batched_ref(|| filled(&filters), empty, BatchSize::PerIteration);
        });
    }
}

criterion_group!(benches, matching, churn, bulk);
criterion_main!(benches);
