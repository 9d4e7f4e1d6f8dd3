//! A flow's frames, encoded once, for its publishers to write over and over.

use std::io;
use std::ops::Range;

use midge_proto::{ClientOp, Encode, Message, Subject};

use super::client::{numbered_subject, sid};
use super::{Flow, SendBuffer};

/// The most that a publisher writes at once. Script and read buffer then share the L2 cache.
pub(super) const MAX_BATCH: usize = 256 * 1024;

/// Where a message starts, in bytes of the wire and in bytes of headers and payload.
#[derive(Debug, Clone, Copy, Default)]
struct Offset {
    wire: usize,
    content: usize,
}

/// Encodes any of a flow's messages.
#[derive(Debug)]
pub(super) struct Encoder {
    flow: Flow,
    filler: Vec<u8>,
}

impl Encoder {
    /// Writes message `index`, with any churn behind it, and returns its size.
    pub(super) fn encode(
        &self,
        index: usize,
        reply: Option<Subject<&[u8]>>,
        out: &mut Vec<u8>,
    ) -> usize {
        let Flow { subjects, sizes, headers, churn_every, .. } = &self.flow;
        let message = Message {
            subject: subjects[index % subjects.len()].borrowed(),
            reply,
            headers: headers.as_ref().map(|headers| headers.as_bytes()),
            payload: &self.filler[..sizes[index % sizes.len()]],
        };
        ClientOp::Pub(message).encode(out);
        if churn_every.is_some_and(|every| (index + 1).is_multiple_of(every)) {
            let (inbox, sid) = (numbered_subject("_INBOX.churn", index as u64), sid(index));
            ClientOp::Sub { subject: inbox.borrowed(), queue: None, sid: sid.borrowed() }
                .encode(out);
            ClientOp::Unsub { sid: sid.borrowed(), max: None }.encode(out);
        }
        message.size()
    }
}

#[derive(Debug)]
pub(super) struct Script {
    pub(super) encoder: Encoder,
    pub(super) frames: SendBuffer,
    /// The start of each message, and then the end of the last.
    offsets: Vec<Offset>,
}

impl Script {
    pub(super) fn new(flow: &Flow) -> io::Result<Self> {
        let encoder = Encoder { flow: flow.clone(), filler: vec![b'x'; flow.largest_message()] };
        // With churn, an inbox must not come round again so soon that a cache would know it.
        let cycle = flow.subjects.len().max(flow.sizes.len());
        let cycle = cycle.max(flow.churn_every.map_or(0, |every| every * 2048));
        let (mut frames, mut offsets, mut content) = (Vec::new(), vec![Offset::default()], 0);
        while frames.len() < MAX_BATCH {
            for _ in 0..cycle {
                content += encoder.encode(offsets.len() - 1, None, &mut frames);
                offsets.push(Offset { wire: frames.len(), content });
            }
        }
        Ok(Self { encoder, frames: SendBuffer::new(frames)?, offsets })
    }

    /// How many messages there are before the script starts again.
    pub(super) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(super) fn mean_frame_len(&self) -> usize {
        self.frames.bytes().len() / self.len()
    }

    /// How many messages from `start` on it takes to fill `bytes`, or to reach the end.
    pub(super) fn batch_len(&self, start: usize, bytes: usize) -> usize {
        let end = self.offsets[start].wire + bytes;
        self.offsets[start..self.len()].partition_point(|offset| offset.wire < end)
    }

    /// Where these messages are on the send buffer.
    pub(super) fn span(&self, messages: Range<usize>) -> Range<usize> {
        self.offsets[messages.start].wire..self.offsets[messages.end].wire
    }

    /// The sum of these messages' sizes.
    pub(super) fn content_len(&self, messages: Range<usize>) -> usize {
        self.offsets[messages.end].content - self.offsets[messages.start].content
    }
}
