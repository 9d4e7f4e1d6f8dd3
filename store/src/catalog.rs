//! The catalog: the checkpoints of all logs, in one append-only file that is kept twice.
//!
//! It grows by rounds, each ending in a `Commit` record, so any number of checkpoints cost two
//! syncs. The first copy is synced before the second is written. Whatever is torn or damaged in
//! one copy is therefore either unfinished, or intact in the other.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::codec::{self, Reader, checksum};
use crate::folder::{self, File, Folder, Name};
use crate::jobs::Wipe;
use crate::options::Sizes;
use crate::record::{HEADER_LEN, Header, Kind, Position, Salt, record_len};
use crate::{Error, LogId, Result};

const COPIES: [Name; 2] = [Name::Catalog(0), Name::Catalog(1)];
const NEW_COPIES: [Name; 2] = [Name::NewCatalog(0), Name::NewCatalog(1)];

/// The state of the store as a whole, which is the body of each `Commit`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Root {
    /// The first journal file that is needed, and how far the journal had been synced.
    pub first_file: u32,
    pub synced: Position,
    pub next_log: u64,
    /// Whether the journal and the catalog may hold erased messages that nothing has dealt with.
    pub needs_scrub: bool,
    /// Journal files before this one are overwritten when they are retired.
    pub wipe_before: u32,
    pub wipes: Vec<Wipe>,
}

impl Root {
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let Self { first_file, synced, next_log, needs_scrub, wipe_before, ref wipes } = *self;
        codec::put_all(&mut out, [first_file.into(), synced.file.into(), synced.offset, next_log]);
        codec::put_all(&mut out, [needs_scrub.into(), wipe_before.into(), wipes.len() as u64]);
        for Wipe { log, segment, range } in wipes {
            codec::put_all(&mut out, [log.0, (*segment).into(), range.start, range.end]);
        }
        out
    }

    fn decode(body: &[u8]) -> Result<Self> {
        let mut body = Reader(body);
        Ok(Self {
            first_file: body.number()?,
            synced: Position { file: body.number()?, offset: body.number()? },
            next_log: body.number()?,
            needs_scrub: body.number::<u8>()? != 0,
            wipe_before: body.number()?,
            wipes: body.list(|body| {
                let (log, segment) = (LogId(body.number()?), body.number()?);
                Ok(Wipe { log, segment, range: body.number()?..body.number()? })
            })?,
        })
    }
}

/// A record in the catalog.
#[derive(Debug, Clone, Copy)]
pub struct Stored {
    pub header: Header,
    offset: u64,
}

/// The records that make up one log's checkpoint.
#[derive(Default)]
pub struct SavedLog {
    /// Oldest first.
    pub changes: Vec<Stored>,
    pub checkpoint: Option<Stored>,
}

pub struct Catalog {
    folder: Arc<Folder>,
    salt: Salt,
    sizes: Sizes,
    /// Its `file` is the generation, which each rewrite raises.
    end: Position,
    pub round: u64,
    pub root: Root,
    pub logs: BTreeMap<LogId, SavedLog>,
    /// A deletion is kept for as long as the journal may hold records of its log.
    pub deleted: BTreeMap<LogId, Stored>,
    /// Where the first record lies that is not intact in both copies.
    pub first_flaw: Option<u64>,
    last_round_start: u64,
}

impl Catalog {
    fn empty(folder: Arc<Folder>, salt: Salt, sizes: Sizes, generation: u32) -> Self {
        Self {
            folder,
            salt,
            sizes,
            end: Position::start_of(generation),
            round: 0,
            root: Root::default(),
            logs: BTreeMap::new(),
            deleted: BTreeMap::new(),
            first_flaw: None,
            last_round_start: 0,
        }
    }

    pub fn create(folder: Arc<Folder>, salt: Salt, sizes: Sizes) -> Result<()> {
        let root = Root { first_file: 1, next_log: 1, ..Root::default() };
        Self::empty(folder, salt, sizes, 1).commit(&[], root)
    }

