//! The entries of an account's table of local interest.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use midge_proto::Word;
use smallvec::SmallVec;

use super::rules::StreamImport;
use crate::broker::endpoint::{Framing, Subscriber};

pub(crate) type Sid = Word<SmallVec<[u8; 16]>>;

pub(crate) enum Sink {
    Own(Subscription),
    /// A subscription that has shadows in other accounts.
    Shared(Arc<Subscription>),
    Shadow(Shadow),
    /// Leads the responses of this account's services back to the accounts that called them.
    Responses,
}

/// An importing account's subscription, entered in the exporter's table. Peers learn of it as
/// ordinary interest in the exporter's account, which is also how nats-server expects it.
pub(crate) struct Shadow {
    pub subscription: Arc<Subscription>,
    pub import: Arc<StreamImport>,
}

/// The fields are atomic because a shadow is used under another account's lock.
pub(crate) struct Subscription {
    pub subscriber: Arc<Subscriber>,
    /// A copy of the subscriber's. Its unused values also hold the tag of [`Sink`], saving a word.
    pub framing: Framing,
    pub sid: Sid,
    pub delivered: AtomicU64,
    /// The message after which it ends, or 0.
    pub max: AtomicU64,
    /// Whether the subscriber's rights have a say in each delivery.
    pub is_guarded: AtomicBool,
    /// Set when it leaves its own account, so that no late shadow is made for it.
    pub has_ended: AtomicBool,
}

impl Subscription {
    pub(crate) fn new(subscriber: Arc<Subscriber>, sid: Word<&[u8]>, is_guarded: bool) -> Self {
        let (delivered, max, has_ended) = Default::default();
        let (sid, is_guarded) = (sid.to_storage(), is_guarded.into());
        Self { framing: subscriber.framing, subscriber, sid, delivered, max, is_guarded, has_ended }
    }

    /// Whether a delivery needs more than framing: a permission check, or a check of the limit.
    #[inline(always)]
    pub(crate) fn is_restricted(&self) -> bool {
        self.is_guarded.load(Relaxed) || self.max.load(Relaxed) != 0
    }

    /// Whether it has had all the messages that it asked for.
    pub(crate) fn is_spent(&self) -> bool {
        let max = self.max.load(SeqCst);
        max != 0 && self.delivered.load(SeqCst) >= max
    }
}

impl Sink {
    /// The subscription, if it belongs to this account.
    #[inline(always)]
    pub(crate) fn subscription(&self) -> Option<&Subscription> {
        match self {
            Self::Own(subscription) => Some(subscription),
            Self::Shared(subscription) => Some(subscription),
            Self::Shadow(_) | Self::Responses => None,
        }
    }

    /// Moves a subscription of this account to where shadows can refer to it.
    pub(crate) fn share(&mut self) -> Option<Arc<Subscription>> {
        *self = match std::mem::replace(self, Self::Responses) {
            Self::Own(subscription) => Self::Shared(Arc::new(subscription)),
            other => other,
        };
        if let Self::Shared(subscription) = self { Some(subscription.clone()) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sink_is_no_larger_than_its_subscription() {
        assert_eq!(size_of::<Sink>(), size_of::<Subscription>());
    }
}
