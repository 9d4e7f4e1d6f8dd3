//! The options of a `/connz` request.

use serde::Deserialize;

/// The fields are named as in a system request. Empty, false and zero ask for the default.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ConnzOptions {
    pub sort: String,
    /// Whether to show users and accounts.
    pub auth: bool,
    pub subscriptions: bool,
    pub subscriptions_detail: bool,
    pub offset: i64,
    pub limit: i64,
    pub cid: u64,
    pub state: State,
    pub user: String,
    pub acc: String,
    /// Keeps the clients with a subscription that overlaps this.
    pub filter_subject: String,
}

/// Which connections to list. A system request gives it as a number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "u8")]
pub(crate) enum State {
    #[default]
    Open,
    Closed,
    All,
}

impl TryFrom<u8> for State {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        let states = [Self::Open, Self::Closed, Self::All];
        states.get(usize::from(number)).copied().ok_or("state must be 0, 1 or 2")
    }
}
