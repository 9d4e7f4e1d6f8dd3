//! Requests that cross into the account which exports a service, and the responses coming back.
//!
//! Only the caller's node does this. To the rest of the cluster the request is an ordinary
//! message in the exporter's account, with a reply subject that leads back here.

use std::io::Write;
use std::mem;
use std::time::Duration;

use midge_proto::{Message, Subject};
use serde::Serialize;

use super::delivery::Courier;
use super::lookup::Lookup;
use super::tables::AccountId;
use super::{Client, Publisher};
use crate::config::{ResponseType, Responses, ServiceImport, Transform};

/// The header that tells a service who is calling. Services trust it, so only a server sets it.
pub(crate) const REQUEST_INFO: &str = "Nats-Request-Info";

/// The config has no import cycles, but a response may itself be a request to another service.
const MAX_DEPTH: u8 = 32;

/// How long every node has to answer a request for an account's own statistics.
const SYSTEM_RESPONSE_TIME: Duration = Duration::from_secs(30);

pub(super) struct Service {
    pub exporter: AccountId,
    pub import: ServiceImport,
}

/// The system services that `account` may call. The subjects confine it to its own data.
pub(super) fn built_in(account: &str, system: &str) -> Vec<ServiceImport> {
    let subjects = [
        ("USER.INFO", format!("USER.{account}.INFO"), ResponseType::Singleton),
        ("ACCOUNT.PING.CONNZ", format!("ACCOUNT.{account}.CONNZ"), ResponseType::Streamed),
        ("SERVER.PING.CONNZ", format!("ACCOUNT.{account}.CONNZ"), ResponseType::Streamed),
        ("ACCOUNT.PING.STATZ", format!("ACCOUNT.{account}.STATZ"), ResponseType::Streamed),
    ];
    let count = if account == system { 1 } else { subjects.len() };
    let import = |(local, exported, kind)| {
        let transform =
            Transform::new(&format!("$SYS.REQ.{local}"), &format!("$SYS.REQ.{exported}")).ok()?;
        let responses = Responses { kind, threshold: SYSTEM_RESPONSE_TIME };
        Some(ServiceImport {
            to: system.into(),
            transform,
            responses,
            share: true,
            allow_trace: false,
        })
    };
    subjects.into_iter().take(count).filter_map(import).collect()
}

