//! Reads the journal at a start, and tells a torn end from damage.
//!
//! Unreadable bytes before a `Synced` record, or before the position that the catalog knows to be
//! synced, were once on the disk: that is damage, and the records after them are kept. The first
//! unreadable bytes after that point are the end of the journal, and nothing later was committed.

use std::collections::BTreeMap;

use super::log_index::{EntryRef, LogIndex};
use crate::folder::{self, Folder, Name};
use crate::options::Sizes;
use crate::record::{ALIGNMENT, HEADER_LEN, Header, Kind, Position, Salt};
use crate::{Error, LogId, Result, error};

enum Found {
    /// A record, with its body if it is a vote.
    Record(Header, Vec<u8>),
    /// An intact header whose body is not.
    BadBody(Header),
    Gap,
}

impl Found {
    fn is_intact(&self) -> bool {
        matches!(self, Self::Record(..))
    }
}

#[derive(Default)]
pub struct Scan {
    pub logs: BTreeMap<LogId, LogIndex>,
    /// Where the next record goes.
    pub end: Position,
    /// The last round of the catalog that the journal knows of.
    pub round: u64,
    /// For each log with a damaged record, the highest index affected.
    pub damaged: BTreeMap<LogId, u64>,
    /// The end of the last stretch in which records of unknown logs were lost.
    pub last_gap: Option<Position>,
    pub warnings: Vec<String>,
    /// How far the journal is known to have been synced.
    synced: Position,
    /// What was found beyond `synced`.
    tail: Vec<(Position, Found)>,
    /// The end of the last header found, even a torn record's.
    last_header: Position,
}

impl Scan {
    /// Reads the files from `first_file` on, and changes nothing. `logs` are those of the catalog.
    pub fn read(
        folder: &Folder,
        salt: Salt,
        (first_file, synced): (u32, Position),
        logs: BTreeMap<LogId, LogIndex>,
    ) -> Result<Self> {
        // The spare files that follow the journal's end are not read.
        let mut last_file = first_file.max(synced.file);
        for name in folder.list()? {
            if let Name::Journal(file) = name
                && let Some(bytes) = folder.read(name, 0, HEADER_LEN as usize)?
                && Header::decode(&bytes, Position::start_of(file), salt).is_some()
            {
                last_file = last_file.max(file);
            }
        }
        let mut scan = Self { logs, synced, ..Self::default() };
        let (mut file, mut bytes) = (first_file, Vec::new());
        loop {
            let handle = folder.open(Name::Journal(file))?;
            bytes.resize(handle.as_ref().map_or(Ok(0), |file| file.size())? as usize, 0);
            handle.as_ref().map_or(Ok(()), |file| file.read_at(&mut bytes, 0))?;
            // A start that was interrupted may have removed the files beyond a torn record.
            let is_lost = handle.is_none() && scan.tail.iter().all(|(_, found)| found.is_intact());
            let has_end = scan.read_file(file, &bytes, salt);
            if is_lost {
                scan.confirm(Position::start_of(file).after(0));
            }
            if !has_end && file >= last_file {
                break;
            }
            file += 1;
        }
        for (at, found) in std::mem::take(&mut scan.tail) {
            if !found.is_intact() {
                scan.end = at;
                break;
            }
            scan.accept(at, found);
        }
        scan.end = scan.end.max(scan.synced);
        Ok(scan)
    }

    /// Reads one file, and says whether it has an `End`.
    fn read_file(&mut self, file: u32, bytes: &[u8], salt: Salt) -> bool {
        let (mut at, mut in_gap) = (Position::start_of(file), false);
        let (mut full_size, mut last_end) = (0, at);
        while let Some(rest) = bytes.get(at.offset as usize..).filter(|rest| !rest.is_empty()) {
            let Some(header) = Header::decode(rest, at, salt) else {
                if !std::mem::replace(&mut in_gap, true) {
                    self.add(at, Found::Gap);
                }
                at.offset += u64::from(ALIGNMENT);
                continue;
            };
            in_gap = false;
            self.last_header = at.after(0);
            let found = match header.body(rest) {
                Some(body) if header.kind == Kind::Vote => Found::Record(header, body.to_vec()),
                Some(_) => Found::Record(header, Vec::new()),
                None => Found::BadBody(header),
            };
            match header.kind {
                Kind::Synced => {
                    full_size = header.index;
                    self.confirm(at);
                    self.add(at, found);
                }
                Kind::End => {
                    self.add(at, found);
                    return true;
                }
                _ => self.add(at, found),
            }
            at = at.after(header.body_len);
            last_end = at;
        }
        if !in_gap {
            self.add(at, Found::Gap);
        }
        // A file has its full size before its first sync, so a shorter one has been cut.
        if (bytes.len() as u64) < full_size {
            self.confirm(last_end.after(0));
        }
        false
    }

