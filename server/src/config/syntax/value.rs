//! The tree that a config file is parsed into.

use std::cell::Cell;
use std::rc::Rc;

use super::span::Span;

/// A value and where it was written. Variables share their value, so clones are cheap.
#[derive(Clone)]
pub(in crate::config) struct Value {
    pub kind: Kind,
    pub span: Span,
}

#[derive(Clone)]
pub(in crate::config) enum Kind {
    Text(Rc<str>),
    List(Rc<[Value]>),
    Block(Rc<[Entry]>),
}

/// One `key: value` of a block.
#[derive(Clone)]
pub(in crate::config) struct Entry {
    pub key: Rc<str>,
    pub key_span: Span,
    pub value: Value,
    /// The values of earlier entries with the same key, oldest first, which this one replaced.
    pub replaced: Vec<Value>,
    /// Whether some `$key` refers to the entry. Its key then need not be an option.
    pub is_variable: Cell<bool>,
}

impl Entry {
    pub fn new(key: &str, key_span: Span, value: Value) -> Self {
        Self {
            key: key.into(),
            key_span,
            value,
            replaced: Vec::new(),
            is_variable: Cell::new(false),
        }
    }
}

/// Whether a key's name suggests that its value is a password or token.
pub(in crate::config) fn is_secret_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["pass", "token", "secret"].iter().any(|word| key.contains(word))
}

impl Value {
    /// Other text from the same place, such as a part of this value.
    pub fn with_text(&self, text: &str) -> Self {
        Self { kind: Kind::Text(text.into()), span: self.span.clone() }
    }
}
