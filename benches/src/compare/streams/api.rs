//! The calls of the JetStream API that the loads need.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use midge_cli::load::Endpoint;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::messages::Messages;
use super::requester::{PATIENCE, Requester};

/// What a consumer has left to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Backlog {
    pub(super) undelivered: u64,
    pub(super) unacknowledged: u64,
}

pub(super) struct Api(Requester);

impl Api {
    pub(super) async fn open(endpoint: &Endpoint) -> Result<Self> {
        Ok(Self(Requester::open(endpoint).await?))
    }

    /// Waits until a new cluster can place a stream on all its `nodes`.
    pub(super) async fn await_cluster(endpoint: &Endpoint, nodes: usize) -> Result<()> {
        let started = Instant::now();
        loop {
            let attempt = async {
                // A request may go unanswered during an election, so each has its own connection.
                let mut api = Self::open(endpoint).await?;
                let config = json!({"name": "ready", "num_replicas": nodes});
                api.call("STREAM.CREATE.ready", &config).await?;
                api.call("STREAM.DELETE.ready", &Value::Null).await
            };
            match timeout(Duration::from_secs(2), attempt).await.context("no answer").flatten() {
                Ok(_) => return Ok(()),
                Err(error) if started.elapsed() > Duration::from_secs(20) => {
                    return Err(error.context("the cluster cannot hold a replicated stream"));
                }
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// `operation` is what follows `$JS.API.`. A null body is sent as an empty one.
    pub(super) async fn call(&mut self, operation: &str, body: &Value) -> Result<Value> {
        let (mut body, mut reply) = (Some(body), Value::Null);
        let answered = self.0.pipeline(
            1,
            |request| {
                let body = body.take()?;
                request.subject = format!("$JS.API.{operation}").into_bytes();
                if !body.is_null() {
                    request.payload = body.to_string().into_bytes();
                }
                Some(0)
            },
            |_, message| {
                reply = serde_json::from_slice(message.payload)?;
                Ok(())
            },
        );
        answered.await.with_context(|| format!("{operation} failed"))?;
        ensure!(reply["error"].is_null(), "{operation} failed: {}", reply["error"]);
        Ok(reply)
    }

    /// Creates each stream of `messages`, one after another, with the fields of `config`.
    pub(super) async fn create_streams(
        &mut self,
        messages: &Messages,
        config: &Value,
    ) -> Result<()> {
        for stream in 0..messages.streams {
            let (name, mut config) = (messages.stream_name(stream), config.clone());
            config["name"] = json!(name);
            config["subjects"] = json!([messages.filter(stream, ">")]);
            self.call(&format!("STREAM.CREATE.{name}"), &config).await?;
        }
        Ok(())
    }

    pub(super) async fn stream_info(&mut self, stream: &str) -> Result<Value> {
        self.call(&format!("STREAM.INFO.{stream}"), &Value::Null).await
    }

    pub(super) async fn check_message_count(&mut self, stream: &str, expected: u64) -> Result<()> {
        let held = number_at(&self.stream_info(stream).await?, "/state/messages")?;
        ensure!(held == expected, "{stream} holds {held} messages, not {expected}");
        Ok(())
    }

    /// Creates a durable pull consumer with the fields of `config`.
    pub(super) async fn create_consumer(
        &mut self,
        stream: &str,
        name: &str,
        mut config: Value,
    ) -> Result<()> {
        config["durable_name"] = json!(name);
        let request = json!({"stream_name": stream, "config": config});
        self.call(&format!("CONSUMER.CREATE.{stream}.{name}"), &request).await.map(drop)
    }

    pub(super) async fn backlog(&mut self, stream: &str, consumer: &str) -> Result<Backlog> {
        let info = self.call(&format!("CONSUMER.INFO.{stream}.{consumer}"), &Value::Null).await?;
        Ok(Backlog {
            undelivered: number_at(&info, "/num_pending")?,
            unacknowledged: number_at(&info, "/num_ack_pending")?,
        })
    }

    /// Repeats `is_done` until it holds.
    pub(super) async fn wait_until(
        &mut self,
        what: &str,
        mut is_done: impl AsyncFnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let started = Instant::now();
        while !is_done(self).await? {
            ensure!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }
}

/// The number at a JSON pointer.
pub(super) fn number_at(reply: &Value, pointer: &str) -> Result<u64> {
    reply
        .pointer(pointer)
        .and_then(Value::as_u64)
        .with_context(|| format!("a reply lacks {pointer}"))
}
