//! The side-by-side harness: the same loads on two server programs, in alternating rounds.
//!
//! `catalog` lists the loads, `deployment` starts servers for one, `trial` measures a round, and
//! `table` and `chart` show the `results`.

mod catalog;
mod chart;
mod deployment;
mod disturbance;
mod figure;
mod leaf_links;
mod libraries;
mod load;
mod meter;
mod operator;
mod relay;
mod results;
mod settings;
mod shapes;
mod streams;
mod table;
mod trial;

use std::fs;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use midge_cli::load::Client;

use self::catalog::Suite;
use self::deployment::{Deployment, ServerSpec};
use self::figure::{Figure, Sample, medians};
use self::load::{Comparison, Load, Pace, Work};
use self::results::{Results, Row, SuiteResults};
use self::settings::Settings;
use self::streams::Dimension;
use self::trial::Trial;
use crate::cores::Cores;
use crate::node::server_program;

/// Measures midge-server beside nats-server, and prints a Markdown table.
///
/// A round counts only if every message arrived. The exit status is 1 if a load failed.
#[derive(Debug, clap::Parser)]
#[command(name = "midge-compare")]
pub struct Args {
    /// The server to compare with: nats-server, or another build of midge-server
    #[arg(long, value_name = "PATH", default_value = "nats-server")]
    peer: PathBuf,
    /// The server to measure [default: a release build of midge-server]
    #[arg(long, value_name = "PATH")]
    server: Option<PathBuf>,
    /// The suites to run
    #[arg(long, value_delimiter = ',', default_value = "core")]
    suite: Vec<Suite>,
    /// Run just these loads, from any suite; `relay` is the bare TCP relay
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with = "suite")]
    only: Vec<String>,
    /// In place of a comparison, show how the server's costs grow with the size of its streams
    #[arg(long, value_name = "WHAT", value_delimiter = ',', conflicts_with_all = ["suite", "only", "json", "chart"])]
    scale: Vec<Dimension>,
    /// Divide the sizes of --scale by this
    #[arg(long, default_value = "1", requires = "scale", value_parser = clap::value_parser!(u64).range(1..=1000))]
    shrink: u64,
    /// List the loads and stop
    #[arg(long)]
    list: bool,
    /// Rounds for each server; loads that are slow to set up take fewer
    #[arg(long, default_value = "7")]
    rounds: NonZeroUsize,
    /// Measured time in a round; paced and disturbed loads take at least 2
    #[arg(long, default_value = "0.5", value_parser = parse_seconds)]
    seconds: Duration,
    /// Published KiB in flight [default: whichever of 64 to 4096 suits each server best]
    #[arg(long, value_name = "KIB")]
    window: Option<NonZeroU16>,
    /// Let the servers and the load share all cores
    #[arg(long)]
    unpinned: bool,
    /// Add a column with each load's target, and mark those that are missed
    #[arg(long)]
    targets: bool,
    /// Print JSON, with every round, in place of the table
    #[arg(long)]
    json: bool,
    /// Also draw the ratios as an SVG chart
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(time >= Duration::from_millis(1), "too short to measure");
    Ok(time)
}

