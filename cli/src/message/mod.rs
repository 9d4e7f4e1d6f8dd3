//! Messages on their way from the user to the server, and from the server to the user.

mod compose;
mod input;
mod json;
mod printer;
mod template;
mod translate;

use anyhow::{Context, bail};
use midge_proto::{Escaped, Filter, Subject, Word};

pub(crate) use compose::{ComposeArgs, Envelope, HeaderTemplate};
pub(crate) use input::{BodyArgs, Lines};
pub(crate) use json::{header_map, to_json_line};
pub(crate) use printer::{Clock, Format, FormatArgs, Label, Printer, header_lines};
pub(crate) use template::{Template, Variables};
pub(crate) use translate::Translator;

/// The header in which services report a failure, by the convention of NATS's client libraries.
pub(crate) const SERVICE_ERROR: &str = "Nats-Service-Error";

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
