//! What long-running commands do when a connection breaks.

use crate::harness::{Mock, Outcome, Server, midge};

#[test]
fn sub_survives_the_death_of_its_node_by_moving_to_a_discovered_one() {
    let first = Server::node("first", None, "");
    let second = Server::node("second", Some(&first), "");
    let sub = first.midge("sub a --raw --trace").listen();
    sub.await_stderr(&second.address);
    drop(first);
    sub.await_stderr("Disconnected from");
    sub.await_stderr(&format!("Reconnected to nats://{}", second.address));
    second.midge("pub a after").run().succeeds();
    sub.await_stdout("after\n");
}

#[test]
fn reply_moves_to_the_next_listed_server_and_keeps_its_count() {
    let (first, second) = (Server::start(""), Server::start(""));
    let servers = format!("{},{}", first.address, second.address);
    let service = midge("reply a {{Count}} --count 2 -s").arg(servers).listen();
    assert_eq!(first.midge("request a x").run().succeeds().text(), "1\n");
    drop(first);
    service.await_stderr(&format!("Reconnected to nats://{}", second.address));
    assert_eq!(second.midge("request a x").run().succeeds().text(), "2\n");
    service.exit().succeeds();
}

/// Publishes a line, loses the connection before or after its confirmation, and publishes another.
fn publish_across_a_break(confirms_first: bool) -> Outcome {
    let mock = Mock::new();
    let mut publisher = midge("pub a --lines -s").arg(mock.address()).spawn();
    let (mut peer, _) = mock.welcome();
    publisher.feed("one\n");
    peer.hear("PING");
    if confirms_first {
        peer.say("PONG\r\n");
    }
    drop(peer);
    publisher.await_stderr("Disconnected");
    publisher.feed("two\n");

    let (mut peer, _) = mock.welcome();
    peer.hear("two");
    peer.hear("PING");
    peer.say("PONG\r\nPONG\r\n");
    publisher.finish()
}

#[test]
fn pub_succeeds_across_a_break_if_nothing_was_under_way() {
    assert!(publish_across_a_break(true).succeeds().stderr.contains("Published 2 messages"));
}

#[test]
fn pub_carries_on_but_fails_if_a_message_may_be_lost() {
    publish_across_a_break(false).ends_with_error("1 of 2 messages may have been lost");
}

#[test]
fn pub_fails_if_the_server_never_confirms() {
    let mock = Mock::new();
    let publisher = midge("pub a x --timeout 2s -s").arg(mock.address()).spawn();
    let _frozen = mock.welcome();
    publisher.exit().fails_with("timed out after 2s of silence");
}

#[test]
fn reconnecting_ends_when_the_credentials_are_refused() {
    let (first, second) = (Server::start(""), Server::start("authorization { token: other }"));
    let sub = midge("sub a -s").arg(format!("{},{}", first.address, second.address)).listen();
    drop(first);
    sub.exit().ends_with_error("authorization violation");
}

#[test]
fn ctrl_c_ends_a_command_that_is_reconnecting() {
    let mock = Mock::new();
    let sub = midge("sub a -s").arg(mock.address()).spawn();
    drop(mock.welcome());
    sub.await_stderr("Disconnected");
    sub.interrupt();
    sub.exit().succeeds();
}
