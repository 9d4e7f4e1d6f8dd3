//! How many operations a second `midge-proto` parses and encodes.

use std::hint::black_box;

use bytes::BytesMut;
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use midge_proto::{
    Client, ClientOp, Codec, Encode, Groups, Message, Parser, Route, RouteOp, Server, ServerOp,
    Side, Subject, Word,
};
use tokio_util::codec::Decoder;

/// Operations per iteration: about one read's worth.
const BATCH: usize = 1000;

fn measure<S: Side>(criterion: &mut Criterion, name: &str, op: S::Op<'_>) {
    let wire = op.to_vec().repeat(BATCH);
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
            for _ in 0..BATCH {
                black_box(&op).encode(&mut output);
            }
            black_box(&output);
        });
    });
}

fn operations(criterion: &mut Criterion) {
    let word = |text| Word::parse(text).unwrap();
    let subject = Subject::parse("orders.eu.created").unwrap();
    let message = Message::new(subject, &[b'x'; 128]);
    let request = Message {
        reply: Subject::parse("_INBOX.Yq3k1PZx8WcT0aLmN5vB7d.1").ok(),
        headers: Some(b"NATS/1.0\r\nTrace: 4bf92f3577b34da6\r\n\r\n"),
        ..message
    };
    let (sid, account, workers) = (word("17"), word("$G"), [word("workers")]);
    let routed = |groups| RouteOp::Rmsg { account, groups, message };

    measure::<Client>(criterion, "pub_16", ClientOp::Pub(Message::new(subject, &[b'x'; 16])));
    measure::<Client>(criterion, "pub_128", ClientOp::Pub(message));
    measure::<Client>(criterion, "hpub_request", ClientOp::Pub(request));
    measure::<Client>(criterion, "sub", ClientOp::Sub { subject, queue: None, sid });
    measure::<Server>(criterion, "msg_128", ServerOp::Msg { sid, message });
    measure::<Route>(criterion, "rmsg_128", routed(Groups::default()));
    measure::<Route>(criterion, "rmsg_queue", routed(Groups::new(&workers)));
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