    /// Reads the catalog, and changes nothing.
    pub fn read(folder: Arc<Folder>, salt: Salt, sizes: Sizes) -> Result<Self> {
        let mut generation = 0;
        for copy in COPIES {
            if let Some(bytes) = folder.read(copy, 0, HEADER_LEN as usize)? {
                let claimed = Header::claimed_file(&bytes, salt);
                if Header::decode(&bytes, Position::start_of(claimed), salt).is_some() {
                    generation = generation.max(claimed);
                }
            }
        }
        let mut catalog = Self::empty(folder, salt, sizes, generation);
        let (mut at, mut round, mut flaw) = (catalog.end, Vec::new(), None);
        loop {
            let first = catalog.read_copy(COPIES[0], at)?.map(|(header, _)| header);
            let second = catalog.read_copy(COPIES[1], at)?.map(|(header, _)| header);
            let Some(header) = first.or(second) else { break };
            flaw = flaw.or((first != second).then_some(at.offset));
            let record = Stored { header, offset: at.offset };
            at = at.after(header.body_len);
            if header.kind != Kind::Commit {
                round.push(record);
            } else if header.index > catalog.round && header.term == digest(&round) {
                catalog.root = Root::decode(&catalog.body(&record)?)?;
                catalog.first_flaw = flaw;
                catalog.finish_round(std::mem::take(&mut round), header.index, at);
            } else {
                break;
            }
        }
        if catalog.round == 0 { Err(unreadable()) } else { Ok(catalog) }
    }

    fn read_copy(&self, copy: Name, at: Position) -> Result<Option<(Header, Vec<u8>)>> {
        let bytes = self.folder.read(copy, at.offset, HEADER_LEN as usize)?.unwrap_or_default();
        let Some(header) = Header::decode(&bytes, at, self.salt) else { return Ok(None) };
        let offset = at.offset + u64::from(HEADER_LEN);
        let body = self.folder.read(copy, offset, header.body_len as usize)?;
        Ok(body.filter(|body| header.matches(body)).map(|body| (header, body)))
    }

    /// Reads the record at `offset` from the first copy that has it intact.
    fn read_record(&self, offset: u64) -> Result<(Header, Vec<u8>)> {
        let at = Position { offset, ..self.end };
        match self.read_copy(COPIES[0], at)? {
            Some(record) => Ok(record),
            None => self.read_copy(COPIES[1], at)?.ok_or_else(unreadable),
        }
    }

    pub fn body(&self, record: &Stored) -> Result<Vec<u8>> {
        Ok(self.read_record(record.offset)?.1)
    }

    /// Checks the catalog against the last round that the journal knows to be durable. Then writes
    /// to both copies whatever is flawed in one, or may not have been synced.
    pub fn repair(&mut self, durable_round: u64) -> Result<()> {
        if durable_round > self.round {
            return Err(unreadable());
        }
        NEW_COPIES.into_iter().try_for_each(|name| self.folder.remove(name))?;
        let unconfirmed = (durable_round < self.round).then_some(self.last_round_start);
        let Some(start) = unconfirmed.into_iter().chain(self.first_flaw).min() else {
            return Ok(());
        };
        for copy in COPIES {
            let (file, mut at) =
                (self.folder.create(copy)?, Position { offset: start, ..self.end });
            while at < self.end {
                let (header, body) = self.read_record(at.offset)?;
                self.write_records(&file, at, [(header, &body[..])])?;
                at = at.after(header.body_len);
            }
            folder::sync(&file)?;
        }
        Ok(())
    }

    /// Whether damage was found, rather than a round that a crash interrupted.
    pub fn was_damaged(&self) -> bool {
        self.first_flaw.is_some_and(|offset| offset < self.last_round_start)
    }

    /// Appends a round and makes it durable.
    pub fn commit(&mut self, records: &[(Header, &[u8])], root: Root) -> Result<()> {
        let (round, commit_at) = place(self.end, records.iter().map(|(header, _)| *header));
        let body = root.encode();
        let commit = Header::new(Kind::Commit, LogId(0), self.round + 1, digest(&round), &body)?;
        let end = commit_at.after(commit.body_len);
        let files = [self.folder.create(COPIES[0])?, self.folder.create(COPIES[1])?];
        for file in &files {
            // With room in hand, the checkpoint that frees a full disk can be written.
            let slack = self.sizes.files(1) / 8;
            _ = file.allocate((end.offset + slack / 2).next_multiple_of(slack));
            file.allocate(end.offset)?;
        }
        for file in &files {
            self.write_records(
                file,
                self.end,
                records.iter().copied().chain([(commit, &body[..])]),
            )?;
            folder::sync(file)?;
        }
        self.root = root;
        self.finish_round(round, commit.index, end);
        Ok(())
    }

