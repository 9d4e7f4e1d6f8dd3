//! The differences that midge means to have. `docs/compatibility.md` lists each for users.

use super::answers::{Answers, CLOSED};
use super::script::Step;

/// The second is for an oversized `HPUB` from a client without headers, which has two faults.
const PARTING_ERRORS: [&str; 2] =
    ["-ERR 'Unknown Protocol Operation'", "-ERR 'Maximum Payload Violation'"];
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

    if *midge == nats || without_parting_error(midge, step.client) == nats {
        Verdict::Agree
    } else if refuses_bad_subject {
        Verdict::Part
    } else {
        Verdict::Disagree
    }
}

/// nats-server hangs up on a malformed operation without a word.
fn without_parting_error(midge: &Answers, client: usize) -> Answers {
    let mut midge = midge.clone();
    let frames = &mut midge.frames[client];
    if matches!(&frames[..], [.., error, end] if PARTING_ERRORS.contains(&&**error) && end == CLOSED)
    {
        frames.remove(frames.len() - 2);
    }
    midge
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

/// nats-server can take a CR within a line, or an LF where the arguments should begin, as part of
/// an argument. midge refuses both.
pub fn has_stray_line_end(step: &Step) -> bool {
    let line = step.text.lines().next().unwrap_or_default();
    line.contains('\r') || (line.ends_with([' ', '\t']) && line.split_whitespace().count() == 1)
}

/// nats-server matches mappings by other rules than subscriptions, when the published subject has
/// a `>` or an empty token. midge has one rule.
pub fn publishes_an_odd_token(step: &Step) -> bool {
    let mut words = step.text.split_whitespace();
    words.next().is_some_and(|verb| verb.to_uppercase().ends_with("PUB"))
        && words.next().is_some_and(|subject| subject.split('.').any(|t| matches!(t, ">" | "")))
}

/// nats-server counts a subscription's own and imported messages apart, and so overshoots.
pub fn sets_a_maximum(step: &Step) -> bool {
    step.text.to_uppercase().starts_with("UNSUB") && step.text.split_whitespace().count() == 3
}

/// nats-server makes one queue group of an exporter's and an importer's that share a name. With
/// only the first client in the shared group, all its members are in one account.
pub fn joins_rivals_from_another_client(step: &Step) -> bool {
    step.client != 0 && step.text.contains("rivals")
}
