//! Several logs are written while the power is cut, the process is killed, syncs fail and the disk
//! fills, at random points that include recovery itself. After each restart every committed entry is
//! there, and the checkpoint with the entries after it gives exactly the state of the model.

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use fastrand::Rng;
use midge_store::{Error, Log, LogId, MessageLog, Recovered, Result, SimDisk, Store};

use crate::model::Model;
use crate::support::{Seed, seeds, small, usage};

/// What the test knows of a log, whatever happens to the store.
#[derive(Default)]
struct History {
    /// Each entry is the seed of a change.
    entries: Vec<u64>,
    /// How many must survive a power cut.
    durable: usize,
    /// The entries from this many on were truncated, and may or may not come back.
    truncated: Option<usize>,
    /// The last durable vote and the later ones.
    votes: Vec<Vec<u8>>,
    deletion: Option<Deletion>,
    /// The model as of each checkpoint.
    checkpoints: BTreeMap<u64, Model>,
}

#[derive(PartialEq)]
enum Deletion {
    Asked,
    Committed,
}

struct Stream {
    log: Log,
    messages: MessageLog,
    model: Model,
    applied: u64,
    is_async: bool,
}

fn entry(seed: u64) -> Vec<u8> {
    // Some entries are larger than a journal file.
    seed.to_le_bytes().repeat(if seed.is_multiple_of(97) { 600 } else { 1 + seed as usize % 90 })
}

impl Stream {
    fn recover(recovered: Recovered, history: &mut History) -> Self {
        let Recovered { log, messages, applied, state, damaged } = recovered;
        assert!(!damaged, "a crash was taken for damage");
        assert!(history.deletion.take() != Some(Deletion::Committed), "a deleted log is back");
        assert!(log.last_index() >= history.durable as u64, "a committed entry is lost");
        assert!(history.votes.contains(&log.vote()), "a committed vote is lost");
        assert_eq!(state, applied.to_string().as_bytes()[..state.len()]);
        let model =
            if applied == 0 { Model::default() } else { history.checkpoints[&applied].clone() };
        model.assert_same_contents(&messages);

        if let Some(kept) = history.truncated.take() {
            history.entries.truncate(kept.max(applied as usize));
        } else {
            assert!(log.last_index() <= history.entries.len() as u64, "a truncated entry is back");
        }
        history.entries.truncate(log.last_index() as usize);
        for index in log.first_index()..=log.last_index() {
            let found = log.read(index).unwrap();
            match history.entries.get(index as usize - 1) {
                Some(&seed) => assert_eq!((found.term, found.data), (seed, entry(seed))),
                None => history.entries.push(found.term),
            }
        }
        (history.durable, history.votes) = (history.entries.len(), vec![log.vote()]);
        Self { log, messages, model, applied, is_async: false }
    }

