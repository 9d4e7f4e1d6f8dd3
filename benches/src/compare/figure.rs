//! What a round can measure, and how each figure reads.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::median::median;

/// Times are in seconds, sizes in bytes, and shares in parts of one. An operation is a
/// delivery, a request, a subscription, a connection or an HTTP reply, as the load has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Figure {
    /// Operations a second.
    Rate,
    /// Delivered headers and payloads a second.
    Bandwidth,
    TimeEach,
    /// The servers' CPU time for an operation.
    CpuEach,
    /// The growth of the servers' resident memory for an operation.
    MemoryEach,
    /// The servers' share of one core.
    ServerBusy,
    /// The generator's share of one core, unless it polls.
    GeneratorBusy,
    /// The share of one core that went to neither.
    OthersBusy,
    /// Published bytes in flight.
    Window,
    P50,
    P99,
    P999,
    WorstWait,
    /// Summed over the servers.
    PeakMemory,
    /// The share of the undisturbed rate.
    Kept,
}

/// The figures of one round, or their medians.
pub(super) type Sample = BTreeMap<Figure, f64>;

impl Figure {
    pub(super) fn is_throughput(self) -> bool {
        matches!(self, Self::Rate | Self::Bandwidth)
    }

    /// How many times better `value` is than `baseline`, if that is a number.
    pub(super) fn ratio(self, baseline: f64, value: f64) -> Option<f64> {
        let is_gain = self.is_throughput() || self == Self::Kept;
        Some(if is_gain { value / baseline } else { baseline / value })
            .filter(|ratio| ratio.is_finite() && *ratio > 0.0)
    }

    pub(super) fn format(self, value: f64) -> String {
        match self {
            Self::Rate => scaled(value, 1e3, &["/s", "k/s", "M/s"]),
            Self::Bandwidth => scaled(value, 1e3, &["B/s", "kB/s", "MB/s", "GB/s"]),
            Self::MemoryEach => scaled(value, 1e3, &["B", "kB", "MB"]),
            Self::PeakMemory | Self::Window => scaled(value, 1024.0, &["B", "KiB", "MiB", "GiB"]),
            Self::ServerBusy | Self::GeneratorBusy | Self::OthersBusy | Self::Kept => {
                format!("{:.*}%", if value < 0.01 { 3 } else { 0 }, value * 100.0)
            }
            Self::TimeEach
            | Self::CpuEach
            | Self::P50
            | Self::P99
            | Self::P999
            | Self::WorstWait => scaled(value * 1e9, 1e3, &["ns", "µs", "ms", "s"]),
        }
    }
}

/// Three digits, in the largest unit that `value` fills.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", units[unit])
}

/// The median of each figure on its own.
pub(super) fn medians(rounds: &[Sample]) -> Sample {
    let of = |figure| median(rounds.iter().filter_map(|round| round.get(&figure).copied()));
    rounds.iter().flat_map(Sample::keys).filter_map(|&figure| Some((figure, of(figure)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_above_one_is_always_better() {
        assert_eq!(Figure::Rate.ratio(2.0, 8.0), Some(4.0));
        assert_eq!(Figure::P99.ratio(8.0, 2.0), Some(4.0));
        assert_eq!(Figure::ServerBusy.ratio(1.0, 0.0), None);
    }

    #[test]
    fn figures_have_three_digits_and_a_fitting_unit() {
        assert_eq!(Figure::Rate.format(23_456_789.0), "23.5 M/s");
        assert_eq!(Figure::CpuEach.format(1.234e-6), "1.23 µs");
        assert_eq!(Figure::PeakMemory.format(150.0 * 1024.0 * 1024.0), "150 MiB");
    }
}
