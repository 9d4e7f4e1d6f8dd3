//! Messages on their way from the user to the server, and from the server to the user.

mod compose;
mod input;
mod json;
mod printer;
mod template;

use anyhow::{Context, bail};
use midge_proto::{Escaped, Filter, Message, Subject, Word};

pub(crate) use compose::{ComposeArgs, Envelope, HeaderTemplate};
pub(crate) use input::{BodyArgs, Input};
pub(crate) use json::to_json_line;
pub(crate) use printer::{Format, FormatArgs, Printer, header_lines};
pub(crate) use template::{Template, Variables};

/// The header in which services report a failure, by the convention of NATS's client libraries.
pub(crate) const SERVICE_ERROR: &str = "Nats-Service-Error";

/// A message that outlives the read buffer.
pub(crate) struct OwnedMessage {
    pub(crate) subject: Subject,
    pub(crate) reply: Option<Subject>,
    pub(crate) headers: Option<Vec<u8>>,
    pub(crate) payload: Vec<u8>,
}

impl OwnedMessage {
    pub(crate) fn borrowed(&self) -> Message<'_> {
        Message {
            subject: self.subject.borrowed(),
            reply: self.reply.as_ref().map(Subject::borrowed),
            headers: self.headers.as_deref(),
            payload: &self.payload,
        }
    }
}

impl From<Message<'_>> for OwnedMessage {
    fn from(message: Message<'_>) -> Self {
        Self {
            subject: message.subject.to_storage(),
            reply: message.reply.map(|reply| reply.to_storage()),
            headers: message.headers.map(<[u8]>::to_vec),
            payload: message.payload.to_vec(),
        }
    }
}

/// Checks a subject to publish on. Servers would drop `a..b` in silence, and take `*` literally.
pub(crate) fn parse_subject(text: &[u8]) -> anyhow::Result<Subject<&[u8]>> {
    let invalid = || format!("invalid subject \"{}\"", Escaped(text));
    if !Filter::new(text).with_context(invalid)?.is_literal() {
        bail!("{}: wildcards are for subscribing", invalid());
    }
    Ok(Subject::new(text)?)
}

pub(crate) fn parse_filter(text: &str) -> anyhow::Result<Filter> {
    text.parse().with_context(|| format!("invalid subject {text:?}"))
}

pub(crate) fn parse_queue(text: &str) -> anyhow::Result<Word> {
    text.parse().with_context(|| format!("invalid queue group {text:?}"))
}
