//! Route operations, as nats-server 2.x and gnatsd 1.x write them.

use midge_proto::ParseError::{MalformedArguments, UnknownOperation};
use midge_proto::{Encode, Groups, Message, Route, RouteOp, WithdrawnInterest};

use crate::grammar::{assert_refused, canonical, only, subject, word};

fn assert_wire(wire: &str, op: RouteOp<'_>) {
    assert_eq!(only::<Route>(wire), op);
    assert_eq!(String::from_utf8(op.to_vec()).unwrap(), wire);
}

fn hi(reply: Option<&str>) -> Message<'_> {
    Message { reply: reply.map(subject), ..Message::new(subject("bar"), b"hi") }
}

#[test]
fn interest_has_a_weight_only_with_a_group() {
    let (account, subject, group) = (word("$G"), subject("w"), word("g"));
    assert_wire("RS+ $G w\r\n", RouteOp::Interest { account, subject, queue: None });
    assert_wire(
        "RS+ $G w g 2\r\n",
        RouteOp::Interest { account, subject, queue: Some((group, 2)) },
    );
    assert_wire("RS- $G w\r\n", RouteOp::NoInterest { account, subject, queue: None });
    assert_wire("RS- $G w g\r\n", RouteOp::NoInterest { account, subject, queue: Some(group) });
}

#[test]
fn a_routed_message_lists_its_groups_after_a_marker() {
    let names = [word("g1"), word("g2")];
    let (none, both) = (Groups::default(), Groups::new(&names));
    let rmsg = |groups, message| RouteOp::Rmsg { account: word("$G"), groups, message };
    assert_wire("RMSG $G bar 2\r\nhi\r\n", rmsg(none, hi(None)));
    assert_wire("RMSG $G bar re 2\r\nhi\r\n", rmsg(none, hi(Some("re"))));
    assert_wire("RMSG $G bar | g1 g2 2\r\nhi\r\n", rmsg(both, hi(None)));
    assert_wire("RMSG $G bar + re g1 g2 2\r\nhi\r\n", rmsg(both, hi(Some("re"))));
    assert_wire(
        "HMSG $G bar + re g1 g2 18 20\r\nNATS/1.0\r\nA: b\r\n\r\nhi\r\n",
        rmsg(both, Message { headers: Some(b"NATS/1.0\r\nA: b\r\n\r\n"), ..hi(Some("re")) }),
    );
    // A single word is always a reply.
    assert_wire("RMSG $G bar | 2\r\nhi\r\n", rmsg(none, hi(Some("|"))));
    assert_wire("RMSG $G bar + 2\r\nhi\r\n", rmsg(none, hi(Some("+"))));
}

#[test]
fn a_list_of_groups_may_be_long_and_loosely_spaced() {
    let names: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    let frame = |blank| format!("HMSG $G a |{blank}{} 1{blank}2\r\nhi\r\n", names.join(blank));
    assert_eq!(canonical::<Route>(&frame(" \t ")), Ok(frame(" ")));
}

#[test]
fn traffic_from_behind_a_leaf_node_names_its_origin() {
    let (origin, account, subject, group) = (word("edge"), word("$G"), subject("w"), word("g"));
    let interest = |queue| RouteOp::LeafInterest { origin, account, subject, queue };
    assert_wire("LS+ edge $G w\r\n", interest(None));
    assert_wire("LS+ edge $G w g 2\r\n", interest(Some((group, 2))));

    let (names, headers) = ([group], Some(&b"NATS/1.0\r\n\r\n"[..]));
    let lmsg = |groups, message| RouteOp::Lmsg { origin, account, groups, message };
    assert_wire("LMSG edge $G bar 0 2\r\nhi\r\n", lmsg(Groups::default(), hi(None)));
    assert_wire(
        "LMSG edge $G bar + re g 12 14\r\nNATS/1.0\r\n\r\nhi\r\n",
        lmsg(Groups::new(&names), Message { headers, ..hi(Some("re")) }),
    );
}

#[test]
fn a_leaf_withdrawal_is_read_with_or_without_an_origin() {
    let (account, subject) = (word("$G"), subject("w"));
    for (wire, origin, queue) in [
        ("LS- $G w\r\n", None, None),
        ("LS- $G w g\r\n", None, Some(word("g"))),
        ("LS- edge $G w\r\n", Some(word("edge")), None),
        ("LS- edge $G w g\r\n", Some(word("edge")), Some(word("g"))),
    ] {
        let expected = WithdrawnInterest { origin, account, subject, queue };
        assert_wire(wire, RouteOp::NoLeafInterest(expected.into()));
        let RouteOp::NoLeafInterest(words) = only::<Route>(wire) else { panic!("{wire}") };
        assert_eq!(words.resolve(origin.is_some()), Some(expected));
        assert_ne!(words.resolve(origin.is_none()), Some(expected));
    }
}

#[test]
fn gnatsd_names_each_subscription() {
    let (plain, member, subject) = (word("RSID:2:1"), word("QRSID:2:3"), subject("w"));
    assert_wire("SUB w  RSID:2:1\r\n", RouteOp::Sub { subject, queue: None, sid: plain });
    assert_wire(
        "SUB w g QRSID:2:3\r\n",
        RouteOp::Sub { subject, queue: Some(word("g")), sid: member },
    );
    assert_wire("UNSUB RSID:2:1\r\n", RouteOp::Unsub { sid: plain });
    let message = hi(Some("re"));
    assert_wire("MSG bar QRSID:2:3 re 2\r\nhi\r\n", RouteOp::Msg { sid: member, message });
}

#[test]
fn gnatsd_is_sent_no_headers() {
    let message = Message { headers: Some(b"NATS/1.0\r\n\r\n"), ..hi(None) };
    let op = RouteOp::Msg { sid: word("RSID:1:1"), message };
    assert_eq!(op.to_vec(), b"MSG bar RSID:1:1 2\r\nhi\r\n");
}

#[test]
fn malformed_route_operations_are_refused() {
    let malformed = [
        "RS+ $G\r\n",
        "RS+ $G w g\r\n",
        "RS+ $G w g -1\r\n",
        "RS- $G w g 1\r\n",
        "RMSG $G 2\r\n",
        "RMSG $G a re g 2\r\n",
        "RMSG $G a | g x\r\n",
        "HMSG $G a | g 3 2\r\n",
        "HMSG $G a + re 2\r\n",
        "LS+ $G w\r\n",
        "LS- edge $G w g 1\r\n",
        "LMSG edge $G a 2\r\n",
    ];
    assert_refused::<Route>(MalformedArguments, &malformed);
    assert_refused::<Route>(UnknownOperation, &["PUB a 0\r\n\r\n", "A+ $G\r\n"]);
}
