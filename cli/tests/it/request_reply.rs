//! `request` and `reply`.

use crate::harness::Server;

#[test]
fn a_reply_goes_to_stdout_and_its_round_trip_and_headers_to_stderr() {
    let server = Server::start("");
    let service = server.midge("reply greet.* {{Count}}:{{Request}} -H A:b --count 2").listen();
    let outcome = server.midge("req greet.en you --count 2").run().succeeds();
    assert_eq!(outcome.text(), "1:you\n2:you\n");
    assert!(
        outcome.stderr.starts_with("Received with rtt ") && outcome.stderr.ends_with("s\nA: b\n")
    );
    service.exit().succeeds();
}

#[test]
fn echo_returns_body_and_headers() {
    let server = Server::start("");
    let _service = server.midge("reply a --echo").listen();
    let raw = server.midge("request a --raw --no-newline").run_with_input(b"\0\xff").succeeds();
    assert_eq!((&*raw.stdout, &*raw.stderr), (&b"\0\xff"[..], ""));
    let json = server.midge("request a x -H A:b --json").run().succeeds().json_lines();
    assert_eq!(json[0]["headers"]["A"][0], "b");
}

#[test]
fn several_replies_are_collected_and_too_few_are_a_failure() {
    let server = Server::start("");
    let _services =
        ["reply a x -q one", "reply a x -q two"].map(|line| server.midge(line).listen());
    assert_eq!(server.midge("request a ? --replies 2").run().succeeds().text(), "x\nx\n");
    let all = server.midge("request a ? --replies 0 --reply-timeout 2s").spawn();
    let too_few = server.midge("request a ? --replies 3 --reply-timeout 2s").run();
    too_few.ends_with_error("only 2 of 3 replies");
    assert_eq!(all.exit().succeeds().text(), "x\nx\n");
}

#[test]
fn no_responders_and_silence_are_told_apart() {
    let server = Server::start("");
    server.midge("request a x").run().fails_with("no responders on \"a\"");
    let _mute = server.midge("sub a").listen();
    server
        .midge("request a x --timeout 2s")
        .run()
        .fails_with("timeout: no reply on \"a\" within 2s");
}

#[test]
fn a_command_gets_the_request_as_data_never_as_code() {
    let server = Server::start("");
    let command = r#"cat; printf '|%s|%s' "$NATS_REQUEST_SUBJECT" "${NATS_REQUEST_BODY-unset}""#;
    let _service = server.midge("reply run.* --command").arg(command).listen();
    let ask = |body: &str| server.midge("request run.$(id) -rn").run_with_input(body).succeeds();
    let body = "'; exit 1 # $(id) `id` \"";
    assert_eq!(ask(body).text(), format!("{body}|run.$(id)|{body}"));
    for unfit in ["a\0b".to_owned(), "x".repeat(500_000)] {
        assert!(ask(&unfit).text() == format!("{unfit}|run.$(id)|unset"));
    }
}

#[test]
fn a_failed_command_is_reported_to_the_sender_and_the_service_goes_on() {
    let server = Server::start("");
    let command = "case $NATS_REQUEST_BODY in fail) exit 3;; flood) yes;; *) echo fine;; esac";
    let _service = server.midge("reply a --command").arg(command).listen();
    server.midge("request a fail").run().ends_with_error("exit status: 3");
    server.midge("request a flood").run().ends_with_error("maximum payload");
    assert_eq!(server.midge("request a other").run().succeeds().text(), "fine\n");
}

#[test]
fn a_denied_reply_subject_does_not_end_the_service() {
    let server = Server::start(
        "no_auth_user: anyone
         authorization { users: [
             {user: anyone, password: p}
             {user: service, password: p, permissions: {publish: '_INBOX.>'}}
         ] }",
    );
    let service = server.midge("reply a ok --user service --password p").listen();
    server.midge("pub a x --reply forbidden").run().succeeds();
    service.await_stderr("A reply was refused: Permissions Violation");
    assert_eq!(server.midge("request a x").run().succeeds().text(), "ok\n");
}

#[test]
fn commands_run_side_by_side_and_ctrl_c_lets_them_finish() {
    let server = Server::start("");
    let gate = tempfile::tempdir().unwrap();
    let command =
        r#"echo "started $NATS_REQUEST_BODY" >&2; while [ -d "$GATE" ]; do sleep 0.01; done; cat"#;
    let service =
        server.midge("reply a --jobs 2 --command").arg(command).env("GATE", gate.path()).listen();
    let requests = ["request a 1", "request a 2"].map(|line| server.midge(line).spawn());
    service.await_stderr("started 1");
    service.await_stderr("started 2");
    service.interrupt();
    drop(gate);
    assert_eq!(requests.map(|request| request.exit().succeeds().stdout), [b"1\n", b"2\n"]);
    service.exit().succeeds();
}
