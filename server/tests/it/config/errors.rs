use midge_server::config::Options;

use super::{assert_refused, refusal};

#[test]
fn an_error_gives_the_place_and_a_way_out() {
    assert_eq!(
        refusal("debug: true\n  max_paylod: 1MB"),
        "config:2:3: unknown key `max_paylod`; did you mean `max_payload`?"
    );
    assert_refused(&[
        ("\nmax_payload: plenty", "config:2:14: max_payload: expected a whole number"),
        ("routes: []", "it belongs in `cluster`"),
        ("cluster {\n name: a\n", "config:1:9: Parse error: no `}` closes this"),
        ("\nserver_name: \"a\n\n", "config:2:14: Parse error: this string is never closed"),
        ("port: 1 debug: true", "config:1:9: Parse error: expected a new line"),
        ("server_name:\nport: 1", "config:1:1: Parse error: this key has no value"),
        (r#"log_file: "C:\logs""#, "use single quotes"),
        ("server_name: ${NAME}", "without braces"),
        ("system_account: $SYS", "in quotes"),
        (
            "max_pending: 1MB\nmax_payload: 8MB",
            "config:2:14: max_payload: 8388608 is above max_pending",
        ),
    ]);
}

#[test]
fn a_report_points_at_the_fault() {
    let report =
        Options::from_config_text("debug: true\nmax_payload: plenty").unwrap_err().report();
    assert!(report.contains("2 | max_payload: plenty\n  |              ^^^^^^"), "{report}");
}

#[test]
fn no_error_repeats_a_secret() {
    for text in [
        "authorization { user: a, pasword: hunter2 }",
        "authorization { user: a, password: hunter2, timeout: soon }",
        "authorization { timeout: soon, user: a, password: hunter2 }",
        "authorization { user: a, password: my hunter2 }",
        "authorization { user: a, password: my,hunter2 }",
        "authorization { user: a, password: my;hunter2=1 }",
        "authorization { user: a, password: $hunter2 }",
        "authorization { user: a, password: \"hunter2 }",
        "authorization { user: a, password: hunter2\\q }",
        "authorization { user: a, password: [hunter2] }",
        "authorization { user: a, token: hunter2 }",
        "authorization {\n password:\n hunter2 x }",
        "authorization: hunter2",
        "authorization { users: [{ nkey: hunter2 }] }",
        "S: hunter2, prot: 1, authorization { token: $S }",
        "cluster { port: 1, routes: [\"nats://a:hunter2@host:port\"] }",
        "cluster { port: 1, routes: [\"nats://a:hunter2\"] }",
        "cluster { listen: \"nats://a:hunter2@host\" }",
        "tls { cert_file: \"-----BEGIN hunter2\", key_file: x }",
        "websocket { port: 80, no_tls: true, headers { Key: \"hunter2\\n\" } }",
    ] {
        let error = Options::from_config_text(text).expect_err(text);
        let all = format!("{error} {error:?} {}", error.report());
        assert!(!all.contains("hunter2"), "{all}");
    }
}

#[test]
fn options_do_not_print_their_secrets() {
    let text = "authorization { token: hunter2 }\ncluster { listen: \"nats://a:hunter2@h:1\", routes: [nats://a:hunter2@h] }";
    assert!(!format!("{:?}", super::options(text)).contains("hunter2"));
}

#[test]
fn a_restriction_that_would_fail_open_is_refused() {
    assert_refused(&[
        ("accounts { A { exports: [{ stream: a, accounts: [] }] } }", "every account"),
        ("accounts { A { exports: [{ stream: *.a, account_token_position: 0 }] } }", "from 1"),
    ]);
}
