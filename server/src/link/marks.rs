//! The notes that midge nodes put first in a message's list of queue groups.
//!
//! | Note | The message |
//! |---|---|
//! | `_sys_:i` | Came through a service import |
//! | `_sys_:c<returns>[,<link>...]` | Is for the listed groups alone |
//! | `_sys_:u<returns>[,<link>...]` | Is returned, since no member could take it |
//! | `_sys_:r<returns>[,<link>...]` | Is returned, since no member may have it |

use std::io::Write;

use midge_proto::{Groups, Message, Word};
use smallvec::SmallVec;

use super::line_limit::LineLimit;
use crate::broker::queue_name::MARK_PREFIX;
use crate::broker::{Retry, RetryKind};

const IMPORTED: u8 = b'i';

const KINDS: [(u8, RetryKind); 3] =
    [(b'c', RetryKind::Chosen), (b'u', RetryKind::Unable), (b'r', RetryKind::Refused)];

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub is_imported: bool,
    pub retry: Option<Retry>,
}

impl Marks {
    /// Takes in `name` if it is a note, and returns whether it was. An unknown note is skipped.
    #[inline]
    pub(crate) fn read(&mut self, name: Word<&[u8]>) -> bool {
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

    pub(crate) fn words(&self) -> SmallVec<[Word<SmallVec<[u8; 24]>>; 2]> {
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

/// Has `write` send `message` with the notes and `groups`, in as many frames as the line limit
/// requires. `marks` is `None` for a peer that reads none, and `used` counts the line's other words.
#[inline(never)]
pub(crate) fn frame_with_groups(
    mut groups: &[Word<&[u8]>],
    mut marks: Option<Marks>,
    (limit, message, used): (&LineLimit, &Message<'_>, usize),
    mut write: impl FnMut(Groups<'_>),
) {
    loop {
        let words = marks.as_ref().map(Marks::words).unwrap_or_default();
        let mut names: SmallVec<[_; 8]> = words.iter().map(Word::borrowed).collect();
        let mut len = used + names.iter().map(|name| name.as_bytes().len() + 1).sum::<usize>();
        let fitting = groups.iter().take_while(|name| {
            len += name.as_bytes().len() + 1;
            len <= limit.room
        });
        names.extend(fitting.copied());
        let listed = names.len() - words.len();
        write(Groups::new(&names));

        groups = &groups[listed..];
        match &mut marks {
            _ if groups.is_empty() => return,
            Some(marks) if listed > 0 => _ = marks.retry.get_or_insert_default(),
            // nats-server would give a second frame to its plain subscribers again.
            _ => return limit.warn(message.subject.as_bytes()),
        }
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
