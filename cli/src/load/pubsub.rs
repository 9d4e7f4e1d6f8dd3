//! Runs flows: publishers write a script, and subscribers count what comes of it.
//!
//! Each flow has a window of deliveries on their way. A publisher takes from it before a write
//! and subscribers give back, so no server is ever pushed into cutting a slow consumer.

use std::io::Write;
use std::ops::ControlFlow;
use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use midge_proto::Subject;
use tokio::sync::Semaphore;

use super::client::first_failure;
use super::run::Totals;
use super::script::{MAX_BATCH, Script};
use super::waiting::Waiting;
use super::{Barrier, Client, Flow, Limit, LoadError, Placement, Received, Report, Run};

/// A timed message carries its time as a reply subject: this, and nanoseconds in hexadecimal.
/// That works at any payload size, and takes the frame out of the scanner's bulk count.
const STAMP_PREFIX: &str = "_T.";

pub(super) struct PubSub {
    flows: Vec<Connected>,
}

struct Connected {
    script: Script,
    copies: u32,
    /// Each publisher, with the index of its next message in the script.
    publishers: Vec<(Client, usize)>,
    subscribers: Vec<Client>,
}

impl PubSub {
    /// Connects and subscribes, and waits until every publisher's node knows all the interest.
    pub(super) async fn connect(flows: &[Flow], placement: &Placement) -> Result<Self, LoadError> {
        let mut connected = Vec::new();
        for flow in flows {
            let mut subscribers =
                Client::open_many(&placement.receivers, flow.subscribers.len()).await?;
            for (client, subscriptions) in subscribers.iter_mut().zip(&flow.subscribers) {
                client.subscribe(subscriptions);
                client.flush(|_| ()).await?;
            }
            let publishers = Client::open_many(&placement.senders, flow.publishers).await?;
            publishers.iter().try_for_each(|client| client.check_size(flow.largest_message()))?;
            connected.push(Connected {
                script: Script::new(flow)?,
                copies: flow.copies,
                publishers: publishers.into_iter().map(|client| (client, 0)).collect(),
                subscribers,
            });
        }
        if let Some(subject) = flows.first().and_then(|flow| flow.subjects.first()) {
            Barrier::pass_all(placement, subject).await?;
        }
        Ok(Self { flows: connected })
    }

    pub(super) async fn run(
        &mut self,
        run: &Run,
        progress: impl FnMut(&Report) -> ControlFlow<()>,
    ) -> Result<Report, LoadError> {
        // A paced run sends everything that was due, however late.
        let totals = &Totals::new(match (run.limit, run.rate) {
            (Limit::Time(time), Some(rate)) => Limit::Messages((time.as_secs_f64() * rate) as u64),
            (limit, _) => limit,
        });
        let waiting =
            Client::prepare(self.flows.iter_mut().flat_map(|it| &mut it.subscribers), run);
        let publisher_count: usize = self.flows.iter().map(|flow| flow.publishers.len()).sum();
        // Paced publishers take turns.
        let mut paces = (0..publisher_count).map(|turn| {
            let interval = |rate| publisher_count as f64 / rate;
            run.rate.map(|rate| Pace { first: turn as f64 / rate, interval: interval(rate) })
        });
        let windows: Vec<_> = self.flows.iter().map(|flow| Window::new(flow, run)).collect();

        let (publishers, subscribers) = (FuturesUnordered::new(), FuturesUnordered::new());
        for (flow, window) in self.flows.iter_mut().zip(&windows) {
            for ((client, cursor), pace) in flow.publishers.iter_mut().zip(&mut paces) {
                let publisher =
                    Publisher { script: &flow.script, window, totals, run, waiting, pace };
                publishers.push(publisher.publish(client, cursor));
            }
            for client in &mut flow.subscribers {
                subscribers.push(client.listen(move |received, _| {
                    count(totals, received);
                    window.free.add_permits(received.count as usize);
                }));
            }
        }
        let senders = async {
            publishers.try_collect::<()>().await?;
            for window in &windows {
                window.take(window.messages).await;
            }
            Ok(())
        };
        if totals.drive(run, waiting, senders, first_failure(subscribers), progress).await? {
            // Any duplicates are still on their way.
            let clients = self.flows.iter_mut().flat_map(|flow| &mut flow.subscribers);
            let flushes = clients.map(|client| client.flush(|received| count(totals, received)));
            flushes.collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
        }
        Ok(totals.report())
    }
}

