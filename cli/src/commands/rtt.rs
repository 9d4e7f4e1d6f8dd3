//! `midge rtt`: the round trip to each of the given servers.

use std::time::Duration;

use anyhow::bail;
use serde_json::json;

use crate::connection::{Client, Target};
use crate::message::to_json_line;
use crate::{terminal, units};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  midge rtt
  midge rtt 100 --server node1,node2 --json")]
pub(super) struct Args {
    /// How many round trips to time
    #[arg(default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    iterations: u32,
    /// Print one JSON object a server, with times in nanoseconds
    #[arg(short, long)]
    json: bool,
}

struct Times {
    mean: Duration,
    min: Duration,
    max: Duration,
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let mut failures = Vec::new();
    for url in &target.servers {
        let alone = Target { servers: vec![url.clone()], ..target.clone() };
        match measure(&alone, args.iterations).await {
            Ok(Times { mean, min, max }) if args.json => {
                let [rtt, min, max] = [mean, min, max].map(|time| time.as_nanos());
                let mut line = Vec::new();
                to_json_line(
                    &json!({"url": url.to_string(), "rtt": rtt, "min": min, "max": max}),
                    &mut line,
                )?;
                terminal::output(line)?;
            }
            Ok(Times { mean, min, max }) => {
                let [mean, min, max] = [mean, min, max].map(units::latency);
                terminal::output(format!("{url}: {mean} (min {min}, max {max})\n"))?;
            }
            Err(error) => failures.push(error.to_string()),
        }
    }
    if !failures.is_empty() {
        bail!("{}", failures.join("; "));
    }
    Ok(())
}

async fn measure(target: &Target, iterations: u32) -> anyhow::Result<Times> {
    let mut client = Client::connect(target).await?;
    let (mut total, mut min, mut max) = (Duration::ZERO, Duration::MAX, Duration::ZERO);
    for _ in 0..iterations {
        let time = client.round_trip().await?;
        (total, min, max) = (total + time, min.min(time), max.max(time));
    }
    Ok(Times { mean: total / iterations, min, max })
}
