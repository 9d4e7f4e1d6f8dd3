use std::time::Duration;

use midge_server::config::{ResponseType, Responses};

use super::transforms::rewrite;
use super::{options, refusal};

fn accounts(a: &str, b: &str) -> String {
    format!("accounts {{\n A {{ {a} }}\n B {{ {b} }}\n}}")
}

#[test]
fn imports_are_resolved_in_the_direction_that_messages_travel() {
    let exports = r#"exports: [{ stream: "feed.>" }, { service: "api.>", accounts: [B], response: stream, threshold: 5s }]"#;
    let imports = r#"imports: [
        { stream: { account: A, subject: "feed.>" }, prefix: "from.a" }
        { stream: { account: A, subject: "feed.*.*" }, to: "by.$2.$1" }
        { service: { account: A, subject: "api.*.*" }, to: "my.$2.$1", share: true }
        { service: { account: A, subject: "api.help" }, to: "help.>" }
    ]"#;
    let importer = options(&accounts(exports, imports)).accounts.remove(1);
    let (streams, services) = (importer.stream_imports, importer.service_imports);
    assert_eq!(rewrite(&streams[0].transform, "feed.x.y"), "from.a.feed.x.y");
    assert_eq!(rewrite(&streams[1].transform, "feed.x.y"), "by.y.x");
    assert_eq!(rewrite(&services[0].transform, "my.get.user"), "api.user.get");
    assert_eq!(rewrite(&services[1].transform, "help.me.now"), "api.help");
    let responses = Responses { kind: ResponseType::Streamed, threshold: Duration::from_secs(5) };
    assert_eq!(
        (services[0].to.as_str(), services[0].responses, services[0].share),
        ("A", responses, true)
    );
}

#[test]
fn an_import_needs_an_export_that_covers_it_and_admits_the_importer() {
    for (exports, subject, is_allowed) in [
        ("{ stream: a.* }", "a.b", true),
        ("{ stream: a.* }", "a.>", false),
        ("{ service: a }", "a", false),
        ("{ stream: a, accounts: [A] }", "a", false),
        ("{ stream: a, accounts: [A] }, { stream: a, accounts: [B] }", "a", true),
        ("{ stream: a, accounts: [A] }, { stream: a }", "a", false),
        ("{ stream: a.b, accounts: [A] }, { stream: a.> }", "a.b", false),
        ("{ stream: a.*, account_token_position: 2 }", "a.B", true),
        ("{ stream: a.*, account_token_position: 2 }", "a.A", false),
        ("{ stream: a.*, account_token_position: 2 }", "a.*", false),
        ("{ stream: a.*, account_token_position: 2, accounts: [A] }", "a.B", false),
        ("{ stream: a.*, account_token_position: 2, accounts: [B] }", "a.A", false),
        ("{ stream: a.*, account_token_position: 2, accounts: [B] }", "a.B", true),
    ] {
        let text = accounts(
            &format!("exports: [{exports}]"),
            &format!("imports: [{{ stream: {{ account: A, subject: {subject} }} }}]"),
        );
        if is_allowed {
            assert_eq!(options(&text).accounts[1].stream_imports.len(), 1);
        } else {
            assert!(refusal(&text).starts_with("config:3:"), "{text}");
        }
    }
}

#[test]
fn only_imports_whose_messages_could_come_round_are_a_cycle() {
    for (kind, subject, renaming, is_cycle) in [
        ("stream", "x", "", true),
        ("stream", "x", "prefix: p", false),
        ("stream", ">", "prefix: p", true),
        ("service", "x", "", true),
        ("service", "x", "to: y", false),
    ] {
        let side = |other| {
            format!(
                "exports: [{{ {kind}: {subject} }}], imports: [{{ {kind}: {{ account: {other}, subject: {subject} }}, {renaming} }}]"
            )
        };
        let text = accounts(&side("B"), &side("A"));
        if is_cycle {
            assert!(refusal(&text).contains("forms a cycle"));
        } else {
            options(&text);
        }
    }
}

