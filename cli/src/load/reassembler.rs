//! Splits a server's output into whole messages, for loads that have to read them.
//!
//! Frames are parsed where they were read. Only one that spans two reads is copied.

use midge_proto::{ParseError, Parser, Server, ServerOp, Subject};

use super::scanner::{Event, Received};

#[derive(Debug, Default)]
pub(super) struct Reassembler {
    parser: Parser<Server>,
    /// The start of a frame.
    partial: Vec<u8>,
}

impl Reassembler {
    /// Takes the next bytes of the stream, and reports whatever they complete.
    pub(super) fn feed(
        &mut self,
        mut input: &[u8],
        emit: &mut impl FnMut(Event<'_>),
    ) -> Result<(), ParseError> {
        while !self.partial.is_empty() && !input.is_empty() {
            let wanted = match self.parser.frame_len() {
                Some(len) => len - self.partial.len(),
                None => memchr::memchr(b'\n', input).map_or(input.len(), |end| end + 1),
            };
            let part;
            (part, input) = input.split_at(wanted.min(input.len()));
            self.partial.extend_from_slice(part);
            if let Some((op, _)) = self.parser.parse(&self.partial)? {
                emit(event(op));
                self.partial.clear();
            }
        }
        while !input.is_empty()
            && let Some((op, len)) = self.parser.parse(input)?
        {
            emit(event(op));
            input = &input[len..];
        }
        self.partial.extend_from_slice(input);
        Ok(())
    }
}

fn event(op: ServerOp<'_>) -> Event<'_> {
    match op {
        ServerOp::Control(control) => Event::Control(control),
        ServerOp::Msg { message, .. } => Event::Received(Received {
            count: 1,
            size: message.size(),
            has_headers: message.headers.is_some(),
            reply: message.reply.map(Subject::into_bytes),
            message: Some(message),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_comes_whole_however_the_stream_is_split() {
        let stream = b"MSG a 1 3\r\nx\ny\r\nPING\r\nHMSG b 1 r 12 14\r\nNATS/1.0\r\n\r\nzz\r\nMSG c 1 0\r\n\r\n";
        for piece_len in 1..=stream.len() {
            let (mut reassembler, mut seen) = (Reassembler::default(), Vec::new());
            for piece in stream.chunks(piece_len) {
                let mut note = |event: Event<'_>| match event {
                    Event::Received(received) => {
                        seen.push(received.message.unwrap().payload.to_vec());
                    }
                    Event::Control(_) => seen.push(b"control".to_vec()),
                };
                reassembler.feed(piece, &mut note).unwrap();
            }
            assert_eq!(seen, [&b"x\ny"[..], b"control", b"zz", b""], "in pieces of {piece_len}");
        }
    }
}
