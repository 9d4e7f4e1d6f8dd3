//! Replies to API calls, and advisories.

use std::borrow::Cow;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use midge_proto::{Message, Subject};
use rand::distr::{Alphanumeric, SampleString};
use serde::Serialize;
use serde_json::Value;

use super::error::ApiError;
use super::json;
use super::network::Network;
use super::output::Output;
use super::request::Request;
use super::scope::Scope;
use super::time::Timestamp;

/// Writes JSON messages to an account.
pub(crate) struct Responder<'a> {
    pub scope: &'a Scope,
    pub output: &'a mut Output,
    pub network: &'a mut dyn Network,
}

/// The body of the replies that have nothing else to say.
#[derive(Serialize)]
pub(crate) struct Success {
    success: bool,
}

pub(crate) const SUCCESS: Success = Success { success: true };

#[derive(Serialize)]
struct Envelope<T> {
    r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ApiError>,
    #[serde(flatten)]
    body: Option<T>,
}

#[derive(Serialize)]
struct Advisory<'a, T> {
    r#type: String,
    id: String,
    timestamp: Timestamp,
    #[serde(flatten)]
    body: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<&'a str>,
}

#[derive(Serialize)]
struct Audit<'a> {
    server: &'a str,
    client: Value,
    subject: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    request: Cow<'a, str>,
    response: Cow<'a, str>,
}

impl Responder<'_> {
    /// Answers a call, counts it and audits it.
    pub fn respond(&mut self, request: Request, result: Result<impl Serialize, ApiError>) {
        let scope = self.scope;
        scope.calls.total.fetch_add(1, Relaxed);
        scope.calls.errors.fetch_add(result.is_err().into(), Relaxed);
        let response = self.respond_unaudited(&request, result);
        self.advise(format_args!("ADVISORY.API"), "advisory.v1.api_audit", || Audit {
            server: &scope.server_name,
            client: request.client.unwrap_or_else(|| serde_json::json!({ "acc": scope.account })),
            subject: &request.subject,
            request: String::from_utf8_lossy(&request.body),
            response: String::from_utf8_lossy(&response),
        });
    }

    pub fn refuse(&mut self, request: Request, error: ApiError) {
        self.respond(request, Err::<Success, _>(error));
    }

    /// Only answers, and returns the answer.
    pub fn respond_unaudited(
        &mut self,
        request: &Request,
        result: Result<impl Serialize, ApiError>,
    ) -> Vec<u8> {
        let r#type = format!("io.nats.jetstream.api.v1.{}_response", request.kind);
        let response = json::to_vec(&match result {
            Ok(body) => Envelope { r#type, error: None, body: Some(body) },
            Err(error) => Envelope { r#type, error: Some(error), body: None },
        });
        if let Some(reply) = &request.reply {
            self.output.publish(&Message::new(reply.borrowed(), &response));
        }
        response
    }

    /// Publishes on `$JS.EVENT.<subject>`, if anybody listens. `kind` follows `io.nats.jetstream.`.
    pub fn advise<T: Serialize>(
        &mut self,
        subject: fmt::Arguments<'_>,
        kind: &str,
        body: impl FnOnce() -> T,
    ) {
        let subject = format!("$JS.EVENT.{subject}");
        let Ok(subject) = Subject::parse(&subject) else { return };
        if self.network.has_interest(subject) {
            let advisory = Advisory {
                r#type: format!("io.nats.jetstream.{kind}"),
                id: Alphanumeric.sample_string(&mut rand::rng(), 22),
                timestamp: Timestamp::now(),
                body: body(),
                domain: self.scope.domain.as_deref(),
            };
            self.output.publish(&Message::new(subject, &json::to_vec(&advisory)));
        }
    }
}
