use std::fs;
use std::time::Duration;

use midge_server::config::{Options, Source, User};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{assert_refused, options};

fn token(text: &str) -> String {
    let options = options(&format!("authorization {{\n token: {text}\n}}"));
    options.authorization.token.unwrap().expose().into()
}

#[test]
fn every_spelling_of_one_config_means_the_same() {
    for text in [
        "server_name = edge; ping_max 5, cluster { port: 7 }",
        "# a\n// b\nserver_name: edge # c\nping_max: 5 // d\ncluster # e\n{ # f\n port: 7 # g\n}\n",
        "\u{feff}Server_Name: 'edge'\r\n\"ping_max\": 5\r\nCLUSTER\r\n{\r\nport=7,\r\n}\r\n",
        "server_name\u{a0}:\u{a0}edge\rping_max: 5\rcluster{port:7}",
        r#"{"server_name":"edge","ping_max":5,"cluster":{"port":7}}"#,
        "{\n \"server_name\":\n \"\\u0065dge\",\n \"ping_max\": \"5\",\n \"cluster\":\n {\"port\":\n 7}\n}\n",
        "server_name: old\nserver_name: \"\\x65dge\"\nping_max: 5#five\ncluster { name: x }\ncluster { port: 7 }\n}\n",
        "cluster { port: 7 }}\nserver_name: edge\nping_max: 5",
        "N = edge\nC = { P = 7, port = $P }\nserver_name: $N\nping_max: 5\ncluster: $C",
    ] {
        let options = options(text);
        let cluster = options.cluster.unwrap();
        let found =
            (options.server_name.as_deref(), options.ping_max, cluster.listen.port, cluster.name);
        assert_eq!(found, (Some("edge"), 5, 7, None), "{text:?}");
    }
}

