//! Three nodes as their clients see them, in both dialects.

use std::collections::BTreeSet;

use async_nats::{Client, HeaderMap, RequestErrorKind, Subscriber};
use futures::StreamExt;
use futures::stream::select_all;
use midge_server::Node;
use tokio::time::timeout;

use super::{await_size, client, has_responders, member, sync_nodes, trio};
use crate::fixture::{PATIENCE, Wire, eventually};

const DIALECTS: [&str; 2] = ["dialect: auto", "dialect: gnatsd"];

async fn connect(node: &Node) -> Client {
    async_nats::connect(node.addresses().client.to_string()).await.unwrap()
}

/// Returns once `node` has acted on all that `client` sent, and `publisher` knows its interest.
async fn announce(client: &Client, node: &Node, publisher: &Node) {
    let unanswered = client.request("nobody", "".into()).await.unwrap_err();
    assert_eq!(unanswered.kind(), RequestErrorKind::NoResponders);
    sync_nodes(publisher, node);
}

async fn next(subscriber: &mut Subscriber) -> async_nats::Message {
    timeout(PATIENCE, subscriber.next()).await.unwrap().unwrap()
}

#[tokio::test]
async fn every_subscriber_gets_each_message_once_and_in_order() {
    for dialect in DIALECTS {
        let nodes = trio(dialect);
        let mut subscribers = Vec::new();
        for node in &nodes {
            let client = connect(node).await;
            for filter in ["news.eu", "news.*"] {
                subscribers.push(client.subscribe(filter).await.unwrap());
            }
            announce(&client, node, &nodes[1]).await;
        }
        let publisher = connect(&nodes[1]).await;
        for number in 0..500 {
            publisher.publish("news.eu", number.to_string().into()).await.unwrap();
        }
        for subscriber in &mut subscribers {
            for number in 0..500 {
                assert_eq!(next(subscriber).await.payload, number.to_string(), "{dialect}");
            }
        }
    }
}

#[tokio::test]
async fn a_queue_group_shares_work_evenly_by_member_and_not_by_node() {
    for dialect in DIALECTS {
        let (nodes, mut members) = (trio(dialect), Vec::new());
        for (index, node) in [0, 1, 1, 1, 1, 2].map(|node| &nodes[node]).into_iter().enumerate() {
            let client = connect(node).await;
            let jobs = client.queue_subscribe("jobs", "workers".into()).await.unwrap();
            members.push(jobs.map(move |job| (index, job.payload)));
            announce(&client, node, &nodes[0]).await;
        }
        let publisher = connect(&nodes[0]).await;
        for number in 0..1800 {
            publisher.publish("jobs", number.to_string().into()).await.unwrap();
        }
        let done: Vec<_> =
            timeout(PATIENCE, select_all(members).take(1800).collect()).await.unwrap();
        assert_eq!(done.iter().map(|(_, job)| job).collect::<BTreeSet<_>>().len(), 1800);
        // 300 each, with a standard deviation of 16.
        let shares =
            [0, 1, 2, 3, 4, 5].map(|member| done.iter().filter(|(by, _)| *by == member).count());
        assert!(shares.iter().all(|share| (180..420).contains(share)), "{dialect}: {shares:?}");
    }
}

#[tokio::test]
async fn a_request_is_answered_across_a_route_with_headers_where_the_dialect_has_them() {
    for (dialect, has_headers) in DIALECTS.into_iter().zip([true, false]) {
        let [_seed, near, far] = trio(dialect);
        let (asker, service) = (connect(&near).await, connect(&far).await);
        let mut requests = service.subscribe("time").await.unwrap();
        announce(&service, &far, &near).await;

        let mut headers = HeaderMap::new();
        headers.insert("Zone", "UTC");
        let (answer, ()) =
            tokio::join!(asker.request_with_headers("time", headers, "?".into()), async {
                let request = next(&mut requests).await;
                assert_eq!(request.headers.is_some(), has_headers);
                service.publish(request.reply.unwrap(), "noon".into()).await.unwrap();
            });
        assert_eq!(answer.unwrap().payload, "noon");
    }
}

#[test]
fn a_flushed_subscription_is_known_on_every_node() {
    for dialect in DIALECTS {
        let [_seed, near, far] = trio(dialect);
        sync_nodes(&near, &far);
        let (mut subscriber, mut publisher) = (Wire::connect(&far), Wire::connect(&near));
        for n in 0..200 {
            subscriber.exchange(format!("SUB s.{n} {n}\r\n"));
            publisher.publish(&format!("s.{n}"), "");
            assert_eq!(subscriber.receive(), Some(format!("MSG s.{n} {n} 0|")));
        }
    }
}

#[test]
fn the_first_message_on_a_new_node_reaches_members_that_it_was_not_configured_with() {
    let nodes = trio("");
    let mut subscribers = nodes.each_ref().map(|node| Wire::subscribe(node, "news 1"));
    let newcomer = member(&[&nodes[0]], "");
    Wire::connect(&newcomer).exchange("PUB news 2\r\nhi\r\n");
    for subscriber in &mut subscribers {
        assert_eq!(subscriber.receive().unwrap(), "MSG news 1 2|hi");
    }
}

#[test]
fn jobs_for_a_member_at_its_limit_reach_another_and_plain_subscribers_get_no_second_copy() {
    for dialect in DIALECTS {
        let [origin, brief, lasting] = trio(dialect);
        let mut leaver = Wire::connect(&brief);
        leaver.exchange("SUB jobs q 1\r\nUNSUB 1 1\r\n");
        let (mut stayer, mut audit) =
            (Wire::subscribe(&lasting, "jobs q 1"), Wire::subscribe(&lasting, "jobs 1"));
        let hops = [(&origin, &brief), (&brief, &lasting), (&origin, &lasting)];
        hops.iter().for_each(|(from, to)| sync_nodes(from, to));

        Wire::connect(&origin).exchange("PUB jobs 0\r\n\r\n".repeat(500));
        hops.iter().for_each(|(from, to)| sync_nodes(from, to));
        assert_eq!(
            [leaver.flush().len(), stayer.flush().len(), audit.flush().len()],
            [1, 499, 500],
            "{dialect}"
        );
    }
}

#[test]
fn the_cluster_outlives_its_seed_and_any_member_admits_newcomers() {
    let [seed, second, third] = trio("");
    let _doomed = Wire::subscribe(&seed, "only.there 1");
    sync_nodes(&second, &seed);
    assert!(has_responders(second.addresses().client, "only.there"));

    seed.kill();
    await_size(second.addresses().client, 2);
    assert!(!has_responders(second.addresses().client, "only.there"));
    let newcomer = member(&[&third], "");
    sync_nodes(&newcomer, &second);
}

#[test]
fn a_lame_duck_is_unlisted_everywhere_and_still_routes() {
    let [staying, _other, leaving] = trio("");
    let mut watcher = client(staying.addresses().client);
    let mut lingering = Wire::subscribe(&leaving, "news 1");
    sync_nodes(&staying, &leaving);
    leaving.lame_duck();
    let url = leaving.addresses().client.to_string();
    for wire in [&mut watcher, &mut lingering] {
        eventually("the node is unlisted", || {
            wire.flush();
            wire.infos
                .last()
                .filter(|info| info.connect_urls.len() == 2 && !info.connect_urls.contains(&url))
                .map(drop)
        });
    }
    watcher.publish("news", "hi");
    assert_eq!(lingering.receive().unwrap(), "MSG news 1 2|hi");
}
