//! `midge bench`: drives the load engine against any server, and reports what it measured.

use std::fmt::Write;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::FutureExt;
use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressStyle};
use midge_proto::Printable;
use midge_proto::Subject;
use serde::Serialize;
use serde_json::json;

use crate::connection::{ServerUrl, Target};
use crate::interrupt::{Interrupt, Interrupted};
use crate::load::{
    Calls, Client, Endpoint, Flow, Limit, LoadError, Placement, Report, Run, Session,
};
use crate::terminal::{self, status};
use crate::{message, units};

const QUANTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

/// The longest bar of the histogram, in cells.
const BAR_WIDTH: u64 = 40;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  midge bench
  midge bench --clients 4 --subscribers 10 --size 1KiB
  midge bench queue --subscribers 12 --msgs 5000000
  midge bench request --clients 50 --json
  midge bench --rate 10000 --server node1 --sub-server node2")]
pub(super) struct Args {
    /// What the clients do
    #[arg(value_enum, default_value_t = Mode::Pubsub)]
    mode: Mode,
    /// The subject to use [default: a random one below bench]
    subject: Option<String>,
    /// Connections that publish or ask
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    clients: u16,
    /// Connections that subscribe or answer; with 0, messages are only published
    #[arg(long, default_value_t = 1)]
    subscribers: u16,
    /// Messages in all [default: 1000000; 10000 requests; 5 seconds' worth at a --rate]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    msgs: Option<u64>,
    /// The size of each payload, such as 16, 4KiB or 1MiB
    #[arg(long, default_value = "128", value_parser = parse_size)]
    size: usize,
    /// Publish this many messages a second, and time each from when it was due
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Servers for the subscribers, separated by commas [default: those of --server]
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    sub_server: Vec<String>,
    /// Print one JSON object, with times in nanoseconds
    #[arg(short, long)]
    json: bool,
    /// Show no progress bar
    #[arg(long)]
    no_progress: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// Every subscriber gets every message
    Pubsub,
    /// The subscribers are one queue group
    Queue,
    /// Each client waits for a reply before it asks again
    Request,
}

/// Every unit is a power of 1024, as with the official command.
fn parse_size(text: &str) -> Result<usize, &'static str> {
    let digits = text.trim_end_matches(|c: char| !c.is_ascii_digit());
    let unit = match text[digits.len()..].trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        _ => None,
    };
    let size = unit.and_then(|unit| digits.parse::<usize>().ok()?.checked_mul(unit));
    size.ok_or("expected a whole number of bytes, KiB or MiB")
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let is_request = args.mode == Mode::Request;
    ensure!(!is_request || args.rate.is_none(), "--rate does not apply to requests");
    ensure!(!is_request || args.subscribers > 0, "requests need at least one subscriber");
    let usual_count = if is_request { 10_000 } else { 1_000_000 };
    let count = args.msgs.or(args.rate.map(|rate| u64::from(rate) * 5)).unwrap_or(usual_count);
    let (placement, round_trip) = place(&args, &target).await?;
    let run = Run {
        window: window(round_trip, args.size),
        rate: args.rate.map(f64::from),
        sample_latency: args.subscribers > 0,
        patience: target.timeout().max(Duration::from_secs(2)),
        ..Run::new(Limit::Messages(count))
    };
    let mut session = connect(&args, &placement, target.inbox_prefix).await?;

    let interrupt = Interrupt::catch()?;
    let bar = if args.no_progress { ProgressBar::hidden() } else { ProgressBar::new(count) };
    bar.set_style(ProgressStyle::with_template("{wide_bar} {percent:>3}%  {human_pos} sent")?);
    let progress = |so_far: &Report| {
        bar.set_position(so_far.sent);
        interrupt.wait().now_or_never().map_or(ControlFlow::Continue(()), ControlFlow::Break)
    };
    let outcome = session.run(&run, progress).await;
    bar.finish_and_clear();

    let report = outcome?;
    let text = if args.json { to_json(&args, &report)? } else { summary(&args, &report)?.into() };
    terminal::output(text)?;
    report.check()?;
    ensure!(report.sent == count, Interrupted);
    Ok(())
}

