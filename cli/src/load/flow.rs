//! Publish-and-subscribe loads, described as data.

use midge_proto::{Filter, HeadersBuf, Subject, Word};

/// One subscription of a subscriber.
#[derive(Debug, Clone)]
pub struct Subscription {
    /// What it matches.
    pub filter: Filter,
    /// The queue group that it joins.
    pub queue: Option<Word>,
}

/// Publishers, and the subscribers that hear them.
#[derive(Debug, Clone)]
pub struct Flow {
    /// How many connections publish.
    pub publishers: usize,
    /// The subjects that each publisher uses in turn. Not empty.
    pub subjects: Vec<Subject>,
    /// The payload sizes that each publisher uses in turn. Not empty.
    pub sizes: Vec<usize>,
    /// The headers of every message.
    pub headers: Option<HeadersBuf>,
    /// After this many messages, a publisher subscribes to a new inbox and leaves it again.
    pub churn_every: Option<usize>,
    /// For each subscribing connection, its subscriptions.
    pub subscribers: Vec<Vec<Subscription>>,
    /// How many deliveries each message must cause.
    pub copies: u32,
}

impl Flow {
    /// One publisher on `subject`, and nobody listening yet.
    pub fn new(subject: Subject, size: usize) -> Self {
        Self {
            publishers: 1,
            subjects: vec![subject],
            sizes: vec![size],
            headers: None,
            churn_every: None,
            subscribers: Vec::new(),
            copies: 0,
        }
    }

    /// Adds `count` subscribers that each get every message through `filter`.
    pub fn fan_out(self, filter: &Filter, count: u32) -> Self {
        self.heard_by(Subscription { filter: filter.clone(), queue: None }, count, count)
    }

    /// Adds a queue group whose `members` share the messages.
    pub fn queue_group(self, filter: &Filter, name: Word, members: u32) -> Self {
        let subscription = Subscription { filter: filter.clone(), queue: Some(name) };
        self.heard_by(subscription, members, members.min(1))
    }

    fn heard_by(mut self, subscription: Subscription, subscribers: u32, copies: u32) -> Self {
        self.subscribers.extend((0..subscribers).map(|_| vec![subscription.clone()]));
        self.copies += copies;
        self
    }

    /// The largest message, headers included.
    pub(super) fn largest_message(&self) -> usize {
        let headers = self.headers.as_ref().map_or(0, |headers| headers.as_bytes().len());
        headers + self.sizes.iter().max().unwrap_or(&0)
    }
}
