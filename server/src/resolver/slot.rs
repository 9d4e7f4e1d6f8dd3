//! One account as logins see it: its present JWT, and the connections that follow its changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use midge_proto::ProtocolError;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::account::AccountJwt;
use crate::config;
use crate::transport::{CloseReason, Outbox};

/// One JWT of an account, held by each connection that was judged by it.
pub(crate) struct Revision {
    pub jwt: Arc<AccountJwt>,
    pub loaded_at: Timestamp,
    /// Cancelled when the last connection has moved on from it.
    retired: CancellationToken,
    _retire_on_drop: DropGuard,
}

#[derive(Default)]
pub(super) struct Slot {
    /// `None` until the account is loaded, and after it has been deleted.
    pub current: ArcSwapOption<Revision>,
    /// What the broker was last given.
    pub config: ArcSwapOption<config::Account>,
    /// Held during a lookup, so that logins share one. It holds the time when the last one ended.
    pub lookup: tokio::sync::Mutex<Option<Instant>>,
    /// Whether anybody has asked for the account since the last sweep.
    pub was_used: AtomicBool,
    /// Oldest first.
    members: Mutex<BTreeMap<u64, Member>>,
    next_member: AtomicU64,
}

struct Member {
    outbox: Arc<Outbox>,
    is_leaf: bool,
}

impl Slot {
    /// Puts `jwt` in force and tells the members. The token is cancelled once all have applied it.
    pub fn replace(&self, jwt: Option<Arc<AccountJwt>>) -> Option<CancellationToken> {
        let limits = jwt.as_ref().map(|jwt| &jwt.token.nats.limits).map(|it| [it.conn, it.leaf]);
        let revision = jwt.map(|jwt| {
            let (retired, loaded_at) = (CancellationToken::new(), Timestamp::now());
            let _retire_on_drop = retired.clone().drop_guard();
            Arc::new(Revision { jwt, loaded_at, retired, _retire_on_drop })
        });
        let old = self.current.swap(revision)?;
        let mut room = limits.unwrap_or([-1; 2]);
        let members = self.members.lock();
        let members: Vec<_> =
            { members }.values().map(|it| (it.outbox.clone(), it.is_leaf)).collect();
        for (outbox, is_leaf) in members {
            // A negative limit, which is none, never counts down to 0.
            let room = &mut room[usize::from(is_leaf)];
            if *room == 0 {
                outbox.send(&ProtocolError::TooManyAccountConnections);
                outbox.close(CloseReason::MaxAccountConnections);
            } else {
                *room = room.saturating_sub(1);
                outbox.notify();
            }
        }
        Some(old.retired.clone())
    }
}

/// Keeps an account loaded, and has a connection's outbox notified whenever the account changes.
pub(crate) struct Membership {
    slot: Arc<Slot>,
    id: u64,
}

impl Membership {
    pub(super) fn new(slot: Arc<Slot>, outbox: &Arc<Outbox>, is_leaf: bool) -> Self {
        let id = slot.next_member.fetch_add(1, Relaxed);
        slot.members.lock().insert(id, Member { outbox: outbox.clone(), is_leaf });
        Self { slot, id }
    }

    /// `None` if the account has been deleted.
    pub fn current(&self) -> Option<Arc<Revision>> {
        self.slot.current.load_full()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.slot.members.lock().remove(&self.id);
    }
}
