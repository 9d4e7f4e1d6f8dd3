//! JSON output: one object a line, safe on a terminal, and lossless for any payload.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use data_encoding::BASE64;
use midge_proto::{Headers, Message};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Record<'a> {
    subject: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<Cow<'a, str>, Vec<Cow<'a, str>>>,
    size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
}

impl<'a> Record<'a> {
    pub(super) fn new(message: Message<'a>, with_payload: bool) -> Self {
        let text = String::from_utf8_lossy;
        let block = message.headers.and_then(|block| Headers::parse(block).ok());
        let (data, data_base64) = match with_payload.then(|| str::from_utf8(message.payload)) {
            None => (None, None),
            Some(Ok(text)) => (Some(text), None),
            Some(Err(_)) => (None, Some(BASE64.encode(message.payload))),
        };
        Self {
            subject: text(message.subject.into_bytes()),
            reply: message.reply.map(|reply| text(reply.into_bytes())),
            status: block.and_then(|block| block.status()),
            time: None,
            headers: header_map(&message),
            size: message.payload.len(),
            data,
            data_base64,
        }
    }
}

/// The values of each header, by its name.
pub(crate) fn header_map<'a>(message: &Message<'a>) -> BTreeMap<Cow<'a, str>, Vec<Cow<'a, str>>> {
    let block = message.headers.and_then(|block| Headers::parse(block).ok());
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in block.iter().flat_map(Headers::iter) {
        let [name, value] = [name, value].map(String::from_utf8_lossy);
        headers.entry(name).or_default().push(value);
    }
    headers
}

/// Appends `value` and a line feed.
pub(crate) fn to_json_line(value: &impl Serialize, out: &mut Vec<u8>) -> serde_json::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, EscapeAllControls))?;
    out.push(b'\n');
    Ok(())
}

/// JSON lets DEL and the C1 controls through, and terminals obey the latter.
struct EscapeAllControls;

impl serde_json::ser::Formatter for EscapeAllControls {
    fn write_string_fragment<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        // In UTF-8 every C1 control starts with 0xc2.
        if memchr::memchr2(0x7f, 0xc2, text.as_bytes()).is_none() {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|c| match c.is_control() {
            true => write!(out, "\\u{:04x}", u32::from(c)),
            false => write!(out, "{c}"),
        })
    }
}