    fn act(&mut self, history: &mut History, rng: &mut Rng) -> Result<()> {
        if self.log.is_settled() {
            history.truncated = None;
            history.votes.drain(..history.votes.len() - 1);
            history.deletion = history.deletion.take().map(|_| Deletion::Committed);
        }
        if !self.is_async {
            history.durable = history.durable.max(self.log.committed() as usize);
        }
        match rng.u16(..1000) {
            _ if history.deletion.is_some() => {}
            0..550 if !self.log.is_congested() => {
                let seed = rng.u64(..);
                self.log.append(seed, &entry(seed))?;
                history.entries.push(seed);
            }
            550..800 => {
                while self.applied < self.log.committed() {
                    self.model.change(&mut self.messages, history.entries[self.applied as usize]);
                    self.applied += 1;
                }
            }
            800..830 => drop(self.messages.maintain()),
            830..850 => self.checkpoint(history)?,
            850..870 => {
                let vote = rng.u64(..).to_le_bytes().to_vec();
                self.log.save_vote(&vote)?;
                history.votes.push(vote);
            }
            870..885 => {
                let kept = rng.usize(self.applied as usize..=history.entries.len());
                self.log.truncate(kept as u64 + 1)?;
                history.entries.truncate(kept);
                history.durable = history.durable.min(kept);
                history.truncated = Some(kept.min(history.truncated.unwrap_or(kept)));
            }
            885..887 => {
                self.log.delete()?;
                history.deletion = Some(Deletion::Asked);
            }
            887..892 => {
                self.log.set_async(true);
                self.is_async = true;
            }
            _ if self.log.checkpoint_due(&self.messages, rng.u8(..10) == 0) => {
                self.checkpoint(history)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn checkpoint(&mut self, history: &mut History) -> Result<()> {
        history.checkpoints.insert(self.applied, self.model.clone());
        self.log.checkpoint(&mut self.messages, self.applied, self.applied.to_string().as_bytes())
    }
}

/// Runs one process until its store fails or its time is up.
fn live(disk: &SimDisk, histories: &mut BTreeMap<LogId, History>, rng: &mut Rng) -> Result<()> {
    let (store, logs) = Store::open_on(disk.clone(), small())?;
    assert!(store.warnings().is_empty(), "a crash was taken for damage: {:?}", store.warnings());
    histories.retain(|id, history| {
        let is_there = logs.iter().any(|recovered| recovered.log.id() == *id);
        let may_be_gone = history.durable == 0 && history.votes[0].is_empty();
        assert!(is_there || may_be_gone || history.deletion.is_some(), "a log is lost");
        is_there
    });
    let mut streams = Vec::new();
    for recovered in logs {
        let history = histories.get_mut(&recovered.log.id()).expect("a log that was gone is back");
        streams.push(Stream::recover(recovered, history));
    }
    for _ in 0..rng.u32(..700) {
        let result = match rng.u16(..1000) {
            0..200 => store.flush(),
            200..260 => store.write_behind(),
            turn @ 260..272 => {
                disk.set_capacity((turn < 265).then(|| usage(disk, "") + rng.u64(..2000)));
                Ok(())
            }
            turn if streams.is_empty() || turn < 280 && histories.len() < 4 => {
                let (log, messages) = store.create_log();
                let history = History { votes: vec![Vec::new()], ..History::default() };
                assert!(histories.insert(log.id(), history).is_none(), "an id is used twice");
                streams.push(Stream {
                    log,
                    messages,
                    model: Model::default(),
                    applied: 0,
                    is_async: false,
                });
                Ok(())
            }
            _ => {
                // The first log is busy, and the last nearly idle.
                let chosen = rng.usize(..streams.len()).min(rng.usize(..streams.len()));
                let stream = &mut streams[chosen];
                stream.act(histories.get_mut(&stream.log.id()).unwrap(), rng)
            }
        };
        if !matches!(result, Err(Error::Full)) {
            result?;
        }
    }
    if rng.u8(..4) == 0 { store.close() } else { Ok(()) }
}

fn run(seed: u64, skipped_syncs: Option<&str>) {
    let (disk, mut rng, mut histories) =
        (SimDisk::new(seed), Rng::with_seed(seed), BTreeMap::new());
    skipped_syncs.inspect(|prefix| disk.skip_syncs(prefix));
    for _ in 0..8 {
        match rng.u8(..8) {
            0 => disk.fail_next_sync(),
            1 | 2 => disk.cut_power_after(rng.u64(..25)),
            _ => disk.cut_power_after(rng.u64(..700)),
        }
        match live(&disk, &mut histories, &mut rng) {
            Ok(()) | Err(Error::Failed(_) | Error::Io(_) | Error::Full) => {}
            Err(error) => panic!("{error}"),
        }
        disk.set_capacity(None);
        if rng.u8(..3) == 0 { disk.kill() } else { disk.power_cycle() }
    }
    match live(&disk, &mut histories, &mut rng) {
        Ok(()) | Err(Error::Full) => {}
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn nothing_committed_is_lost_and_nothing_removed_returns() {
    for seed in seeds(40).map(Seed) {
        run(seed.0, None);
    }
}

#[test]
fn the_test_notices_each_kind_of_sync_being_left_out() {
    for prefix in ["journal", "segment", "catalog", "."] {
        let is_noticed = (0..50).any(|seed| catch_unwind(|| run(seed, Some(prefix))).is_err());
        assert!(is_noticed, "syncs of {prefix} can be left out");
    }
}
