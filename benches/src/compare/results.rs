//! What a comparison found. The table, the chart and the JSON are views of this.

use anyhow::Result;
use serde::Serialize;

use super::catalog::Suite;
use super::figure::{Figure, Sample, medians};
use super::load::{Comparison, Load, Target};
use super::relay::Limits;

#[derive(Debug, Serialize)]
pub(super) struct Results {
    /// The names and versions that the two programs announce.
    pub(super) peer: String,
    pub(super) server: String,
    pub(super) pinned: bool,
    pub(super) rounds: usize,
    pub(super) seconds: f64,
    pub(super) suites: Vec<SuiteResults>,
    pub(super) relay: Option<Limits>,
}

#[derive(Debug, Serialize)]
pub(super) struct SuiteResults {
    pub(super) suite: Suite,
    /// The mean of the throughput ratios to the peer. Absent if a load failed.
    pub(super) geometric_mean: Option<f64>,
    pub(super) rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    pub(super) figure: Figure,
    /// How many times better the server's median is than the peer's.
    pub(super) ratio: Option<f64>,
    pub(super) target: Option<Target>,
    pub(super) met: Option<bool>,
    pub(super) peer: Side,
    pub(super) server: Side,
    pub(super) error: Option<String>,
    #[serde(skip)]
    is_against_peer: bool,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Side {
    pub(super) median: Sample,
    rounds: Vec<Sample>,
}

impl Row {
    /// `outcome` has the peer's rounds, and then the server's.
    pub(super) fn new(load: &Load, outcome: Result<[Vec<Sample>; 2]>) -> Self {
        let Load { name, title, figure, target, .. } = *load;
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let [peer, server] =
            outcome.unwrap_or_default().map(|rounds| Side { median: medians(&rounds), rounds });
        let [baseline, value] = [&peer, &server].map(|side| side.median.get(&figure).copied());
        let ratio = baseline.zip(value).and_then(|(baseline, value)| figure.ratio(baseline, value));
        let met = target.and_then(|target| match target {
            Target::Times(least) => Some(ratio? >= least),
            Target::AtMost(most) => Some(value? <= most),
            Target::AtLeast(least) => Some(value? >= least),
        });
        let is_against_peer = load.comparison != Comparison::Workers;
        Self { name, title, figure, ratio, target, met, peer, server, error, is_against_peer }
    }
}

impl SuiteResults {
    pub(super) fn new(suite: Suite, rows: Vec<Row>) -> Self {
        let counted = rows.iter().filter(|row| row.is_against_peer && row.figure.is_throughput());
        let logs: Option<Vec<f64>> = counted.map(|row| row.ratio.map(f64::ln)).collect();
        let geometric_mean = logs
            .filter(|logs| !logs.is_empty())
            .map(|logs| (logs.iter().sum::<f64>() / logs.len() as f64).exp());
        Self { suite, geometric_mean, rows }
    }
}

impl Results {
    pub(super) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.suites.iter().flat_map(|suite| &suite.rows)
    }

    pub(super) fn method(&self) -> String {
        let cores = if self.pinned { "Servers on one core, load on another" } else { "Unpinned" };
        format!("{cores}; medians of up to {} alternating rounds.", self.rounds)
    }
}

#[cfg(test)]
mod tests {
    use super::super::load::Work;
    use super::*;

    fn row(load: &Load, peer: f64, server: f64) -> Row {
        Row::new(load, Ok([peer, server].map(|value| vec![Sample::from([(load.figure, value)])])))
    }

    #[test]
    fn targets_are_met_or_missed_in_the_right_direction() {
        let rate = Load::new("rate", "", Work::Connect).times(2.0);
        let memory = rate.clone().judged_by(Figure::MemoryEach).at_most(300.0);
        assert_eq!(row(&rate, 10.0, 20.0).met, Some(true));
        assert_eq!(row(&rate, 10.0, 19.0).met, Some(false));
        assert_eq!(row(&memory, 900.0, 300.0).met, Some(true));
        assert_eq!(row(&memory, 900.0, 301.0).met, Some(false));
    }

    #[test]
    fn the_mean_covers_throughput_only_and_no_failure_hides_in_it() {
        let rate = Load::new("rate", "", Work::Connect);
        let memory = rate.clone().judged_by(Figure::MemoryEach);
        let mut rows = vec![row(&rate, 1.0, 2.0), row(&rate, 1.0, 8.0), row(&memory, 99.0, 1.0)];
        let whole = SuiteResults::new(Suite::Core, rows);
        assert!((whole.geometric_mean.unwrap() - 4.0).abs() < 1e-9);

        rows = whole.rows;
        rows.push(Row::new(&rate, Err(anyhow::anyhow!("lost"))));
        assert_eq!(SuiteResults::new(Suite::Core, rows).geometric_mean, None);
    }
}
