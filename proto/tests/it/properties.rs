//! Every operation survives the wire, and no way of splitting a stream changes its meaning.

use midge_proto::{
    Client, ClientOp, Control, Encode, Groups, Message, Route, RouteOp, Server, ServerOp, Side,
    Subject, WithdrawnInterest, Word,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::{option, prop_oneof};

use crate::stream;

/// The owned parts from which one operation of every kind is built.
#[derive(Debug, Clone)]
struct Parts {
    subject: Subject,
    reply: Option<Subject>,
    name: Word,
    groups: Vec<Word>,
    headers: Option<Vec<u8>>,
    payload: Vec<u8>,
    number: Option<u64>,
}

fn word_bytes() -> impl Strategy<Value = Box<[u8]>> {
    let confusable = select(&["|", "+", "0", "12", "PING", "'"][..]).prop_map(Vec::from);
    let byte = any::<u8>().prop_map(|byte| if b" \t\r\n".contains(&byte) { b'.' } else { byte });
    prop_oneof![confusable, vec(byte, 1..60)].prop_map(Vec::into_boxed_slice)
}

fn content() -> impl Strategy<Value = Vec<u8>> {
    // Lengths of one to four digits, which the encoder writes in different ways.
    let len = prop_oneof![0..12_usize, 98..102_usize, 998..1002_usize];
    (vec(any::<u8>(), 1..8), len)
        .prop_map(|(seed, len)| seed.into_iter().cycle().take(len).collect())
}

prop_compose! {
    fn parts()(
        subject in word_bytes(),
        reply in option::of(word_bytes()),
        name in word_bytes(),
        groups in prop_oneof![Just(Vec::new()), vec(word_bytes(), 1..10)],
        headers in option::of(content()),
        payload in content(),
        number in option::of(any::<u64>()),
    ) -> Parts {
        Parts {
            subject: Subject::new(subject).unwrap(),
            reply: reply.map(|reply| Subject::new(reply).unwrap()),
            name: Word::new(name).unwrap(),
            groups: groups.into_iter().map(|group| Word::new(group).unwrap()).collect(),
            headers,
            payload,
            number,
        }
    }
}

impl Parts {
    fn message(&self) -> Message<'_> {
        Message {
            reply: self.reply.as_ref().map(Subject::borrowed),
            headers: self.headers.as_deref(),
            ..Message::new(self.subject.borrowed(), &self.payload)
        }
    }

    fn controls(&self) -> [Control<'_>; 6] {
        use Control::{Connect, Err, Info, Ok, Ping, Pong};
        let text = self.name.as_bytes();
        [Connect(text), Info(text), Ping, Pong, Ok, Err(text)]
    }
}

fn assert_round_trip<'a, S: Side>(ops: Vec<S::Op<'a>>, wire: &'a mut Vec<u8>) {
    ops.iter().for_each(|op| op.encode(wire));
    assert_eq!(stream::parse::<S>(S::LIMITS, wire), (ops, Ok(0)));
}

/// Well-formed frames of one side, with a few bytes overwritten, added or dropped.
fn damaged(frames: &'static [&str]) -> impl Strategy<Value = Vec<u8>> {
    let insertion =
        select(&["", " ", "\t", "\r", "\n", "\r\n", "9", "x", "|", "a.rather.long.subject"][..]);
    let edits = vec((any::<Index>(), 0..3_usize, insertion), 0..3);
    (vec(select(frames), 1..5), edits).prop_map(|(frames, edits)| {
        let mut input = frames.concat().into_bytes();
        for (at, dropped, insertion) in edits {
            let at = at.index(input.len());
            input.splice(at..input.len().min(at + dropped), insertion.bytes());
        }
        input
    })
}

const CLIENT: &[&str] = &[
    "CONNECT {}\r\n",
    "PUB a r 2\r\nhi\r\n",
    "HPUB a 1 2\r\nhi\r\n",
    "SUB a q 1\r\n",
    "UNSUB 1 2\r\n",
    "PING\r\n",
];
const SERVER: &[&str] =
    &["INFO {}\r\n", "MSG a 1 2\r\nhi\r\n", "HMSG a 1 r 1 2\r\nhi\r\n", "-ERR 'x'\r\n", "+OK\r\n"];
const ROUTE: &[&str] = &[
    "RMSG $G a | g h 2\r\nhi\r\n",
    "HMSG $G a + r g 1 2\r\nhi\r\n",
    "RS+ $G a g 1\r\n",
    "RS- $G a\r\n",
    "LMSG o $G a + r g 1 2\r\nhi\r\n",
    "LS+ o $G a g 1\r\n",
    "LS- o $G a\r\n",
    "MSG a RSID:1:1 2\r\nhi\r\n",
    "SUB a  RSID:1:1\r\n",
    "UNSUB RSID:1:1\r\n",
];

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn client_operations_round_trip(parts in parts()) {
        let (subject, sid) = (parts.subject.borrowed(), parts.name.borrowed());
        let mut ops = vec![
            ClientOp::Pub(parts.message()),
            ClientOp::Sub { subject, queue: parts.groups.first().map(Word::borrowed), sid },
            ClientOp::Unsub { sid, max: parts.number },
        ];
        ops.extend(parts.controls().map(ClientOp::Control));
        assert_round_trip::<Client>(ops, &mut Vec::new());
    }

    #[test]
    fn server_operations_round_trip(parts in parts()) {
        let mut ops = vec![ServerOp::Msg { sid: parts.name.borrowed(), message: parts.message() }];
        ops.extend(parts.controls().map(ServerOp::Control));
        assert_round_trip::<Server>(ops, &mut Vec::new());
    }

    #[test]
    fn route_operations_round_trip(parts in parts()) {
        let (subject, name) = (parts.subject.borrowed(), parts.name.borrowed());
        let groups: Vec<_> = parts.groups.iter().map(Word::borrowed).collect();
        let queue = groups.first().copied();
        let weight = parts.number.map(|number| (number % 1_000_000_000) as u32);
        let (origin, account) = (name, name);
        let headers = parts.message().headers.filter(|block| !block.is_empty());
        let from_leaf = Message { headers, ..parts.message() };
        let withdrawn = WithdrawnInterest { origin: weight.map(|_| origin), account, subject, queue };
        let mut ops = vec![
            RouteOp::Lmsg { origin, account, groups: Groups::new(&groups), message: from_leaf },
            RouteOp::LeafInterest { origin, account, subject, queue: queue.zip(weight) },
            RouteOp::NoLeafInterest(withdrawn.into()),
            RouteOp::Rmsg { account: name, groups: Groups::new(&groups), message: parts.message() },
            RouteOp::Interest { account: name, subject, queue: queue.zip(weight) },
            RouteOp::NoInterest { account: name, subject, queue },
            RouteOp::Msg { sid: name, message: Message { headers: None, ..parts.message() } },
            RouteOp::Sub { subject, queue, sid: name },
            RouteOp::Unsub { sid: name },
        ];
        ops.extend(parts.controls().map(RouteOp::Control));
        assert_round_trip::<Route>(ops, &mut Vec::new());
    }

    #[test]
    fn a_damaged_stream_means_the_same_however_it_is_split(
        client in damaged(CLIENT),
        server in damaged(SERVER),
        route in damaged(ROUTE),
    ) {
        stream::check::<Client>(&client);
        stream::check::<Server>(&server);
        stream::check::<Route>(&route);
    }
}
