//! The subject and the headers that a message gets when it is copied.

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::HEXLOWER;
use midge_proto::{Filter, Headers, HeadersBuf, Message, Subject};

use crate::config::Transform;
use crate::jetstream::config_rules;
use crate::jetstream::machine::Published;
use crate::jetstream::origin_config::OriginConfig;
use crate::jetstream::stream_config::StreamConfig;

const SOURCE: &str = "Nats-Stream-Source";

pub(super) struct Rewrite {
    selections: Vec<(Filter, Option<Transform>)>,
    /// The stream's own `subject_transform`, which comes second.
    stream_transform: Option<Transform>,
    /// For a source, the text of its header before and after the origin's sequence.
    label: Option<(String, String)>,
    subjects: [Vec<u8>; 2],
    value: Vec<u8>,
    headers: HeadersBuf,
}

impl Rewrite {
    pub fn new(origin: &OriginConfig, config: &StreamConfig) -> Self {
        let selection = |(src, dest): (&str, &str)| {
            let transform = (!dest.is_empty()).then(|| Transform::new(src, dest));
            Some((src.parse().ok()?, transform.transpose().ok()?))
        };
        Self {
            selections: origin.selections().into_iter().filter_map(selection).collect(),
            stream_transform: config_rules::subject_transform(config).unwrap_or_default(),
            label: config.mirror.is_none().then(|| label(origin)),
            subjects: Default::default(),
            value: Vec::new(),
            headers: HeadersBuf::default(),
        }
    }

    /// The copy of the origin's message `seq`. `None` if no filter selects it: nats-server 2.9
    /// ignores a list of filters, and sends everything.
    #[inline]
    pub fn apply<'a>(&'a mut self, message: &Message<'a>, seq: u64) -> Option<Published<'a>> {
        let (_, selected) = self.selections.iter().find(|(it, _)| it.matches(message.subject))?;
        let mut subject = message.subject;
        let transforms = [selected, &self.stream_transform];
        for (transform, out) in transforms.into_iter().zip(&mut self.subjects) {
            if let Some(transform) = transform.as_ref().filter(|it| it.source().matches(subject)) {
                out.clear();
                transform.apply(subject, out);
                subject = Subject::new(&out[..]).unwrap_or(subject);
            }
        }
        let (mut headers, fields) = (message.headers.unwrap_or_default(), message.header_fields());
        if let Some((before, after)) = &self.label {
            self.headers.copy_if(fields, |name| !is_directive(name) && name != SOURCE.as_bytes());
            self.value.clear();
            self.value.extend_from_slice(before.as_bytes());
            self.value.extend_from_slice(itoa::Buffer::new().format(seq).as_bytes());
            self.value.extend_from_slice(after.as_bytes());
            self.value.extend_from_slice(message.subject.as_bytes());
            // Names and subjects hold no line break, so the header is always valid.
            _ = self.headers.push(SOURCE, &self.value);
            headers = self.headers.as_bytes();
        } else if fields.iter().any(|(name, _)| is_directive(name)) {
            self.headers.copy_if(fields, |name| !is_directive(name));
            let has_fields = Headers::lenient(self.headers.as_bytes()).iter().next().is_some();
            headers = if has_fields { self.headers.as_bytes() } else { &[] };
        }
        Some(Published { subject: subject.into_bytes(), headers, payload: message.payload })
    }
}

/// Whether a header was meant for the origin alone.
#[inline]
fn is_directive(name: &[u8]) -> bool {
    name.starts_with(b"Nats-Expected-") || name.starts_with(b"Nats-Batch-")
}

fn label(origin: &OriginConfig) -> (String, String) {
    let mut name = origin.name.clone();
    if !origin.is_local() {
        name.push(':');
        let hash = digest(&SHA256, origin.external.api.as_bytes());
        HEXLOWER.encode_append(&hash.as_ref()[..4], &mut name);
    }
    let selections = origin.selections().into_iter();
    let (filters, destinations): (Vec<_>, Vec<_>) =
        selections.map(|(src, dest)| (src, if dest.is_empty() { ">" } else { dest })).unzip();
    (name + " ", format!(" {} {} ", filters.join("\x0c"), destinations.join("\x0c")))
}