    fn add(&mut self, at: Position, found: Found) {
        if at < self.synced { self.accept(at, found) } else { self.tail.push((at, found)) }
    }

    /// Notes that everything before `synced` was on the disk.
    fn confirm(&mut self, synced: Position) {
        self.synced = self.synced.max(synced);
        let mut tail = std::mem::take(&mut self.tail);
        tail.drain(..).for_each(|(at, found)| self.accept(at, found));
        self.tail = tail;
    }

    fn accept(&mut self, at: Position, found: Found) {
        let (header, vote) = match found {
            Found::Record(header, vote) => (header, vote),
            Found::BadBody(header) => {
                self.warn(at);
                let index = if header.kind == Kind::Entry { header.index } else { u64::MAX };
                let highest = self.damaged.entry(header.log).or_default();
                *highest = index.max(*highest);
                (header, self.logs.get(&header.log).map(|log| log.vote.clone()).unwrap_or_default())
            }
            Found::Gap => {
                self.last_gap = Some(Position { offset: u64::MAX, ..at });
                return self.warn(at);
            }
        };
        self.last_gap = self.last_gap.map(|end| end.min(at));
        match header.kind {
            Kind::Round => self.round = self.round.max(header.index),
            Kind::Entry | Kind::Truncate | Kind::Vote | Kind::Delete => {
                let (log, Header { index, body_len, .. }) =
                    (self.logs.entry(header.log).or_default(), header);
                match header.kind {
                    Kind::Entry => log.insert(EntryRef { index, at, body_len }),
                    Kind::Truncate => log.truncate(index),
                    Kind::Vote => log.vote = vote,
                    _ => log.is_deleted = true,
                }
                log.hold(at);
            }
            _ => {}
        }
    }

    fn warn(&mut self, at: Position) {
        let name = Name::Journal(at.file);
        self.warnings.push(format!("{name} is damaged at offset {}", at.offset));
    }

    /// Makes the files match what was read: all before the end is synced, and no record follows.
    pub fn repair(
        &mut self,
        folder: &Folder,
        salt: Salt,
        sizes: Sizes,
        first_file: u32,
    ) -> Result<()> {
        for name in folder.list()? {
            if matches!(name, Name::Journal(file) if file < first_file || file > self.end.file) {
                folder.remove(name)?;
            }
        }
        let provide = |number| {
            let file = folder.create(Name::Journal(number))?;
            // The store notices a full disk when it makes its spare file.
            error::unless_full(file.allocate(sizes.files(1)).map_err(Error::from))?;
            folder.sync().map(|()| file)
        };
        let last = provide(self.end.file)?;
        if self.last_header > self.end {
            // Records beyond a torn one must never be read. Zeros would not do: after a failed sync
            // the next start would see them in the system's cache, while the disk kept the records.
            provide(self.end.file + 1)?;
            let mut bytes = Vec::new();
            Header::bare(Kind::End, 0).encode(&[], self.end, salt, &mut bytes);
            last.write_at(&bytes, self.end.offset)?;
            self.end = Position::start_of(self.end.file + 1);
        }
        // For the same reason, whatever is not known to be synced is written again.
        for number in self.synced.file.max(first_file)..=self.end.file {
            let file = folder.create(Name::Journal(number))?;
            let start = if number == self.synced.file { self.synced.offset } else { 0 };
            let end = if number == self.end.file { self.end.offset } else { u64::MAX };
            let mut bytes = vec![0; end.min(file.size()?).saturating_sub(start) as usize];
            if !bytes.is_empty() {
                file.read_at(&mut bytes, start)?;
                file.write_at(&bytes, start)?;
            }
            folder::sync(&file)?;
        }
        Ok(())
    }
}
