//! What appending, reading, committing and restarting cost in `midge-store`, in a temporary folder.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use midge_store::{Log, MessageLog, Options, Selector, Store};
use tempfile::TempDir;

const PAYLOAD: [u8; 128] = [b'x'; 128];

/// A log in a store of its own, with subjects that 37 filters divide among them.
struct Fixture {
    log: Log,
    messages: MessageLog,
    subjects: Vec<String>,
    store: Store,
    folder: TempDir,
}

impl Fixture {
    fn new(subjects: usize, messages: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (store, _) = Store::open(&folder, Options::default()).unwrap();
        let subjects = (0..subjects).map(|n| format!("orders.{}.{n}", n % 37)).collect();
        let (log, empty) = store.create_log();
        let mut fixture = Self { log, messages: empty, subjects, store, folder };
        (0..messages).for_each(|n| fixture.append(n, u64::MAX));
        fixture.log.checkpoint(&mut fixture.messages, 0, b"").unwrap();
        fixture.store.write_behind().unwrap();
        fixture
    }

    /// Appends on the `n`th subject, which keeps up to `history` messages.
    fn append(&mut self, n: u64, history: u64) {
        let (messages, subject) =
            (&mut self.messages, &self.subjects[n as usize % self.subjects.len()]);
        let seq = messages.state().last_seq + 1;
        let appended = messages.append(seq, seq, subject.as_bytes(), b"", &PAYLOAD).unwrap();
        if appended.count > history {
            messages.remove_oldest_of(appended.subject_id).unwrap();
        }
        if seq % 1024 == 0 {
            self.keep_up();
        }
    }

    /// Does what an owner must, and keeps the disk from filling.
    fn keep_up(&mut self) {
        if self.messages.state().messages > 4_000_000 {
            self.messages.clear();
        }
        if self.log.checkpoint_due(&self.messages, false) {
            self.log.checkpoint(&mut self.messages, self.log.committed(), b"").unwrap();
        }
        if self.store.is_congested() {
            self.store.write_behind().unwrap();
        }
    }
}

/// Numbers in no order.
fn scattered() -> impl FnMut() -> u64 {
    let mut state = 1u64;
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        state >> 33
    }
}

fn writing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("store/write");
    group.throughput(Throughput::Elements(1));
    for (name, subjects, history) in [("1,000 subjects", 1_000, u64::MAX), ("5,000 keys", 5_000, 1)]
    {
        let (mut fixture, mut next) = (Fixture::new(subjects, 0), scattered());
        group.bench_function(name, |bench| bench.iter(|| fixture.append(next(), history)));
    }
    let (mut fixture, mut next) = (Fixture::new(1_000, 2_000), scattered());
    group.bench_function("work queue", |bench| {
        bench.iter(|| {
            fixture.append(next(), u64::MAX);
            let first = fixture.messages.state().first_seq;
            fixture.messages.remove(first).unwrap().is_some()
        });
    });
}

fn committing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("store/commit");
    let mut fixture = Fixture::new(1, 0);
    for count in [1, 1_000] {
        let entry = PAYLOAD.repeat(count);
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(format!("{count} messages"), |bench| {
            bench.iter(|| {
                fixture.log.append(0, &entry).unwrap();
                fixture.log.flush().unwrap();
                fixture.keep_up();
            });
        });
    }
}

fn reading(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("store/read");
    group.throughput(Throughput::Elements(1));
    let (keys, mut next) = (Fixture::new(100_000, 100_000), scattered());
    group.bench_function("last of 100,000 keys", |bench| {
        bench.iter(|| {
            let key = keys.subjects[next() as usize % 100_000].as_bytes();
            let last = keys.messages.subject(key).unwrap().last;
            keys.messages.get(last).unwrap().unwrap().payload()[0]
        });
    });

    // These are three times the size of the cache.
    let messages = &Fixture::new(1_000, 1_000_000);
    let filters = (0..37).map(|n| Selector::new([format!("orders.{n}.*").parse().unwrap()]));
    for (name, selectors) in [("replay", vec![Selector::all()]), ("37 filters", filters.collect())]
    {
        let (mut cursors, mut turn) = (vec![0; selectors.len()], 0);
        group.bench_function(name, |bench| {
            bench.iter(|| {
                turn += 1;
                let reader = turn / 100 % selectors.len();
                let message = messages.messages.next(&selectors[reader], cursors[reader]).unwrap();
                cursors[reader] = message.map_or(0, |message| {
                    black_box(message.payload());
                    message.seq() + 1
                });
            });
        });
    }
}

fn restarting(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("store/open");
    group.sample_size(10);
    let Fixture { store, folder, .. } = Fixture::new(1_000_000, 1_000_000);
    store.close().unwrap();
    let open = |_| {
        let start = Instant::now();
        let _opened = Store::open(&folder, Options::default()).unwrap();
        start.elapsed()
    };
    group.bench_function("a million subjects", |bench| {
        bench.iter_custom(|rounds| (0..rounds).map(open).sum::<Duration>());
    });
}

criterion_group!(benches, writing, committing, reading, restarting);
criterion_main!(benches);
