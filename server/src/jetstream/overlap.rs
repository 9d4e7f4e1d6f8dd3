//! Finds the filters that share a subject with a given one, without comparing it to all of them.

use std::collections::BTreeMap;
use std::ops::Bound;

use midge_proto::Filter;

/// Filters by their literal prefix: the tokens before the first wildcard, each with its dot. Two
/// filters can overlap only if the prefix of one starts the prefix of the other.
pub(crate) struct OverlapIndex<T>(BTreeMap<Vec<u8>, Vec<(Filter, T)>>);

impl<T> Default for OverlapIndex<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

fn literal_prefix(filter: Filter<&[u8]>) -> Vec<u8> {
    let literals = filter.tokens().take_while(|token| !matches!(*token, b"*" | b">"));
    literals.flat_map(|token| [token, b"."]).flatten().copied().collect()
}

impl<T: PartialEq> OverlapIndex<T> {
    pub fn insert(&mut self, filter: Filter<&[u8]>, value: T) {
        self.0.entry(literal_prefix(filter)).or_default().push((filter.to_storage(), value));
    }

    pub fn remove(&mut self, filter: Filter<&[u8]>, value: &T) {
        let prefix = literal_prefix(filter);
        if let Some(entries) = self.0.get_mut(&prefix) {
            entries.retain(|(stored, owner)| *stored != filter || owner != value);
            if entries.is_empty() {
                self.0.remove(&prefix);
            }
        }
    }

    /// The value of each filter that some subject matches together with `filter`.
    pub fn overlapping(&self, filter: Filter<&[u8]>) -> impl Iterator<Item = &T> {
        let prefix = literal_prefix(filter);
        let token_starts = (0..prefix.len()).filter(|&at| at == 0 || prefix[at - 1] == b'.');
        let shorter: Vec<_> = token_starts.filter_map(|at| self.0.get(&prefix[..at])).collect();
        let longer = self.0.range::<[u8], _>((Bound::Included(&prefix[..]), Bound::Unbounded));
        let longer = longer.take_while(move |(key, _)| key.starts_with(&prefix));
        let candidates = shorter.into_iter().chain(longer.map(|(_, entries)| entries)).flatten();
        candidates
            .filter(move |(stored, _)| stored.intersection(filter).is_some())
            .map(|(_, it)| it)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_comparing_every_pair() {
        let tokens = ["a", "ab", "*", ">"];
        let pairs = tokens.iter().flat_map(|one| tokens.map(|two| format!("{one}.{two}")));
        let triples = pairs.clone().flat_map(|pair| tokens.map(|last| format!("{pair}.{last}")));
        let texts = tokens.map(String::from).into_iter().chain(pairs).chain(triples);
        let filters: Vec<Filter> = texts.filter_map(|text| text.parse().ok()).collect();
        let mut index = OverlapIndex::default();
        filters.iter().enumerate().for_each(|(n, filter)| index.insert(filter.borrowed(), n));
        index.remove(filters[0].borrowed(), &0);
        for filter in &filters {
            let mut found: Vec<_> = index.overlapping(filter.borrowed()).copied().collect();
            found.sort_unstable();
            let overlaps = |n: &usize| filters[*n].intersection(filter.borrowed()).is_some();
            assert_eq!(found, (1..filters.len()).filter(overlaps).collect::<Vec<_>>(), "{filter}");
        }
    }
}
