//! What a stream sends as it applies publishes: the acks, and the copies that it republishes.

use midge_proto::{HeaderError, Message, Subject};

use super::origin::{LAST_SEQUENCE, Origin};
use super::scratch::Scratch;
use crate::config::Transform;
use crate::jetstream::codec::Reader;
use crate::jetstream::error::ApiError;
use crate::jetstream::machine::{Accepted, Observer, Stored};
use crate::jetstream::stream_config::StreamConfig;
use crate::jetstream::{config_rules, json};

const MSG_SIZE: &str = "Nats-Msg-Size";

/// The parts of a stream's config that acks and copies need, prepared once.
pub(super) struct AckFormat {
    stream: String,
    /// An ack from its `"stream"` up to the digits of its sequence.
    fields: Vec<u8>,
    republish: Option<Transform>,
    headers_only: bool,
}

impl AckFormat {
    pub fn new(config: &StreamConfig, domain: Option<&str>) -> Self {
        let mut fields = [b"\"stream\":", &json::to_vec(&config.name)[..]].concat();
        if let Some(domain) = domain {
            fields.extend([b",\"domain\":", &json::to_vec(&domain)[..]].concat());
        }
        fields.extend(b",\"seq\":");
        Self {
            stream: config.name.clone(),
            fields,
            republish: config_rules::republish_transform(config).unwrap_or_default(),
            headers_only: config.republish.headers_only,
        }
    }
}

pub(super) struct Acknowledger<'a> {
    pub format: &'a AckFormat,
    /// The reply subjects of the messages that have yet to be answered.
    pub replies: Reader<'a>,
    pub scratch: &'a mut Scratch,
}

impl Acknowledger<'_> {
    /// Refuses all the messages that are left.
    pub fn refuse_rest(&mut self, error: &ApiError) {
        while !self.replies.is_empty() {
            self.published(Err(error.clone()));
        }
    }

    fn republish(&mut self, transform: &Transform, stored: &Stored<'_>) -> Result<(), HeaderError> {
        let Stored { message, seq, time, previous } = *stored;
        let Scratch { output, headers, text, .. } = self.scratch;
        let subject = Subject::new(message.subject).ok();
        let Some(subject) = subject.filter(|it| transform.source().matches(*it)) else {
            return Ok(());
        };
        let origin = Origin { stream: &self.format.stream, subject: message.subject, seq, time };
        origin.write(message.headers, &[LAST_SEQUENCE, MSG_SIZE], headers)?;
        headers.push_number(LAST_SEQUENCE, previous)?;
        let mut payload = message.payload;
        if self.format.headers_only {
            headers.push_number(MSG_SIZE, std::mem::take(&mut payload).len() as u64)?;
        }
        text.clear();
        transform.apply(subject, text);
        if let Ok(subject) = Subject::parse(text) {
            output.republish(&Message {
                headers: Some(headers.as_bytes()),
                ..Message::new(subject, payload)
            });
        }
        Ok(())
    }
}

impl Observer for Acknowledger<'_> {
    #[inline]
    fn published(&mut self, result: Result<Accepted, ApiError>) {
        let Ok(reply) = Subject::new(self.replies.bytes().unwrap_or_default()) else { return };
        let Scratch { output, text: ack, .. } = self.scratch;
        ack.clear();
        ack.push(b'{');
        let accepted = result.unwrap_or_else(|error| {
            ack.extend([b"\"error\":", &json::to_vec(&error)[..], b","].concat());
            Accepted { seq: 0, is_duplicate: false }
        });
        ack.extend_from_slice(&self.format.fields);
        ack.extend_from_slice(itoa::Buffer::new().format(accepted.seq).as_bytes());
        if accepted.is_duplicate {
            ack.extend_from_slice(b",\"duplicate\":true");
        }
        ack.push(b'}');
        output.publish(&Message::new(reply, ack));
    }

    #[inline]
    fn stored(&mut self, stored: &Stored<'_>) {
        if let Some(transform) = &self.format.republish {
            // Names and subjects hold no line break, so the headers are always valid.
            _ = self.republish(transform, stored);
        }
    }
}
