//! Counts the messages in a server's output, as cheaply as exactness allows.
//!
//! Frames go through the real parser, and neighbours are reported together. In a run of frames with
//! the same verb, size and length, each is checked by three loads. Payloads are neither read nor kept.

use std::mem;

use midge_proto::{Control, Message, ParseError, Parser, Server, ServerOp, Subject};

/// Messages that arrived together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Received<'a> {
    /// How many messages. Those with a reply subject come singly.
    pub count: u64,
    /// The total size of their headers and payloads.
    pub size: usize,
    /// Whether they have headers. Either all do or none.
    pub has_headers: bool,
    /// The reply subject.
    pub reply: Option<&'a [u8]>,
    /// The one message, if the client [keeps messages](super::Client::keeping_messages).
    pub message: Option<Message<'a>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Event<'a> {
    Received(Received<'a>),
    Control(Control<'a>),
}

/// A message of which the control line has arrived, but not yet the end.
#[derive(Debug)]
struct Unfinished {
    missing: usize,
    size: usize,
    has_headers: bool,
    reply: Option<Vec<u8>>,
}

#[derive(Debug, Default)]
pub(super) struct Scanner {
    /// The start of a control line.
    line: Vec<u8>,
    message: Option<Unfinished>,
}

impl Scanner {
    /// Takes the next bytes of the stream, and reports whatever they complete.
    pub(super) fn feed(
        &mut self,
        mut input: &[u8],
        emit: &mut impl FnMut(Event<'_>),
    ) -> Result<(), ParseError> {
        while !input.is_empty() {
            let used = if let Some(message) = self.message.take() {
                self.skip_payload(message, input, emit)?
            } else if self.line.is_empty() {
                self.scan_frames(input, emit)?
            } else {
                let used = memchr::memchr(b'\n', input).map_or(input.len(), |end| end + 1);
                let mut line = mem::take(&mut self.line);
                line.extend_from_slice(&input[..used]);
                self.scan_frames(&line, emit)?;
                used
            };
            input = &input[used..];
        }
        Ok(())
    }

    /// The start of a control line whose end has not arrived.
    pub(super) fn partial_line(&self) -> &[u8] {
        &self.line
    }

    fn scan_frames(
        &mut self,
        input: &[u8],
        emit: &mut impl FnMut(Event<'_>),
    ) -> Result<usize, ParseError> {
        let mut parser = Parser::<Server>::default();
        match parser.parse(input)? {
            Some((ServerOp::Msg { message, .. }, len)) => {
                let (size, has_headers) = (message.size(), message.headers.is_some());
                let reply = message.reply.map(Subject::into_bytes);
                let mut received = Received { count: 1, size, has_headers, reply, message: None };
                let more =
                    if reply.is_none() { add_following(&input[len..], &mut received) } else { 0 };
                emit(Event::Received(received));
                Ok(len + more)
            }
            Some((ServerOp::Control(control), len)) => {
                emit(Event::Control(control));
                Ok(len)
            }
            None => {
                match parser.frame_len() {
                    Some(len) => self.message = Some(Unfinished::new(input, len)),
                    None => self.line = input.to_vec(),
                }
                Ok(input.len())
            }
        }
    }

    fn skip_payload(
        &mut self,
        mut message: Unfinished,
        input: &[u8],
        emit: &mut impl FnMut(Event<'_>),
    ) -> Result<usize, ParseError> {
        let Some(rest) = input.get(..message.missing) else {
            message.missing -= input.len();
            self.message = Some(message);
            return Ok(input.len());
        };
        if !rest.ends_with(b"\n") {
            return Err(ParseError::UnterminatedPayload);
        }
        let Unfinished { size, has_headers, reply, .. } = message;
        emit(Event::Received(Received {
            count: 1,
            size,
            has_headers,
            reply: reply.as_deref(),
            message: None,
        }));
        Ok(rest.len())
    }
}

impl Unfinished {
    /// `start` begins with a control line that the parser has accepted.
    fn new(start: &[u8], frame_len: usize) -> Self {
        let line = start.split_inclusive(|&byte| byte == b'\n').next().unwrap_or(start);
        let has_headers = line[0].eq_ignore_ascii_case(&b'H');
        // After the verb, subject and sid: [reply] [header size] size.
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).skip(3);
        let first = words.next();
        let reply = first.filter(|_| words.count() > usize::from(has_headers)).map(<[u8]>::to_vec);
        let size = frame_len - line.len() - 2;
        Self { missing: frame_len - start.len(), size, has_headers, reply }
    }
}

/// Adds to `received` the messages at the start of `input` that belong in it, and returns their
/// length on the wire.
fn add_following(input: &[u8], received: &mut Received<'_>) -> usize {
    let (parser, mut rest) = (Parser::<Server>::default(), input);
    let (mut previous, mut repeats) = ((0, 0), 0);
    while let Some((ServerOp::Msg { message, .. }, len)) = parser.parse_message(rest)
        && message.reply.is_none()
        && message.headers.is_some() == received.has_headers
    {
        let size = message.size();
        repeats =
            (repeats + 1) * usize::from(mem::replace(&mut previous, (len, size)) == (len, size));
        let count = if repeats >= 2 { count_alike(rest, len, size) } else { 1 };
        received.count += count as u64;
        received.size += count * size;
        rest = &rest[count * len..];
    }
    input.len() - rest.len()
}

/// How many frames at the start of `input` are shaped like the first, a message of `size` in a
/// frame of `len` bytes.
fn count_alike(input: &[u8], len: usize, size: usize) -> usize {
    let line_len = len - size - 2;
    // The line's last eight bytes, less any that come before " size\r\n".
    let unwanted_bits = 8 * 4u32.saturating_sub(size.checked_ilog10().unwrap_or(0));
    let shape = |frame: &[u8]| {
        let (line, body) = frame.split_at(line_len);
        let size = line.last_chunk().map(|end| u64::from_le_bytes(*end) >> unwanted_bits);
        (line.first_chunk::<4>().copied(), size, body.last_chunk::<2>().copied())
    };
    let first = shape(&input[..len]);
    input.chunks_exact(len).take_while(|frame| shape(frame) == first).count()
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The count, total size, kind and reply of a stretch of messages, or `None` for a control line.
    type Seen = Vec<Option<(u64, usize, bool, Option<Vec<u8>>)>>;

    /// Joins neighbours that the scanner is free to report together or apart.
    fn note(seen: &mut Seen, count: u64, size: usize, has_headers: bool, reply: Option<&[u8]>) {
        match seen.last_mut() {
            Some(Some((counted, total, kind, None))) if *kind == has_headers && reply.is_none() => {
                (*counted, *total) = (*counted + count, *total + size);
            }
            _ => seen.push(Some((count, size, has_headers, reply.map(<[u8]>::to_vec)))),
        }
    }

    fn scan<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Result<Seen, ParseError> {
        let (mut scanner, mut seen) = (Scanner::default(), Seen::new());
        for piece in pieces {
            scanner.feed(piece, &mut |event| match event {
                Event::Control(_) => seen.push(None),
                Event::Received(Received { count, size, has_headers, reply, .. }) => {
                    note(&mut seen, count, size, has_headers, reply);
                }
            })?;
        }
        Ok(seen)
    }

    #[test]
    fn every_frame_is_reported_once_however_the_stream_is_split() {
        // Several have the same length, or twice another's, to tempt the shortcut.
        let frames: [(&[u8], _); 8] = [
            (b"MSG a 1 0\r\n\r\n", Some((0, false, None))),
            (b"MSG a 1 12\r\nxxxxxxxxxxxx\r\n", Some((12, false, None))),
            (b"MSG ab 1 11\r\nxxxxxxxxxxx\r\n", Some((11, false, None))),
            (b"MSG a 1 r 10\r\nxxxxxxxxxx\r\n", Some((10, false, Some(b"r".to_vec())))),
            (b"HMSG a 1 12 12\r\nNATS/1.0\r\n\r\n\r\n", Some((12, true, None))),
            (b"HMSG a 1 r 12 13\r\nNATS/1.0\r\n\r\nx\r\n", Some((13, true, Some(b"r".to_vec())))),
            (b"INFO {\"port\":1234567890}\r\n", None),
            (b"PING\r\n", None),
        ];
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..300 {
            let (mut stream, mut expected) = (Vec::new(), Seen::new());
            for _ in 0..20 {
                let (frame, entry) = frames.choose(&mut rng).unwrap();
                for _ in 0..rng.random_range(1..8) {
                    stream.extend_from_slice(frame);
                    match entry {
                        Some((size, has_headers, reply)) => {
                            note(&mut expected, 1, *size, *has_headers, reply.as_deref());
                        }
                        None => expected.push(None),
                    }
                }
            }
            assert_eq!(scan(stream.chunks(rng.random_range(1..400))).unwrap(), expected);
        }
    }

    #[test]
    fn a_short_payload_among_good_frames_is_an_error() {
        let good = b"MSG a 1 4\r\nxxxx\r\n".repeat(5);
        let stream = [&good[..], b"MSG a 1 4\r\nxxx\r\n", &good[..]].concat();
        for piece in 1..=stream.len() {
            assert!(scan(stream.chunks(piece)).is_err(), "in pieces of {piece}");
        }
    }
}
