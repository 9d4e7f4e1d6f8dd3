//! How one round of each stream load is set up, measured and checked.

use std::time::Duration;

use anyhow::{Context, Result};
use midge_cli::load::{Endpoint, Limit};
use serde_json::{Value, json};

use super::api::{Api, Backlog, number_at};
use super::messages::{GROUPS, Messages};
use super::publishers::{PIPELINE, Publishers, fill};
use super::readers::{Puller, get_by_subject, pull_all};
use super::requester::Requester;
use crate::compare::deployment::Deployment;
use crate::compare::figure::Sample;
use crate::compare::load::{Consumption, Publishing, StreamWork};
use crate::compare::meter::Meter;
use crate::compare::settings::Settings;
use crate::compare::shapes::SIZE;

const SUBJECTS: u64 = 1000;

/// A stream to be consumed has this many messages for each second of `--seconds`.
const STORED_PER_SECOND: f64 = 500_000.0;

/// Long enough for new streams to have finished their elections.
const SETTLING_TIME: Duration = Duration::from_secs(5);

/// Every stream has a replica on each node of the deployment.
pub(in crate::compare) async fn measure(
    work: StreamWork,
    deployment: &mut Deployment,
    settings: Settings,
) -> Result<Sample> {
    let nodes = &deployment.placement.senders;
    if nodes.len() > 1 {
        Api::await_cluster(&nodes[0], nodes.len()).await?;
    }
    let (endpoint, api) = (nodes[0].clone(), Api::open(&nodes[0]).await?);
    let mut round = Round { deployment, settings, endpoint, api };
    match work {
        StreamWork::Publish(Publishing { publishers, window, streams, size, in_memory }) => {
            let messages = Messages::for_streams(streams, SUBJECTS, size);
            round
                .create(&messages, json!({"storage": if in_memory { "memory" } else { "file" }}))
                .await?;
            round.publish(&messages, publishers, window, u64::MAX).await
        }
        StreamWork::Put { keys } => {
            let messages = Messages::for_bucket(keys, SIZE);
            round.create(&messages, bucket_config()).await?;
            round.publish(&messages, 1, PIPELINE, keys).await
        }
        StreamWork::Get { keys } => round.get(keys).await,
        StreamWork::Consume(consumption) => round.consume(consumption).await,
        StreamWork::Restart { subjects } => round.restart(subjects).await,
        StreamWork::Create { streams } => round.create_many(streams).await,
        StreamWork::Idle { streams } => {
            round.create_many(streams).await?;
            tokio::time::sleep(SETTLING_TIME).await;
            let meter = Meter::start(round.deployment);
            tokio::time::sleep(settings.idle_time()).await;
            Ok(meter.finish(round.deployment, 0))
        }
    }
}

/// What the official clients ask for when they create a bucket without history.
fn bucket_config() -> Value {
    json!({
        "max_msgs_per_subject": 1,
        "discard": "new",
        "allow_direct": true,
        "allow_rollup_hdrs": true,
        "deny_delete": true,
    })
}

struct Round<'a> {
    deployment: &'a mut Deployment,
    settings: Settings,
    /// The node that all clients use.
    endpoint: Endpoint,
    api: Api,
}

