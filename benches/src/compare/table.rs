//! The results as Markdown that also lines up in a terminal.

use std::fmt::{self, Display, Formatter};

use super::figure::{Figure, Sample};
use super::load::Target;
use super::results::{Results, Row};

/// Each is shown for both sides, in the tables that have it.
const DETAILS: [(&str, Figure); 7] = [
    ("CPU each", Figure::CpuEach),
    ("Servers busy", Figure::ServerBusy),
    ("Generator busy", Figure::GeneratorBusy),
    ("p50", Figure::P50),
    ("p99", Figure::P99),
    ("p99.9", Figure::P999),
    ("Peak memory", Figure::PeakMemory),
];

type Condition = fn(&Sample) -> bool;

/// Reasons to doubt a row.
const CAVEATS: [(&str, Condition); 2] = [
    ("Other processes used over a quarter of a core during", |sample| {
        sample.get(&Figure::OthersBusy) > Some(&0.25)
    }),
    ("The generator, not the server, may have set the pace in", |sample| {
        sample.get(&Figure::GeneratorBusy) > Some(&0.9)
    }),
];

pub(super) struct Table<'a>(pub(super) &'a Results);

impl Display for Table<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Results { peer, server, suites, relay, .. } = self.0;
        writeln!(f, "{} Pairs read {peer} → {server}.", self.0.method())?;
        for suite in suites {
            let mut header = ["Load", peer, server, "Ratio", "Target"].map(str::to_owned).to_vec();
            header.extend(DETAILS.map(|(title, _)| title.to_owned()));
            writeln!(f, "\n### {:?}\n", suite.suite)?;
            Grid { header, rows: suite.rows.iter().map(cells).collect() }.fmt(f)?;
            if let Some(mean) = suite.geometric_mean {
                writeln!(f, "\nGeometric mean of the throughput ratios: **{}**", times(mean))?;
            }
        }
        for (caveat, applies) in CAVEATS {
            let is_affected = |row: &&Row| applies(&row.peer.median) || applies(&row.server.median);
            let names: Vec<_> = self.0.rows().filter(is_affected).map(|row| row.name).collect();
            if !names.is_empty() {
                writeln!(f, "\n{caveat}: {}.", names.join(", "))?;
            }
        }
        if let Some(relay) = relay {
            let bandwidth = Figure::Bandwidth.format(relay.bandwidth);
            let round_trip = Figure::TimeEach.format(relay.round_trip);
            let rate = Figure::Rate.format(relay.round_trip.recip());
            writeln!(
                f,
                "\nA bare TCP relay moves {bandwidth}. A request through it takes {round_trip} ({rate})."
            )?;
        }
        Ok(())
    }
}

pub(super) fn times(ratio: f64) -> String {
    format!("{ratio:.*}x", usize::from(ratio < 99.95) + usize::from(ratio < 9.995))
}

/// One line for a load that has just finished.
pub(super) fn progress(row: &Row) -> String {
    let cells = cells(row);
    match &row.error {
        Some(error) => format!("{}: failed: {error}", row.name),
        None => format!("{}: {} → {}, {}", row.name, cells[1], cells[2], cells[3]),
    }
}

fn cells(row: &Row) -> Vec<String> {
    let show = |side: &Sample, figure: Figure| side.get(&figure).map(|&value| figure.format(value));
    let (peer, server) = (&row.peer.median, &row.server.median);
    let target = row.target.map(|target| match target {
        Target::Times(ratio) => format!("{ratio}x"),
        Target::AtMost(value) => format!("≤ {}", row.figure.format(value)),
        Target::AtLeast(value) => format!("≥ {}", row.figure.format(value)),
    });
    let verdict = if row.met == Some(false) { ", missed" } else { "" };
    let main = [
        Some(row.title.to_owned()),
        show(peer, row.figure),
        show(server, row.figure),
        row.ratio.map(times).or_else(|| row.error.as_ref().map(|_| "failed".to_owned())),
        target.map(|target| target + verdict),
    ];
    let details = DETAILS
        .map(|(_, figure)| Some(format!("{} → {}", show(peer, figure)?, show(server, figure)?)));
    main.into_iter().chain(details).map(Option::unwrap_or_default).collect()
}

/// A Markdown table. Columns that are empty are left out.
pub(super) struct Grid {
    pub(super) header: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
}

impl Display for Grid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { header, rows } = self;
        let width = |column: usize| {
            let widest =
                rows.iter().map(|row| row[column].chars().count()).max().filter(|&w| w > 0)?;
            Some((column, widest.max(header[column].chars().count())))
        };
        let columns: Vec<_> = (0..header.len()).filter_map(width).collect();
        let mut write_line = |cell: &dyn Fn(usize, usize) -> String| {
            let cells: Vec<_> =
                columns.iter().map(|&(column, width)| cell(column, width)).collect();
            writeln!(f, "| {} |", cells.join(" | "))
        };
        let pad = |text: &str, column, width| match column {
            0 => format!("{text:width$}"),
            _ => format!("{text:>width$}"),
        };
        write_line(&|column, width| pad(&header[column], column, width))?;
        write_line(&|column, width| "-".repeat(width - 1) + if column == 0 { "-" } else { ":" })?;
        rows.iter()
            .try_for_each(|row| write_line(&|column, width| pad(&row[column], column, width)))
    }
}
