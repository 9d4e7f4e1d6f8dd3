//! The reply subjects of requests that one account has sent to other accounts' services.
//!
//! A service sees a made-up reply subject. A path maps that back to the caller's own.
//! Paths expire, and their memory is bounded for each calling account: past the bound the oldest go.

use std::collections::BTreeMap;
use std::time::Instant;

use midge_proto::{Subject, Word};

use crate::broker::endpoint::AccountName;
use crate::config::{ResponseType, Responses};

const MAX_BYTES: usize = 32 << 20;

/// What a path costs beside its subject.
const OVERHEAD: usize = 128;

/// Names a path inside a reply subject. The secret keeps a service from answering requests that
/// it did not get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PathId {
    serial: u64,
    secret: u64,
}

impl PathId {
    /// Writes `<prefix>.<calling account>.<serial>.<secret>`.
    pub(crate) fn write_subject(self, prefix: &str, caller: Word<&[u8]>, out: &mut Vec<u8>) {
        let (mut serial, mut secret) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (serial, secret) = (serial.format(self.serial), secret.format(self.secret));
        out.extend_from_slice(prefix.as_bytes());
        for token in [caller.as_bytes(), serial.as_bytes(), secret.as_bytes()] {
            out.push(b'.');
            out.extend_from_slice(token);
        }
    }

    /// The calling account and the path, if `subject` was written with this prefix.
    pub(crate) fn parse<'a>(prefix: &str, subject: Subject<&'a [u8]>) -> Option<(&'a [u8], Self)> {
        let rest = subject.into_bytes().strip_prefix(prefix.as_bytes())?.strip_prefix(b".")?;
        let mut tokens = rest.rsplitn(3, |&byte| byte == b'.');
        let mut number = || str::from_utf8(tokens.next()?).ok()?.parse().ok();
        let (secret, serial) = (number()?, number()?);
        Some((tokens.next()?, Self { serial, secret }))
    }
}

struct Path {
    reply: Subject,
    exporter: AccountName,
    kind: ResponseType,
    /// `None` if that is further off than the clock can tell.
    expires: Option<Instant>,
}

impl Path {
    fn cost(&self) -> usize {
        OVERHEAD + self.reply.as_bytes().len()
    }

    fn is_open(&self, now: Instant) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}

#[derive(Default)]
pub(crate) struct ReplyPaths {
    /// Oldest first.
    paths: BTreeMap<PathId, Path>,
    serial: u64,
    bytes: usize,
}

impl ReplyPaths {
    pub(crate) fn open(
        &mut self,
        reply: Subject<&[u8]>,
        exporter: &AccountName,
        responses: Responses,
        now: Instant,
    ) -> PathId {
        self.serial += 1;
        let id = PathId { serial: self.serial, secret: rand::random::<u64>() >> 16 };
        let expires = now.checked_add(responses.threshold);
        let path = Path {
            reply: reply.to_storage(),
            exporter: exporter.clone(),
            kind: responses.kind,
            expires,
        };
        self.bytes += path.cost();
        self.paths.insert(id, path);
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.paths.pop_first()
        {
            self.bytes -= oldest.cost();
        }
        id
    }

    /// The caller's reply subject, if the path is open to `exporter`.
    pub(crate) fn peek(
        &self,
        id: PathId,
        exporter: &AccountName,
        now: Instant,
    ) -> Option<&Subject> {
        let path = self.paths.get(&id)?;
        (path.exporter == *exporter && path.is_open(now)).then_some(&path.reply)
    }

    /// Returns the caller's reply subject, and closes the path if this response is its last.
    pub(crate) fn follow(
        &mut self,
        id: PathId,
        exporter: &AccountName,
        ends_stream: bool,
        now: Instant,
    ) -> Option<Subject> {
        let reply = self.peek(id, exporter, now)?;
        if ends_stream || self.paths[&id].kind == ResponseType::Singleton {
            self.close(id)
        } else {
            Some(reply.clone())
        }
    }

    pub(crate) fn close(&mut self, id: PathId) -> Option<Subject> {
        self.paths.remove(&id).inspect(|path| self.bytes -= path.cost()).map(|path| path.reply)
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        let expired = self.paths.extract_if(.., |_, path| !path.is_open(now));
        self.bytes -= expired.map(|(_, path)| path.cost()).sum::<usize>();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn account(name: &str) -> AccountName {
        Word::parse(name).unwrap().to_storage()
    }

    fn open(paths: &mut ReplyPaths, reply: &str, now: Instant) -> PathId {
        paths.open(Subject::parse(reply).unwrap(), &account("E"), Responses::default(), now)
    }

    #[test]
    fn a_path_serves_only_its_exporter_and_only_until_it_expires() {
        let (mut paths, now) = (ReplyPaths::default(), Instant::now());
        let (id, late) = (open(&mut paths, "inbox", now), now + Duration::from_secs(120));
        assert_eq!(paths.follow(id, &account("other"), false, now), None);
        assert_eq!(
            paths.follow(PathId { secret: !id.secret, ..id }, &account("E"), false, now),
            None
        );
        assert_eq!(paths.follow(id, &account("E"), false, late), None);
        paths.expire(late);
        assert_eq!((paths.paths.len(), paths.bytes), (0, 0));
    }

    #[test]
    fn the_oldest_paths_make_room_for_new_ones() {
        let (mut paths, now, reply) = (ReplyPaths::default(), Instant::now(), "r".repeat(4000));
        let ids: Vec<_> = (0..9000).map(|_| open(&mut paths, &reply, now)).collect();
        assert!(paths.bytes <= MAX_BYTES);
        assert!(paths.follow(ids[0], &account("E"), false, now).is_none());
        assert!(paths.follow(ids[8999], &account("E"), false, now).is_some());
    }
}