#[test]
fn a_bad_account_or_mapping_is_refused_with_its_line() {
    for (b, reason) in [
        ("imports: [{ stream: { account: a, subject: x } }]", "did you mean `A`?"),
        ("exports: [{ stream: x, accounts: [Z] }]", "no account `Z`"),
        ("exports: [{ stream: x, response_type: stream }]", "only a service"),
        ("imports: [{ stream: { account: A, subject: x.* }, to: y }]", "exactly once"),
        ("imports: [{ stream: { account: A, subject: x.* }, prefix: y.* }]", "without wildcards"),
        ("I: { stream: { account: A, subject: x } }, imports: [$I, $I]", "twice"),
        ("mappings { a.*: b.* }", "has no `*`"),
        ("mappings { a.>: b }", "end in `>`"),
        ("mappings { a.*: \"b.$2\" }", "no wildcard number 2"),
        ("mappings { a.*: \"{{shuffle(1)}}\" }", "not a mapping function"),
        ("mappings { a: \"b c\" }", "white space"),
        ("mappings { a: { dest: b } }", "`weight`"),
        ("mappings { a: [{ dest: b, weight: 60% }, { dest: c, weight: 41 }] }", "more than 100"),
    ] {
        let refusal = refusal(&accounts("exports: [{ stream: > }]", b));
        assert!(refusal.starts_with("config:3:") && refusal.contains(reason), "{refusal}");
    }
    assert!(refusal("accounts { $G {} }").contains("reserved"));
}

#[test]
fn the_global_and_system_accounts_always_exist() {
    let names = |text| {
        options(text).all_accounts().into_iter().map(|account| account.name).collect::<Vec<_>>()
    };
    assert_eq!(names("accounts: [A]"), ["$G", "A", "$SYS"]);
    assert_eq!(names("accounts: [A], system_account: A"), ["$G", "A"]);
    assert_eq!(names("no_system_account: true"), ["$G"]);
}

#[test]
fn tracing_is_allowed_by_a_service_export_or_a_stream_import() {
    let exports =
        "exports: [{ stream: s.* }, { service: open, allow_trace: true }, { service: shut }]";
    let imports = "imports: [
        { stream: { account: A, subject: s.open }, allow_trace: true }
        { stream: { account: A, subject: s.shut } }
        { service: { account: A, subject: open } }
        { service: { account: A, subject: shut } }
    ]";
    let importer = options(&accounts(exports, imports)).accounts.remove(1);
    let streams = importer.stream_imports.iter().map(|import| import.allow_trace);
    let services = importer.service_imports.iter().map(|import| import.allow_trace);
    assert_eq!(streams.chain(services).collect::<Vec<_>>(), [true, false, true, false]);

    for (b, reason) in [
        ("exports: [{ stream: x, allow_trace: true }]", "set it in the import"),
        (
            "imports: [{ service: { account: A, subject: open }, allow_trace: true }]",
            "in the export",
        ),
    ] {
        assert!(refusal(&accounts(exports, b)).contains(reason), "{b}");
    }
}

#[test]
fn an_account_traces_to_one_subject_at_a_sampling_rate() {
    let trace = |text| {
        let trace = options(&accounts(text, "")).accounts.remove(0).msg_trace;
        trace.map(|trace| (trace.dest.to_string(), trace.sampling))
    };
    assert_eq!(trace("trace_dest: a.b"), Some(("a.b".into(), 100)));
    assert_eq!(trace("msg_trace { dest: a, sampling: 25% }"), Some(("a".into(), 25)));
    assert_eq!(trace("msg_trace {}"), None);
    assert!(refusal(&accounts("msg_trace: a.*", "")).contains("without wildcards"));
    assert!(refusal(&accounts("msg_trace { dest: a, sampling: 0 }", "")).contains("1 to 100"));
}

/// The hashes are those that nats-server 2.15.3 shows for the same config.
#[test]
fn account_hashes_are_resolved_in_exports_imports_and_mappings() {
    let exporter = r#"exports: [{ stream: "t.{{account-hash()}}.>" }]
        mappings { "m.{{ Account-Hash() }}.*": "n.{{account-hash()}}.{{wildcard(1)}}" }"#;
    let importer = r#"imports: [{
        stream: { account: A, subject: "t.{{account-hash-import()}}.>" }, to: "l.{{account-hash()}}.>"
    }]"#;
    let read = options(&accounts(exporter, importer)).accounts;
    assert_eq!(read[0].exports[0].subject.to_string(), "t.NUmM6cRx.>");
    let mapping = &read[0].mappings[0].destinations[0].transform;
    assert_eq!(rewrite(mapping, "m.NUmM6cRx.x"), "n.NUmM6cRx.x");
    assert_eq!(rewrite(&read[1].stream_imports[0].transform, "t.NUmM6cRx.x"), "l.b2oh2L6w.x");

    for misplaced in [
        r#"exports: [{ stream: "{{account-hash-import()}}" }]"#,
        r#"default_permissions { publish { deny: "d.{{account-hash()}}" } }"#,
    ] {
        assert!(refusal(&accounts(misplaced, "")).contains("is only for"), "{misplaced}");
    }
}
