//! One side of a load, and how a round of each kind of work is measured on it.

use std::ops::ControlFlow;
use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use midge_cli::load::{
    Barrier, Calls, Client, Endpoint, Flow, Limit, Placement, Report, Run, Session,
};
use midge_proto::{ClientOp, Encode, Message, Subject};

use super::deployment::{Deployment, ServerSpec, fetch};
use super::disturbance::{BusyThread, during, subscriber};
use super::figure::{Figure, Sample};
use super::load::{Disturbance, IdleClients, Load, Pace, Work};
use super::meter::Meter;
use super::settings::Settings;
use super::shapes::{SIZE, SUBJECT, numbered_subscriptions};
use super::{leaf_links, libraries, streams};
use crate::names::{name, subscription};
use crate::usage;

/// Both servers ping a new client once, two seconds after it connects.
const FIRST_PINGS: Duration = Duration::from_secs(3);

const WINDOWS: [usize; 4] = [64 << 10, 256 << 10, 1 << 20, 4 << 20];

/// How many clients of the connect load are under way at once.
const CONNECT_WIDTH: usize = 16;

/// The size of the messages that stuck readers leave unread.
const BACKLOG_SIZE: usize = 64 << 10;

pub(super) struct Trial<'a> {
    load: &'a Load,
    settings: Settings,
    deployment: Deployment,
    traffic: Traffic,
}

/// The connections that last from round to round, for work that has any.
struct Traffic(Option<Session>);

impl Traffic {
    async fn connect(work: &Work, placement: &Placement) -> Result<Self> {
        let calls = |callers| Calls {
            subject: name(SUBJECT),
            inbox_prefix: "_INBOX".to_owned(),
            size: SIZE,
            callers,
            responders: 1,
        };
        Ok(Self(Some(match work {
            Work::Publish(flows, _) => Session::publishing(flows, placement).await?,
            Work::Beside(flow, _) => Session::publishing(slice::from_ref(flow), placement).await?,
            Work::Backlog { .. } => {
                Session::publishing(&[Flow::new(name(SUBJECT), BACKLOG_SIZE)], placement).await?
            }
            Work::Request(callers) => Session::requesting(&calls(*callers), placement).await?,
            Work::Bystander(_) => Session::requesting(&calls(1), placement).await?,
            _ => return Ok(Self(None)),
        })))
    }

    /// Fails unless every message arrived.
    async fn run(&mut self, run: &Run) -> Result<Report> {
        let session = self.0.as_mut().expect("work that sends traffic has a session");
        let report = session.run(run, |_| ControlFlow::Continue(())).await?;
        report.check()?;
        Ok(report)
    }

    async fn warm_up(&mut self, run: &Run, settings: Settings) -> Result<()> {
        self.run(&Run { limit: Limit::Time(settings.warm_up()), ..*run }).await.map(drop)
    }

    async fn measure(&mut self, run: &Run, deployment: &Deployment) -> Result<Sample> {
        let meter = Meter::start(deployment);
        let Report { received, received_bytes, elapsed, latency, .. } = self.run(run).await?;
        let mut sample = meter.finish_after(deployment, received, elapsed);
        sample.insert(Figure::Bandwidth, received_bytes as f64 / elapsed.as_secs_f64());
        if run.busy_poll {
            sample.remove(&Figure::GeneratorBusy);
        }
        if !latency.is_empty() {
            let quantiles = [
                (Figure::P50, 0.5),
                (Figure::P99, 0.99),
                (Figure::P999, 0.999),
                (Figure::WorstWait, 1.0),
            ];
            sample.extend(
                quantiles.map(|(figure, q)| (figure, latency.value_at_quantile(q) as f64 / 1e9)),
            );
        }
        Ok(sample)
    }
}

impl<'a> Trial<'a> {
    pub(super) async fn start(
        load: &'a Load,
        side: &ServerSpec,
        settings: Settings,
    ) -> Result<Self> {
        let deployment = Deployment::start(load, side, settings.cores).await?;
        let traffic = Traffic::connect(&load.work, &deployment.placement).await?;
        Ok(Self { load, settings, deployment, traffic })
    }

    pub(super) async fn round(&mut self) -> Result<Sample> {
        let sample = self.measure().await;
        // A crash explains whatever the clients saw.
        self.deployment.check_alive()?;
        sample
    }

