//! What an import must not do, on one node and across a route.

use midge_server::Node;

use super::{accounts, login, reply_of};
use crate::fixture::{Wire, eventually, node};

/// Two routed nodes with the same config.
pub(super) fn pair(config: &str) -> [Node; 2] {
    let member = |name: &str, routes: &str| {
        node(&format!(
            "server_name: {name}\n{config}\ncluster {{ listen: \"127.0.0.1:-1\"\n{routes} }}"
        ))
    };
    let first = member("one", "");
    let second =
        member("two", &format!("routes: [\"nats://{}\"]", first.addresses().cluster.unwrap()));
    for node in [&first, &second] {
        eventually("a route", || {
            (Wire::open(node.addresses().client).infos[0].connect_urls.len() == 2).then_some(())
        });
    }
    [first, second]
}

/// What `receiver` has had by the time that a mark from `sender` reaches it. A route keeps order,
/// so the sender's node then also knows the receiver's earlier subscriptions.
pub(super) fn until_mark(sender: &mut Wire, mark: &str, receiver: &mut Wire) -> Vec<String> {
    let mut frames = receiver.exchange(format!("SUB {mark} mark\r\nUNSUB mark 1\r\n"));
    let is_mark = |frame: &String| frame.starts_with(&format!("MSG {mark} "));
    eventually("the mark", || {
        sender.exchange(format!("PUB {mark} 0\r\n\r\n"));
        frames.extend(receiver.flush());
        frames.iter().any(is_mark).then_some(())
    });
    frames.retain(|frame| !is_mark(frame));
    frames
}

#[test]
fn each_account_has_its_own_queue_group_of_one_name() {
    let import = r#"imports: [{stream: {account: A, subject: "jobs.>"}}]"#;
    let nodes = pair(&accounts([r#"exports: [{stream: "jobs.>"}]"#, import, import]));
    let mut publisher = login(&nodes[0], "a", "");
    let mut crews = ["a", "b", "c"]
        .map(|user| nodes.each_ref().map(|node| login(node, user, "SUB jobs.new crew 1\r\n")));
    for worker in crews.iter_mut().flatten() {
        until_mark(&mut publisher, "jobs.ready", worker);
    }
    publisher.exchange("PUB jobs.new 0\r\n\r\n".repeat(200));
    for crew in &mut crews {
        let [near, far] =
            crew.each_mut().map(|worker| until_mark(&mut publisher, "jobs.end", worker).len());
        assert!(near + far == 200 && near > 0 && far > 0, "{near} + {far}");
    }
}

#[test]
fn requests_and_responses_leave_through_no_stream_export() {
    let nodes = pair(&accounts([
        r#"exports: [{service: "quote.*"}, {stream: ">"}]"#,
        r#"exports: [{stream: "inbox.*"}]
           imports: [{service: {account: A, subject: "quote.*"}}, {stream: {account: A, subject: "quote.*"}}]"#,
        r#"imports: [{stream: {account: A, subject: ">"}, prefix: a}, {stream: {account: B, subject: "inbox.*"}}]"#,
    ]));
    let mut service = login(&nodes[1], "a", "SUB quote.* 1\r\n");
    let mut caller = login(&nodes[0], "b", "SUB quote.* 1\r\nSUB inbox.1 2\r\n");
    let watched =
        "SUB a.quote.new 1\r\nSUB a.quote.new crew 2\r\nSUB a._R_.> 3\r\nSUB inbox.1 4\r\n";
    let mut watchers = nodes.each_ref().map(|node| login(node, "c", watched));
    let mut near_exporter = login(&nodes[0], "a", "");
    until_mark(&mut near_exporter, "ready", &mut service);
    watchers.iter_mut().for_each(|watcher| _ = until_mark(&mut caller, "inbox.ready", watcher));

    assert_eq!(
        caller.exchange("PUB quote.new inbox.1 1\r\n?\r\n"),
        ["MSG quote.new 1 inbox.1 1|?"]
    );
    let request = service.receive().unwrap();
    service.publish(reply_of(&request), "!");
    assert_eq!(caller.receive().unwrap(), "MSG inbox.1 2 1|!");
    for watcher in &mut watchers {
        assert_eq!(until_mark(&mut caller, "inbox.end", watcher), [""; 0]);
    }
}

#[test]
fn a_client_cannot_name_another_accounts_queue_group() {
    let node = node("");
    for queue in ["_sys_", "_sys_.B.crew", "_sys_:i"] {
        let answer = Wire::connect(&node).exchange(format!("SUB jobs {queue} 1\r\n"));
        assert!(answer[0].starts_with("-ERR 'Permissions Violation"), "{answer:?}");
    }
}

#[test]
fn no_job_is_lost_while_one_job_workers_come_and_go_on_another_node() {
    const JOBS: usize = 3000;
    let [near, far] = pair("");
    let (mut publisher, mut lasting) = (Wire::connect(&near), Wire::subscribe(&near, "job crew 0"));
    let (mut passing, mut done) = (Wire::connect(&far), Vec::new());
    for first in (0..JOBS).step_by(50) {
        let sids = first..first + 4;
        done.extend(passing.exchange(
            sids.map(|sid| format!("SUB job crew {sid}\r\nUNSUB {sid} 1\r\n")).collect::<String>(),
        ));
        publisher.exchange(
            (first..first + 50).map(|job| format!("PUB job 4\r\n{job:04}\r\n")).collect::<String>(),
        );
    }
    eventually("all jobs", || {
        done.extend(lasting.flush().into_iter().chain(passing.flush()));
        (done.len() >= JOBS).then_some(())
    });
    let mut jobs: Vec<usize> =
        done.iter().map(|frame| frame.rsplit('|').next().unwrap().parse().unwrap()).collect();
    jobs.sort_unstable();
    assert!(jobs.into_iter().eq(0..JOBS));
}
