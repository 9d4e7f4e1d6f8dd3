//! The pin of a `pinned_client` consumer, which sends all messages to one reader.

use rand::distr::{Alphanumeric, SampleString};

use super::advisory::{Advisory, advise};
use crate::jetstream::consumer::config::ConsumerConfig;
use crate::jetstream::context::Context;
use crate::jetstream::time::Timestamp;

#[derive(Debug)]
pub(super) struct Pin {
    pub id: String,
    /// The priority group that the first pull named. All groups share the pin.
    pub group: String,
    pub since: Timestamp,
    /// When the last pull with the id arrived.
    pub renewed_at: Timestamp,
}

impl Pin {
    pub fn new(cx: &mut Context<'_>, config: &ConsumerConfig, group: &str, now: Timestamp) -> Self {
        let id = Alphanumeric.sample_string(&mut rand::rng(), 22);
        let account = &cx.scope.account;
        advise(cx, &config.name, Advisory::Pinned { account, group, pinned_id: &id });
        Self { id, group: group.into(), since: cx.now, renewed_at: now }
    }

    pub fn expires_at(&self, config: &ConsumerConfig) -> Timestamp {
        self.renewed_at + config.priority_timeout
    }

    pub fn release(self, cx: &mut Context<'_>, config: &ConsumerConfig, reason: &'static str) {
        let account = &cx.scope.account;
        advise(cx, &config.name, Advisory::Unpinned { account, group: &self.group, reason });
    }
}
