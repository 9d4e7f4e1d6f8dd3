//! Turns a stored message into the one that a consumer's reader gets.

use midge_proto::{Headers, HeadersBuf, Message, Subject};

use super::tracker::Delivery;

const MSG_SIZE: &str = "Nats-Msg-Size";
const PIN_ID: &str = "Nats-Pin-Id";

/// The buffers that one consumer's deliveries reuse.
#[derive(Debug)]
pub(super) struct Framer {
    /// `$JS.ACK.<stream>.<consumer>`, then the numbers of the last delivery.
    ack_subject: Vec<u8>,
    prefix_len: usize,
    headers: HeadersBuf,
}

impl Framer {
    pub fn new(stream: &str, consumer: &str) -> Self {
        let ack_subject = format!("$JS.ACK.{stream}.{consumer}.").into_bytes();
        Self { prefix_len: ack_subject.len(), ack_subject, headers: HeadersBuf::default() }
    }

    /// How this consumer's ack subjects start, up to the first number.
    #[inline]
    pub fn ack_prefix(&self) -> &[u8] {
        &self.ack_subject[..self.prefix_len]
    }

    #[inline]
    pub fn frame<'a>(
        &'a mut self,
        delivery: &'a Delivery<'_>,
        headers_only: bool,
        pin: Option<&str>,
    ) -> Message<'a> {
        let Delivery { stored, deliveries, consumer_seq, pending } = delivery;
        self.ack_subject.truncate(self.prefix_len - 1);
        for number in [*deliveries, stored.seq(), *consumer_seq, stored.time(), *pending] {
            self.ack_subject.push(b'.');
            self.ack_subject.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
        let (mut headers, mut payload) = (stored.headers(), stored.payload());
        if headers_only || pin.is_some() {
            let replaced = [headers_only.then_some(MSG_SIZE), pin.map(|_| PIN_ID)];
            let is_kept = |name: &[u8]| !replaced.iter().flatten().any(|it| it.as_bytes() == name);
            self.headers.copy_if(Headers::lenient(headers), is_kept);
            if headers_only {
                _ = self.headers.push_number(MSG_SIZE, std::mem::take(&mut payload).len() as u64);
            }
            if let Some(pin) = pin {
                _ = self.headers.push(PIN_ID, pin);
            }
            headers = self.headers.as_bytes();
        }
        Message {
            subject: Subject::new(stored.subject()).expect("only subjects are stored as subjects"),
            reply: Subject::new(&self.ack_subject[..]).ok(),
            headers: Some(headers).filter(|block| !block.is_empty()),
            payload,
        }
    }
}

/// What a delivery costs against `max_bytes`, flow control and the rate limit. Clients do the same
/// sum, so it must match to the byte.
#[inline]
pub(super) fn cost(message: &Message<'_>) -> u64 {
    let reply = message.reply.map_or(0, |reply| reply.as_bytes().len());
    (message.subject.as_bytes().len() + reply + message.size()) as u64
}
