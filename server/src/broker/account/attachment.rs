//! An endpoint's membership of an account.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::handle::Account;
use crate::broker::endpoint::{Principal, Subscriber};

/// Lets an endpoint publish and subscribe in one account.
///
/// Hand it to [`Broker::detach`](crate::broker::Broker::detach), which ends its subscriptions.
pub(crate) struct Attachment {
    pub(in crate::broker) account: Arc<Account>,
    pub(in crate::broker) subscriber: Arc<Subscriber>,
    pub(in crate::broker) principal: Principal,
    pub(in crate::broker) options: PublishOptions,
}

/// What a client's CONNECT chooses. The default suits an endpoint inside the node.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PublishOptions {
    /// Each accepted operation is answered with `+OK`.
    pub verbose: bool,
    /// A subject that is not literal is refused.
    pub pedantic: bool,
    /// The endpoint's own subscriptions get its messages.
    pub echo: bool,
    /// The endpoint may send and be sent headers.
    pub headers: bool,
    /// A request that nobody takes is answered with status 503.
    pub no_responders: bool,
}

impl Attachment {
    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub(crate) fn principal(&self) -> &Principal {
        &self.principal
    }

    #[inline]
    pub(crate) fn options(&self) -> PublishOptions {
        self.options
    }

    pub(crate) fn set_options(&mut self, options: PublishOptions) {
        self.subscriber.takes_headers.store(options.headers, Relaxed);
        self.options = options;
    }
}
