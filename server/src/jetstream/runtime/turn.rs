//! What each step of a stream's turn works with.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::scratch::Scratch;
use super::status::Status;
use crate::jetstream::consumer::Consumers;
use crate::jetstream::context::Context;
use crate::jetstream::machine::Command;
use crate::jetstream::port::Port;
use crate::jetstream::proposals::{Proposals, Ticket};
use crate::jetstream::replica::Replica;
use crate::jetstream::request::Request;
use crate::jetstream::responder::Responder;
use crate::jetstream::scope::Scope;
use crate::jetstream::time::Timestamp;

const SMALL_WRITE: u64 = 32 * 1024;

/// Who waits for a proposal.
pub(super) enum Waiter {
    Create(Request),
    Update(Request),
    /// A config that the meta group has decided.
    Assignment,
    Purge(Request),
    DeleteMessage(Request),
    Publishers(Publishers),
    Copies(Copies),
    Expiry,
    Consumers,
}

/// The publishers of one batch.
pub(super) struct Publishers {
    /// The reply subject of each message, after its length; empty for none.
    pub replies: Vec<u8>,
    pub messages: u64,
    /// What the messages count for against the quotas.
    pub bytes: u64,
}

/// One batch of copies from an origin.
#[derive(Default)]
pub(super) struct Copies {
    /// Names the origin's position.
    pub key: String,
    /// The position's count if the whole batch is stored.
    pub count: u64,
    pub messages: u64,
    /// What the messages count for against the quotas.
    pub bytes: u64,
    /// The subject that acknowledges the batch to the origin, or empty.
    pub ack: Vec<u8>,
}

/// A stream's connection to its account, and the proposals that it has made through it.
pub(super) struct Connection {
    pub port: Port,
    pub scope: Arc<Scope>,
    pub proposals: Proposals,
    /// One for each proposal that the replica has not settled, in order.
    pub waiters: VecDeque<(Ticket, Waiter)>,
}

pub(super) struct Turn<'a> {
    pub replica: &'a mut Replica,
    pub status: &'a mut Status,
    pub connection: &'a mut Connection,
    pub scratch: &'a mut Scratch,
    pub waker: &'a Waker,
    pub now: Timestamp,
    pub instant: Instant,
}

impl Turn<'_> {
    pub fn propose(&mut self, command: &Command<'_>, waiter: Waiter) -> Ticket {
        let entry = self.encode(command);
        self.propose_entry(entry, waiter)
    }

    pub fn encode(&mut self, command: &Command<'_>) -> Vec<u8> {
        let mut entry = self.scratch.take_buffer();
        command.encode(self.now, &mut entry);
        entry
    }

    pub fn propose_entry(&mut self, entry: Vec<u8>, waiter: Waiter) -> Ticket {
        let ticket = self.connection.proposals.issue();
        self.replica.propose(entry);
        self.connection.waiters.push_back((ticket, waiter));
        ticket
    }

    /// Lends the stream to its consumers' runtime, and appends what that proposes.
    pub fn with_consumers<T>(
        &mut self,
        step: impl FnOnce(&mut Consumers, &mut Context<'_>) -> T,
    ) -> T {
        let (machine, connection) = (&mut self.replica.machine, &mut *self.connection);
        let mut cx = Context {
            now: self.now,
            instant: self.instant,
            config: &machine.config,
            log: &machine.contents.log,
            scope: &connection.scope,
            output: &mut self.scratch.output,
            network: &mut connection.port,
            proposals: &mut connection.proposals,
        };
        let result = step(&mut machine.contents.consumers, &mut cx);
        for proposal in connection.proposals.take() {
            let entry = self.encode(&Command::Consumers(&proposal.command));
            self.replica.propose(entry);
            self.connection.waiters.push_back((proposal.ticket, Waiter::Consumers));
        }
        result
    }

    pub fn responder(&mut self) -> Responder<'_> {
        let Connection { port, scope, .. } = self.connection;
        Responder { scope, output: &mut self.scratch.output, network: port }
    }

    /// Sees to it that the proposals so far get committed.
    pub fn commit(&mut self) {
        let (log, node) = (&self.replica.log, &self.status.account.node);
        if let Some(log) = log.group().filter(|log| log.has_proposals()) {
            return log.group.submit();
        } else if !log.is_waiting() || node.flusher.commit_later() {
            return;
        }
        // Without a sync, a small write is quicker than a hand-over to the store's thread and back.
        if !node.syncs_every_commit && self.status.incoming < SMALL_WRITE {
            log.commit_now();
        } else {
            log.start_commit();
        }
    }

    /// Brings the stream's summary up to date, and sends the output so far.
    pub fn flush(&mut self) {
        self.status.publish(self.replica);
        self.send();
    }

    pub fn send(&mut self) {
        self.connection.port.send(&mut self.scratch.output);
    }

    /// Drops the messages that a read has found damaged, and says whether there were any.
    /// A group refills its copy instead, in the next turn.
    pub fn repair(&mut self) -> bool {
        let contents = &mut self.replica.machine.contents;
        contents.log.has_damage()
            && (self.replica.log.group().is_some() || contents.repair().is_ok())
    }

    /// The instant at which the wall clock will show `time`.
    pub fn instant_of(&self, time: Timestamp) -> Instant {
        self.instant + (time - self.now).to_std()
    }
}
