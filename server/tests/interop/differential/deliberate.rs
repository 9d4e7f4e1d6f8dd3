//! The differences that midge means to have. `docs/compatibility.md` lists each for users.

use super::answers::{Answers, CLOSED};
use super::script::Step;

const UNKNOWN_OPERATION: &str = "-ERR 'Unknown Protocol Operation'";
const INVALID_SUBJECT: &str = "-ERR 'Invalid Publish Subject'";

pub enum Verdict {
    Agree,
    /// The servers differ on purpose, and may now be in different states.
    Part,
    Disagree,
}

pub fn judge(step: &Step, midge: &Answers, nats: &Answers) -> Verdict {
    let mut nats = nats.clone();
    nats.frames.iter_mut().flatten().for_each(drop_leading_zeros);
    let (ours, theirs) = (&midge.frames[step.client], &nats.frames[step.client]);
    let has = |frames: &[String], frame| frames.iter().any(|other| other == frame);

    // To a pedantic client, nats-server reports a bad subject as soon as it has the control line,
    // and then carries on. midge waits for the payload, and then refuses the message.
    let refuses_bad_subject =
        has(theirs, INVALID_SUBJECT) && (has(ours, INVALID_SUBJECT) || has(ours, CLOSED));

    if *midge == nats || *midge == with_parting_error(&nats, step.client) {
        Verdict::Agree
    } else if refuses_bad_subject {
        Verdict::Part
    } else {
        Verdict::Disagree
    }
}

/// nats-server hangs up on malformed arguments without a word.
fn with_parting_error(nats: &Answers, client: usize) -> Answers {
    let mut nats = nats.clone();
    let frames = &mut nats.frames[client];
    if frames.pop_if(|frame| frame == CLOSED).is_some() {
        frames.extend([UNKNOWN_OPERATION.into(), CLOSED.into()]);
    }
    nats
}

/// nats-server copies a publisher's sizes into `MSG` as they were written.
fn drop_leading_zeros(frame: &mut String) {
    let Some((line, body)) = frame.split_once('|') else { return };
    let mut words: Vec<_> = line.split(' ').map(String::from).collect();
    let sizes = if words[0] == "HMSG" { 2 } else { 1 };
    for size in words.iter_mut().rev().take(sizes) {
        *size = size.parse::<usize>().unwrap().to_string();
    }
    *frame = format!("{}|{body}", words.join(" "));
}

/// midge refuses a CR inside a line. nats-server drops it or passes it on, depending on where a
/// read ended.
pub fn has_stray_cr(step: &Step) -> bool {
    step.text.lines().next().is_some_and(|line| line.contains('\r'))
}

/// To midge a published `>` is a token like any other. nats-server will not map it by a `*`.
pub fn publishes_a_tail_wildcard(step: &Step) -> bool {
    let mut words = step.text.split_whitespace();
    words.next().is_some_and(|verb| verb.to_uppercase().ends_with("PUB"))
        && words.next().is_some_and(|subject| subject.split('.').any(|token| token == ">"))
}

/// nats-server counts a subscription's own and imported messages apart, and so overshoots.
pub fn sets_a_maximum(step: &Step) -> bool {
    step.text.to_uppercase().starts_with("UNSUB") && step.text.split_whitespace().count() == 3
}
