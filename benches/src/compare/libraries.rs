//! Loads made by the clients that people use, in place of the generator.

use std::process::{self, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::StreamExt;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::deployment::{Deployment, fetch};
use super::figure::{Figure, Sample};
use super::load::Exchange;
use super::meter::Meter;
use super::shapes::{SIZE, SUBJECT};

/// Messages on their way at once, which a subscriber's queue in async-nats must hold.
const BURST: u64 = 4096;

const PATIENCE: Duration = Duration::from_secs(60);

/// Runs async-nats, the Rust client, on this thread.
pub(super) async fn async_nats(
    exchange: Exchange,
    deployment: &Deployment,
    time: Duration,
) -> Result<Sample> {
    let (url, payload) =
        (deployment.placement.senders[0].url.to_string(), Bytes::from(vec![0; SIZE]));
    let (sender, receiver) = (async_nats::connect(&url).await?, async_nats::connect(&url).await?);
    let mut arrivals = receiver.subscribe(SUBJECT).await?;
    // The library's flush does not wait for the server, but a message to itself does.
    receiver.publish(SUBJECT, Bytes::new()).await?;
    arrivals.next().await;

    let mut step = async || match exchange {
        Exchange::Stream => {
            for _ in 0..BURST {
                sender.publish(SUBJECT, payload.clone()).await?;
            }
            anyhow::Ok(arrivals.by_ref().take(BURST as usize).count().await as u64)
        }
        Exchange::Requests => {
            let answer = async {
                let inbox = arrivals.next().await.and_then(|request| request.reply);
                anyhow::Ok(receiver.publish(inbox.context("no request")?, payload.clone()).await?)
            };
            let (reply, answered) = tokio::join!(sender.request(SUBJECT, payload.clone()), answer);
            answered.and(reply.map(|_| 1).map_err(Into::into))
        }
    };
    let (meter, started, mut done) = (Meter::start(deployment), Instant::now(), 0);
    while started.elapsed() < time {
        done += timeout(PATIENCE, step()).await.context("a message did not arrive")??;
    }
    Ok(meter.finish(deployment, done))
}

/// Runs the official `nats bench`, which is built on the Go client. The node must be monitored.
pub(super) async fn nats_bench(exchange: Exchange, deployment: &Deployment) -> Result<Sample> {
    let (sending, receiving, count) = match exchange {
        Exchange::Stream => ("pub", "sub", 1_000_000),
        Exchange::Requests => ("service request", "service serve", 10_000),
    };
    // The subject is new, so that an earlier round's responder cannot pass for this one's.
    let subject = format!("{SUBJECT}.{}.{:x}", process::id(), rand::random::<u32>());
    let start = |role: &str| {
        Command::new("nats")
            .args(["--no-context", "--server", &deployment.placement.senders[0].url.to_string()])
            .args(format!("bench {role} {subject} --msgs {count} --size {SIZE}").split(' '))
            .arg("--no-progress")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("cannot run `nats`")
    };
    let round = async {
        let (mut receiver, query) = (start(receiving)?, format!("/subsz?subs=1&test={subject}"));
        while !str::from_utf8(&fetch(deployment.extra_port, &query).await?)?.contains("\"sid\"") {
            sleep(Duration::from_millis(10)).await;
        }
        let meter = Meter::start(deployment);
        ensure!(start(sending)?.wait().await?.success(), "`nats bench {sending}` failed");
        // A subscriber ends once it has counted every message; a responder stays.
        if exchange == Exchange::Stream {
            ensure!(receiver.wait().await?.success(), "`nats bench sub` failed");
        }
        let mut sample = meter.finish(deployment, count);
        sample.retain(|figure, _| !matches!(figure, Figure::GeneratorBusy | Figure::OthersBusy));
        Ok(sample)
    };
    timeout(PATIENCE, round).await.context("`nats bench` did not finish")?
}
