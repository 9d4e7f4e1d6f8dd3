//! Why a configuration is refused, worded for the operator.
//!
//! Any value in a file may be a secret, even under a misspelt key. So an error quotes only the
//! key that begins the line, and text that the code which made the error knows to be no secret.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

pub(super) type Result<T, E = ConfigError> = std::result::Result<T, E>;
use midge_proto::Printable;

/// A fault in the flags, the config file or the [`Options`](super::Options). It holds no secret.
///
/// It displays as one line, `file:line:column: key: reason; advice`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigError(Box<Details>);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Details {
    place: Option<Place>,
    key: Option<&'static str>,
    unknown_key: Option<String>,
    reason: String,
    advice: Option<String>,
}

/// Where a fault is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Place {
    /// `file:line:column`, or a flag.
    pub name: String,
    pub excerpt: Option<Excerpt>,
}

/// The part of a line that an error may show.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Excerpt {
    pub line: usize,
    pub text: String,
    pub culprit: Range<usize>,
}

impl ConfigError {
    pub(super) fn new(reason: impl Into<String>) -> Self {
        Self(Box::new(Details { reason: reason.into(), ..Details::default() }))
    }

    /// Sets the place of the fault, unless the error has one.
    pub(super) fn at(mut self, place: impl FnOnce() -> Place) -> Self {
        self.0.place.get_or_insert_with(place);
        self
    }

    /// Sets the key that the fault is in, unless the error has one.
    pub(super) fn in_key(mut self, key: &'static str) -> Self {
        self.0.key.get_or_insert(key);
        self
    }

    /// Records that the fault is a key which its block does not have.
    pub(super) fn of_unknown_key(mut self, key: &str) -> Self {
        self.0.unknown_key = Some(key.to_owned());
        self
    }

    pub(super) fn advise(mut self, advice: impl Into<String>) -> Self {
        self.0.advice = Some(Printable::line(&advice.into()).to_string());
        self
    }

    pub(super) fn key(&self) -> Option<&'static str> {
        self.0.key
    }

    pub(super) fn unknown_key(&self) -> Option<&str> {
        self.0.unknown_key.as_deref()
    }

    fn headline(&self) -> String {
        let Details { place, key, reason, .. } = &*self.0;
        let place = place.as_ref().map(|place| place.name.as_str());
        Printable::line(
            &[place, *key, Some(reason)].into_iter().flatten().collect::<Vec<_>>().join(": "),
        )
        .to_string()
    }

    /// Several lines for a terminal, which point at the fault in its line.
    pub fn report(&self) -> String {
        let excerpt = self.0.place.as_ref().and_then(|place| place.excerpt.as_ref());
        let snippet = excerpt.map(|Excerpt { line, text, culprit }| {
            let mark = AnnotationKind::Primary.span(culprit.clone());
            Snippet::source(text).line_start(*line).annotation(mark)
        });
        let advice = self.0.advice.as_ref().map(|advice| Level::HELP.message(advice));
        let title = Level::ERROR.primary_title(self.headline());
        Renderer::plain().render(&[title.elements(snippet).elements(advice)])
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline())?;
        self.0.advice.iter().try_for_each(|advice| write!(f, "; {advice}"))
    }
}

impl std::error::Error for ConfigError {}

/// The candidate of which `word` is most likely a misspelling.
pub(super) fn nearest<'a>(
    word: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = candidates.map(|name| (strsim::jaro_winkler(&word, &name.to_lowercase()), name));
    let (likeness, name) = scored.max_by(|one, other| one.0.total_cmp(&other.0))?;
    (likeness > 0.8).then_some(name)
}