    async fn measure(&mut self) -> Result<Sample> {
        let time = self.settings.time;
        let flood = Run::new(Limit::Time(time));
        // Some loads must span a second's polling, a storm's build-up or enough rare events.
        let long = Run { limit: Limit::Time(time.max(Duration::from_secs(2))), ..flood };
        let paced = |rate| Run { rate: Some(rate), busy_poll: true, ..long };
        match self.load.work {
            Work::Publish(_, Pace::Flood | Pace::HalfOfPeak) => {
                let window = self.best_window().await?;
                let mut sample = self.warm_round(Run { window, ..flood }).await?;
                sample.insert(Figure::Window, window as f64);
                Ok(sample)
            }
            Work::Publish(_, Pace::OnePerWrite) => {
                self.warm_round(Run { one_per_write: true, ..flood }).await
            }
            Work::Publish(_, Pace::PerSecond(rate)) => self.warm_round(paced(rate)).await,
            Work::Publish(_, Pace::PerSecondContended(rate)) => {
                let _rival = self.settings.cores.spawn_server(BusyThread::start)?;
                self.warm_round(paced(rate)).await
            }
            Work::Request(_) => self.warm_round(Run { busy_poll: true, ..flood }).await,
            Work::Beside(_, disturbance) => self.beside(disturbance, long).await,
            Work::Bystander(disturbance) => {
                self.traffic.warm_up(&long, self.settings).await?;
                let long = Run { patience: Duration::from_secs(60), ..long };
                during(disturbance, &self.deployment, self.traffic.measure(&long, &self.deployment))
                    .await
            }
            Work::Subscribe(count) => self.subscribe(count).await,
            Work::ConnectIdle(idle_clients) => self.connect_idle(idle_clients).await,
            Work::LinkIdle(count) => self.link_idle(count).await,
            Work::Backlog { readers, bytes } => self.backlog(readers, bytes).await,
            Work::Connect => {
                let endpoint = &self.deployment.placement.senders[0];
                self.repeat(CONNECT_WIDTH, 1, async |lane| visit(endpoint, lane).await).await
            }
            Work::Fetch(paths) => {
                let fetch_all = async |_| {
                    for path in paths {
                        fetch(self.deployment.extra_port, path).await?;
                    }
                    Ok(())
                };
                self.repeat(1, paths.len() as u64, fetch_all).await
            }
            Work::AsyncNats(exchange) => {
                libraries::async_nats(exchange, &self.deployment, time).await
            }
            Work::NatsBench(exchange) => libraries::nats_bench(exchange, &self.deployment).await,
            Work::JetStream(work) => {
                streams::measure(work, &mut self.deployment, self.settings).await
            }
            Work::Idle => {
                tokio::time::sleep(FIRST_PINGS).await;
                let meter = Meter::start(&self.deployment);
                tokio::time::sleep(self.settings.idle_time()).await;
                Ok(meter.finish(&self.deployment, 0))
            }
        }
    }

    /// Servers differ in how much they like to be given at once: nats-server fans out over half as
    /// fast again with 256 KiB in flight as with 4 MiB. So each gets the window that suits it.
    async fn best_window(&mut self) -> Result<usize> {
        if let Some(window) = self.settings.window {
            return Ok(window);
        }
        let mut best = (0.0, 0);
        // Twice over, so that one disturbed probe does not decide.
        for window in WINDOWS.repeat(2) {
            let report = self
                .traffic
                .run(&Run { window, ..Run::new(Limit::Time(self.settings.warm_up())) })
                .await?;
            let rate = report.received_bytes as f64 / report.elapsed.as_secs_f64();
            if rate >= best.0 {
                best = (rate, window);
            }
        }
        Ok(*self.settings.window.insert(best.1))
    }

    async fn warm_round(&mut self, run: Run) -> Result<Sample> {
        self.traffic.warm_up(&run, self.settings).await?;
        self.traffic.measure(&run, &self.deployment).await
    }

    async fn beside(&mut self, disturbance: Disturbance, run: Run) -> Result<Sample> {
        let run = Run { patience: Duration::from_secs(60), ..run };
        let before = self.warm_round(run).await?[&Figure::Rate];
        let disturbed = self.traffic.measure(&run, &self.deployment);
        let mut sample = during(disturbance, &self.deployment, disturbed).await?;
        // A garbage collection, or the first pings of new clients, may slow either calm run.
        let after = self.warm_round(run).await?[&Figure::Rate];
        sample.insert(Figure::Kept, sample[&Figure::Rate] / before.max(after));
        Ok(sample)
    }

