//! Opens a folder: reads the catalog and the journal, and only then repairs what a crash left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::folder::{self, Folder, Name};
use crate::health::Health;
use crate::jobs::Job;
use crate::journal::{Journal, LogIndex, Scan};
use crate::log::CheckpointBody;
use crate::options::Sizes;
use crate::record::Position;
use crate::storage::Storage;
use crate::{Disk, Log, LogId, MessageLog, Options, Result, format};

/// A log as a start finds it.
///
/// To get back to where it was, decode `state` and apply the entries from `applied + 1` to
/// [`Log::last_index`].
pub struct Recovered {
    /// Its entries.
    pub log: Log,
    /// Its messages, as of the last checkpoint.
    pub messages: MessageLog,
    /// The index of the last checkpoint, or 0 if there was none.
    pub applied: u64,
    /// The owner's state at the last checkpoint, or nothing.
    pub state: Vec<u8>,
    /// Whether damage to the journal may have taken entries or a vote that had committed.
    pub damaged: bool,
}

pub(crate) struct Opened {
    pub storage: Arc<Storage>,
    pub journal: Arc<Journal>,
    pub catalog: Catalog,
    pub next_log: u64,
    pub logs: Vec<Recovered>,
    pub warnings: Vec<String>,
}

/// A log's last checkpoint.
struct Saved {
    messages: MessageLog,
    applied: u64,
    pin: Position,
    vote: Option<Vec<u8>>,
    state: Vec<u8>,
}

pub(crate) fn open(disk: impl Disk, options: &Options) -> Result<Opened> {
    let (folder, sizes) = (Arc::new(Folder::new(disk)), Sizes::of(options));
    let salt = format::open_or_create(&folder, |salt| {
        let file = folder.create(Name::Journal(1))?;
        file.allocate(sizes.files(1))?;
        folder::sync(&file)?;
        Catalog::create(folder.clone(), salt, sizes)
    })?;
    let health = Arc::new(Health::new(sizes));
    let storage = Arc::new(Storage::new(folder.clone(), health.clone(), options));

    let mut catalog = Catalog::read(folder.clone(), salt, sizes)?;
    let (mut saved, indexes) = load_checkpoints(&catalog, &storage)?;
    let first_file = catalog.root.first_file;
    let mut scan = Scan::read(&folder, salt, (first_file, catalog.root.synced), indexes)?;
    let next_log = scan.logs.keys().map(|id| id.0 + 1).fold(catalog.root.next_log, u64::max);
    scan.logs.retain(|id, _| !catalog.deleted.contains_key(id));

    catalog.repair(scan.round)?;
    scan.repair(&folder, salt, sizes, first_file)?;
    remove_unsaved_blocks(&folder, &saved)?;

    let (mut found, mut deleted) = (Vec::new(), Vec::new());
    for (&id, index) in &mut scan.logs {
        let saved = saved.remove(&id).unwrap_or_else(|| Saved {
            messages: MessageLog::on_disk(id, storage.clone()),
            applied: 0,
            pin: Position::default(),
            vote: None,
            state: Vec::new(),
        });
        if index.is_deleted {
            deleted.push(id);
            continue;
        }
        // A later entry shows that a gap took none before it, but says nothing of a vote.
        let is_exposed =
            |gap| gap > saved.pin && (gap > index.last_record || !index.vote.is_empty());
        let is_exposed = scan.last_gap.is_some_and(is_exposed);
        let damaged = index.resume_from(saved.applied, saved.vote.as_deref())
            || is_exposed
            || scan.damaged.get(&id).is_some_and(|&index| index > saved.applied);
        found.push((id, saved, damaged));
    }

    let span = (first_file, scan.end);
    let journal = Arc::new(Journal::resume(folder, health, (salt, sizes), span, scan.logs)?);
    deleted.into_iter().for_each(|id| storage.submit(id, Job::Delete));
    if scan.round < catalog.round {
        journal.note_round(catalog.round);
    }
    let mut warnings = scan.warnings;
    if !warnings.is_empty() {
        // Retiring the damaged files keeps the next start from reporting them again.
        journal.start_afresh();
    }
    if catalog.was_damaged() {
        warnings.push("one copy of the catalog was damaged, and was mended from the other".into());
    }
    let needs_sync = options.sync_interval.is_none();
    let recover = |(id, Saved { messages, applied, state, .. }, damaged)| {
        let log = Log::new(id, (journal.clone(), storage.clone()), needs_sync, applied);
        Recovered { log, messages, applied, state, damaged }
    };
    let logs = found.into_iter().map(recover).collect();
    Ok(Opened { storage, journal, catalog, next_log, logs, warnings })
}

fn load_checkpoints(
    catalog: &Catalog,
    storage: &Arc<Storage>,
) -> Result<(BTreeMap<LogId, Saved>, BTreeMap<LogId, LogIndex>)> {
    let (mut saved, mut indexes) = (BTreeMap::new(), BTreeMap::new());
    for (&id, log) in &catalog.logs {
        let Some(record) = &log.checkpoint else { continue };
        let body = catalog.body(record)?;
        let CheckpointBody { pin, vote, summary, state } = CheckpointBody::decode(&body)?;
        let changes = log.changes.iter().rev().map(|record| catalog.body(record));
        let messages = MessageLog::load(id, storage.clone(), summary, changes)?;
        let applied = record.header.index;
        saved.insert(
            id,
            Saved { messages, applied, pin, vote: Some(vote.to_vec()), state: state.to_vec() },
        );
        indexes.insert(id, LogIndex { vote: vote.to_vec(), ..LogIndex::default() });
    }
    Ok((saved, indexes))
}

/// Removes the blocks that were written after each log's checkpoint, or given up by it.
fn remove_unsaved_blocks(folder: &Folder, saved: &BTreeMap<LogId, Saved>) -> Result<()> {
    let mut needed = BTreeSet::new();
    for (&id, log) in saved {
        let segments = log.messages.segment_sizes();
        needed.extend(segments.iter().map(|&(number, _)| Name::Segment(id, number)));
        if let Some(&(number, size)) = segments.last()
            && let Some(file) = folder.open(Name::Segment(id, number))?
            && file.size()? > size
        {
            file.truncate(size)?;
        }
    }
    let is_unneeded = |name: &Name| matches!(name, Name::Segment(..)) && !needed.contains(name);
    folder.list()?.into_iter().filter(is_unneeded).try_for_each(|name| folder.remove(name))
}
