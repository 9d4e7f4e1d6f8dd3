use std::collections::BTreeSet;

use midge_proto::{Filter, Subject};
use midge_server::config::{Mapped, Transform};

use super::options;

pub fn rewrite(transform: &Transform, subject: &str) -> String {
    let mut out = Vec::new();
    transform.apply(Subject::parse(subject).unwrap(), &mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn each_function_gives_what_nats_server_does() {
    for (source, destination, subject, expected) in [
        ("m.*.mid.*.end.>", "n.{{ wildcard(2) }}.$1.>", "m.aa.mid.b.end.c.d", "n.b.aa.c.d"),
        ("*", "$SYS.$1", "a", "$SYS.a"),
        (">", "p.>", "a.b", "p.a.b"),
        ("m.*", "{{split(1,-)}}", "m.-a--b-", "a.b"),
        ("m.*", "{{SplitFromLeft(1,2)}}.{{splitfromright(1,2)}}", "m.12345", "12.345.123.45"),
        ("m.*", "{{sliceFromLeft(1,2)}}.x.{{sliceFromRight(1,2)}}", "m.12345", "12.34.5.x.1.23.45"),
        ("m.*", "{{left(1,2)}}.{{right(1,2)}}", "m.12345", "12.45"),
        ("m.*", "{{splitFromLeft(1,2)}}.{{left(1,9)}}", "m.12", "12.12"),
        ("m.*", "{{random(1)}}.{{partition(0,1)}}", "m.a", "0.0"),
        // The FNV-1a hash of "foobar" is 0xbf9cf968.
        ("*.*", "{{partition(1000,1,2)}}", "foo.bar", "720"),
        ("*", "{{partition(1000)}}", "foobar", "720"),
    ] {
        assert_eq!(rewrite(&Transform::new(source, destination).unwrap(), subject), expected);
    }
}

#[test]
fn splitting_never_leaves_an_empty_token() {
    assert_eq!(rewrite(&Transform::new("*", "{{split(1,-)}}").unwrap(), "---"), "---");
}

/// Every sequence of one to four of `tokens`.
fn all(tokens: &[&str]) -> Vec<String> {
    let mut all: Vec<String> = tokens.iter().map(ToString::to_string).collect();
    let mut start = 0;
    for _ in 1..4 {
        let longer: Vec<_> = all[start..]
            .iter()
            .flat_map(|head| tokens.iter().map(move |token| format!("{head}.{token}")))
            .collect();
        start = all.len();
        all.extend(longer);
    }
    all
}

#[test]
fn a_filter_carried_back_matches_exactly_the_subjects_that_would_arrive() {
    let subjects = all(&["a", "b"]);
    let filters: Vec<Filter> =
        all(&["a", "b", "*", ">"]).iter().filter_map(|text| text.parse().ok()).collect();
    for (source, destination) in
        [(">", "a.>"), ("a.*.*", "$2.b.$1"), ("*.b.>", "$1.>"), ("a.b", "b"), ("*.*.*", "$2.$3.$1")]
    {
        let transform = Transform::new(source, destination).unwrap();
        for local in &filters {
            let carried_back = transform.source_filter_for(local.borrowed());
            for text in &subjects {
                let subject = Subject::parse(text).unwrap();
                let arrives = transform.source().matches(subject)
                    && local.matches(Subject::parse(&rewrite(&transform, text)).unwrap());
                let is_asked_for =
                    carried_back.as_ref().is_some_and(|filter| filter.matches(subject));
                assert_eq!(is_asked_for, arrives, "{source} to {destination}, {local}, {text}");
            }
        }
    }
}

/// All that can become of `a`. A share of 30% is missed by these draws once in 10^300 runs.
fn outcomes(destinations: &str, cluster: Option<&str>) -> Vec<String> {
    let mapping = options(&format!("mappings {{ a: [{destinations}] }}")).mappings.remove(0);
    let draw = |_| {
        let mut out = Vec::new();
        match mapping.apply(Subject::parse("a").unwrap(), cluster, &mut out) {
            Mapped::Rewritten => String::from_utf8(out).unwrap(),
            other => format!("{other:?}"),
        }
    };
    (0..2000).map(draw).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn the_remainder_keeps_its_subject_unless_that_has_a_share_of_its_own() {
    assert_eq!(
        outcomes("{ dest: b, weight: 30 }, { dest: c, weight: 0 }", None),
        ["Unchanged", "b"]
    );
    assert_eq!(outcomes("{ dest: b, weight: 30 }, { dest: c, weight: 70% }", None), ["b", "c"]);
    assert_eq!(outcomes("{ dest: a, weight: 50 }", None), ["Dropped", "a"]);
}

#[test]
fn the_destinations_of_a_cluster_replace_the_others_there() {
    const BOTH: &str = "{ dest: near, weight: 100, cluster: north }, { dest: any, weight: 100 }";
    assert_eq!(outcomes(BOTH, Some("north")), ["near"]);
    assert_eq!(outcomes(BOTH, Some("south")), ["any"]);
    assert_eq!(outcomes("{ dest: near, weight: 100, cluster: north }", None), ["Unchanged"]);
}
