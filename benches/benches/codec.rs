//! How many operations a second `midge-proto` parses and encodes. Neighbouring messages differ in
//! subject and size.

use std::hint::black_box;

use bytes::BytesMut;
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use midge_proto::{
    Client, ClientOp, Codec, Encode, Groups, Message, Parser, Route, RouteOp, Server, ServerOp,
    Side, Subject, Word,
};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio_util::codec::Decoder;

/// Operations per iteration: about one read's worth.
const BATCH: usize = 1000;

fn measure<'a, S: Side>(
    criterion: &mut Criterion,
    name: &str,
    messages: &[Message<'a>],
    to_op: impl Fn(Message<'a>) -> S::Op<'a>,
) {
    let ops: Vec<_> = messages.iter().copied().map(to_op).collect();
    let wire: Vec<u8> = ops.iter().flat_map(Encode::to_vec).collect();
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(BATCH as u64));

    group.bench_function("parse", |bencher| {
        bencher.iter(|| {
            let (mut parser, mut input) = (Parser::<S>::default(), black_box(&wire[..]));
            while let Some((op, used)) = parser.parse(input).unwrap() {
                black_box(op);
                input = &input[used..];
            }
            assert!(input.is_empty());
        });
    });

    group.bench_function("decode", |bencher| {
        let decode = |input: &mut BytesMut| {
            let mut codec = Codec::<S>::default();
            while let Some(frame) = codec.decode(input).unwrap() {
                black_box(frame.op());
            }
            assert!(input.is_empty());
        };
        bencher.iter_batched_ref(|| BytesMut::from(&wire[..]), decode, BatchSize::PerIteration);
    });

    group.bench_function("encode", |bencher| {
        let mut output = Vec::with_capacity(wire.len());
        bencher.iter(|| {
            output.clear();
            for op in &ops {
                black_box(op).encode(&mut output);
            }
            black_box(&output);
        });
    });
}

/// Subjects of 12 to 40 bytes, and payloads from half of `size` to one and a half times it.
fn varied_messages(size: usize) -> Vec<Message<'static>> {
    static PAYLOAD: [u8; 256] = [b'x'; 256];
    let (text, mut rng) = ("orders.eu-west.warehouse-17.item.created", SmallRng::seed_from_u64(1));
    let message = |_| {
        let subject = Subject::parse(&text[..rng.random_range(12..=text.len())]).unwrap();
        Message::new(subject, &PAYLOAD[..rng.random_range(size / 2..=size + size / 2)])
    };
    (0..BATCH).map(message).collect()
}

fn operations(criterion: &mut Criterion) {
    let word = |text| Word::parse(text).unwrap();
    let (small, usual) = (varied_messages(16), varied_messages(128));
    let (sid, account, workers) = (word("17"), word("$G"), [word("workers")]);
    let routed = |groups| move |message| RouteOp::Rmsg { account, groups, message };

    measure::<Client>(criterion, "pub_16", &small, ClientOp::Pub);
    measure::<Client>(criterion, "pub_128", &usual, ClientOp::Pub);
    measure::<Client>(criterion, "hpub_request", &usual, |message| {
        ClientOp::Pub(Message {
            reply: Subject::parse("_INBOX.Yq3k1PZx8WcT0aLmN5vB7d.1").ok(),
            headers: Some(b"NATS/1.0\r\nTrace: 4bf92f3577b34da6\r\n\r\n"),
            ..message
        })
    });
    measure::<Client>(criterion, "sub", &usual, |Message { subject, .. }| ClientOp::Sub {
        subject,
        queue: None,
        sid,
    });
    measure::<Server>(criterion, "msg_128", &usual, |message| ServerOp::Msg { sid, message });
    measure::<Route>(criterion, "rmsg_128", &usual, routed(Groups::default()));
    measure::<Route>(criterion, "rmsg_queue", &usual, routed(Groups::new(&workers)));
}

/// Bytes a second stay level as the line grows, since no byte is scanned twice.
fn one_byte_at_a_time(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("one_byte_at_a_time");
    for len in [40, 400, 4000] {
        let line = format!("SUB {} 1\r\n", "a".repeat(len)).into_bytes();
        group.throughput(Throughput::Bytes(line.len() as u64));
        group.bench_function(len.to_string(), |bencher| {
            bencher.iter(|| {
                let mut parser = Parser::<Client>::default();
                let mut prefixes = (1..=line.len()).map(|end| black_box(&line[..end]));
                prefixes.find_map(|prefix| parser.parse(prefix).unwrap()).unwrap()
            });
        });
    }
}

criterion_group!(benches, operations, one_byte_at_a_time);
criterion_main!(benches);
