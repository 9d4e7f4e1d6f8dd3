//! The soak: five server processes under numbered traffic, churn and one fault after another.
//!
//! `clients` make the traffic, `faults` happen to the `cluster`, and the `checker` and the
//! `leaks` judge. The first broken promise ends the run.

mod checker;
mod clients;
mod cluster;
mod faults;
mod leaks;
mod sabotage;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};
use midge_cli::load::Endpoint;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::net::TcpListener;
use tokio::time::sleep;

use self::checker::{IN_FLIGHT, NODES, Violation};
use self::clients::World;
use self::cluster::{Member, SURVIVORS};
use self::faults::{Fault, heal, until};
use self::leaks::Level;
use self::sabotage::Sabotage;
use crate::node::server_program;

/// How many visitors are there at once.
const VISITORS: usize = 3;

/// Keeps a five-node cluster under traffic, churn, stuck readers, kills, freezes and reloads.
///
/// It fails if a message is duplicated or reordered, if one is lost between clients whose nodes
/// stayed up, if the mesh does not heal, or if memory or descriptors keep growing.
#[derive(Debug, clap::Parser)]
#[command(name = "midge-soak")]
pub struct Args {
    /// How long to go on starting faults
    #[arg(long, default_value = "10", value_parser = parse_minutes)]
    minutes: Duration,
    /// Fixes the sequence of faults [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The server to soak [default: a release build of midge-server]
    #[arg(long, value_name = "PATH")]
    server: Option<PathBuf>,
    /// Spoil one delivery on purpose; the soak must then fail
    #[arg(long)]
    sabotage: Option<Sabotage>,
    /// Further flags for every node
    #[arg(last = true, value_name = "SERVER FLAGS")]
    flags: Vec<String>,
}

fn parse_minutes(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse::<f64>()? * 60.0)?)
}

/// Runs the soak, and fails if it was not clean.
pub fn run(args: &Args) -> Result<()> {
    let program = server_program(args.server.as_deref())?;
    let (directory, seed) = (tempfile::tempdir()?, args.seed.unwrap_or_else(rand::random));
    println!("Soaking {} with --seed {seed}", program.display());
    crate::block_on_until_signal(soak(args, &program, directory.path(), seed))
        .with_context(|| format!("the soak failed; the logs are in {}", directory.keep().display()))
}

async fn soak(args: &Args, program: &Path, directory: &Path, seed: u64) -> Result<()> {
    let mut members = cluster::start(program, &args.flags, directory).await?;
    let endpoints: Vec<Endpoint> = members.iter().map(|member| member.endpoint.clone()).collect();
    let survivors: Vec<u32> = members[..SURVIVORS].iter().map(Member::pid).collect();
    let mut levels = [(); SURVIVORS].map(|()| [Level::memory(), Level::descriptors()]);
    let (world, mut rng) = (&World::new(), SmallRng::seed_from_u64(seed));
    // Until the mesh has formed.
    (0..NODES).for_each(|node| world.checker.borrow_mut().begin_outage(node, world.now()));

    let mut homes = endpoints.clone();
    let tasks = FuturesUnordered::new();
    if let Some(sabotage) = args.sabotage {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        homes[0] = cluster::endpoint(listener.local_addr()?.port())?;
        let is_time =
            || !world.checker.borrow().was_out(0, world.now().saturating_sub(IN_FLIGHT / 4));
        tasks.push(sabotage.relay(listener, endpoints[0].url.address(), is_time).boxed_local());
    }
    for node in 0..NODES {
        tasks.push(world.resident(node, &homes[node]).boxed_local());
        tasks.push(world.publisher(node, &endpoints[node]).boxed_local());
    }
    for _ in 0..VISITORS {
        tasks.push(world.visitors(&endpoints, SmallRng::from_rng(&mut rng)).boxed_local());
    }
    tasks.push(watch(world, &survivors, &mut levels).boxed_local());
    let outcome = tokio::select! {
        Err(error) = tasks.try_collect::<()>() => Err(error),
        faults = direct(args.minutes, &mut members, world, rng) => faults,
    };
    // A crash explains whatever the clients saw.
    check_alive(&mut members)?;
    let faults = outcome.with_context(|| format!("at {:.1?}", world.now()))?;
    conclude(world, faults, &levels)
}

fn check_alive(members: &mut [Member]) -> Result<()> {
    members
        .iter_mut()
        .enumerate()
        .try_for_each(|(node, member)| member.check_alive().with_context(|| format!("node {node}")))
}

/// Inflicts faults for `time`, lets the traffic drain, and returns how many there were.
async fn direct(
    time: Duration,
    members: &mut [Member],
    world: &World,
    mut rng: SmallRng,
) -> Result<u32> {
    heal(world).await?;
    let mut faults = 0;
    loop {
        sleep(IN_FLIGHT + Duration::from_millis(rng.random_range(1000..3000))).await;
        if world.now() >= time {
            break;
        }
        check_alive(members)?;
        let (fault, node) = Fault::pick(&mut rng);
        println!("{:6.1}s  node {node}: {fault:.1?}", world.now().as_secs_f64());
        fault.inflict(node, members, world).await?;
        faults += 1;
    }

    world.is_publishing.set(false);
    let sent = world.checker.borrow().sent();
    let is_drained = || {
        world.residents.iter().all(|reader| reader.borrow().has_reached(sent))
            && world.checker.borrow().missing_job().is_none()
    };
    // What is still missing after this is named in the conclusion.
    until(Duration::from_secs(10), is_drained).await;
    Ok(faults)
}

/// Once a second, takes the levels and looks for violations.
async fn watch(world: &World, survivors: &[u32], levels: &mut [[Level; 2]]) -> Result<()> {
    loop {
        sleep(Duration::from_secs(1)).await;
        for (&pid, levels) in survivors.iter().zip(&mut *levels) {
            levels.iter_mut().for_each(|level| level.sample(pid));
        }
        if let Some(violation) = world.violation.take() {
            bail!(violation);
        }
        // A younger gap may still turn out to be a reordering.
        let settled = world.now().saturating_sub(IN_FLIGHT);
        for reader in &world.residents {
            world.checker.borrow_mut().judge_gaps(&mut reader.borrow_mut(), settled)?;
        }
    }
}

fn conclude(world: &World, faults: u32, levels: &[[Level; 2]]) -> Result<()> {
    let mut checker = world.checker.borrow_mut();
    if let Some(violation) =
        world.violation.take().or(checker.missing_job().map(Violation::JobLost))
    {
        bail!(violation);
    }
    for reader in &world.residents {
        checker.judge_resident(&mut reader.borrow_mut())?;
    }
    for (node, levels) in levels.iter().enumerate() {
        for level in levels {
            level.judge().with_context(|| format!("node {node}"))?;
            println!("Node {node}: {level}");
        }
    }
    println!(
        "Clean after {:.0?}: {faults} faults, {} visitors, {} deliveries checked, {} events missed \
         during outages.",
        world.now(),
        world.visits.get(),
        checker.deliveries,
        checker.excused_losses,
    );
    Ok(())
}
