//! The decoder's promises, as a check that takes any bytes.

use super::framing::{FrameReader, VERSION, write_frame};

/// Decodes `input` as a Raft connection's, and returns how many frames it held. Panics if the
/// result depends on how the input is cut into reads, or if a frame does not survive being written.
pub(crate) fn check_frames(input: &[u8]) -> usize {
    let (written, count, is_refused) = rewrite(input, input.len().max(1));
    assert_eq!(rewrite(input, 3), (written.clone(), count, is_refused));
    assert_eq!(rewrite(&written, 64), (written.clone(), count, false));
    count
}

/// The frames of `input` written anew, their number, and whether an error ended them.
fn rewrite(input: &[u8], read_size: usize) -> (Vec<u8>, usize, bool) {
    let (mut reader, mut out, mut count) =
        (FrameReader::default(), VERSION.to_be_bytes().to_vec(), 0);
    for read in input.chunks(read_size) {
        reader.buffer().extend_from_slice(read);
        while let Some(frame) = reader.next_frame().transpose() {
            let Ok(frame) = frame else { return (out, count, true) };
            write_frame(&frame, &mut out);
            count += 1;
        }
    }
    (out, count, false)
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use openraft::raft::{AppendEntriesRequest, AppendError, ConflictHint, VoteRequest};

    use super::*;
    use crate::jetstream::raft::ids::{GroupId, NodeId, RunId};
    use crate::jetstream::raft::net::wire::Hello;
    use crate::jetstream::raft::net::{Chunk, ConnectionError, Frame, Reply, Request, Tail};
    use crate::jetstream::raft::types::{Command, Entry, Payload, Position, Vote, log_id};

    fn conversation() -> Vec<u8> {
        let (vote, text) = (Vote::new_committed(3, NodeId(1)), Bytes::from_static(b"text"));
        let position = Position::first(0, [NodeId(1), NodeId(2)].into());
        let members = Payload::Membership(position.membership.membership().clone());
        let payloads = [Payload::Blank, Payload::Normal(Command(text.clone())), members];
        let entry = |(index, payload)| Entry { log_id: log_id(3, index), payload };
        let entries = (6..).zip(payloads).map(entry).collect();
        let last = Some(log_id(2, 5));
        let append = AppendEntriesRequest { vote, prev_log_id: last, entries, leader_commit: last };
        let hint = Some(ConflictHint::new(vec![log_id(1, 2)]));
        let conflict = AppendError::Conflict { log_id: log_id(2, 5), hint };
        let tail = Some(Tail { position, outline: text.clone(), state: text.clone() });
        let (name, availability) = ("n0".into(), Default::default());
        let mut out = VERSION.to_be_bytes().to_vec();
        for frame in [
            Frame::Hello(Hello { name, run: RunId(9), availability, greeting: text.clone() }),
            Frame::Request(1, GroupId(4), Some(8), Request::Append(append)),
            Frame::Request(2, GroupId(4), Some(8), Request::Vote(VoteRequest::new(vote, last))),
            Frame::Reply(1, Reply::Appended(Some(conflict), true)),
            Frame::Reply(2, Reply::Chunk(Chunk { index: 8, messages: text, tail })),
        ] {
            write_frame(&frame, &mut out);
        }
        out
    }

    #[test]
    fn frames_come_back_and_no_changed_byte_breaks_the_decoder() {
        let valid = conversation();
        assert_eq!(rewrite(&valid, 1), (valid.clone(), 5, false));
        for at in 0..valid.len() {
            for byte in [0, 1, 2, 0x7f, 0xff] {
                let mut changed = valid.clone();
                changed[at] = byte;
                check_frames(&changed);
            }
        }
    }

    #[test]
    fn another_version_and_a_large_first_frame_are_refused_at_once() {
        let error_of = |words: [u32; 2]| {
            let mut reader = FrameReader::default();
            reader.buffer().extend(words.map(u32::to_be_bytes).as_flattened());
            reader.next_frame().unwrap_err()
        };
        assert!(matches!(error_of([VERSION + 1, 0]), ConnectionError::Version(_)));
        assert!(matches!(error_of([VERSION, 1 << 24]), ConnectionError::TooLarge(_)));
    }
}
