//! `--report-subjects`, `--report-subscriptions` and `--graph`: counts in place of messages.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, IsTerminal};

use midge_proto::{Filter, Message, Printable, Word};
use tokio::time::Instant;

use crate::terminal;
use crate::units::{bytes, grouped};

/// Moves a terminal's cursor to the top, and clears what follows.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// The bar of the highest rate so far, in cells.
const BAR_WIDTH: u64 = 50;

/// Messages and bytes by subject or by subscription.
pub(super) struct Report {
    /// The subscriptions to count by. Without any, messages are counted by their subjects.
    subscriptions: Vec<(Word, Filter)>,
    top: usize,
    counts: HashMap<Vec<u8>, (u64, u64)>,
    has_changed: bool,
}

impl Report {
    pub(super) fn new(subscriptions: Vec<(Word, Filter)>, top: usize) -> Self {
        Self { subscriptions, top, counts: HashMap::new(), has_changed: false }
    }

    pub(super) fn add(&mut self, sid: Word<&[u8]>, message: &Message<'_>) {
        let subscription = self.subscriptions.iter().find(|(known, _)| sid == *known);
        let key = subscription.map_or(message.subject.as_bytes(), |(_, filter)| filter.as_bytes());
        let (messages, size) = self.counts.entry(key.to_vec()).or_default();
        *messages += 1;
        *size += message.payload.len() as u64;
        self.has_changed = true;
    }

    /// Prints the busiest rows, if a message has come since they were last printed.
    pub(super) fn print(&mut self) -> anyhow::Result<()> {
        if !std::mem::take(&mut self.has_changed) {
            return Ok(());
        }
        let mut busiest: Vec<_> = self.counts.iter().collect();
        busiest.sort_unstable_by_key(|&(key, counts)| (Reverse(counts), key));
        let kind = if self.subscriptions.is_empty() { "SUBJECT" } else { "SUBSCRIPTION" };
        let mut rows = vec![[kind, "MESSAGES", "BYTES"].map(String::from)];
        rows.extend(busiest.iter().take(self.top).map(|&(key, &(messages, size))| {
            [Printable::line(key).to_string(), grouped(messages), bytes(size)]
        }));
        let clear = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
        terminal::output(format!("{clear}{}\n", terminal::table(&rows)))
    }
}

/// The rate of messages, as a line with a bar for each interval.
pub(super) struct Graph {
    since: Instant,
    messages: u64,
    peak: u64,
}

impl Graph {
    pub(super) fn new() -> Self {
        Self { since: Instant::now(), messages: 0, peak: 1 }
    }

    pub(super) fn add(&mut self) {
        self.messages += 1;
    }

    /// Prints the rate since the previous line.
    pub(super) fn print(&mut self) -> anyhow::Result<()> {
        let elapsed = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        let rate =
            (std::mem::take(&mut self.messages) as f64 / elapsed.as_secs_f64()).round() as u64;
        self.peak = self.peak.max(rate);
        let bar = "█".repeat(rate.saturating_mul(BAR_WIDTH).div_ceil(self.peak) as usize);
        terminal::output(format!("{:>11} msgs/s {bar}\n", grouped(rate)))
    }
}
