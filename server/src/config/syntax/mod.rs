//! The nats-server config syntax: text in, a tree of [`Value`]s out.
//!
//! Includes and variables are resolved here. Scalars stay text, since only their key can tell
//! whether `2m` is a size or a duration, and `007` a number or a password.

mod load;
mod parser;
mod span;
mod tokens;

use std::cell::Cell;
use std::rc::Rc;

use aws_lc_rs::digest;

pub(super) use load::{Access, Load};
pub(super) use parser::{parse_file, parse_text};
pub(super) use span::Span;

/// A value and where it was written. Variables share their value, so clones are cheap.
#[derive(Clone)]
pub(super) struct Value {
    pub kind: Kind,
    pub span: Span,
}

#[derive(Clone)]
pub(super) enum Kind {
    Text(Rc<str>),
    List(Rc<[Value]>),
    Block(Rc<[Entry]>),
}

/// One `key: value` of a block.
#[derive(Clone)]
pub(super) struct Entry {
    pub key: Rc<str>,
    pub key_span: Span,
    pub value: Value,
    /// Whether some `$key` refers to it, which excuses a key that is no option.
    pub is_variable: Cell<bool>,
}

impl Entry {
    pub fn new(key: &str, key_span: Span, value: Value) -> Self {
        Self { key: key.into(), key_span, value, is_variable: Cell::new(false) }
    }
}

/// Whether a key's name suggests that its value is a password or token.
pub(super) fn is_secret_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["pass", "token", "secret"].iter().any(|word| key.contains(word))
}

impl Value {
    /// Other text from the same place, such as a part of this value.
    pub fn with_text(&self, text: &str) -> Self {
        Self { kind: Kind::Text(text.into()), span: self.span.clone() }
    }

    /// `sha256:` and a hash that layout, comments and the order of keys do not affect.
    pub fn digest(&self) -> String {
        let mut hash = digest::Context::new(&digest::SHA256);
        self.feed(&mut hash);
        format!("sha256:{}", data_encoding::HEXLOWER.encode(hash.finish().as_ref()))
    }

    fn feed(&self, hash: &mut digest::Context) {
        let mut begin =
            |tag: char, length: usize| hash.update(format!("{tag}{length}:").as_bytes());
        match &self.kind {
            Kind::Text(text) => {
                begin('t', text.len());
                hash.update(text.as_bytes());
            }
            Kind::List(values) => {
                begin('l', values.len());
                values.iter().for_each(|value| value.feed(hash));
            }
            Kind::Block(entries) => {
                begin('b', entries.len());
                let mut entries: Vec<_> = entries.iter().collect();
                entries.sort_by_key(|entry| &entry.key);
                for Entry { key, value, .. } in entries {
                    hash.update(format!("{}:{key}", key.len()).as_bytes());
                    value.feed(hash);
                }
            }
        }
    }
}
