//! The JetStream program for async-nats. It runs on a thread of the driver.

use std::sync::mpsc::Sender;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, Stream};
use async_nats::jetstream::{self, AckKind, Context, kv, object_store};
use async_nats::{ConnectOptions, Error};
use futures::TryStreamExt;
use futures::future::try_join_all;
use tokio::io::AsyncReadExt;

use crate::fixture::PATIENCE;

#[tokio::main(flavor = "current_thread")]
pub async fn run(url: String, lines: Sender<String>) {
    let options =
        ConnectOptions::new().connection_timeout(PATIENCE).request_timeout(Some(PATIENCE));
    let mut js = jetstream::new(options.connect(url).await.unwrap());
    js.set_timeout(PATIENCE);
    Program { js, lines }.run().await.unwrap();
}

struct Program {
    js: Context,
    lines: Sender<String>,
}

impl Program {
    fn say(&self, line: String) {
        // If the driver has gone, the test has failed already.
        _ = self.lines.send(line);
    }

    async fn run(&self) -> Result<(), Error> {
        let worker = self.try_consumers(&self.try_streams().await?).await?;
        let bucket = self.try_bucket().await?;
        self.try_objects().await?;

        let mut watch = bucket.watch_with_history("b").await?;
        while let Some(entry) = watch.try_next().await? {
            self.say(format!("watch: b is {}", entry.value.escape_ascii()));
            if entry.value == "3" {
                break;
            }
        }
        let next = next_message(&worker).await?;
        let info = next.info()?;
        let (sequence, delivery) = (info.stream_sequence, info.delivered);
        self.say(format!("worker resumes: sequence {sequence}, delivery {delivery}"));
        Ok(())
    }

    async fn try_streams(&self) -> Result<Stream, Error> {
        let (name, subjects) = ("ORDERS".to_owned(), vec!["orders.>".to_owned()]);
        let config = stream::Config { name, subjects, ..Default::default() };
        let stream = self.js.create_stream(&config).await?;
        let updated =
            self.js.update_stream(stream::Config { max_messages: 1000, ..config }).await?;
        let names: Vec<_> = self.js.stream_names().try_collect().await?;
        self.say(format!(
            "streams: {}, limited to {}",
            names.join(","),
            updated.config.max_messages
        ));
        let missing = self.js.get_stream("NONE").await.err().map(|error| error.kind());
        if let Some(GetStreamErrorKind::JetStream(error)) = missing {
            self.say(format!("missing stream: {}", error.error_code().0));
        }

        let order = |n: u32| {
            let message = PublishMessage::build().payload(n.to_string().into());
            self.js.send_publish(format!("orders.{}", n % 10), message.message_id(n.to_string()))
        };
        let mut acks = Vec::new();
        for n in 1..=100 {
            acks.push(order(n).await?.into_future());
        }
        try_join_all(acks).await?;
        let again = order(7).await?.await?;
        self.say(format!(
            "published again: sequence {}, duplicate {}",
            again.sequence, again.duplicate
        ));
        let stale = PublishMessage::build().expected_last_sequence(99);
        let refusal = self.js.send_publish("orders.1", stale).await?.await.err();
        let cause = refusal.as_ref().and_then(std::error::Error::source);
        if let Some(error) = cause.and_then(|cause| cause.downcast_ref::<jetstream::Error>()) {
            self.say(format!("wrong expectation: {}", error.error_code().0));
        }

        let last = stream.get_last_raw_message_by_subject("orders.3").await?;
        self.say(format!("last on orders.3: {}", last.payload.escape_ascii()));
        self.say(format!("purged: {}", stream.purge().filter("orders.0").await?.purged));
        Ok(stream)
    }

    async fn try_consumers(&self, stream: &Stream) -> Result<PullConsumer, Error> {
        let config = pull::Config { durable_name: Some("worker".into()), ..Default::default() };
        let mut worker = stream.create_consumer(config).await?;
        let mut batch = worker.batch().max_messages(90).expires(PATIENCE).messages().await?;
        while let Some(message) = batch.try_next().await? {
            match message.info()?.stream_sequence {
                5 => message.ack_with(AckKind::Nak(None)).await?,
                _ => message.double_ack().await?,
            }
        }
        let retried = next_message(&worker).await?;
        retried.double_ack().await?;
        let (payload, delivery) = (retried.payload.escape_ascii(), retried.info()?.delivered);
        self.say(format!("redelivered: {payload}, delivery {delivery}"));
        let info = worker.info().await?;
        let (deliveries, open) = (info.delivered.consumer_sequence, info.num_ack_pending);
        self.say(format!("worker: {deliveries} deliveries, {open} open"));

        let config =
            pull::OrderedConfig { filter_subject: "orders.2".into(), ..Default::default() };
        let (mut ordered, mut seen) =
            (stream.create_consumer(config).await?.messages().await?, vec![]);
        while let Some(message) = ordered.try_next().await? {
            seen.push(message.payload.escape_ascii().to_string());
            if message.info()?.pending == 0 {
                break;
            }
        }
        self.say(format!("ordered: {}", seen.join(",")));
        Ok(worker)
    }

    async fn try_bucket(&self) -> Result<kv::Store, Error> {
        let config = kv::Config { bucket: "config".into(), history: 5, ..Default::default() };
        let bucket = self.js.create_key_value(config).await?;
        bucket.put("a", "1".into()).await?;
        let revision = bucket.update("a", "2".into(), 1).await?;
        let value = bucket.get("a").await?.unwrap_or_default();
        self.say(format!("key: revision {revision} is {}", value.escape_ascii()));
        let refusal = bucket.create("a", "3".into()).await.err();
        if refusal.is_some_and(|error| error.kind() == kv::CreateErrorKind::AlreadyExists) {
            self.say("existing key: refused".into());
        }
        bucket.delete("a").await?;
        let history: Vec<_> = bucket.history("a").await?.try_collect().await?;
        self.say(format!("history: {} entries", history.len()));
        bucket.put("b", "1".into()).await?;
        let keys: Vec<_> = bucket.keys().await?.try_collect().await?;
        self.say(format!("keys: {}", keys.join(",")));
        Ok(bucket)
    }

    async fn try_objects(&self) -> Result<(), Error> {
        let config = object_store::Config { bucket: "files".into(), ..Default::default() };
        let store = self.js.create_object_store(config).await?;
        let (content, mut copy) = (Vec::from_iter((0..251).cycle().take(3_000_000)), Vec::new());
        store.put("blob", &mut &content[..]).await?;
        store.get("blob").await?.read_to_end(&mut copy).await?;
        self.say(format!("object: {} bytes, intact {}", copy.len(), copy == content));
        let names: Vec<_> = store.list().await?.map_ok(|info| info.name).try_collect().await?;
        self.say(format!("objects: {}", names.join(",")));
        store.delete("blob").await?;
        let left = self.js.get_stream("OBJ_files").await?.cached_info().state.messages;
        self.say(format!("after deleting it: {left} message"));
        Ok(())
    }
}

async fn next_message(consumer: &PullConsumer) -> Result<jetstream::Message, Error> {
    let mut batch = consumer.batch().max_messages(1).expires(PATIENCE).messages().await?;
    Ok(batch.try_next().await?.ok_or("no message came")?)
}