/// Does what the arguments ask.
pub fn run(args: &Args) -> Result<()> {
    if args.list {
        for suite in Suite::value_variants() {
            println!("{suite:?}");
            suite.loads().iter().for_each(|load| println!("  {:20} {}", load.name, load.title));
        }
        return Ok(());
    }
    let suites = select(args)?;
    rlimit::increase_nofile_limit(u64::MAX)?;
    let programs = [args.peer.clone(), server_program(args.server.as_deref())?];
    let cores = if args.unpinned { Cores::Unpinned } else { Cores::pinned()? };
    if !args.scale.is_empty() {
        let growth = streams::measure_scale(&programs[1], &args.scale, args.shrink, cores);
        print!("{}", crate::block_on_until_signal(growth)?);
        return Ok(());
    }
    let results = crate::block_on_until_signal(compare(args, suites, &programs, cores))?;

    if args.json {
        println!("{}", serde_json::to_string_pretty(&results)?);
    } else {
        print!("{}", table::Table(&results));
    }
    if let Some(path) = &args.chart {
        let chart = chart::Chart(&results).to_string();
        fs::write(path, chart).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let failed: Vec<_> =
        results.rows().filter(|row| row.error.is_some()).map(|row| row.name).collect();
    ensure!(failed.is_empty(), "these loads failed: {}", failed.join(", "));
    Ok(())
}

fn select(args: &Args) -> Result<Vec<(Suite, Vec<Load>)>> {
    if args.only.is_empty() {
        return Ok(args.suite.iter().map(|&suite| (suite, suite.loads())).collect());
    }
    let mut suites: Vec<_> =
        Suite::value_variants().iter().map(|&suite| (suite, suite.loads())).collect();
    for name in args.only.iter().filter(|&name| name != "relay") {
        let is_known = suites.iter().flat_map(|(_, loads)| loads).any(|load| load.name == name);
        ensure!(is_known, "there is no load {name:?}: see --list");
    }
    suites.retain_mut(|(_, loads)| {
        loads.retain(|load| args.only.iter().any(|name| name == load.name));
        !loads.is_empty()
    });
    Ok(suites)
}

async fn compare(
    args: &Args,
    suites: Vec<(Suite, Vec<Load>)>,
    programs: &[PathBuf; 2],
    cores: Cores,
) -> Result<Results> {
    let settings = Settings {
        cores,
        rounds: args.rounds.get(),
        time: args.seconds,
        window: args.window.map(|kib| usize::from(kib.get()) * 1024),
    };
    let mut names = [identify(&programs[0]).await?, identify(&programs[1]).await?];
    if names[0] == names[1] {
        names = programs.each_ref().map(|program| program.display().to_string());
    }
    let [peer, server] = names;
    let mut results = Results {
        peer,
        server,
        pinned: !args.unpinned,
        rounds: settings.rounds,
        seconds: settings.time.as_secs_f64(),
        suites: Vec::new(),
        relay: None,
    };
    for (suite, loads) in suites {
        let mut rows = Vec::new();
        for mut load in loads {
            load.target = load.target.filter(|_| args.targets);
            let row = Row::new(&load, run_load(load.clone(), programs, settings).await);
            eprintln!("{}", table::progress(&row));
            rows.push(row);
        }
        results.suites.push(SuiteResults::new(suite, rows));
    }
    let has_core = args.only.is_empty() && args.suite.contains(&Suite::Core);
    if has_core || args.only.iter().any(|name| name == "relay") {
        let _entered = settings.cores.enter()?;
        results.relay = Some(relay::measure(settings)?);
    }
    Ok(results)
}

/// The name and version that a program announces.
async fn identify(program: &Path) -> Result<String> {
    let spec = ServerSpec::new(program);
    let deployment =
        Deployment::start(&Load::new("", "", Work::Idle), &spec, Cores::Unpinned).await?;
    let client = Client::open(&deployment.placement.senders[0]).await?;
    Ok(match &client.info().midge_version {
        Some(version) => format!("midge {}", version.escape_debug()),
        None => format!("nats-server {}", client.info().version.escape_debug()),
    })
}

/// Runs all rounds of a load, and returns the peer's and the server's.
async fn run_load(
    mut load: Load,
    [peer, server]: &[PathBuf; 2],
    mut settings: Settings,
) -> Result<[Vec<Sample>; 2]> {
    let sides = match load.comparison {
        Comparison::Peer | Comparison::Embedded => [(peer, None), (server, None)],
        Comparison::PeerWithFlag(name, value) => [(peer, None), (server, Some((name, value)))],
        Comparison::Workers => {
            settings.cores = Cores::Unpinned;
            ["1", "2"].map(|workers| (server, Some(("--workers", workers))))
        }
    };
    let mut sides = sides.map(|(program, flag)| ServerSpec { flag, ..ServerSpec::new(program) });
    sides[1].is_embedded = load.comparison == Comparison::Embedded;
    let _entered = settings.cores.enter()?;

    if let Work::Publish(flows, Pace::HalfOfPeak) = &load.work {
        let flood = Load { work: Work::Publish(flows.clone(), Pace::Flood), ..load.clone() };
        let [floods] = alternate(&flood, [&sides[0]], settings).await?;
        let half = medians(&floods)[&Figure::Rate] / 2.0;
        eprintln!("{}: offering {}", load.name, Figure::Rate.format(half));
        load.work = Work::Publish(flows.clone(), Pace::PerSecond(half));
    }
    alternate(&load, sides.each_ref(), settings).await
}

async fn alternate<const N: usize>(
    load: &Load,
    sides: [&ServerSpec; N],
    settings: Settings,
) -> Result<[Vec<Sample>; N]> {
    let (mut kept, mut samples) = (sides.map(|_| None), sides.map(|_| Vec::new()));
    for _ in 0..settings.rounds.min(load.max_rounds) {
        for (index, side) in sides.iter().enumerate() {
            let round = async {
                let mut trial = match kept[index].take() {
                    Some(trial) => trial,
                    None => Trial::start(load, side, settings).await?,
                };
                samples[index].push(trial.round().await?);
                kept[index] = (!load.is_fresh).then_some(trial);
                anyhow::Ok(())
            };
            round.await.with_context(|| side.program.display().to_string())?;
        }
    }
    Ok(samples)
}
