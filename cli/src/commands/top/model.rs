//! What `top` shows, as text: the latest sample, and rates since the one before.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use clap::ValueEnum;
use midge_proto::Printable;
use tokio::time::Instant;

use crate::monitoring::{Connection, Varz};
use crate::units::{bytes, grouped};

/// How many samples the chart keeps, which is more than a terminal has columns.
const HISTORY: usize = 1024;

/// A long client name must not push the figures off the screen.
const LONGEST_NAME: usize = 24;

pub(super) const HEADINGS: [&str; 13] = [
    "CID",
    "NAME",
    "SUBS",
    "PENDING",
    "TO/s",
    "FROM/s",
    "MSGS_TO",
    "MSGS_FROM",
    "BYTES_TO",
    "BYTES_FROM",
    "RTT",
    "UPTIME",
    "CLIENT",
];

/// The names are those of the server's `sort` option.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Sort {
    #[default]
    Cid,
    Subs,
    Pending,
    MsgsTo,
    MsgsFrom,
    BytesTo,
    BytesFrom,
}

impl Sort {
    pub(super) fn name(self) -> String {
        self.to_possible_value().expect("no variant is skipped").get_name().to_owned()
    }

    fn key(self, connection: &Connection) -> (Reverse<u64>, u64) {
        let figure = match self {
            Self::Cid => 0,
            Self::Subs => connection.subscriptions,
            Self::Pending => connection.pending_bytes,
            Self::MsgsTo => connection.out_msgs,
            Self::MsgsFrom => connection.in_msgs,
            Self::BytesTo => connection.out_bytes,
            Self::BytesFrom => connection.in_bytes,
        };
        (Reverse(figure), connection.cid)
    }
}

pub(super) struct Sample {
    pub(super) taken: Instant,
    pub(super) varz: Varz,
    pub(super) connections: Vec<Connection>,
}

pub(super) struct Model {
    latest: Sample,
    /// Absent at first and after a restart of the node, when no rate is known.
    previous: Option<Sample>,
    pub(super) sort: Sort,
    /// Messages per second in and out, newest first.
    pub(super) history: VecDeque<[u64; 2]>,
    /// Why the figures are out of date.
    pub(super) failure: Option<anyhow::Error>,
}

impl Model {
    pub(super) fn new(latest: Sample, sort: Sort) -> Self {
        Self { latest, previous: None, sort, history: VecDeque::new(), failure: None }
    }

    pub(super) fn update(&mut self, sample: anyhow::Result<Sample>) {
        let previous = match sample {
            Ok(sample) => std::mem::replace(&mut self.latest, sample),
            Err(error) => return self.failure = Some(error),
        };
        self.failure = None;
        self.previous =
            Some(previous).filter(|old| old.varz.server_id == self.latest.varz.server_id);
        let rates = [self.node_rate(|varz| varz.in_msgs), self.node_rate(|varz| varz.out_msgs)];
        self.history.push_front(rates.map(Option::unwrap_or_default));
        self.history.truncate(HISTORY);
    }

    pub(super) fn sort_by_next(&mut self) {
        let mut rest = Sort::value_variants().iter().skip_while(|&&sort| sort != self.sort);
        self.sort = rest.nth(1).copied().unwrap_or_default();
    }

    fn rate(&self, before: u64, now: u64) -> Option<u64> {
        let elapsed = self.latest.taken - self.previous.as_ref()?.taken;
        Some((now.saturating_sub(before) as f64 / elapsed.as_secs_f64()).round() as u64)
    }

    fn node_rate(&self, counter: fn(&Varz) -> u64) -> Option<u64> {
        self.rate(counter(&self.previous.as_ref()?.varz), counter(&self.latest.varz))
    }

    /// The node, its load, and its traffic in and out.
    pub(super) fn summary(&self) -> [String; 4] {
        let varz = &self.latest.varz;
        let traffic = |label, messages: fn(&Varz) -> u64, size: fn(&Varz) -> u64| {
            let message_rate = or_dash(self.node_rate(messages), grouped);
            let byte_rate = or_dash(self.node_rate(size), bytes);
            let (total, size) = (grouped(messages(varz)), bytes(size(varz)));
            format!(
                "{label:<3} {message_rate:>10} msgs/s {byte_rate:>11}/s   total {total} msgs, {size}"
            )
        };
        let node = format!("{}  {}  up {}", varz.name(), varz.version(), varz.uptime);
        let [connections, subscriptions, peers, slow] =
            [varz.connections, varz.subscriptions, varz.remotes, varz.slow_consumers].map(grouped);
        [
            Printable::line(&node).to_string(),
            format!(
                "CPU {:.0}%  Mem {}  Conns {connections}  Subs {subscriptions}  Peers {peers}  \
                 Slow consumers {slow}",
                varz.cpu,
                bytes(varz.mem)
            ),
            traffic("In", |varz| varz.in_msgs, |varz| varz.in_bytes),
            traffic("Out", |varz| varz.out_msgs, |varz| varz.out_bytes),
        ]
    }

    /// The headings, then a row for each connection.
    pub(super) fn rows(&self) -> Vec<[String; HEADINGS.len()]> {
        let previous = self.previous.iter().flat_map(|sample| &sample.connections);
        let previous: HashMap<_, _> = previous.map(|old| (old.cid, old)).collect();
        let mut connections: Vec<_> = self.latest.connections.iter().collect();
        connections.sort_by_key(|connection| self.sort.key(connection));
        let row = |connection: &Connection| {
            let rate = |counter: fn(&Connection) -> u64| {
                let old = previous.get(&connection.cid);
                or_dash(old.and_then(|old| self.rate(counter(old), counter(connection))), grouped)
            };
            let Connection { name, ip, port, lang, rtt, uptime, .. } = connection;
            let inert = |text: &str| Printable::line(text).to_string();
            [
                connection.cid.to_string(),
                inert(name).chars().take(LONGEST_NAME).collect(),
                grouped(connection.subscriptions),
                bytes(connection.pending_bytes),
                rate(|connection| connection.out_msgs),
                rate(|connection| connection.in_msgs),
                grouped(connection.out_msgs),
                grouped(connection.in_msgs),
                bytes(connection.out_bytes),
                bytes(connection.in_bytes),
                inert(rtt),
                inert(uptime),
                inert(&format!("{ip}:{port} {lang:.LONGEST_NAME$}")),
            ]
        };
        [HEADINGS.map(String::from)].into_iter().chain(connections.into_iter().map(row)).collect()
    }
}

fn or_dash(figure: Option<u64>, format: fn(u64) -> String) -> String {
    figure.map_or_else(|| "-".to_owned(), format)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{from_value, json};

    use super::*;

    fn sample(taken: Instant, id: &str, messages: u64) -> Sample {
        let varz = from_value(json!({"server_id": id, "in_msgs": messages})).unwrap();
        let connection =
            Connection { in_msgs: messages, name: "\x1b[2J".into(), ..Default::default() };
        Sample { taken, varz, connections: vec![connection] }
    }

    #[test]
    fn rates_are_per_second_and_unknown_after_a_restart() {
        let start = Instant::now();
        let mut model = Model::new(sample(start, "first", 1000), Sort::Cid);
        model.update(Ok(sample(start + Duration::from_secs(2), "first", 6000)));
        assert!(model.summary()[2].contains(" 2,500 msgs/s"));
        assert_eq!(model.rows()[1][..6], ["0", r"\x1b[2J", "0", "0 B", "0", "2,500"]);

        model.update(Ok(sample(start + Duration::from_secs(3), "second", 9000)));
        assert!(model.summary()[2].contains(" - msgs/s"));
    }
}
