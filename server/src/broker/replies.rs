//! The open ways back for requests that one account has sent to other accounts' services.
//!
//! They expire, and their memory is bounded for each calling account: past that the oldest go.

use std::collections::BTreeMap;
use std::time::Instant;

use midge_proto::Subject;

use super::{AccountId, Broker};
use crate::config::{ResponseType, Responses};

const MAX_BYTES: usize = 32 << 20;

/// What a path costs beside its subject.
const OVERHEAD: usize = 128;

/// Names a path inside a reply subject. The secret keeps a service from answering requests that
/// it did not get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PathId {
    serial: u64,
    secret: u64,
}

impl PathId {
    pub(super) fn write_subject(self, prefix: &str, asker: AccountId, out: &mut Vec<u8>) {
        out.extend_from_slice(prefix.as_bytes());
        for number in [asker.0.into(), self.serial, self.secret] {
            out.push(b'.');
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
    }

    pub(super) fn parse(subject: Subject<&[u8]>) -> Option<(AccountId, Self)> {
        let mut numbers =
            subject.tokens().rev().map(|token| str::from_utf8(token).ok()?.parse::<u64>().ok());
        let (secret, serial, asker) = (numbers.next()??, numbers.next()??, numbers.next()??);
        Some((AccountId(asker.try_into().ok()?), Self { serial, secret }))
    }
}

struct Path {
    reply: Subject,
    exporter: AccountId,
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
pub(super) struct ReplyPaths {
    /// Oldest first.
    paths: BTreeMap<PathId, Path>,
    serial: u64,
    bytes: usize,
}

impl ReplyPaths {
    pub(super) fn open(
        &mut self,
        reply: Subject<&[u8]>,
        exporter: AccountId,
        responses: Responses,
        now: Instant,
    ) -> PathId {
        self.serial += 1;
        let id = PathId { serial: self.serial, secret: rand::random::<u64>() >> 16 };
        let expires = now.checked_add(responses.threshold);
        let path = Path { reply: reply.to_storage(), exporter, kind: responses.kind, expires };
        self.bytes += path.cost();
        self.paths.insert(id, path);
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.paths.pop_first()
        {
            self.bytes -= oldest.cost();
        }
        id
    }

    /// Returns the caller's reply subject, and closes the path if this response is its last.
    pub(super) fn follow(
        &mut self,
        id: PathId,
        exporter: AccountId,
        is_empty: bool,
        now: Instant,
    ) -> Option<Subject> {
        let path =
            self.paths.get(&id).filter(|path| path.exporter == exporter && path.is_open(now))?;
        if path.kind == ResponseType::Singleton || is_empty {
            self.close(id)
        } else {
            Some(path.reply.clone())
        }
    }

    pub(super) fn close(&mut self, id: PathId) -> Option<Subject> {
        self.paths.remove(&id).inspect(|path| self.bytes -= path.cost()).map(|path| path.reply)
    }

    fn expire(&mut self, now: Instant) {
        let expired = self.paths.extract_if(.., |_, path| !path.is_open(now));
        self.bytes -= expired.map(|(_, path)| path.cost()).sum::<usize>();
    }
}

impl Broker {
    /// Frees the paths of requests that were never answered. Call it now and then.
    pub(crate) fn expire_reply_paths(&self) {
        let now = Instant::now();
        self.tables
            .read()
            .accounts
            .iter()
            .for_each(|account| account.reply_paths.lock().expire(now));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const EXPORTER: AccountId = AccountId(1);

    fn open(paths: &mut ReplyPaths, reply: &str, now: Instant) -> PathId {
        paths.open(Subject::parse(reply).unwrap(), EXPORTER, Responses::default(), now)
    }

    #[test]
    fn a_path_serves_only_its_exporter_and_only_until_it_expires() {
        let (mut paths, now) = (ReplyPaths::default(), Instant::now());
        let (id, late) = (open(&mut paths, "inbox", now), now + Duration::from_secs(120));
        assert_eq!(paths.follow(id, AccountId(2), false, now), None);
        assert_eq!(paths.follow(PathId { secret: !id.secret, ..id }, EXPORTER, false, now), None);
        assert_eq!(paths.follow(id, EXPORTER, false, late), None);
        paths.expire(late);
        assert_eq!((paths.paths.len(), paths.bytes), (0, 0));
    }

    #[test]
    fn the_oldest_paths_make_room_for_new_ones() {
        let (mut paths, now, reply) = (ReplyPaths::default(), Instant::now(), "r".repeat(4000));
        let ids: Vec<_> = (0..9000).map(|_| open(&mut paths, &reply, now)).collect();
        assert!(paths.bytes <= MAX_BYTES);
        assert!(paths.follow(ids[0], EXPORTER, false, now).is_none());
        assert!(paths.follow(ids[8999], EXPORTER, false, now).is_some());
    }
}
