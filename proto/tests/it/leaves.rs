//! The frames of leaf links, as nats-server writes them.

use midge_proto::{Encode, Leaf, ParseError, Parser};

#[test]
fn every_frame_is_written_as_it_was_read() {
    for frame in [
        "LS+ a.*\r\n",
        "LS+ w g 3\r\n",
        "LS- a.*\r\n",
        "LS- w g\r\n",
        "LMSG a 2\r\nhi\r\n",
        "LMSG a re 0\r\n\r\n",
        "LMSG w | g h 2\r\nhi\r\n",
        "HMSG w + re g 12 14\r\nNATS/1.0\r\n\r\nhi\r\n",
        "PING\r\n",
    ] {
        let (op, used) = Parser::<Leaf>::default().parse(frame.as_bytes()).unwrap().unwrap();
        assert_eq!((op.to_vec(), used), (frame.into(), frame.len()));
    }
}

#[test]
fn the_verbs_of_clients_and_routes_are_unknown() {
    for frame in ["PUB a 0\r\n\r\n", "SUB a 1\r\n", "RS+ $G a\r\n", "RMSG $G a 0\r\n\r\n"] {
        assert_eq!(
            Parser::<Leaf>::default().parse(frame.as_bytes()),
            Err(ParseError::UnknownOperation)
        );
    }
}
