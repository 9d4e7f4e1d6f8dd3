//! The check of the server's config file reader.

use midge_proto::Subject;
use midge_server::config::{Options, Transform};

/// A config is either refused with a printable error, or valid and its own valid reload.
pub fn config(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match Options::from_isolated_config_text(&text) {
        Ok(options) => {
            assert_eq!(options.validate(), Ok(()));
            assert_eq!(options.check_reload(&options), Ok(()));
            for account in options.all_accounts().iter() {
                let mapped = account.mappings.iter().flat_map(|mapping| &mapping.destinations);
                mapped.for_each(|destination| rewrite(&destination.transform));
                account.stream_imports.iter().for_each(|import| rewrite(&import.transform));
                account.service_imports.iter().for_each(|import| rewrite(&import.transform));
            }
        }
        Err(error) => {
            let (line, report) = (error.to_string(), error.report());
            assert!(!line.contains(char::is_control), "{line:?}");
            assert!(!report.contains(|c: char| c.is_control() && c != '\n'), "{report:?}");
        }
    }
}

/// Whatever a transform makes of a matching subject can go on the wire.
pub(crate) fn rewrite(transform: &Transform) {
    for filler in ["x", "-ab--é-"] {
        let tokens = transform.source().tokens().map(|token| match token {
            b"*" | b">" => filler.as_bytes(),
            literal => literal,
        });
        let subject = Subject::new(tokens.collect::<Vec<_>>().join(&b'.')).expect("one word");
        let mut rewritten = Vec::new();
        transform.apply(subject.borrowed(), &mut rewritten);
        assert!(Subject::parse(&rewritten).is_ok(), "{subject} by {transform:?}");
    }
}
