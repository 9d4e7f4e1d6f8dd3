//! Three nodes in one process: discovery, fan-out, a queue group, and a node's death.
//!
//! Run it with `cargo run --release --example cluster`.

use std::error::Error;
use std::time::Duration;

use async_nats::{Client, RequestErrorKind, Subscriber};
use futures::StreamExt;
use futures::stream::select_all;
use midge_server::Node;
use midge_server::config::{Address, Cluster, Options};
use tokio::time::{sleep, timeout};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const JOBS: usize = 600;

/// A node, and one client of it.
struct Member {
    name: &'static str,
    node: Node,
    client: Client,
}

#[tokio::main]
async fn main() -> Result {
    timeout(Duration::from_secs(30), demonstrate()).await?
}

async fn demonstrate() -> Result {
    println!("Discovery: B and C are told only of A");
    let a = Member::start("A", None).await?;
    let (b, c) = (Member::start("B", Some(&a)).await?, Member::start("C", Some(&a)).await?);
    for member in [&a, &b, &c] {
        member.report_cluster_of(3).await;
    }

    println!("\nFan-out: a subscriber on each node, and one message published on B");
    let mut readers = Vec::new();
    for member in [&a, &b, &c] {
        readers.push((member.name, member.client.subscribe("news.>").await?));
        member.sync(&b).await?;
    }
    b.client.publish("news.today", "hello".into()).await?;
    for (name, reader) in &mut readers {
        let message = reader.next().await.ok_or("the subscription ended")?;
        println!("  {name} got {:?} on {}", str::from_utf8(&message.payload)?, message.subject);
    }

    println!("\nQueue group: one worker on A, one on B, two on C, and {JOBS} jobs published on B");
    let mut workers = Vec::new();
    for member in [&a, &b, &c, &c] {
        workers.push((member.name, member.client.queue_subscribe("jobs", "workers".into()).await?));
        member.sync(&b).await?;
    }
    share_jobs(&b, &mut workers).await?;

    println!("\nDeath: A, the seed, is killed, and {JOBS} more jobs are published on B");
    a.node.kill();
    for member in [&b, &c] {
        member.report_cluster_of(2).await;
    }
    share_jobs(&b, &mut workers[1..]).await
}

async fn share_jobs(publisher: &Member, workers: &mut [(&str, Subscriber)]) -> Result {
    for job in 0..JOBS {
        publisher.client.publish("jobs", job.to_string().into()).await?;
    }
    let inboxes =
        workers.iter_mut().enumerate().map(|(worker, (_, jobs))| jobs.map(move |_| worker));
    let done: Vec<usize> = select_all(inboxes).take(JOBS).collect().await;
    for (worker, (name, _)) in workers.iter().enumerate() {
        println!("  a worker on {name} did {}", done.iter().filter(|&&by| by == worker).count());
    }
    Ok(())
}

impl Member {
    async fn start(name: &'static str, seed: Option<&Self>) -> Result<Self> {
        let seed = seed.and_then(|seed| seed.node.addresses().cluster);
        let route = seed.map(|seed| Address::new(seed.ip().to_string(), seed.port()).into());
        let node = midge_server::start(Options {
            port: 0,
            server_name: Some(name.into()),
            cluster: Some(Cluster { routes: route.into_iter().collect(), ..Cluster::default() }),
            ..Options::default()
        })?;
        // This client is to die with its node. A real one would move to another.
        let options = async_nats::ConnectOptions::new().ignore_discovered_servers();
        let client = options.connect(node.addresses().client.to_string()).await?;
        Ok(Self { name, node, client })
    }

    /// Waits until the node tells clients of `size` nodes, and prints them.
    async fn report_cluster_of(&self, size: usize) {
        loop {
            let newcomer = async_nats::connect(self.node.addresses().client.to_string()).await;
            let urls = newcomer.map(|client| client.server_info().connect_urls).unwrap_or_default();
            if urls.len() == size {
                return println!("  {} offers its clients {}", self.name, urls.join(", "));
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Waits until `publisher` knows this client's subscriptions. async-nats flushes without a
    /// PING, so this relies on order instead: once the newest is known, so are all before it.
    async fn sync(&self, publisher: &Self) -> Result {
        let probe = self.client.new_inbox();
        let mut probes = self.client.subscribe(probe.clone()).await?;
        loop {
            tokio::select! {
                Some(_) = probes.next() => return Ok(()),
                Err(error) = publisher.client.request(probe.clone(), "".into()) => {
                    if error.kind() != RequestErrorKind::NoResponders {
                        return Err(error.into());
                    }
                }
            }
        }
    }
}
