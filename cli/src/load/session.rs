//! A load whose clients are connected, and which can be run any number of times.

use std::ops::ControlFlow;

use super::pubsub::PubSub;
use super::requests::Requests;
use super::{Calls, Flow, LoadError, Placement, Report, Run};

/// The connections of a load. All their interest is known wherever it is needed.
pub struct Session(Kind);

enum Kind {
    PubSub(PubSub),
    Requests(Requests),
}

impl Session {
    /// Connects the publishers and subscribers of `flows`.
    pub async fn publishing(flows: &[Flow], placement: &Placement) -> Result<Self, LoadError> {
        Ok(Self(Kind::PubSub(PubSub::connect(flows, placement).await?)))
    }

    /// Connects callers and responders.
    pub async fn requesting(calls: &Calls, placement: &Placement) -> Result<Self, LoadError> {
        Ok(Self(Kind::Requests(Requests::connect(calls, placement).await?)))
    }

    /// Sends until the limit, and waits for what is still on its way. `progress` is called ten
    /// times a second, and may end the sending early.
    ///
    /// Loss is no error here: see [`Report::check`]. After either, the session is of no more use.
    pub async fn run(
        &mut self,
        run: &Run,
        progress: impl FnMut(&Report) -> ControlFlow<()>,
    ) -> Result<Report, LoadError> {
        match &mut self.0 {
            Kind::PubSub(pubsub) => pubsub.run(run, progress).await,
            Kind::Requests(requests) => requests.run(run, progress).await,
        }
    }
}
