//! `/subsz`: counts of subscriptions, and on request a page of those that clients hold.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use midge_proto::Subject;
use serde::{Deserialize, Serialize};

use super::format::text;
use super::page::Page;
use super::{BadOption, Observer, Stamp};
use crate::broker::{Account, SubscriptionView};

/// The fields are named as in a system request. Empty, false and zero ask for the default.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct SubszOptions {
    /// Whether to list the subscriptions.
    pub subscriptions: bool,
    pub offset: i64,
    pub limit: i64,
    pub account: String,
    /// Keeps the subscriptions that a message on this subject would reach.
    pub test: String,
}

#[derive(Serialize)]
struct Subsz<'a> {
    #[serde(flatten)]
    stamp: Stamp<'a>,
    num_subscriptions: usize,
    num_inserts: usize,
    num_removes: usize,
    num_matches: u64,
    #[serde(flatten)]
    cache: NoCache,
    total: usize,
    #[serde(flatten)]
    page: Page,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list: Vec<SubscriptionRow<'static>>,
}

/// The fields that describe nats-server's cache of matches. midge has none, but dashboards expect them.
#[derive(Default, Serialize)]
struct NoCache {
    num_cache: u8,
    cache_hit_rate: u8,
    max_fanout: u8,
    avg_fanout: u8,
}

#[derive(Serialize)]
pub(super) struct SubscriptionRow<'a> {
    account: Cow<'a, str>,
    subject: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    qgroup: Option<Cow<'a, str>>,
    sid: Cow<'a, str>,
    msgs: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<u64>,
    cid: u64,
}

impl<'a> SubscriptionRow<'a> {
    pub(super) fn new(view: SubscriptionView<'a>) -> Self {
        Self {
            account: text(view.account.into_bytes()),
            subject: text(view.filter.into_bytes()),
            qgroup: view.queue.map(|queue| text(queue.into_bytes())),
            sid: text(view.sid.into_bytes()),
            msgs: view.delivered,
            max: view.max,
            cid: view.client,
        }
    }

    fn into_owned(self) -> SubscriptionRow<'static> {
        let Self { account, subject, qgroup, sid, msgs, max, cid } = self;
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        let [account, subject, sid] = [account, subject, sid].map(own);
        SubscriptionRow { account, subject, qgroup: qgroup.map(own), sid, msgs, max, cid }
    }
}

/// Counts the subscriptions that it is shown, and keeps those on one page.
struct Collector {
    wanted: Range<usize>,
    total: usize,
    rows: Vec<SubscriptionRow<'static>>,
}

impl Collector {
    fn add(&mut self, subscription: SubscriptionView<'_>) {
        if self.wanted.contains(&self.total) {
            self.rows.push(SubscriptionRow::new(subscription).into_owned());
        }
        self.total += 1;
    }
}

impl Observer {
    pub(crate) fn subsz(&self, options: SubszOptions) -> Result<impl Serialize, BadOption> {
        let name = Some(options.account.as_str()).filter(|name| !name.is_empty());
        let account = name.map(|name| self.live_account(name)).transpose()?;
        let (page, test) = (Page::new(options.offset, options.limit), test_subject(&options.test)?);
        let mut list = Collector { wanted: page.range(usize::MAX), total: 0, rows: Vec::new() };
        match (options.subscriptions, test) {
            (false, _) => {}
            (true, None) => self.collect_all(name, &mut list),
            (true, Some(subject)) => self.collect_matching(account.as_deref(), subject, &mut list),
        }
        let inspector = self.context.broker.inspect();
        let num_subscriptions =
            account.as_ref().map_or_else(|| inspector.subscriptions(), |it| it.subscriptions());
        let num_removes = account
            .map_or_else(|| inspector.subscriptions_removed(), |it| it.subscriptions_removed());
        let received = match name {
            Some(name) => self.context.registry.totals_of(name).received,
            None => self.context.registry.totals().received,
        };
        Ok(Subsz {
            stamp: self.stamp(),
            num_subscriptions,
            num_inserts: num_subscriptions + num_removes,
            num_removes,
            num_matches: received.msgs,
            cache: NoCache::default(),
            total: list.total,
            page,
            subscriptions_list: list.rows,
        })
    }

    /// Visits only the clients whose subscriptions reach into the page.
    fn collect_all(&self, account: Option<&str>, list: &mut Collector) {
        let (broker, mut clients) = (&self.context.broker, self.context.registry.open());
        if account.is_some() {
            clients.retain(|client| client.profile.lock().account.as_deref() == account);
        }
        for client in &clients {
            let end = list.total + client.subscriptions.load(Relaxed);
            if end > list.wanted.start && list.total < list.wanted.end {
                _ = broker.inspect().visit_subscriptions(client, |subscription| {
                    list.add(subscription);
                    if list.total < list.wanted.end { Ok(()) } else { Err(()) }
                });
            }
            list.total = list.total.max(end);
        }
    }

    fn collect_matching(
        &self,
        only: Option<&Account>,
        subject: Subject<&[u8]>,
        list: &mut Collector,
    ) {
        let broker = &self.context.broker;
        let accounts = self.account_names().into_iter().filter_map(|name| broker.account(&name));
        for account in accounts.filter(|it| only.is_none_or(|only| only.name() == it.name())) {
            broker
                .inspect()
                .visit_matching(&account, subject, |subscription| list.add(subscription));
        }
    }
}

fn test_subject(text: &str) -> Result<Option<Subject<&[u8]>>, BadOption> {
    match Subject::parse(text) {
        _ if text.is_empty() => Ok(None),
        Ok(subject) if subject.is_literal() => Ok(Some(subject)),
        _ => Err(BadOption::new("test", text, "expected a subject without wildcards")),
    }
}
