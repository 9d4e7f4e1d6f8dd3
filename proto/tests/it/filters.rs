//! Subjects and filters, with every small filter checked against the set of subjects it means.

use std::collections::BTreeSet;

use midge_proto::{Escaped, Filter, Subject, SubjectError, Word};

/// Every text of one to `depth` of these tokens.
fn texts(tokens: &[&str], depth: usize) -> Vec<String> {
    let shorter = if depth > 1 { texts(tokens, depth - 1) } else { Vec::new() };
    let longer = shorter.iter().flat_map(|text| tokens.iter().map(move |t| format!("{text}.{t}")));
    tokens.iter().map(|&token| token.to_owned()).chain(longer).collect()
}

fn by_definition(filter: &[&str], subject: &[&str]) -> bool {
    match (filter, subject) {
        _ if subject.contains(&"") => false,
        ([], []) | ([">"], [_, ..]) => true,
        ([wanted, filter @ ..], [token, subject @ ..]) => {
            (*wanted == "*" || wanted == token) && by_definition(filter, subject)
        }
        _ => false,
    }
}

fn filters() -> Vec<Filter> {
    texts(&["a", "b", "*", ">"], 3).iter().filter_map(|text| text.parse().ok()).collect()
}

#[test]
fn wildcard_bytes_inside_a_token_are_literal_in_filters_and_subjects() {
    let tokens = ["", "*", ">", "*a", "a*", ">a", "seven77", "seven777"];
    let filters = texts(&tokens, 2).into_iter().chain(["*.seven77.*".into(), "seven77.*.>".into()]);
    for filter in filters.filter(|text| Filter::parse(text).is_ok()) {
        let (parsed, wanted) = (Filter::parse(&filter).unwrap(), Vec::from_iter(filter.split('.')));
        for text in texts(&tokens, 3).into_iter().filter(|text| !text.is_empty()) {
            let given: Vec<_> = text.split('.').collect();
            let is_match = parsed.matches(Subject::parse(&text).unwrap());
            assert_eq!(is_match, by_definition(&wanted, &given), "{filter} {text}");

            // In a name, an empty token is like any other that no filter spells out.
            let given: Vec<_> =
                given.iter().map(|&it| if it.is_empty() { "x" } else { it }).collect();
            let is_match = parsed.matches_name(Word::parse(&text).unwrap());
            assert_eq!(is_match, by_definition(&wanted, &given), "{filter} {text}");
        }
    }
}

#[test]
fn matching_follows_the_definition() {
    let subjects = texts(&["a", "b", "*", ">", ""], 4);
    for filter in filters() {
        let text = filter.to_string();
        let wanted: Vec<_> = text.split('.').collect();
        for subject in subjects.iter().filter(|subject| !subject.is_empty()) {
            let expected = by_definition(&wanted, &subject.split('.').collect::<Vec<_>>());
            let actual = filter.matches(Subject::parse(subject).unwrap());
            assert_eq!(actual, expected, "{filter} on {subject}");
        }
    }
}

#[test]
fn covering_is_superset_and_intersection_is_intersection() {
    // One more token and one more level than the filters have tell any two of them apart.
    let subjects = texts(&["a", "b", "c"], 4);
    let meaning = |filter: &Filter| -> BTreeSet<&String> {
        subjects.iter().filter(|text| filter.matches(Subject::parse(text).unwrap())).collect()
    };
    let filters: Vec<_> = filters().into_iter().map(|filter| (meaning(&filter), filter)).collect();
    for (ours, one) in &filters {
        for (theirs, other) in &filters {
            assert_eq!(one.covers(other.borrowed()), ours.is_superset(theirs), "{one}, {other}");
            let common = one.intersection(other.borrowed());
            let expected = Some(ours & theirs).filter(|subjects| !subjects.is_empty());
            assert_eq!(common.as_ref().map(meaning), expected, "{one}, {other}");
        }
    }
}

#[test]
fn each_type_refuses_only_what_it_must() {
    use SubjectError::{Empty, EmptyToken, MisplacedTail, Separator};
    for (text, as_word, as_filter) in [
        ("", Some(Empty), Some(Empty)),
        ("a b", Some(Separator), Some(Separator)),
        ("a\t", Some(Separator), Some(Separator)),
        ("a\r", Some(Separator), Some(Separator)),
        ("\na", Some(Separator), Some(Separator)),
        (".a", None, Some(EmptyToken)),
        ("a..b", None, Some(EmptyToken)),
        ("a.", None, Some(EmptyToken)),
        (">.a", None, Some(MisplacedTail)),
        (">a.*b.é", None, None),
    ] {
        assert_eq!(Word::parse(text).err(), as_word, "{text:?}");
        assert_eq!(Subject::parse(text).err(), as_word, "{text:?}");
        assert_eq!(Filter::parse(text).err(), as_filter, "{text:?}");
        assert_eq!(Subject::parse(text).and_then(Subject::into_filter).err(), as_filter);
    }
}

#[test]
fn a_wildcard_is_a_whole_token() {
    for (text, is_literal) in [("a.b", true), ("a*.>b", true), ("a.*", false), (">", false)] {
        assert_eq!(Filter::parse(text).unwrap().is_literal(), is_literal);
        assert_eq!(Subject::parse(text).unwrap().is_literal(), is_literal);
    }
    assert!(!Subject::parse("a..b").unwrap().is_literal());
}

#[test]
fn displayed_bytes_cannot_drive_a_terminal() {
    let shown = Escaped(b"\xc3\xa9\"\\\x1b[0m\xff\xc2\x9b").to_string();
    assert_eq!(shown, r#"é\"\\\x1b[0m\xff\xc2\x9b"#);
}

#[test]
fn white_space_is_found_at_every_position_and_no_other_byte_is_taken_for_it() {
    for (length, byte) in (1..=25).flat_map(|length| (0..=255).map(move |byte| (length, byte))) {
        for position in 0..length {
            let mut text = vec![b'!'; length];
            text[position] = byte;
            assert_eq!(Word::parse(&text).is_err(), b" \t\r\n".contains(&byte), "{text:?}");
        }
    }
}
