//! What a reload may change about an account's API.

use midge_proto::Filter;

use crate::jetstream::time::Nanos;

pub(crate) struct ApiSettings {
    pub strict: bool,
    pub is_clustered: bool,
    pub max_duplicate_window: Option<Nanos>,
    /// The most calls that may wait for the account's streams.
    pub max_open_calls: usize,
    /// The subjects that the account's service imports take to other accounts.
    pub imported: Vec<Filter>,
}
