//! What a stream lends to its consumers: [`Applying`] to their replicated state, and [`Context`]
//! to the runtime beside it.

use std::fmt;
use std::time::Instant;

use midge_store::MessageLog;
use serde::Serialize;

use super::error::ApiError;
use super::network::Network;
use super::output::Output;
use super::proposals::Proposals;
use super::request::Request;
use super::responder::Responder;
use super::scope::Scope;
use super::stream_config::StreamConfig;
use super::time::Timestamp;

/// All that a command may depend on, so that every replica gets the same result.
pub(crate) struct Applying<'a> {
    pub config: &'a StreamConfig,
    pub log: &'a MessageLog,
    /// Sequences that the stream's retention policy now removes. Holes among them do no harm.
    pub removals: &'a mut Vec<u64>,
}

/// Why a stream stops serving.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Deleted,
    /// The node is stopping, or the account has lost JetStream.
    Shutdown,
    /// Another node is taking over.
    LeaderChange,
}

pub(crate) struct Context<'a> {
    pub now: Timestamp,
    pub instant: Instant,
    pub config: &'a StreamConfig,
    /// A read that fails with `Damaged` is repaired after the step: the stream drops the damaged
    /// messages, calls `Consumers::purged`, and runs its consumers again.
    pub log: &'a MessageLog,
    pub scope: &'a Scope,
    pub output: &'a mut Output,
    pub network: &'a mut dyn Network,
    pub proposals: &'a mut Proposals,
}

impl Context<'_> {
    /// See [`Responder::respond`].
    pub fn respond(&mut self, request: Request, result: Result<impl Serialize, ApiError>) {
        self.responder().respond(request, result);
    }

    /// See [`Responder::advise`].
    pub fn advise<T: Serialize>(
        &mut self,
        subject: fmt::Arguments<'_>,
        kind: &str,
        body: impl FnOnce() -> T,
    ) {
        self.responder().advise(subject, kind, body);
    }

    pub fn responder(&mut self) -> Responder<'_> {
        Responder { scope: self.scope, output: self.output, network: self.network }
    }
}
