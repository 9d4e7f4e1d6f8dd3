//! Whether a long-lived node's memory and descriptors level off.

use std::fmt;

use anyhow::{Result, ensure};

use crate::median::median;
use crate::usage;

/// Samples are taken once a second. A soak with fewer is all warm-up.
const FEWEST_SAMPLES: usize = 120;

/// One resource of one node, over time.
pub(super) struct Level {
    resource: &'static str,
    read: fn(u32) -> Option<f64>,
    /// The last third's median may exceed the middle third's by this factor, plus `slack`.
    factor: f64,
    slack: f64,
    samples: Vec<f64>,
}

impl Level {
    pub(super) fn memory() -> Self {
        let read = |pid| Some(usage::memory(pid)? / f64::from(1 << 20));
        Self { resource: "MiB of memory", read, factor: 1.1, slack: 2.0, samples: Vec::new() }
    }

    pub(super) fn descriptors() -> Self {
        let read = usage::descriptors;
        Self { resource: "descriptors", read, factor: 1.0, slack: 3.0, samples: Vec::new() }
    }

    pub(super) fn sample(&mut self, pid: u32) {
        self.samples.extend((self.read)(pid));
    }

    /// The medians of the middle and the last third. The first third is warm-up.
    fn thirds(&self) -> Option<(f64, f64)> {
        let third = Some(self.samples.len()).filter(|&len| len >= FEWEST_SAMPLES)? / 3;
        let (middle, last) = self.samples[third..].split_at(third);
        median(middle.iter().copied()).zip(median(last.iter().copied()))
    }

    pub(super) fn judge(&self) -> Result<()> {
        let is_level = |(middle, last)| last <= middle * self.factor + self.slack;
        ensure!(self.thirds().is_none_or(is_level), "still growing: {self}");
        Ok(())
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = self.resource;
        match self.thirds() {
            Some((middle, last)) => {
                write!(f, "{middle:.1} {resource} in the middle third, {last:.1} in the last")
            }
            None => write!(f, "{resource} not judged: that takes /proc and over two minutes"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(mebibytes_at: impl Fn(f64) -> f64) -> Level {
        Level { samples: (0..600).map(f64::from).map(mebibytes_at).collect(), ..Level::memory() }
    }

    #[test]
    fn a_steady_leak_fails_while_warm_up_and_spikes_pass() {
        assert!(memory(|second| 10.0 + second / 30.0).judge().is_err());
        assert!(memory(|second| 10.0 + second.min(150.0)).judge().is_ok());
        assert!(memory(|second| if second > 550.0 { 90.0 } else { 10.0 }).judge().is_ok());
    }
}
