//! How one server's costs grow: each dimension at a large size, beside a tenth of that size.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::api::Api;
use super::messages::Messages;
use super::publishers::fill;
use crate::compare::deployment::{Deployment, ServerSpec};
use crate::compare::figure::Figure;
use crate::compare::load::{Feature, Load, SyncInterval, Work};
use crate::compare::shapes::SIZE;
use crate::compare::table::{Grid, times};
use crate::cores::Cores;
use crate::median::median;
use crate::usage;

/// The consumer whose info is timed. Its filter selects one group of the first stream's subjects.
const PROBE: &str = "probe";

const COLUMNS: [(&str, Figure); 5] = [
    ("Time to build", Figure::TimeEach),
    ("Memory added", Figure::PeakMemory),
    ("Restart after kill -9", Figure::TimeEach),
    ("Memory after it", Figure::PeakMemory),
    ("Consumer info", Figure::TimeEach),
];

/// What there is a lot of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(in crate::compare) enum Dimension {
    /// 20 million messages on 1,000 subjects
    Messages,
    /// 10 million subjects with one message each
    Subjects,
    /// 10,000 streams with ten messages each
    Streams,
    /// 10,000 consumers of one stream, each filtering for a subject with ten messages
    Consumers,
}

impl Dimension {
    fn full_size(self) -> u64 {
        match self {
            Self::Messages => 20_000_000,
            Self::Subjects => 10_000_000,
            Self::Streams | Self::Consumers => 10_000,
        }
    }
}

/// Measures `program` at each dimension's full size divided by `divisor`, and at a tenth of that.
pub(in crate::compare) async fn measure_scale(
    program: &Path,
    dimensions: &[Dimension],
    divisor: u64,
    cores: Cores,
) -> Result<Grid> {
    let _entered = cores.enter()?;
    let header = ["Size"].into_iter().chain(COLUMNS.map(|(title, _)| title));
    let mut grid = Grid { header: header.map(str::to_owned).collect(), rows: Vec::new() };
    let mut add_row = |title: String, cells: [Option<String>; COLUMNS.len()]| {
        let row: Vec<_> = [title].into_iter().chain(cells.map(Option::unwrap_or_default)).collect();
        eprintln!("{}", row.join(", "));
        grid.rows.push(row);
    };
    for &dimension in dimensions {
        let (tenth, mut costs) = (dimension.full_size() / 10 / divisor, Vec::new());
        for size in [tenth, 10 * tenth] {
            let cost = measure_size(program, dimension, size, cores).await?;
            let cells = std::array::from_fn(|at| Some(COLUMNS[at].1.format(cost[at]?)));
            add_row(format!("{dimension:?}: {size}"), cells);
            costs.push(cost);
        }
        let growth = |at: usize| Figure::Rate.ratio(costs[0][at]?, costs[1][at]?).map(times);
        add_row("Growth (10x is linear)".to_owned(), std::array::from_fn(growth));
    }
    Ok(grid)
}

/// One figure for each of [`COLUMNS`].
async fn measure_size(
    program: &Path,
    dimension: Dimension,
    size: u64,
    cores: Cores,
) -> Result<[Option<f64>; COLUMNS.len()]> {
    let (streams, subjects, count, consumers) = match dimension {
        Dimension::Messages => (1, 1000, size, 0),
        Dimension::Subjects => (1, size, size, 0),
        Dimension::Streams => (size, size, 10 * size, 0),
        Dimension::Consumers => (1, size, 10 * size, size),
    };
    let messages = Messages::for_streams(streams, subjects, SIZE);
    let load = Load::new("", "", Work::Idle).with(Feature::JetStream(SyncInterval::Default));
    let mut deployment = Deployment::start(&load, &ServerSpec::new(program), cores).await?;
    let (endpoint, first) = (deployment.placement.senders[0].clone(), messages.stream_name(0));
    let mut api = Api::open(&endpoint).await?;
    let empty = deployment.total(usage::memory);
    let memory_added = |deployment: &Deployment| Some(deployment.total(usage::memory)? - empty?);
    let filtered = |filter: String| json!({"ack_policy": "explicit", "filter_subject": filter});

    let started = Instant::now();
    api.create_streams(&messages, &json!({"max_consumers": consumers + 1})).await?;
    for number in 0..consumers {
        let mut subject = Vec::new();
        messages.write_subject(number, &mut subject);
        api.create_consumer(&first, &format!("c{number}"), filtered(String::from_utf8(subject)?))
            .await?;
    }
    fill(&endpoint, &mut api, &messages, count).await?;
    let (build_time, built_memory) = (started.elapsed(), memory_added(&deployment));

    let is_probed = |&number: &u64| messages.stream(number) == 0 && messages.group(number) == 0;
    let pending = (0..count).filter(is_probed).count() as u64;
    api.create_consumer(&first, PROBE, filtered(messages.filter(0, "0.*"))).await?;
    let mut info_times = Vec::new();
    for _ in 0..200 {
        let started = Instant::now();
        check_pending(&mut api, &first, PROBE, pending).await?;
        info_times.push(started.elapsed().as_secs_f64());
    }

    deployment.kill();
    let started = Instant::now();
    deployment.start_again(cores).await?;
    let mut api = Api::open(&endpoint).await?;
    check_pending(&mut api, &first, PROBE, pending).await?;
    let (restart_time, restarted_memory) = (started.elapsed(), memory_added(&deployment));
    for stream in 0..streams {
        api.check_message_count(&messages.stream_name(stream), count / streams).await?;
    }
    for number in 0..consumers {
        check_pending(&mut api, &first, &format!("c{number}"), count / subjects).await?;
    }

    let [build_time, restart_time] =
        [build_time, restart_time].map(|time| Some(time.as_secs_f64()));
    Ok([build_time, built_memory, restart_time, restarted_memory, median(info_times)])
}

async fn check_pending(api: &mut Api, stream: &str, consumer: &str, expected: u64) -> Result<()> {
    let pending = api.backlog(stream, consumer).await?.undelivered;
    ensure!(pending == expected, "{consumer} has {pending} messages pending, not {expected}");
    Ok(())
}