fn count(totals: &Totals, received: Received<'_>) {
    totals.received(received.count, received.size);
    let stamp = received.reply.and_then(|reply| reply.strip_prefix(STAMP_PREFIX.as_bytes()));
    if let Some(due) = stamp.and_then(|hex| u64::from_str_radix(str::from_utf8(hex).ok()?, 16).ok())
    {
        totals.time_since(Duration::from_nanos(due));
    }
}

/// Bounds what a flow has on its way.
struct Window {
    /// Counts deliveries.
    free: Semaphore,
    messages: usize,
    copies: u32,
    batch_bytes: usize,
}

impl Window {
    fn new(flow: &Connected, run: &Run) -> Self {
        // The square root is a compromise. A fixed total would leave each of many subscribers tiny
        // writes, and a full window for each would fill the server's memory.
        let bytes = run.window / flow.copies.max(1).isqrt() as usize;
        let messages = (bytes / flow.script.mean_frame_len()).max(2);
        let batch_bytes = (bytes / (2 * flow.publishers.len().max(1))).clamp(16 * 1024, MAX_BATCH);
        let free = Semaphore::new(messages * flow.copies as usize);
        Self { free, messages, copies: flow.copies, batch_bytes }
    }

    async fn take(&self, messages: usize) {
        let deliveries = u32::try_from(messages * self.copies as usize).unwrap_or(u32::MAX);
        self.free.acquire_many(deliveries).await.expect("never closed").forget();
    }
}

#[derive(Clone, Copy)]
struct Publisher<'a> {
    script: &'a Script,
    window: &'a Window,
    totals: &'a Totals,
    run: &'a Run,
    waiting: Waiting,
    pace: Option<Pace>,
}

/// When one publisher's messages are due, in seconds.
#[derive(Clone, Copy)]
struct Pace {
    first: f64,
    interval: f64,
}

impl Publisher<'_> {
    async fn publish(self, client: &mut Client, cursor: &mut usize) -> Result<(), LoadError> {
        let Self { script, window, totals, run, waiting, pace } = self;
        let batch_bytes = if run.one_per_write { 1 } else { window.batch_bytes };
        let (mut sent, mut bytes_since_yield) = (0, 0);
        loop {
            let mut count = script.batch_len(*cursor, batch_bytes).min(window.messages / 2);
            count = totals.claim(count.min(self.due_after(sent)).max(1));
            if count == 0 {
                return client.flush(|_| ()).await;
            }
            let turn = async {
                self.wait_until_due(sent).await;
                window.take(count).await;
            };
            tokio::select! {
                biased;
                error = client.listen(|_, _| ()) => return Err(error),
                () = turn => {}
            }

            let batch = *cursor..*cursor + count;
            let timed = if pace.is_some() { count } else { usize::from(run.sample_latency) };
            for offset in 0..timed {
                let due = self.due_time(sent + offset).unwrap_or_else(|| totals.clock());
                self.queue_timed(client, batch.start + offset, due);
            }
            totals.sent(count, script.content_len(batch.clone()), window.copies);
            client.send(&script.frames, script.span(batch.start + timed..batch.end)).await?;
            (sent, *cursor) = (sent + count, batch.end % script.len());

            // Let the subscribers read while the data is still in the cache.
            bytes_since_yield += script.span(batch).len();
            if bytes_since_yield >= 16 * 1024 || pace.is_some() {
                bytes_since_yield = 0;
                waiting.give_way().await;
            }
        }
    }

    fn queue_timed(&self, client: &mut Client, index: usize, due: Duration) {
        let mut stamp = [0; STAMP_PREFIX.len() + 16];
        write!(&mut stamp[..], "{STAMP_PREFIX}{:016x}", due.as_nanos() as u64).expect("it fits");
        self.script.encoder.encode(index, Subject::parse(&stamp).ok(), client.outbox());
    }

    fn due_time(&self, message: usize) -> Option<Duration> {
        self.pace.map(|pace| Duration::from_secs_f64(pace.first + message as f64 * pace.interval))
    }

    /// How many messages are due, once `sent` have gone.
    fn due_after(&self, sent: usize) -> usize {
        self.pace.map_or(usize::MAX, |Pace { first, interval }| {
            let intervals = (self.totals.clock().as_secs_f64() - first) / interval;
            ((intervals + 1.0) as usize).saturating_sub(sent)
        })
    }

    async fn wait_until_due(&self, message: usize) {
        const TIMER_SLACK: Duration = Duration::from_millis(2);
        let Some(due) = self.due_time(message) else { return };
        while let Some(wait) = due.checked_sub(self.totals.clock()) {
            match wait.checked_sub(TIMER_SLACK) {
                Some(sleep) => tokio::time::sleep(sleep).await,
                None => self.waiting.give_way().await,
            }
        }
    }
}