#[test]
fn strings_keep_what_was_written() {
    for bare in [
        "007123",
        "1e5",
        "true",
        "1.50",
        "10-a",
        "-a",
        ".a",
        "a#b",
        "1#c",
        "#a",
        "a\"b",
        "//x",
        "2m",
        "$2b$04$a/b.c",
        "pässword",
    ] {
        assert_eq!(token(bare), bare);
    }
    assert_eq!(token(r#""a\t\"\\ $B \xc3\xa9""#), "a\t\"\\ $B é");
    assert_eq!(token(r"'a\n $B'"), r"a\n $B");
    assert_eq!(token("(\na)\n)"), "\na)\n");
}

#[test]
fn sizes_are_decimal_without_b_and_binary_with_it() {
    for (text, bytes) in [
        ("3k", 3000),
        ("2M", 2_000_000),
        ("1Mb", 1 << 20),
        ("2ki", 2048),
        ("1MiB", 1 << 20),
        ("10B", 10),
        ("2048.0", 2048),
        ("1e+06", 1_000_000),
        ("1.5MB", 3 << 19),
        ("\"2 KB\"", 2048),
        ("0", 1 << 20),
    ] {
        assert_eq!(options(&format!("max_payload: {text}")).max_payload, bytes, "{text}");
    }
    assert_refused(&[
        ("max_pending: 9999999999999999999", "whole number"),
        ("max_pending: 9999EB", "whole number"),
        ("max_payload: 1.000", "whole number"),
        ("max_payload: 1.5", "whole number"),
        ("max_payload: 1µ", "whole number"),
        ("max_payload: MB", "whole number"),
        ("max_payload: -5", "not negative"),
        ("max_payload: 2GB, max_pending: 4GB", "below 2GB"),
    ]);
}

#[test]
fn a_duration_means_what_it_says() {
    for (text, millis) in [
        ("2m", 120_000),
        ("1m30s", 90_000),
        ("\"1.5s\"", 1500),
        ("500ms", 500),
        ("3", 3000),
        ("0.25", 250),
        ("2000µs", 2),
        ("2000us", 2),
        ("1h", 3_600_000),
    ] {
        assert_eq!(
            options(&format!("ping_interval: {text}")).ping_interval,
            Duration::from_millis(millis),
            "{text}"
        );
    }
    assert_refused(&[
        ("ping_interval: soon", "duration"),
        ("ping_interval: -1s", "not negative"),
        ("ping_interval: inf", "duration"),
    ]);
}

#[test]
fn a_variable_is_the_nearest_earlier_entry() {
    let text =
        "N: outer\nserver_name: $N\ncluster { N: inner, name: $N, port: 1 }\nserver_tags: [$N]";
    let options = options(text);
    assert_eq!(options.cluster.unwrap().name.unwrap(), "inner");
    assert_eq!(options.tags, ["outer"]);
    assert_refused(&[
        ("server_name: $LATER\nLATER: x", "`LATER`"),
        ("UNUSED: 1", "unknown key `UNUSED`"),
    ]);
}

#[test]
fn a_variable_may_have_the_name_of_a_key_that_only_midge_has() {
    let text = "WORKERS = { publish: jobs }\nauthorization { users: [{ user: a, permissions: $WORKERS }] }";
    assert_eq!(options(text).workers, Options::default().workers);
}

#[test]
fn a_variable_named_pass_is_not_taken_for_a_password_without_a_user() {
    let text = "authorization { PASS: secret, users: [{ user: a, password: $PASS }] }";
    assert_eq!(options(text).authorization.users, [User::new("a", "secret")]);
}

#[test]
fn includes_are_relative_to_their_file_and_lend_their_variables() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &[u8]| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("parts")).unwrap();
    write(
        "main.conf",
        b"include ./parts/a.conf\nserver_name: $NAME\ncluster {\n include 'parts/c.conf'\n}",
    );
    write("parts/a.conf", b"# caf\xe9\nmax_payload: 777\ninclude \"b.conf\"");
    write("parts/b.conf", b"NAME: deep");
    write("parts/c.conf", b"port: 9");
    let source = Source::file(folder.path().join("main.conf"));
    let options = source.load().unwrap();
    assert_eq!((options.max_payload, options.server_name.unwrap().as_str()), (777, "deep"));
    assert_eq!(options.cluster.unwrap().listen.port, 9);

    for (text, reason) in [
        (&b"\ninclude ../main.conf"[..], "c.conf:2:9: "),
        (b"include ../main.conf", "includes itself"),
        (b"include absent.conf", "absent.conf"),
        (b"name: $NAME", "`NAME` is not defined"),
        (b"name: caf\xe9", "not UTF-8"),
    ] {
        write("parts/c.conf", text);
        let refusal = source.load().unwrap_err().to_string();
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn files_that_multiply_by_including_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    for level in 0..28 {
        let text =
            if level < 27 { format!("include {}\n", level + 1).repeat(2) } else { String::new() };
        fs::write(folder.path().join(level.to_string()), text).unwrap();
    }
    let refusal = Source::file(folder.path().join("0")).load().unwrap_err().to_string();
    assert!(refusal.contains("over 64 MiB"), "{refusal}");
}

#[test]
fn deep_or_swelling_text_is_refused() {
    let chain = |count: usize, body: &str| {
        let line = |n: usize| format!("V{}: {}\n", n + 1, body.replace('@', &format!("$V{n}")));
        format!("V0: x\n{}", (0..count).map(line).collect::<String>())
    };
    assert_refused(&[
        (&format!("a: {}", "[".repeat(100_000)), "more than 32 deep"),
        (&"a {".repeat(100_000), "more than 32 deep"),
        (&chain(1000, "[@]"), "more than 32 deep"),
        (&chain(12, "[@,@,@,@,@,@,@,@]"), "over 8000000 keys and values"),
    ]);
}

#[test]
fn isolated_text_reaches_no_file_and_no_environment() {
    for text in ["server_metadata { path: $PATH }", "include /dev/null"] {
        options(text);
        Options::from_isolated_config_text(text).unwrap_err();
    }
}

#[test]
fn the_digest_follows_the_content_and_not_the_layout() {
    let digest = |text| options(text).config_digest.unwrap();
    assert_eq!(digest("port: 1\ndebug: true"), digest("debug = true # why\n\nport 1"));
    assert_ne!(digest("port: 1"), digest("port: 2"));
}

const PIECES: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    "(",
    "\n)\n",
    ":",
    "=",
    ",",
    ";",
    " ",
    "\n",
    "\r",
    "\"",
    "'",
    "\\",
    "\\x",
    "$",
    "#",
    "//",
    "é",
    "1",
    "-1",
    "2MB",
    "a",
    "*",
    ">",
    "a.*",
    "port",
    "listen",
    "cluster",
    "routes",
    "mappings",
    "accounts",
    "authorization",
    "users",
    "token",
    "include",
    "tls",
    "nats://",
    "@",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_options_or_an_error_that_names_its_line(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..14)) {
        if let Err(error) = Options::from_isolated_config_text(&pieces.concat()) {
            prop_assert!(error.report().starts_with("error: config:"), "{error}");
        }
    }
}

#[test]
fn a_variable_counts_for_its_text_at_each_use() {
    let subjects: Vec<_> = (0..150).map(|n| format!("s{n}.x")).collect();
    let users: String = (0..7000).map(|n| format!("{{user: u{n}, permissions: $P}}\n")).collect();
    let text =
        format!("P: {{publish: [{}]}}\nauthorization {{ users: [{users}] }}", subjects.join(","));
    assert_eq!(options(&text).authorization.users.len(), 7000);
}
