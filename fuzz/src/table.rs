//! The check of `midge-sublist`.

use crate::model::{self, Step};

/// The sublist agrees with a linear scan.
///
/// Each line is a step: `+filter`, `+filter queue`, `-` and a byte that picks what to remove,
/// `?subject`, or `.` to advance a scan.
pub fn sublist(input: &[u8]) {
    model::check(input.split(|&byte| byte == b'\n').filter_map(|line| match line {
        [b'+', rest @ ..] => {
            let mut words = rest.split(|&byte| byte == b' ').map(Vec::from);
            Some(Step::Insert { filter: words.next()?, queue: words.next() })
        }
        [b'-', choice, ..] => Some(Step::Remove(usize::from(*choice))),
        [b'?', subject @ ..] => Some(Step::Match(subject.to_vec())),
        [b'.', ..] => Some(Step::Scan),
        _ => None,
    }));
}
