//! A set of subject filters, prepared for searching a message log again and again.

use std::cell::{RefCell, RefMut};

use midge_proto::{Filter, Subject};

/// Answers are remembered for this many subjects, which bounds a selector's memory at 16 KiB.
const MAX_REMEMBERED: u32 = 1 << 16;

/// The subjects that match any of some filters.
///
/// A selector remembers which subjects it has matched, so keep it for as long as its reader lives.
#[derive(Debug, Clone, Default)]
pub struct Selector {
    filters: Vec<Filter>,
    /// Both are empty if everything matches. Literals are sorted, and no wildcard covers one.
    pub(super) literals: Vec<Filter>,
    pub(super) wildcards: Vec<Filter>,
    memo: RefCell<Memo>,
}

/// Two bits for each subject id: whether it has been tested, and whether it matched.
#[derive(Debug, Clone, Default)]
pub(super) struct Memo {
    /// The numbering of subjects that the bits belong to.
    epoch: u64,
    bits: Vec<u8>,
}

impl Selector {
    /// Selects every message.
    pub fn all() -> Self {
        Self::default()
    }

    /// Selects the subjects that match any of `filters`, which may overlap. None selects all.
    pub fn new(filters: impl IntoIterator<Item = Filter>) -> Self {
        let filters: Vec<_> = filters.into_iter().collect();
        if filters.iter().any(|filter| filter.as_bytes() == b">") {
            return Self { filters, ..Self::default() };
        }
        let (mut literals, wildcards): (Vec<_>, Vec<_>) =
            filters.iter().cloned().partition(Filter::is_literal);
        literals.retain(|literal| !any_matches(&wildcards, literal.as_bytes()));
        literals.sort_unstable_by(|a, b| a.as_bytes().cmp(b.as_bytes()));
        literals.dedup();
        Self { filters, literals, wildcards, memo: RefCell::default() }
    }

    /// The filters as they were given.
    pub fn filters(&self) -> &[Filter] {
        &self.filters
    }

    /// Whether it selects every message.
    #[inline]
    pub fn is_all(&self) -> bool {
        self.literals.is_empty() && self.wildcards.is_empty()
    }

    /// Whether it selects `subject`.
    #[inline]
    pub fn matches(&self, subject: &[u8]) -> bool {
        self.is_all()
            || self.literals.binary_search_by(|literal| literal.as_bytes().cmp(subject)).is_ok()
            || any_matches(&self.wildcards, subject)
    }

    pub(super) fn memo(&self, epoch: u64) -> RefMut<'_, Memo> {
        let mut memo = self.memo.borrow_mut();
        if memo.epoch != epoch {
            memo.epoch = epoch;
            memo.bits.clear();
        }
        memo
    }
}

impl Memo {
    #[inline]
    pub fn get_or(&mut self, id: u32, test: impl FnOnce() -> bool) -> bool {
        let (byte, shift) = (id as usize / 4, id % 4 * 2);
        match self.bits.get(byte).map_or(0, |bits| bits >> shift & 3) {
            0 if id >= MAX_REMEMBERED => test(),
            0 => {
                let matches = test();
                self.bits.resize(self.bits.len().max(byte + 1), 0);
                self.bits[byte] |= (2 | u8::from(matches)) << shift;
                matches
            }
            known => known == 3,
        }
    }
}

pub(super) fn any_matches(filters: &[Filter], subject: &[u8]) -> bool {
    !filters.is_empty()
        && Subject::parse(subject).is_ok_and(|subject| filters.iter().any(|f| f.matches(subject)))
}

/// What every subject that `wildcard` matches starts with.
pub(super) fn prefix(wildcard: &Filter) -> &[u8] {
    let literal = wildcard.tokens().take_while(|token| !matches!(*token, b"*" | b">"));
    &wildcard.as_bytes()[..literal.map(|token| token.len() + 1).sum()]
}
