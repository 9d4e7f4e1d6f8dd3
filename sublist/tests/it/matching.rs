//! Particular cases, and sizes that the random tests do not reach.

use std::thread;

use midge_sublist::{Filter, Key, Matches, Subject, Sublist, Word};

fn reached(filters: &[&'static str], subject: &str) -> Vec<&'static str> {
    let mut list = Sublist::new();
    for &filter in filters {
        list.insert(Filter::parse(filter).unwrap(), None, filter);
    }
    let mut reached: Vec<_> = list.matching(Subject::parse(subject).unwrap()).copied().collect();
    reached.sort_unstable();
    reached
}

#[test]
fn star_takes_one_token_and_tail_takes_one_or_more() {
    let filters = ["a", "a.*", "a.>", "a.b", "*.b.*", "a.b*"];
    assert_eq!(reached(&filters, "a"), ["a"]);
    assert_eq!(reached(&filters, "a.b"), ["a.*", "a.>", "a.b"]);
    assert_eq!(reached(&filters, "a.b.c"), ["*.b.*", "a.>"]);
}

#[test]
fn a_match_reports_the_nodes_that_it_visited_even_if_it_finds_nothing() {
    let (mut list, mut found) = (Sublist::new(), Matches::default());
    for filter in ["a.a.*.x", "a.*.*.x", "*.a.*.x", "*.*.*.x"] {
        list.insert(Filter::parse(filter).unwrap(), None, ());
    }
    for (subject, nodes) in [("a.a.a.y", 1 + 2 + 4 + 4), ("b.b.b.y", 4)] {
        list.matches(Subject::parse(subject).unwrap(), &mut found);
        assert_eq!((found.is_empty(), found.nodes_visited()), (true, nodes));
    }
}

#[test]
fn wildcards_in_a_subject_are_ordinary_tokens() {
    let filters = ["a.*", "a.>", "a.b"];
    assert_eq!(reached(&filters, "a.*"), ["a.*", "a.>"]);
    assert_eq!(reached(&filters, "a.>"), ["a.*", "a.>"]);
    assert_eq!(reached(&filters, "*.b"), [""; 0]);
}

#[test]
fn a_subject_with_an_empty_token_matches_nothing() {
    for subject in [".", "a.", ".a", "a..b", "a.b..c", "a.b.c."] {
        assert_eq!(reached(&[">", "a.>", "*.*", "*.*.*"], subject), [""; 0], "{subject}");
    }
}

#[test]
fn a_stale_key_does_not_name_the_value_that_took_its_place() {
    let (mut list, filter) = (Sublist::new(), Filter::parse("a").unwrap());
    let stale = list.insert(filter, None, "old");
    list.remove(stale);
    let fresh = list.insert(filter, None, "new");
    assert_eq!(list.remove(stale), None);
    assert_eq!(list.get(fresh), Some(&"new"));
    assert_eq!(size_of::<Option<Key>>(), 8);
}

#[test]
fn thousands_of_queue_names_are_grouped_across_filters() {
    let mut list = Sublist::new();
    for filter in ["jobs.a", "jobs.*", ">"] {
        for number in 0..5000 {
            let queue = format!("q{number}");
            list.insert(Filter::parse(filter).unwrap(), Word::parse(&queue).ok(), number);
        }
    }
    let mut found = Matches::default();
    list.matches(Subject::parse("jobs.a").unwrap(), &mut found);
    assert_eq!(found.groups().len(), 5000);
    for group in found.groups() {
        assert!(list.members_of(group).eq([&list.members(group[0])[0]; 3]));
    }
}

#[test]
fn deep_filters_need_no_deep_stack() {
    let work = || {
        let subject = "a.".repeat(20_000) + "a";
        let subject = Subject::parse(&subject).unwrap();
        let mut list = Sublist::new();
        let mut insert = |text: String| list.insert(Filter::parse(&text).unwrap(), None, ());
        let key = insert("*.".repeat(20_000) + "*");
        insert("a.".repeat(20_000) + ">");
        assert_eq!(list.matching(subject).count(), 2);
        list.remove(key);
        assert_eq!(list.matching(subject).count(), 1);
    };
    thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap();
}
