//! The commands that a stream's consumers have asked for, on their way to its log.

/// A command's place among all that its stream has proposed since the node started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub u64);

/// A consumers' command that is not yet in the log.
#[derive(Debug)]
pub(crate) struct Proposal {
    pub ticket: Ticket,
    pub command: Vec<u8>,
}

#[derive(Debug, Default)]
pub(crate) struct Proposals {
    new: Vec<Proposal>,
    last: Ticket,
    applied: Ticket,
}

impl Proposals {
    /// Queues a command for `Consumers::apply`.
    pub fn propose(&mut self, command: &[u8]) -> Ticket {
        let ticket = self.issue();
        self.new.push(Proposal { ticket, command: command.into() });
        ticket
    }

    /// The ticket of the newest command of any kind, publishes included.
    pub fn last(&self) -> Ticket {
        self.last
    }

    /// Whether that command, and so every one before it, has been applied or has failed.
    pub fn is_applied(&self, ticket: Ticket) -> bool {
        ticket <= self.applied
    }

    /// The ticket for a command of the stream's own.
    pub fn issue(&mut self) -> Ticket {
        self.last.0 += 1;
        self.last
    }

    /// The stream takes these after each call to its consumers, and appends them in order.
    pub fn take(&mut self) -> Vec<Proposal> {
        std::mem::take(&mut self.new)
    }

    pub fn mark_applied(&mut self, ticket: Ticket) {
        self.applied = ticket;
    }
}