impl Courier<'_> {
    /// Publishes a message without any `Nats-Request-Info` that its sender made up.
    #[inline(never)]
    pub(super) fn publish_unforged(
        &mut self,
        lookup: &mut Lookup,
        publisher: &Publisher<'_>,
        message: &Message<'_>,
    ) -> bool {
        self.work.staging.discard_recording();
        let forged = message.headers.filter(|block| lines(block).any(is_request_info));
        let cleaned = forged.map(|block| {
            let mut cleaned = Vec::new();
            copy_other_headers(block, &mut cleaned);
            cleaned.extend_from_slice(b"\r\n");
            cleaned
        });
        self.publish(
            lookup,
            publisher,
            &Message { headers: cleaned.as_deref().or(message.headers), ..*message },
        )
    }

    /// Publishes the message again in each account that serves its subject.
    #[inline(never)]
    pub(super) fn call_services(
        &mut self,
        lookup: &Lookup,
        caller: Option<&Client>,
        message: &Message<'_>,
    ) -> bool {
        self.work.staging.discard_recording();
        let account = self.tables.account(lookup.account);
        let mut is_taken = false;
        for Service { exporter, import } in account.services.members_of(lookup.services.plain()) {
            // One buffer holds the new subject, the new reply subject and the new headers.
            let mut text = mem::take(&mut self.work.request);
            text.clear();
            import.transform.apply(message.subject, &mut text);
            let subject_end = text.len();
            let path = message.reply.map(|reply| {
                let path =
                    account.reply_paths.lock().open(reply, *exporter, import.responses, self.now);
                path.write_subject(&self.broker.reply_prefix, lookup.account, &mut text);
                path
            });
            let reply_end = text.len();
            copy_other_headers(message.headers.unwrap_or_default(), &mut text);
            self.write_request_info(account.name.as_bytes(), caller, import.share, &mut text);

            let was_taken = Subject::new(&text[..subject_end]).is_ok_and(|subject| {
                let (reply, headers) =
                    (Subject::new(&text[subject_end..reply_end]).ok(), Some(&text[reply_end..]));
                self.publish_in(*exporter, caller, &Message { subject, reply, headers, ..*message })
            });
            if let (false, Some(path)) = (was_taken, path) {
                account.reply_paths.lock().close(path);
            }
            is_taken |= was_taken;
            self.work.request = text;
        }
        is_taken
    }

    /// Leads a response that was published in `exporter` back to the account that asked.
    pub(super) fn return_reply(&mut self, exporter: AccountId, response: &Message<'_>) -> bool {
        let original = super::replies::PathId::parse(response.subject).and_then(|(asker, path)| {
            let mut paths = self.tables.accounts.get(asker.0 as usize)?.reply_paths.lock();
            Some((asker, paths.follow(path, exporter, response.payload.is_empty(), self.now)?))
        });
        original.is_some_and(|(asker, subject)| {
            self.publish_in(asker, None, &Message { subject: subject.borrowed(), ..*response })
        })
    }

    fn publish_in(
        &mut self,
        account: AccountId,
        client: Option<&Client>,
        message: &Message<'_>,
    ) -> bool {
        if self.depth >= MAX_DEPTH {
            return false;
        }
        let mut lookup = self.work.spare_lookups.pop().unwrap_or_default();
        // In this account it is a new message, which has crossed no route.
        let mut inner = Courier::new(self.broker, self.tables, self.work, self.now);
        inner.depth = self.depth + 1;
        let is_taken =
            inner.publish(&mut lookup, &Publisher { account, client, echo: true }, message);
        self.work.spare_lookups.push(lookup);
        is_taken
    }

    /// Ends a header block with the caller's description.
    fn write_request_info(
        &self,
        account: &[u8],
        caller: Option<&Client>,
        share: bool,
        out: &mut Vec<u8>,
    ) {
        let profile = caller.map(|client| (client, client.profile.lock()));
        // Along a chain of imports, what one account shares is not the next one's to pass on.
        let shared =
            profile.as_ref().filter(|_| share && self.depth == 0).map(|(client, profile)| Shared {
                start: client.start,
                host: client.address.ip(),
                id: client.id,
                user: profile.user.as_deref(),
                name: profile.name.as_deref(),
                lang: profile.lang.as_deref(),
                ver: profile.version.as_deref(),
                server: &self.broker.server_name,
                kind: "Client",
                client_type: client.kind(),
            });
        let rtt = profile
            .as_ref()
            .and_then(|(_, profile)| profile.rtt)
            .map_or(0, |rtt| rtt.as_nanos() as u64);
        let info = RequestInfo { acc: &String::from_utf8_lossy(account), rtt, shared };
        // Writing to a Vec cannot fail.
        _ = write!(out, "{REQUEST_INFO}: ");
        _ = serde_json::to_writer(&mut *out, &info);
        out.extend_from_slice(b"\r\n\r\n");
    }
}

#[derive(Serialize)]
struct RequestInfo<'a> {
    acc: &'a str,
    rtt: u64,
    #[serde(flatten)]
    shared: Option<Shared<'a>>,
}

#[derive(Serialize)]
struct Shared<'a> {
    start: jiff::Timestamp,
    host: std::net::IpAddr,
    id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lang: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ver: Option<&'a str>,
    server: &'a str,
    kind: &'a str,
    client_type: &'a str,
}

/// Splits wherever any client might see a line end.
fn lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    block.split(|byte| matches!(byte, b'\r' | b'\n')).filter(|line| !line.trim_ascii().is_empty())
}

fn is_request_info(line: &[u8]) -> bool {
    let name = line.split(|&byte| byte == b':').next().unwrap_or_default();
    name.trim_ascii().eq_ignore_ascii_case(REQUEST_INFO.as_bytes())
}

/// Writes `block` without `Nats-Request-Info` and without its closing blank line.
fn copy_other_headers(block: &[u8], out: &mut Vec<u8>) {
    if !block.starts_with(b"NATS/1.0") {
        out.extend_from_slice(b"NATS/1.0\r\n");
    }
    for line in lines(block).filter(|line| !is_request_info(line)) {
        out.extend_from_slice(line);
        out.extend_from_slice(b"\r\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_the_trusted_header_survives() {
        let block =
            b"NATS/1.0\r\nA: 1\r\nnats-request-info : x\r\nB: 2\rNats-Request-Info: y\r\n\r\nC: 3";
        let mut cleaned = Vec::new();
        copy_other_headers(block, &mut cleaned);
        assert_eq!(cleaned, b"NATS/1.0\r\nA: 1\r\nB: 2\r\nC: 3\r\n");
    }
}
