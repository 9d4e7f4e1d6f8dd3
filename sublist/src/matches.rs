//! The reusable result of a match.

use std::mem;

use crate::slab::Slot;
use crate::trie::Walk;

/// Names all the values that share one filter and one queue name, or the lack of one.
///
/// It is valid until the next insertion or removal in the [`Sublist`](crate::Sublist) that gave it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SetId(pub(crate) Slot);

/// The sets that one subject reaches, filled by [`Sublist::matches`](crate::Sublist::matches).
///
/// It borrows nothing. Keep it to reuse its memory, or to skip matching while the subject repeats
/// and the sublist is unchanged.
#[derive(Debug, Clone, Default)]
pub struct Matches {
    pub(crate) plain: Vec<SetId>,
    /// The sets that have a queue name, with equal names adjacent.
    pub(crate) queued: Vec<SetId>,
    /// Where in `queued` each name ends.
    pub(crate) group_ends: Vec<usize>,
    pub(crate) walk: Walk,
}

impl Matches {
    /// The sets without a queue name. Every member of each gets the message.
    #[inline]
    pub fn plain(&self) -> &[SetId] {
        &self.plain
    }

    /// One item per queue name: its sets, one for each matching filter and never none.
    /// One member out of all of an item's sets gets the message.
    #[inline]
    pub fn groups(&self) -> impl ExactSizeIterator<Item = &[SetId]> {
        let mut start = 0;
        self.group_ends.iter().map(move |&end| &self.queued[mem::replace(&mut start, end)..end])
    }

    /// Every set, with a queue name or not.
    pub fn sets(&self) -> impl Iterator<Item = SetId> + Clone {
        self.plain.iter().chain(&self.queued).copied()
    }

    /// Whether any set has a queue name.
    #[inline]
    pub fn has_groups(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Whether nothing matched.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.queued.is_empty()
    }

    /// How many nodes of the wildcard trie the match visited: its cost, apart from the sets found.
    ///
    /// It is usually about the number of tokens in the subject. Overlapping wildcards can raise it
    /// to the number of tokens in all filters, even if nothing matches.
    #[inline]
    pub fn nodes_visited(&self) -> usize {
        self.walk.nodes_visited
    }

    /// Forgets the result and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        self.plain.clear();
        self.queued.clear();
        self.group_ends.clear();
        self.walk.nodes_visited = 0;
    }
}
