//! The flags of `pub`, `sub`, `request` and `reply` that scripts for the official command use.

use std::fs;

use serde_json::{Value, json};

use crate::harness::Server;

/// What `sub` prints of two messages, the first with a header and a reply subject.
fn printed(server: &Server, flags: &[&str]) -> String {
    let sub = flags.iter().fold(server.midge("sub a.* --count 2"), |sub, flag| sub.arg(flag));
    let sub = sub.listen();
    server.midge("pub a.b one -H K:v --reply r").run().succeeds();
    server.midge("pub a.$(id) two").run().succeeds();
    sub.exit().succeeds().text().to_owned()
}

#[test]
fn subjects_only_leaves_out_the_rest() {
    let server = Server::start("");
    assert_eq!(
        printed(&server, &["--subjects-only"]),
        "[#1] Received on \"a.b\" with reply \"r\"\n[#2] Received on \"a.$(id)\"\n"
    );
    assert_eq!(printed(&server, &["--subjects-only", "--raw"]), "a.b\na.$(id)\n");
}

#[test]
fn times_go_in_the_heading_or_the_json() {
    let server = Server::start("");
    for (flag, unit) in [("-t", ":"), ("-d", "s")] {
        let text = printed(&server, &[flag]);
        let time = text.strip_prefix("[#1] @ ").unwrap().split_once(" Received on").unwrap().0;
        assert!(time.contains(unit), "{text}");
    }
    let text = printed(&server, &["--timestamp", "--json"]);
    let first: Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
    first["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
}

#[test]
fn translate_replaces_bodies_and_keeps_those_that_it_fails_on() {
    let server = Server::start("");
    let translated = |command| printed(&server, &["--raw", "--translate", command]);
    assert_eq!(translated("tr a-z A-Z"), "ONE\nTWO\n");
    assert_eq!(translated("printf '%s|%s' {{Subject}} $HOME"), "a.b|$HOME\na.$(id)|$HOME\n");
    assert_eq!(translated("false"), "one\ntwo\n");

    let _service = server.midge("reply echo").listen();
    let request = |command| server.midge("request echo x --translate").arg(command).run();
    assert_eq!(request("tr x y").succeeds().text(), "y\n");
    request("no-such-program").ends_with_error("cannot start the command");
}

#[test]
fn dump_writes_the_official_json_and_overwrites_nothing() {
    let (server, folder) = (Server::start(""), tempfile::tempdir().unwrap());
    let first = json!({"Subject": "a.b", "Reply": "r", "Header": {"K": ["v"]}, "Data": "b25l", "Sub": null});
    let path = folder.path().join("new");
    for file in ["1.json", "3.json"] {
        assert_eq!(printed(&server, &["--dump", path.to_str().unwrap()]), "");
        assert_eq!(
            serde_json::from_slice::<Value>(&fs::read(path.join(file)).unwrap()).unwrap(),
            first
        );
    }
    assert_eq!(path.read_dir().unwrap().count(), 4);
    let text = printed(&server, &["--dump", "-"]);
    let records: Vec<Value> =
        text.split_terminator('\0').map(|json| json.parse().unwrap()).collect();
    assert_eq!((records.len(), &records[0]), (2, &first));
}

#[test]
fn reports_count_by_subject_or_by_subscription() {
    let server = Server::start("");
    let has_row = |flag, row: &str| {
        printed(&server, &[flag]).lines().any(|line| line.split_whitespace().eq(row.split(' ')))
    };
    assert!(has_row("--report-subjects", "a.b 1 3 B"));
    assert!(has_row("--report-subscriptions", "a.* 2 6 B"));
    assert!(printed(&server, &["--graph"]).contains("msgs/s"));
}

#[test]
fn ignored_subjects_are_not_counted() {
    let server = Server::start("");
    let sub = server.midge("sub > -I a.1,a.2 -I *.4 --count 2 --raw").listen();
    server.midge("pub a.{{Count}} {{Count}} --count 6 --jitter 1ms --templates").run().succeeds();
    assert_eq!(sub.exit().succeeds().text(), "3\n5\n");
}

#[test]
fn inbox_subscribes_below_the_prefix() {
    let server = Server::start("");
    server.midge("sub --inbox --inbox-prefix mine").listen().await_stderr("Subscribing on mine.");
}

#[test]
fn each_reply_is_matched_once_and_no_other_inbox_is_shown() {
    let server = Server::start("");
    let _services = ["reply ask re:{{Request}} --sleep 1ms", "reply other x"]
        .map(|line| server.midge(line).listen());
    let narrow = server.midge("sub ask --match-replies --count 2 --raw").listen();
    server.midge("request other ?").run().succeeds();
    let wide = server.midge("sub > --match-replies --count 2").listen();
    server.midge("request ask {{Count}} --count 2").run().succeeds();
    assert_eq!(narrow.exit().succeeds().text(), "1\nre:1\n2\nre:2\n");
    let wide = wide.exit().succeeds();
    let headings = wide.text().lines().filter_map(|line| Some(line.split_once(" on ")?.0));
    let wanted = ["[#1] Received", "[#1] Matched reply", "[#2] Received", "[#2] Matched reply"];
    assert_eq!(headings.collect::<Vec<_>>(), wanted);
}

#[test]
fn send_on_newline_makes_a_message_of_each_line() {
    let server = Server::start("");
    let _service = server.midge("reply a <{{Request}}>").listen();
    let request = server.midge("request a --raw --force-stdin --send-on=newline");
    assert_eq!(request.run_with_input("one\r\n\ntwo").succeeds().text(), "<one>\n<>\n<two>\n");

    let sub = server.midge("sub b --raw --count 5").listen();
    server.midge("pub b --send-on newline --count 2").run_with_input("x\ny\n").succeeds();
    server.midge("pub b z --send-on eof").run().succeeds();
    assert_eq!(sub.exit().succeeds().text(), "x\nx\ny\ny\nz\n");
}

#[test]
fn wait_for_empty_takes_replies_up_to_an_empty_one() {
    let server = Server::start("");
    let sub = server.midge("sub a --json --count 1").listen();
    let request = server.midge("request a ? --wait-for-empty").spawn();
    let inbox = sub.exit().json_lines()[0]["reply"].as_str().unwrap().to_owned();
    server.midge("pub --lines").arg(inbox).run_with_input("1\n2\n\n3\n").succeeds();
    assert_eq!(request.exit().succeeds().text(), "1\n2\n");
}
