//! A set of numbers that refuses to take one twice.

use anyhow::{Result, ensure};

#[derive(Debug, Default)]
pub(super) struct ExactlyOnce {
    bits: Vec<u64>,
    len: u64,
}

impl ExactlyOnce {
    /// Fails if `number` was recorded before, or is not below `limit`.
    pub(super) fn record(&mut self, number: u64, limit: u64) -> Result<()> {
        ensure!(number < limit, "number {number} came, but only {limit} were sent");
        let (word, bit) = ((number / 64) as usize, 1 << (number % 64));
        if word >= self.bits.len() {
            self.bits.resize(word + 1, 0);
        }
        ensure!(self.bits[word] & bit == 0, "number {number} came twice");
        self.bits[word] |= bit;
        self.len += 1;
        Ok(())
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duplicate_or_an_invented_number_is_refused_and_not_counted() {
        let mut seen = ExactlyOnce::default();
        let accepted = [70, 6, 70, 100, 99].map(|number| seen.record(number, 100).is_ok());
        assert_eq!((accepted, seen.len()), ([true, true, false, false, true], 3));
    }
}
