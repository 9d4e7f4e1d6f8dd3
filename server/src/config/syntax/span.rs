//! Where a key or value was written, and how much of that place an error may show.

use std::ops::Range;
use std::rc::Rc;

use midge_proto::Printable;

use super::Load;
use crate::config::ConfigError;
use crate::config::error::{Excerpt, Place};

const ELLIPSIS: &str = "…";

/// A config file, or a flag, which has a name and no text.
pub(super) struct Origin {
    pub name: String,
    pub text: Option<String>,
    pub load: Rc<Load>,
}

/// A stretch of a file, or a flag.
#[derive(Clone)]
pub(in crate::config) struct Span {
    pub(super) origin: Rc<Origin>,
    pub(super) range: Range<usize>,
}

impl Span {
    /// The span of a value given by the flag `name`.
    pub fn flag(name: String, load: &Rc<Load>) -> Self {
        Self { origin: Rc::new(Origin { name, text: None, load: load.clone() }), range: 0..0 }
    }

    pub fn is_flag(&self) -> bool {
        self.origin.text.is_none()
    }

    /// Whether the value came from the environment. Only such a value has `$NAME` as its span.
    pub fn is_environment(&self) -> bool {
        self.origin.text.as_ref().is_some_and(|text| text[self.range.clone()].starts_with('$'))
    }

    pub fn is_quoted(&self) -> bool {
        self.origin
            .text
            .as_ref()
            .is_some_and(|text| text[self.range.clone()].starts_with(['"', '\'']))
    }

    pub fn load(&self) -> &Rc<Load> {
        &self.origin.load
    }

    /// Whether only one character lies between `earlier` and this span.
    pub fn adjoins(&self, earlier: &Self) -> bool {
        Rc::ptr_eq(&self.origin, &earlier.origin) && self.range.start == earlier.range.end + 1
    }

    /// An error that points here and hides the text.
    pub fn error(&self, reason: impl Into<String>) -> ConfigError {
        self.blame(ConfigError::new(reason))
    }

    /// An error that shows the text, which the caller knows to be no secret.
    pub fn error_showing(&self, reason: impl Into<String>) -> ConfigError {
        ConfigError::new(reason).at(|| self.place(true))
    }

    /// Makes `error` point here, unless it has a place.
    pub fn blame(&self, error: ConfigError) -> ConfigError {
        error.at(|| self.place(false))
    }

    pub fn warn(&self, warning: &str) {
        self.load().warn(|| format!("{}: {warning}", self.place(false).name));
    }

    fn place(&self, show: bool) -> Place {
        let Origin { name, text: Some(text), .. } = &*self.origin else {
            return Place { name: self.origin.name.clone(), excerpt: None };
        };
        let (earlier, later) = text.split_at(self.range.start);
        let line = earlier.matches('\n').count() + 1;
        let before = earlier.rsplit('\n').next().unwrap_or_default();
        let rest = later.lines().next().unwrap_or_default();
        let (culprit, after) = rest.split_at(self.range.len().min(rest.len()));

        let lead = leading_key(before);
        let printable = |text: &str| Printable::line(&text.replace('\t', " ")).to_string();
        let mut text = printable(lead);
        if lead.len() < before.len() {
            text.extend([ELLIPSIS, " "]);
        }
        let start = text.len();
        text.push_str(&printable(if show { culprit } else { ELLIPSIS }));
        let culprit = start..text.len();
        if show && !after.trim().is_empty() {
            text.extend([" ", ELLIPSIS]);
        }
        let name = format!("{name}:{line}:{}", before.chars().count() + 1);
        let has_words = show || !lead.trim().is_empty();
        Place { name, excerpt: has_words.then_some(Excerpt { line, text, culprit }) }
    }
}

/// The indentation of `line`, with the `key: ` that follows if there is one.
fn leading_key(line: &str) -> &str {
    let unindented = line.trim_start();
    let after_key =
        unindented.trim_start_matches(|c: char| c.is_alphanumeric() || "_\"".contains(c));
    let value = after_key.trim_start().strip_prefix([':', '=']).map_or(unindented, str::trim_start);
    &line[..line.len() - value.len()]
}
