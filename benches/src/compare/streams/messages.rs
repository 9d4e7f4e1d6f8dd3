//! The messages of a stream load. A message's number decides its subject and size, and leads its
//! payload, so that a reader can check it without having kept a copy.

use anyhow::{Context, Result, ensure};

use crate::compare::shapes::sizes_around;

/// Subjects fall into this many groups, which filtered consumers share out.
pub(super) const GROUPS: u64 = 37;

/// A prime, so that neighbouring messages have distant keys and every key has its turn.
const KEY_STRIDE: u64 = 7919;

/// Subjects are `<prefix><stream>.<group>.<key>`.
#[derive(Debug)]
pub(super) struct Messages {
    prefix: &'static str,
    pub(super) streams: u64,
    pub(super) keys: u64,
    sizes: Vec<usize>,
    is_bucket: bool,
}

impl Messages {
    /// `keys` subjects in all, dealt out among `streams`.
    pub(super) fn for_streams(streams: u64, keys: u64, size: usize) -> Self {
        Self { prefix: "s", streams, keys, sizes: sizes_around(size), is_bucket: false }
    }

    /// The entries of one key-value bucket.
    pub(super) fn for_bucket(keys: u64, size: usize) -> Self {
        Self { prefix: "$KV.s", is_bucket: true, ..Self::for_streams(1, keys, size) }
    }

    pub(super) fn stream_name(&self, stream: u64) -> String {
        format!("{}s{stream}", if self.is_bucket { "KV_" } else { "" })
    }

    /// Matches the subjects of `stream` that go on with `rest`.
    pub(super) fn filter(&self, stream: u64, rest: &str) -> String {
        format!("{}{stream}.{rest}", self.prefix)
    }

    fn key(&self, number: u64) -> u64 {
        number * KEY_STRIDE % self.keys
    }

    pub(super) fn stream(&self, number: u64) -> u64 {
        self.key(number) % self.streams
    }

    pub(super) fn group(&self, number: u64) -> u64 {
        self.key(number) % GROUPS
    }

    pub(super) fn write_subject(&self, number: u64, out: &mut Vec<u8>) {
        let (key, mut digits) = (self.key(number), itoa::Buffer::new());
        for (text, value) in [(self.prefix, key % self.streams), (".", key % GROUPS), (".", key)] {
            out.extend_from_slice(text.as_bytes());
            out.extend_from_slice(digits.format(value).as_bytes());
        }
    }

    pub(super) fn write_payload(&self, number: u64, out: &mut Vec<u8>) {
        out.extend_from_slice(&number.to_le_bytes());
        out.resize(self.size(number), number as u8);
    }

    fn size(&self, number: u64) -> usize {
        self.sizes[number as usize % self.sizes.len()]
    }

    /// The number of the message that has this payload.
    pub(super) fn identify(&self, payload: &[u8]) -> Result<u64> {
        let (number, filler) = payload.split_first_chunk().context("a payload was cut short")?;
        let number = u64::from_le_bytes(*number);
        // No early exit, so that the loop is vectorised.
        let changes = filler.iter().fold(0, |changes, byte| changes | (byte ^ number as u8));
        ensure!(changes == 0 && payload.len() == self.size(number), "message {number} was changed");
        Ok(number)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_round_of_messages_uses_every_subject() {
        let messages = Messages::for_streams(50, 1000, 128);
        let subject = |number| {
            let mut subject = Vec::new();
            messages.write_subject(number, &mut subject);
            subject
        };
        assert_eq!((0..1000).map(subject).collect::<HashSet<_>>().len(), 1000);
        assert_eq!(subject(1), b"s19.31.919");
    }

    #[test]
    fn a_changed_or_shortened_payload_is_noticed() {
        let (messages, mut payload) = (Messages::for_streams(1, 10, 128), Vec::new());
        messages.write_payload(300, &mut payload);
        assert_eq!(messages.identify(&payload).unwrap(), 300);
        assert!(messages.identify(&payload[..payload.len() - 1]).is_err());
        payload[20] ^= 1;
        assert!(messages.identify(&payload).is_err());
    }
}
