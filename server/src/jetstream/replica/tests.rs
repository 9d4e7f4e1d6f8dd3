//! A replica on a disk that fills up, fails and is damaged.

use midge_store::{Options, SimDisk, Store};

use super::Replica;
use crate::jetstream::error::ApiError;
use crate::jetstream::machine::{Accepted, Ceilings, Command, Observer, Published, Purge};
use crate::jetstream::stream_config::StreamConfig;
use crate::jetstream::time::Timestamp;

const NOW: Timestamp = Timestamp(1);

struct Fixture {
    disk: SimDisk,
    store: Store,
    replica: Replica,
}

/// The sequences that publishes were acknowledged with.
#[derive(Default)]
struct Acks(Vec<u64>);

impl Observer for Acks {
    fn published(&mut self, result: Result<Accepted, ApiError>) {
        self.0.push(result.unwrap().seq);
    }
}

fn options() -> Options {
    Options { journal_bytes: 1 << 20, ..Options::default() }
}

impl Fixture {
    fn new() -> Self {
        let disk = SimDisk::new(1);
        let (store, _) = Store::open_on(disk.clone(), options()).unwrap();
        let config = StreamConfig { name: "S".into(), ..StreamConfig::default() };
        let replica = Replica::create(&store, "A", config, NOW);
        let mut fixture = Self { disk, store, replica };
        fixture.settle().unwrap();
        fixture
    }

    fn restart(&mut self) {
        self.disk.kill();
        let (store, mut logs) = Store::open_on(self.disk.clone(), options()).unwrap();
        (self.store, self.replica) = (store, Replica::recover(logs.remove(0)).unwrap());
    }

    /// Commits and applies the one pending proposal.
    fn settle(&mut self) -> Result<Vec<u64>, ApiError> {
        _ = self.store.flush();
        let mut acks = Acks::default();
        let outcome = self.replica.settle_next(&mut acks).expect("it has settled").outcome;
        assert!(outcome.is_ok() || acks.0.is_empty());
        outcome.map(|_| acks.0)
    }

    fn propose_publish(&mut self, payload: &str) {
        let mut entry = Vec::new();
        Command::Publish(self.replica.machine.new_batch(0, Ceilings::NONE)).encode(NOW, &mut entry);
        Published { subject: b"s", headers: b"", payload: payload.as_bytes() }.encode(&mut entry);
        self.replica.propose(entry);
    }

    fn publish(&mut self, payload: &str) -> Result<u64, ApiError> {
        self.propose_publish(payload);
        self.settle().map(|acks| acks[0])
    }

    fn payload(&self, seq: u64) -> Option<String> {
        let message = self.replica.machine.contents.log.get(seq).unwrap()?;
        Some(String::from_utf8_lossy(message.payload()).into())
    }
}

#[test]
fn nothing_is_applied_before_it_is_synced() {
    let mut stream = Fixture::new();
    stream.propose_publish("one");
    assert!(stream.replica.settle_next(&mut ()).is_none());
    assert_eq!(stream.payload(1), None);
    assert_eq!(stream.settle(), Ok(vec![1]));
}

#[test]
fn after_a_failed_sync_writes_are_refused_and_reads_go_on() {
    let mut stream = Fixture::new();
    stream.publish("one").unwrap();
    stream.disk.fail_next_sync();
    for payload in ["covered by the failed sync", "later"] {
        assert_eq!(stream.publish(payload).unwrap_err().err_code, 10077);
    }
    assert_eq!([1, 2].map(|seq| stream.payload(seq)), [Some("one".into()), None]);
}

#[test]
fn a_full_disk_refuses_publishes_but_takes_a_purge_and_recovers() {
    let mut stream = Fixture::new();
    let payload = "x".repeat(1000);
    stream.disk.set_capacity(Some(2 << 20));
    let refusal = (0..5000).find_map(|_| {
        stream.replica.checkpoint_if_due(false);
        _ = stream.store.write_behind();
        stream.publish(&payload).err()
    });
    assert_eq!(refusal.unwrap().err_code, 10077);
    assert_eq!(stream.payload(1), Some(payload));

    let mut purge = Vec::new();
    Command::Purge(Purge::default()).encode(NOW, &mut purge);
    stream.replica.propose(purge);
    stream.settle().unwrap();
    let has_recovered = (0..10).any(|_| {
        stream.replica.checkpoint_if_due(false);
        _ = stream.store.write_behind();
        stream.publish("small").is_ok()
    });
    assert!(has_recovered);
}

#[test]
fn a_damaged_entry_takes_only_its_own_message_and_no_sequence_is_used_twice() {
    for lost in 1..=3 {
        let mut stream = Fixture::new();
        let payload = |seq: u64| format!("payload number {seq}");
        (1..=3).for_each(|seq| assert_eq!(stream.publish(&payload(seq)), Ok(seq)));
        let place = stream.disk.files().into_iter().find_map(|(name, bytes)| {
            Some((name, memchr::memmem::find(&bytes, payload(lost).as_bytes())?))
        });
        let (file, offset) = place.unwrap();
        stream.disk.flip_bit(&file, 8 * offset as u64);
        stream.restart();
        let next = stream.publish("next").unwrap();
        assert!(next > 3);
        stream.restart();
        for seq in 1..=3 {
            assert_eq!(stream.payload(seq), (seq != lost).then(|| payload(seq)), "lost {lost}");
        }
        assert_eq!(stream.payload(next).as_deref(), Some("next"));
    }
}
