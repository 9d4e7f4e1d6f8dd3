//! What the clients heard after one step, less whatever a server is free to choose.

use super::script::{CLIENTS, RIVAL_SIDS};

/// Stands for the end of a connection, after its last frame.
pub const CLOSED: &str = "(closed)";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Answers {
    pub frames: [Vec<String>; CLIENTS],
    /// How many messages the queue group of rivals got, whichever members got them.
    pub to_rivals: usize,
}

impl Answers {
    pub fn new(mut frames: [Vec<String>; CLIENTS]) -> Self {
        let mut to_rivals = 0;
        for frames in &mut frames {
            to_rivals += frames.extract_if(.., |frame| is_for_rival(frame)).count();
            // The copies of one message come in any order.
            frames.chunk_by_mut(|a, b| is_message(a) && is_message(b)).for_each(<[_]>::sort);
            // Any one of the subscriptions that match the reply may get the status.
            for frame in frames.iter_mut().filter(|frame| frame.contains("|NATS/1.0 503|")) {
                let mut words: Vec<_> = frame.split(' ').collect();
                words[2] = "(any)";
                *frame = words.join(" ");
            }
        }
        Self { frames, to_rivals }
    }
}

fn is_for_rival(frame: &str) -> bool {
    is_message(frame) && frame.split(' ').nth(2).is_some_and(|sid| RIVAL_SIDS.contains(&sid))
}

fn is_message(frame: &str) -> bool {
    frame.starts_with("MSG ") || frame.starts_with("HMSG ")
}