    fn write_records<'a>(
        &self,
        file: &File,
        mut at: Position,
        records: impl IntoIterator<Item = (Header, &'a [u8])>,
    ) -> Result<()> {
        let (mut records, mut bytes) = (records.into_iter().peekable(), Vec::new());
        while let Some((header, body)) = records.next() {
            header.encode(body, at, self.salt, &mut bytes);
            at = at.after(header.body_len);
            if bytes.len() >= 1 << 20 || records.peek().is_none() {
                file.write_at(&bytes, at.offset - bytes.len() as u64)?;
                bytes.clear();
            }
        }
        Ok(())
    }

    fn finish_round(&mut self, records: Vec<Stored>, round: u64, end: Position) {
        for record in records {
            let Header { kind, log: id, term, .. } = record.header;
            if kind == Kind::Delete {
                self.logs.remove(&id);
                self.deleted.insert(id, record);
                continue;
            }
            let log = self.logs.entry(id).or_default();
            if kind == Kind::Checkpoint {
                log.checkpoint = Some(record);
                log.changes.drain(..log.changes.partition_point(|set| set.header.index < term));
            } else {
                log.changes.push(record);
            }
        }
        self.deleted.retain(|_, record| record.header.index >= self.root.first_file.into());
        (self.last_round_start, self.end, self.round) = (self.end.offset, end, round);
    }

    fn live_records(&self) -> impl Iterator<Item = &Stored> {
        let logs = self.logs.values().flat_map(|log| log.changes.iter().chain(&log.checkpoint));
        logs.chain(self.deleted.values())
    }

    /// Whether most of the catalog is records that later ones have replaced.
    pub fn is_sparse(&self) -> bool {
        let live = || self.live_records().map(|record| record_len(record.header.body_len));
        let floor = self.sizes.files(1) / 2;
        self.end.offset > floor && self.end.offset > floor + 2 * live().sum::<u64>()
    }

    /// Replaces both copies with a new generation of the live records, overwriting the old copies
    /// if `wipe` is set.
    pub fn rewrite(&mut self, wipe: bool) -> Result<()> {
        let mut next = Self::empty(self.folder.clone(), self.salt, self.sizes, self.end.file + 1);
        let (round, commit_at) = place(next.end, self.live_records().map(|record| record.header));
        let body = self.root.encode();
        let commit = Header::new(Kind::Commit, LogId(0), self.round, digest(&round), &body)?;
        let end = commit_at.after(commit.body_len);
        let old_files = [self.folder.create(COPIES[0])?, self.folder.create(COPIES[1])?];

        // Both new copies are complete before either is in place, so a full disk changes nothing.
        let written = (|| {
            let files = [self.folder.create(NEW_COPIES[0])?, self.folder.create(NEW_COPIES[1])?];
            for file in &files {
                file.truncate(0)?;
                file.allocate(end.offset + self.sizes.files(1) / 8)?;
                self.write_records(file, commit_at, [(commit, &body[..])])?;
            }
            for (old, new) in self.live_records().zip(&round) {
                let (body, at) = (self.body(old)?, Position { offset: new.offset, ..end });
                for file in &files {
                    self.write_records(file, at, [(new.header, &body[..])])?;
                }
            }
            files.iter().try_for_each(folder::sync)
        })();
        if written.is_err() {
            NEW_COPIES.into_iter().try_for_each(|name| self.folder.remove(name))?;
            return written;
        }
        for (from, to) in NEW_COPIES.into_iter().zip(COPIES) {
            // The copies would be of different generations from here on, which only a start mends.
            self.folder
                .rename(from, to)
                .map_err(|error| Error::Failed(error.to_string().into()))?;
        }
        self.folder.sync()?;
        next.root = std::mem::take(&mut self.root);
        next.finish_round(round, self.round, end);
        *self = next;
        if wipe { old_files.iter().try_for_each(folder::wipe) } else { Ok(()) }
    }
}

/// Lays records out from `at`, and gives the position after them.
fn place(mut at: Position, headers: impl Iterator<Item = Header>) -> (Vec<Stored>, Position) {
    let mut records = Vec::new();
    for header in headers {
        records.push(Stored { header, offset: at.offset });
        at = at.after(header.body_len);
    }
    (records, at)
}

/// Ties a `Commit` to its round, so that it does not complete what an earlier attempt left there.
fn digest(round: &[Stored]) -> u64 {
    let add = |sum, Stored { header, .. }: &Stored| {
        let fields = [header.log.0, header.index, header.term, header.body_crc.into()];
        checksum(sum, fields.map(u64::to_le_bytes).as_flattened())
    };
    round.iter().fold(0, add).into()
}

fn unreadable() -> Error {
    Error::Corrupt("both copies of the catalog are unreadable in the same place".into())
}