    async fn subscribe(&mut self, count: usize) -> Result<Sample> {
        let Placement { senders, receivers } = &self.deployment.placement;
        let barrier = Barrier::open(&senders[0], &receivers[0]).await?;
        let mut client = Client::open(&receivers[0]).await?;
        client.subscribe(&numbered_subscriptions(0..count));

        let meter = Meter::start(&self.deployment);
        client.flush(|_| ()).await?;
        barrier.pass(&name(SUBJECT)).await?;
        let sample = meter.finish(&self.deployment, count as u64);

        // The subscriptions count only if they get messages.
        let last = numbered_subscriptions(count - 1..count).remove(0);
        let mut sender = Client::open(&senders[0]).await?;
        ClientOp::Pub(Message::new(last.filter.as_subject(), b"")).encode(sender.outbox());
        sender.flush(|_| ()).await?;
        next_message(&mut client).await?;
        self.deployment.idle_clients.push(client);
        Ok(sample)
    }

    async fn connect_idle(&mut self, idle_clients: IdleClients) -> Result<Sample> {
        // The first client makes a server set up things that it needs only once.
        self.deployment.connect_idle(IdleClients { connections: 1, subscriptions: 1 }).await?;
        let (before, meter) =
            (self.deployment.total(usage::memory), Meter::start(&self.deployment));
        self.deployment.connect_idle(idle_clients).await?;
        let count = idle_clients.subscriptions.max(idle_clients.connections);
        let mut sample = meter.finish(&self.deployment, count as u64);
        if let Some((before, after)) = before.zip(self.deployment.total(usage::memory)) {
            sample.insert(Figure::MemoryEach, (after - before) / count as f64);
        }
        Ok(sample)
    }

    async fn link_idle(&self, count: usize) -> Result<Sample> {
        let (port, memory) = (self.deployment.extra_port, || self.deployment.total(usage::memory));
        // The first link makes a server set up things that it needs only once.
        let _first = leaf_links::open(port, 0..1).await?;
        let (before, meter) = (memory(), Meter::start(&self.deployment));
        let _links = leaf_links::open(port, 1..count + 1).await?;
        let mut sample = meter.finish(&self.deployment, count as u64);
        if let Some((before, after)) = before.zip(memory()) {
            sample.insert(Figure::MemoryEach, (after - before) / count as f64);
        }
        Ok(sample)
    }

    async fn backlog(&mut self, readers: usize, bytes: usize) -> Result<Sample> {
        for _ in 0..readers {
            let endpoint = &self.deployment.placement.receivers[0];
            let reader = subscriber(endpoint, &[subscription(SUBJECT)]).await?;
            self.deployment.idle_clients.push(reader);
        }
        let limit = Limit::Messages((bytes / BACKLOG_SIZE) as u64);
        let meter = Meter::start(&self.deployment);
        let report =
            self.traffic.run(&Run { patience: Duration::from_secs(60), ..Run::new(limit) }).await?;
        Ok(meter.finish(&self.deployment, report.sent))
    }

    /// Does `step`, which is worth `operations`, over and over in each of `lanes`.
    async fn repeat(
        &self,
        lanes: usize,
        operations: u64,
        step: impl AsyncFn(usize) -> Result<()>,
    ) -> Result<Sample> {
        let for_time = async |time| {
            let (started, step) = (Instant::now(), &step);
            let lane = |lane| async move {
                let mut done = 0;
                while done == 0 || started.elapsed() < time {
                    step(lane).await?;
                    done += operations;
                }
                anyhow::Ok(done)
            };
            anyhow::Ok(try_join_all((0..lanes).map(lane)).await?.into_iter().sum::<u64>())
        };
        for_time(self.settings.warm_up()).await?;
        let meter = Meter::start(&self.deployment);
        Ok(meter.finish(&self.deployment, for_time(self.settings.time).await?))
    }
}

/// Connects, subscribes, and receives a message of its own.
async fn visit(endpoint: &Endpoint, lane: usize) -> Result<()> {
    let (mut client, subject) = (Client::open(endpoint).await?, format!("{SUBJECT}.{lane}"));
    client.subscribe(&[subscription(&subject)]);
    ClientOp::Pub(Message::new(Subject::parse(&subject)?, &[b'x'; SIZE])).encode(client.outbox());
    next_message(&mut client).await
}

async fn next_message(client: &mut Client) -> Result<()> {
    let mut has_arrived = false;
    while !has_arrived {
        let arrival = client.receive(|_, _| has_arrived = true);
        let in_time = tokio::time::timeout(Duration::from_secs(10), arrival).await;
        in_time.map_err(|_| anyhow::anyhow!("a message did not arrive"))??;
    }
    Ok(())
}