async fn connect(
    args: &Args,
    placement: &Placement,
    inbox_prefix: String,
) -> anyhow::Result<Session> {
    let random = format!("bench.{:08x}", rand::random::<u32>());
    let subject = args.subject.as_ref().unwrap_or(&random);
    let subject: Subject = message::parse_subject(subject.as_bytes())?.to_storage();

    let (size, clients) = (args.size, usize::from(args.clients));
    let filter = subject.clone().into_filter()?;
    let flow = Flow { publishers: clients, ..Flow::new(subject.clone(), size) };
    let flow = match args.mode {
        Mode::Pubsub => flow.fan_out(&filter, args.subscribers.into()),
        Mode::Queue => flow.queue_group(&filter, "bench".parse()?, args.subscribers.into()),
        Mode::Request => {
            let responders = args.subscribers.into();
            let calls = Calls { subject, inbox_prefix, size, callers: clients, responders };
            return Ok(Session::requesting(&calls, placement).await?);
        }
    };
    Ok(Session::publishing(&[flow], placement).await?)
}

/// Spreads the clients over those of the servers that answer. Also gives the longest round trip.
async fn place(args: &Args, target: &Target) -> anyhow::Result<(Placement, Duration)> {
    let far = args.sub_server.iter().map(|url| url.parse()).collect::<Result<Vec<_>, _>>();
    let far = far.context("invalid --sub-server")?;
    let (senders, near_trip) = reachable(&target.servers, target).await?;
    let (receivers, far_trip) =
        if far.is_empty() { (senders.clone(), near_trip) } else { reachable(&far, target).await? };
    Ok((Placement { senders, receivers }, near_trip.max(far_trip)))
}

async fn reachable(
    urls: &[ServerUrl],
    target: &Target,
) -> anyhow::Result<(Vec<Endpoint>, Duration)> {
    let (mut endpoints, mut failures, mut longest) = (Vec::new(), Vec::new(), Duration::ZERO);
    for url in urls {
        let endpoint = Endpoint { url: url.clone(), dialer: target.dialer.clone() };
        match round_trip(&endpoint).await {
            Ok(time) => {
                longest = longest.max(time);
                endpoints.push(endpoint);
            }
            Err(error) => failures.push(error.to_string()),
        }
    }
    ensure!(!endpoints.is_empty(), "{}", failures.join("; "));
    failures
        .iter()
        .for_each(|failure| status!("Leaving a server out: {}", Printable::line(failure)));
    Ok((endpoints, longest))
}

async fn round_trip(endpoint: &Endpoint) -> Result<Duration, LoadError> {
    let (mut client, mut shortest) = (Client::open(endpoint).await?, Duration::MAX);
    for _ in 0..3 {
        let started = Instant::now();
        client.flush(|_| ()).await?;
        shortest = shortest.min(started.elapsed());
    }
    Ok(shortest)
}

/// The bytes to keep in flight, which are enough to fill a fast network. More would only slow a
/// nearby server, as its buffers outgrow the cache.
fn window(round_trip: Duration, size: usize) -> usize {
    let on_the_wire = (round_trip.as_secs_f64() * 4e9) as usize;
    on_the_wire.max(size.saturating_mul(256)).clamp(256 << 10, 4 << 20)
}

fn per_second(amount: u64, report: &Report) -> u64 {
    (amount as f64 / report.elapsed.as_secs_f64()) as u64
}

/// Each bucket's upper bound in nanoseconds, and its count. The bounds go 1, 2, 5, 10.
fn buckets(latency: &Histogram<u64>) -> Vec<(u64, u64)> {
    let bounds = (3..14).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    let mut buckets: Vec<_> = bounds.map(|bound| (bound, 0)).collect();
    for value in latency.iter_recorded() {
        let index = buckets.partition_point(|&(bound, _)| bound < value.value_iterated_to());
        buckets[index].1 += value.count_at_value();
    }
    let end = buckets.iter().rposition(|&(_, count)| count > 0).map_or(0, |last| last + 1);
    buckets.into_iter().take(end).skip_while(|&(_, count)| count == 0).collect()
}

