//! The `tokio_util` layer.

use bytes::BytesMut;
use futures::{SinkExt, StreamExt, TryStreamExt};
use midge_proto::{
    Client, ClientOp, Codec, CodecError, Frame, Message, ParseError, Route, Server, ServerOp,
};
use tokio_util::codec::{Decoder, FramedRead, FramedWrite};

use crate::grammar::subject;

#[tokio::test]
async fn operations_cross_a_pipe_narrower_than_any_frame() {
    let (writer, reader) = tokio::io::duplex(3);
    let ops =
        [&b""[..], b"hello", &[7; 5000]].map(|p| ClientOp::Pub(Message::new(subject("a"), p)));
    let send = async move {
        let mut sink = FramedWrite::new(writer, Codec::<Server>::default());
        for op in ops {
            sink.send(op).await?;
        }
        Ok(())
    };
    let receive = FramedRead::new(reader, Codec::<Client>::default()).try_collect::<Vec<_>>();
    let ((), frames) = tokio::try_join!(send, receive).unwrap();
    assert!(frames.iter().map(Frame::op).eq(ops));
}

#[tokio::test]
async fn a_stream_that_ends_inside_a_frame_says_so() {
    let input: &[u8] = b"RS+  $G a\nRMSG $G a 5\r\nhel";
    let mut frames = FramedRead::new(input, Codec::<Route>::default());
    assert_eq!(frames.next().await.unwrap().unwrap().bytes(), "RS+  $G a\n");
    assert!(matches!(frames.next().await, Some(Err(CodecError::Truncated))));
}

#[test]
fn an_announced_size_reserves_nothing() {
    let mut input = BytesMut::from("MSG a 1 999999999\r\n");
    let capacity = input.capacity();
    assert_eq!(Codec::<Server>::default().decode(&mut input).unwrap(), None);
    assert_eq!(input.capacity(), capacity);
}

#[test]
fn a_payload_outlives_its_frame_without_a_copy() {
    let mut input = BytesMut::from("MSG a 1 2\r\nhi\r\n");
    let address = input[11..].as_ptr();
    let frame = Codec::<Server>::default().decode(&mut input).unwrap().unwrap();
    let ServerOp::Msg { message, .. } = frame.op() else { panic!("{frame:?}") };
    let payload = frame.bytes().slice_ref(message.payload);
    drop(frame);
    assert_eq!((&payload[..], payload.as_ptr()), (&b"hi"[..], address));
}

#[test]
fn limits_can_change_between_frames() {
    let mut input = BytesMut::from("PUB a 2\r\nhi\r\nPUB a 2\r\nhi\r\n");
    let mut codec = Codec::<Client>::default();
    assert!(codec.decode(&mut input).unwrap().is_some());
    codec.limits_mut().max_payload = 1;
    let error = codec.decode(&mut input).unwrap_err();
    assert!(matches!(error, CodecError::Parse(ParseError::PayloadTooLarge { size: 2, limit: 1 })));
}
