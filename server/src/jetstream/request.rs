//! One call of the JSON API, from its arrival until it is answered.

use std::sync::Arc;

use midge_proto::Subject;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::ApiError;
use super::json;

#[derive(Debug, Default)]
pub(crate) struct Request {
    pub subject: String,
    pub reply: Option<Subject>,
    pub body: Vec<u8>,
    /// Names the reply's type, such as `stream_create`.
    pub kind: &'static str,
    /// Whether an unknown field in the body is an error.
    pub strict: bool,
    /// Who called, as the audit advisory shows it.
    pub client: Option<Value>,
    /// Shared by the open calls of an account, so that its reference count is their number.
    pub _slot: Arc<()>,
}

impl Request {
    /// Reads the body. `T` should have `#[serde(default)]`, and cannot use `flatten`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        json::parse(&self.body, self.strict)
    }

    /// Whether the body is empty or `{}`.
    pub fn is_empty(&self) -> bool {
        self.parse::<Map<String, Value>>().is_ok_and(|fields| fields.is_empty())
    }
}