fn to_json(args: &Args, report: &Report) -> anyhow::Result<Vec<u8>> {
    let totals = |messages, bytes| {
        json!({
            "msgs": messages,
            "bytes": bytes,
            "msgs_per_sec": per_second(messages, report),
            "bytes_per_sec": per_second(bytes, report),
        })
    };
    let latency = (!report.latency.is_empty()).then(|| {
        let bucket = |(bound, count)| json!({"up_to": bound, "count": count});
        let histogram: Vec<_> = buckets(&report.latency).into_iter().map(bucket).collect();
        let mut latency = json!({"samples": report.latency.len(), "histogram": histogram});
        for (name, quantile) in QUANTILES {
            latency[name.replace('.', "")] = report.latency.value_at_quantile(quantile).into();
        }
        latency
    });
    let object = json!({
        "mode": args.mode,
        "clients": args.clients,
        "subscribers": args.subscribers,
        "size": args.size,
        "elapsed": report.elapsed.as_nanos(),
        "sent": totals(report.sent, report.sent_bytes),
        "received": totals(report.received, report.received_bytes),
        "lost": report.expected.saturating_sub(report.received),
        "latency": latency,
    });
    let mut line = Vec::new();
    message::to_json_line(&object, &mut line)?;
    Ok(line)
}

fn summary(args: &Args, report: &Report) -> anyhow::Result<String> {
    let totals = |label: &str, messages, bytes| {
        let rate = format!("{} msgs/s", units::grouped(per_second(messages, report)));
        let bandwidth = format!("{}/s", units::bytes(per_second(bytes, report)));
        [label.to_owned(), units::counted(messages, "message"), rate, bandwidth]
    };
    let mut rows = vec![totals("Sent", report.sent, report.sent_bytes)];
    if args.subscribers > 0 {
        rows.push(totals("Received", report.received, report.received_bytes));
    }
    let mut text = terminal::table(&rows);
    let is_whole = args.subscribers > 0 && report.check().is_ok();
    let verdict = if is_whole { "; nothing was lost" } else { "" };
    writeln!(text, "Took {}{verdict}.", units::latency(report.elapsed))?;
    if report.latency.is_empty() {
        return Ok(text);
    }

    let heading = match (args.mode, args.rate) {
        (Mode::Request, _) => "Round trip",
        (_, Some(_)) => "Latency",
        (_, None) => "Latency under full load, sampled",
    };
    let quantiles = QUANTILES.map(|(name, quantile)| {
        let time = Duration::from_nanos(report.latency.value_at_quantile(quantile));
        format!("{name} {}", units::latency(time))
    });
    writeln!(text, "\n{heading}: {}", quantiles.join(", "))?;
    let buckets = buckets(&report.latency);
    let tallest = buckets.iter().map(|&(_, count)| count).max().unwrap_or(1);
    for (bound, count) in buckets {
        let bar = "█".repeat((count * BAR_WIDTH).div_ceil(tallest) as usize);
        let share = 100.0 * count as f64 / report.latency.len() as f64;
        let line = format!("  ≤ {:>5?} {share:6.2}%  {bar}", Duration::from_nanos(bound));
        writeln!(text, "{}", line.trim_end())?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units_and_nothing_doubtful() {
        assert_eq!(["0", "16B", "4k", "1 MiB"].map(parse_size), [0, 16, 4096, 1 << 20].map(Ok));
        for text in ["", "KB", "-1", "1.5KB", "1GB", "99999999999999999MB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn buckets_span_the_samples_and_count_each_once() {
        let mut latency = Histogram::new(3).unwrap();
        [15_000, 19_000, 150_000].into_iter().for_each(|time| latency.record(time).unwrap());
        assert_eq!(buckets(&latency), [(20_000, 2), (50_000, 0), (100_000, 0), (200_000, 1)]);
    }
}
