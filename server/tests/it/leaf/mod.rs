//! Leaf links between real nodes, and against a peer that the test plays itself.

mod accounts;
mod config;
mod peer;
mod transports;
mod wire;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use midge_server::Node;

use crate::fixture::{Wire, eventually, node};

/// A node with a leaf listener. `block` goes inside `leafnodes`, and `top` outside.
fn hub(block: &str, top: &str) -> Node {
    let login = if block.contains("authorization") { "" } else { "authorization { timeout: 30 }" };
    node(&format!("{top}\nleafnodes {{ listen: \"127.0.0.1:-1\"\n{login}\n{block} }}"))
}

fn url(hub: &Node) -> String {
    hub.addresses().leafnodes.unwrap().to_string()
}

fn remotes(remote: &str) -> String {
    format!("reconnect: 20ms, remotes: [{{ {remote} }}]")
}

/// A node that dials `hub`, as `login` if that is `user:password@`.
fn leaf(hub: &Node, login: &str, remote: &str, top: &str) -> Node {
    node(&format!(
        "{top}\nleafnodes {{ {} }}",
        remotes(&format!("url: \"{login}{}\"\n{remote}", url(hub)))
    ))
}

fn user(node: &Node, name: &str) -> Wire {
    Wire::connect_with(node, &format!(r#""user":"{name}","pass":"pw""#))
}

/// Waits until `from` knows of all that `to` has subscribed to, and `to` has all that `from` has
/// published. Returns those messages.
fn settle(from: &mut Wire, to: &mut Wire) -> Vec<String> {
    static MARKS: AtomicU32 = AtomicU32::new(0);
    let mark = format!("mark.{}", MARKS.fetch_add(1, Relaxed));
    let mut seen = to.exchange(format!("SUB {mark} {mark}\r\nUNSUB {mark} 1\r\n"));
    eventually("a mark crosses the link", || {
        from.publish(&mark, "");
        seen.extend(to.flush());
        seen.iter().position(|it| it.contains(&mark)).map(|at| seen.remove(at))
    });
    seen
}

/// Which of `subjects` get from `from` to a subscriber of `filter`.
fn crossing(from: &mut Wire, to: &mut Wire, filter: &str, subjects: &[&str]) -> Vec<String> {
    to.send(format!("SUB {filter} probe\r\n"));
    settle(from, to);
    subjects.iter().for_each(|subject| from.publish(subject, ""));
    let seen = settle(from, to);
    to.exchange("UNSUB probe\r\n");
    seen.iter().map(|it| it.split(' ').nth(1).unwrap().into()).collect()
}

fn assert_linked(one: &Node, other: &Node) {
    let (one, other) = (&mut Wire::connect(one), &mut Wire::connect(other));
    assert_eq!(crossing(one, other, "there", &["there"]), ["there"]);
    assert_eq!(crossing(other, one, "back", &["back"]), ["back"]);
}