impl Round<'_> {
    /// Creates the streams, and moves the clients to the first stream's leader. Otherwise an
    /// election would decide whether a round has one hop more.
    async fn create(&mut self, messages: &Messages, mut config: Value) -> Result<()> {
        config["num_replicas"] = json!(self.deployment.placement.senders.len());
        self.api.create_streams(messages, &config).await?;
        if self.deployment.placement.senders.len() > 1 {
            let info = self.api.stream_info(&messages.stream_name(0)).await?;
            let leader = info["cluster"]["leader"].as_str();
            let leader = leader.and_then(|name| self.deployment.endpoint_of(name));
            self.endpoint = leader.context("the stream has no leader")?.clone();
        }
        Ok(())
    }

    async fn create_filled(
        &mut self,
        messages: &Messages,
        config: Value,
        count: u64,
    ) -> Result<()> {
        self.create(messages, config).await?;
        fill(&self.endpoint, &mut self.api, messages, count).await
    }

    async fn create_many(&mut self, streams: u64) -> Result<Sample> {
        let (messages, meter) =
            (Messages::for_streams(streams, streams, SIZE), Meter::start(self.deployment));
        self.create(&messages, json!({})).await?;
        let sample = meter.finish(self.deployment, streams);
        // The streams count only if they store messages.
        fill(&self.endpoint, &mut self.api, &messages, streams).await?;
        Ok(sample)
    }

    async fn publish(
        &mut self,
        messages: &Messages,
        connections: usize,
        window: u64,
        kept: u64,
    ) -> Result<Sample> {
        let mut publishers =
            Publishers::open(&self.endpoint, messages, connections, window).await?;
        publishers.run(Limit::Time(self.settings.warm_up())).await?;
        let meter = Meter::start(self.deployment);
        let count = publishers.run(Limit::Time(self.settings.time)).await?;
        let sample = meter.finish(self.deployment, count);
        publishers.check_stored(&mut self.api, kept).await?;
        Ok(sample)
    }

    async fn get(&mut self, keys: u64) -> Result<Sample> {
        let messages = Messages::for_bucket(keys, SIZE);
        self.create_filled(&messages, bucket_config(), keys).await?;
        let mut connection = Requester::open(&self.endpoint).await?;
        get_by_subject(&mut connection, &messages, Limit::Time(self.settings.warm_up())).await?;
        let meter = Meter::start(self.deployment);
        let count =
            get_by_subject(&mut connection, &messages, Limit::Time(self.settings.time)).await?;
        Ok(meter.finish(self.deployment, count))
    }

    /// The time runs until the consumers report that nothing is left, not until the last delivery.
    async fn consume(&mut self, consumption: Consumption) -> Result<Sample> {
        let (consumers, pullers_each, batch) = match consumption {
            Consumption::Replay | Consumption::PullAndAck => (1, 1, 1000),
            Consumption::Filtered => (GROUPS, 1, 250),
            Consumption::WorkQueue { workers } => (1, workers, 250),
        };
        let is_work_queue = matches!(consumption, Consumption::WorkQueue { .. });
        let acknowledges = consumption != Consumption::Replay;

        let messages = Messages::for_streams(1, SUBJECTS, SIZE);
        let count = (self.settings.time.as_secs_f64() * STORED_PER_SECOND) as u64;
        let retention = if is_work_queue { "workqueue" } else { "limits" };
        self.create_filled(&messages, json!({"retention": retention}), count).await?;

        let (stream, mut pullers) = (messages.stream_name(0), Vec::new());
        let names: Vec<_> = (0..consumers).map(|group| format!("c{group}")).collect();
        for (group, name) in names.iter().enumerate() {
            let mut config = match acknowledges {
                true => json!({"ack_policy": "explicit", "max_ack_pending": 10_000}),
                false => json!({"ack_policy": "none"}),
            };
            if consumption == Consumption::Filtered {
                config["filter_subject"] = json!(messages.filter(0, &format!("{group}.*")));
            }
            self.api.create_consumer(&stream, name, config).await?;
            for _ in 0..pullers_each {
                pullers
                    .push(Puller::open(&self.endpoint, &stream, name, batch, acknowledges).await?);
            }
        }

        let meter = Meter::start(self.deployment);
        pull_all(&mut pullers, &messages, count).await?;
        for name in &names {
            let nothing = Backlog { undelivered: 0, unacknowledged: 0 };
            let is_settled = async |api: &mut Api| Ok(api.backlog(&stream, name).await? == nothing);
            self.api.wait_until("every message is settled", is_settled).await?;
        }
        if is_work_queue {
            let is_empty = async |api: &mut Api| {
                Ok(number_at(&api.stream_info(&stream).await?, "/state/messages")? == 0)
            };
            self.api.wait_until("the work queue is empty", is_empty).await?;
        }
        Ok(meter.finish(self.deployment, count))
    }

    /// The time runs from the start of the process until it has served a get.
    async fn restart(&mut self, subjects: u64) -> Result<Sample> {
        let messages = Messages::for_streams(1, subjects, SIZE);
        self.create_filled(&messages, json!({"allow_direct": true}), subjects).await?;
        self.deployment.kill();

        let meter = Meter::start(self.deployment);
        self.deployment.start_again(self.settings.cores).await?;
        let mut connection = Requester::open(&self.endpoint).await?;
        get_by_subject(&mut connection, &messages, Limit::Messages(1)).await?;
        let sample = meter.finish(self.deployment, 1);

        let mut api = Api::open(&self.endpoint).await?;
        api.check_message_count(&messages.stream_name(0), subjects).await?;
        get_by_subject(&mut connection, &messages, Limit::Messages(PIPELINE)).await?;
        Ok(sample)
    }
}
