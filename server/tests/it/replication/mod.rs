//! JetStream on a cluster, through the API as a client sees it.

mod failures;
mod fixture;
mod membership;
mod serving;
