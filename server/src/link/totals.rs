//! Counts over all the links of one kind that a node has ever had.

use crate::transport::{CloseReason, Meter, Outbox, Traffic};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct LinkTotals {
    pub received: Traffic,
    pub sent: Traffic,
    /// Links that were cut for their backlog.
    pub slow_consumers: u64,
    /// Links that were dropped for their silence.
    pub stale: u64,
}

impl LinkTotals {
    pub fn add_traffic(&mut self, received: &Meter, outbox: &Outbox) {
        self.received += received.read();
        self.sent += outbox.sent.read();
    }

    pub fn add_ended(&mut self, received: &Meter, outbox: &Outbox, reason: CloseReason) {
        self.add_traffic(received, outbox);
        self.slow_consumers += u64::from(reason.is_slow_consumer());
        self.stale += u64::from(reason == CloseReason::Stale);
    }
}
