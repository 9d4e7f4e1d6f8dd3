//! The check of a whole client connection on the real broker.

use midge_proto::{Client, ClientOp, Control, Encode, Server, ServerOp, Side};
use midge_server::config::Options;
use midge_server::testing::converse;

use crate::stream;

/// Whatever a client sends, the node answers in whole, valid frames, keeps nothing of the client
/// once it is gone, and says the same however the input is split.
pub fn connection(input: &[u8]) {
    let in_chunks = |len| converse(Options::default(), input.chunks(len).map(|chunk| (0, chunk)));
    let ([whole], [split]) = (in_chunks(usize::MAX), in_chunks(1 + input.len() % 13));
    let (whole, split) = (Answers::read(&whole), Answers::read(&split));

    // Only an error, from either end, excuses a PING from its PONG.
    let (sent, _) = stream::parse_in_steps::<Client>(Client::LIMITS, input, usize::MAX);
    let pings = sent.iter().filter(|op| **op == ClientOp::Control(Control::Ping)).count();
    let pongs = whole.controls.iter().filter(|control| **control == Control::Pong).count();
    let may_close = |op: &ClientOp<'_>| matches!(op, ClientOp::Control(Control::Err(_)));
    let has_error = whole.controls.iter().any(|control| matches!(control, Control::Err(_)));
    assert!(pongs == pings || (pongs < pings && (has_error || sent.iter().any(may_close))));

    // Queue members are chosen at random, and system replies hold ids and times.
    let is_unpredictable = |op: &ClientOp<'_>| match op {
        ClientOp::Sub { queue, .. } => queue.is_some(),
        ClientOp::Pub(message) => message.subject.as_bytes().starts_with(b"$SYS."),
        ClientOp::Unsub { .. } | ClientOp::Control(_) => false,
    };
    if !sent.iter().any(is_unpredictable) {
        assert_eq!((&whole.controls, &whole.messages), (&split.controls, &split.messages));
    }
    // A SUB is judged only if its sid is free, and else acknowledged. That may hang on which
    // member reached its limit.
    let is_certain =
        |control: &&Control<'_>| !matches!(control, Control::Ok | Control::Err(b"Invalid Subject"));
    assert!(whole.controls.iter().filter(is_certain).eq(split.controls.iter().filter(is_certain)));
}

/// The operations in a node's output, which must hold nothing else.
pub(crate) fn whole_frames(output: &[u8]) -> Vec<ServerOp<'_>> {
    let (ops, rest) = stream::parse_in_steps::<Server>(Server::LIMITS, output, usize::MAX);
    assert_eq!(rest, Ok(0), "the node sent a broken frame");
    ops
}

struct Answers<'a> {
    /// All but `INFO`, which differs from node to node.
    controls: Vec<Control<'a>>,
    /// Sorted, since the copies of one message come in no set order.
    messages: Vec<Vec<u8>>,
}

impl<'a> Answers<'a> {
    fn read(output: &'a [u8]) -> Self {
        let mut answers = Self { controls: Vec::new(), messages: Vec::new() };
        for op in whole_frames(output) {
            match op {
                ServerOp::Control(Control::Info(_)) => {}
                ServerOp::Control(control) => answers.controls.push(control),
                ServerOp::Msg { .. } => answers.messages.push(op.to_vec()),
            }
        }
        answers.messages.sort_unstable();
        answers
    }
}
