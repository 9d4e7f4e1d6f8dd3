//! The notes that midge nodes put first in a routed message's list of queue groups.
//!
//! | Note | The message |
//! |---|---|
//! | `_sys_:i` | Came through a service import |
//! | `_sys_:c<returns>[,<link>...]` | Is for the listed groups alone |
//! | `_sys_:u<returns>[,<link>...]` | Is returned, since no member could take it |
//! | `_sys_:r<returns>[,<link>...]` | Is returned, since no member may have it |

use std::io::Write;

use midge_proto::Word;
use smallvec::SmallVec;

use crate::broker::queue_name::MARK_PREFIX;
use crate::broker::{Retry, RetryKind};

const IMPORTED: u8 = b'i';

const KINDS: [(u8, RetryKind); 3] =
    [(b'c', RetryKind::Chosen), (b'u', RetryKind::Unable), (b'r', RetryKind::Refused)];

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Marks {
    pub is_imported: bool,
    pub retry: Option<Retry>,
}

impl Marks {
    /// Takes in `name` if it is a note, and returns whether it was. An unknown note is skipped.
    #[inline]
    pub(super) fn read(&mut self, name: Word<&[u8]>) -> bool {
        let Some([letter, numbers @ ..]) = name.into_bytes().strip_prefix(MARK_PREFIX) else {
            return false;
        };
        self.is_imported |= *letter == IMPORTED;
        if let Some(&(_, kind)) = KINDS.iter().find(|(known, _)| known == letter) {
            let numbers = numbers.split(|&byte| byte == b',');
            let mut numbers = numbers.filter_map(|it| str::from_utf8(it).ok()?.parse::<u64>().ok());
            let returns = numbers.next().unwrap_or(0).try_into().unwrap_or(u16::MAX);
            self.retry = Some(Retry { kind, returns, refused_by: numbers.collect() });
        }
        true
    }

    pub(super) fn words(&self) -> SmallVec<[Word<SmallVec<[u8; 24]>>; 2]> {
        let start =
            |letter| SmallVec::<[u8; 24]>::from_iter(MARK_PREFIX.iter().copied().chain([letter]));
        let retry = self.retry.as_ref().map(|Retry { kind, returns, refused_by }| {
            let (letter, _) =
                KINDS.iter().find(|(_, known)| known == kind).expect("all are listed");
            let mut text = start(*letter);
            // Writing to memory cannot fail.
            _ = write!(text, "{returns}");
            refused_by.iter().for_each(|link| _ = write!(text, ",{link}"));
            text
        });
        let texts = self.is_imported.then(|| start(IMPORTED)).into_iter().chain(retry);
        texts.map(|text| Word::new(text).expect("a note has no blanks")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_are_read_as_they_were_written() {
        for (_, kind) in KINDS {
            let retry = Some(Retry { kind, returns: 7, refused_by: [3, 17, u64::MAX][..].into() });
            let (written, mut read) = (Marks { is_imported: true, retry }, Marks::default());
            assert!(written.words().iter().all(|word| read.read(word.borrowed())));
            assert_eq!(read, written);
        }
    }

    #[test]
    fn a_group_is_not_taken_for_a_note() {
        for name in ["workers", "_sys_", "_sys_.A.workers"] {
            assert!(!Marks::default().read(Word::parse(name).unwrap()));
        }
    }
}
