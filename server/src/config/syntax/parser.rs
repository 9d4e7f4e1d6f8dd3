//! The structure of a file: entries, blocks and lists, with includes and variables resolved.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use winnow::Parser as _;
use winnow::stream::{Location, Stream};

use super::span::Origin;
use super::tokens::{self, Fault, Input};
use super::{Entry, Kind, Load, Span, Value, is_secret_key};
use crate::config::error::nearest;
use crate::config::{ConfigError, Result};

/// How deeply blocks, lists, includes and variables may nest.
const MAX_DEPTH: usize = 32;

/// Parses the file at `path` into one block.
pub(in crate::config) fn parse_file(path: &Path, load: &Rc<Load>) -> Result<Value> {
    include(path, load, &[], 0)
}

/// Parses `text` into one block. Its includes are relative to the working directory.
pub(in crate::config) fn parse_text(text: &str, load: &Rc<Load>) -> Result<Value> {
    document(Path::new("config"), text, load, &[], 0)
}

fn include(path: &Path, load: &Rc<Load>, includers: &[PathBuf], depth: usize) -> Result<Value> {
    let unreadable = |error| ConfigError::new(format!("cannot read {}: {error}", path.display()));
    let bytes = load.read(path).map_err(unreadable)?;
    // A pipe has no canonical name, and cannot include itself either.
    let identity = path.canonicalize().unwrap_or_else(|_| path.into());
    if includers.contains(&identity) {
        return Err(ConfigError::new(format!("{} includes itself", path.display())));
    }
    let includers = [includers, &[identity]].concat();
    // Comments may be in any encoding; keys and values are checked one by one.
    document(path, &String::from_utf8_lossy(&bytes), load, &includers, depth)
}

fn document(
    path: &Path,
    text: &str,
    load: &Rc<Load>,
    includers: &[PathBuf],
    depth: usize,
) -> Result<Value> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let origin =
        Origin { name: path.display().to_string(), text: Some(text.into()), load: load.clone() };
    let whole = Span { origin: Rc::new(origin), range: 0..0 };
    let folder = path.parent().unwrap_or(path);
    Parser {
        input: Input::new(text),
        whole,
        is_file: true,
        folder,
        includers,
        scopes: Vec::new(),
        depth,
    }
    .top_level()
}

struct Parser<'a> {
    input: Input<'a>,
    /// The file or, for the text of an environment variable, the `$NAME` that stands for it.
    whole: Span,
    is_file: bool,
    folder: &'a Path,
    includers: &'a [PathBuf],
    /// The blocks that are open, outermost first.
    scopes: Vec<Scope>,
    depth: usize,
}

/// The entries of a block so far. A key with the spelling of an earlier one replaces it.
#[derive(Default)]
struct Scope {
    entries: Vec<Entry>,
    positions: HashMap<Rc<str>, usize>,
}

impl Scope {
    fn insert(&mut self, mut entry: Entry) {
        let position = *self.positions.entry(entry.key.clone()).or_insert(self.entries.len());
        match self.entries.get_mut(position) {
            Some(earlier) => {
                let mut replaced = std::mem::take(&mut earlier.replaced);
                replaced.push(earlier.value.clone());
                replaced.append(&mut entry.replaced);
                *earlier = Entry { replaced, ..entry };
            }
            None => self.entries.push(entry),
        }
    }

    fn get(&self, key: &str) -> Option<&Entry> {
        self.positions.get(key).map(|&position| &self.entries[position])
    }
}

impl<'a> Parser<'a> {
    /// Parses the top-level entries, which JSON wraps in braces.
    fn top_level(mut self) -> Result<Value> {
        self.scopes.push(Scope::default());
        self.token(tokens::gap)?;
        while !self.input.is_empty() {
            let start = self.position();
            if self.eat('{') {
                self.entries_until_brace(start)?;
            } else if self.eat('}') {
                // nats-server accepts a stray `}`, so working config files have them.
                self.span(start).warn("this `}` closes nothing");
            } else {
                self.entry()?;
            }
            self.terminator('}')?;
        }
        Ok(Value { kind: self.close_scope(), span: self.whole })
    }

    fn close_scope(&mut self) -> Kind {
        Kind::Block(self.scopes.pop().unwrap_or_default().entries.into())
    }

    fn entries_until_brace(&mut self, open: usize) -> Result<()> {
        self.token(tokens::gap)?;
        while !self.closes('}', open)? {
            self.entry()?;
            self.terminator('}')?;
        }
        Ok(())
    }

    fn entry(&mut self) -> Result<()> {
        let start = self.position();
        let key = self.token(tokens::key)?;
        let key_span = self.span(start);
        self.check_encoding(key, start)?;
        let is_separated = self.token(tokens::separator)?;
        if is_separated {
            self.skip_to_value()?;
        } else {
            self.token(tokens::gap)?;
        }
        let is_missing = self.input.is_empty() && !is_separated;
        if is_missing || self.input.starts_with([',', '}', ']', '\r', '\n']) {
            return Err(self.fault(start, "this key has no value"));
        }
        let value = self.value(is_secret_key(key))?;
        let entries = match &value.kind {
            Kind::Text(path) if !is_separated && key.eq_ignore_ascii_case("include") => {
                self.include(path).map_err(|error| value.span.blame(error))?
            }
            _ => vec![Entry::new(key, key_span, value)],
        };
        if let Some(scope) = self.scopes.last_mut() {
            entries.into_iter().for_each(|entry| scope.insert(entry));
        }
        Ok(())
    }

    /// A value may be on the line after `key:`, unless it would swallow the next top-level entry.
    fn skip_to_value(&mut self) -> Result<()> {
        let line_end = self.input.checkpoint();
        self.token(tokens::line_breaks)?;
        if self.scopes.len() == 1 && !self.input.starts_with(['{', '[', '"']) {
            self.input.reset(&line_end);
        }
        Ok(())
    }

    fn include(&self, path: &str) -> Result<Vec<Entry>> {
        let included =
            include(&self.folder.join(path), self.whole.load(), self.includers, self.depth + 1)?;
        Ok(if let Kind::Block(entries) = included.kind { entries.to_vec() } else { Vec::new() })
    }

    fn value(&mut self, is_secret: bool) -> Result<Value> {
        let start = self.position();
        if let Some(name) = self.token(tokens::variable)? {
            return self.variable(name, self.span(start), is_secret);
        }
        self.count(0, self.depth).map_err(|reason| self.fault(start, &reason))?;
        self.depth += 1;
        let kind = if self.eat('{') {
            self.scopes.push(Scope::default());
            self.entries_until_brace(start)?;
            self.close_scope()
        } else if self.eat('[') {
            self.list(start)?
        } else {
            let text = self.token(tokens::string)?;
            let text = String::from_utf8_lossy(&text);
            self.check_encoding(&text, start)?;
            Kind::Text(text.into())
        };
        self.depth -= 1;
        Ok(Value { kind, span: self.span(start) })
    }

    fn list(&mut self, open: usize) -> Result<Kind> {
        let mut values = Vec::new();
        self.token(tokens::gap)?;
        while !self.closes(']', open)? {
            if self.input.starts_with([',', ';', '}']) {
                return Err(self.fault(self.position(), "expected a value or `]`"));
            }
            values.push(self.value(false)?);
            self.terminator(']')?;
        }
        Ok(Kind::List(values.into()))
    }

    fn variable(&self, name: &str, reference: Span, is_secret: bool) -> Result<Value> {
        let value = match self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            Some(entry) => {
                entry.is_variable.set(true);
                entry.value.clone()
            }
            None => match self.whole.load().variable(name) {
                Some(text) => self.environment(&text, &reference, is_secret)?,
                None => return Err(self.undefined(name, &reference, is_secret)),
            },
        };
        self.count_copy(&value, self.depth).map_err(|reason| reference.error(reason))?;
        Ok(value)
    }

    /// The text of an environment variable is a value if it reads as one, and else a string.
    fn environment(&self, text: &str, reference: &Span, is_secret: bool) -> Result<Value> {
        self.count(text.len(), self.depth).map_err(|reason| reference.error(reason))?;
        let mut parser = Parser {
            input: Input::new(text.trim_start()),
            whole: reference.clone(),
            is_file: false,
            scopes: Vec::new(),
            depth: self.depth + 1,
            ..*self
        };
        // A secret is neither cut at `;` or `#` nor unescaped, unless it is in quotes.
        let may_be_value = !is_secret || parser.input.starts_with(['$', '[', '{', '"', '\'']);
        let must_be_value =
            parser.input.starts_with('$') || !is_secret && parser.input.starts_with(['[', '{']);
        let text = if is_secret { text.trim() } else { text };
        match may_be_value.then(|| parser.value(is_secret)) {
            Some(Ok(value))
                if parser.token(tokens::terminator).is_ok() && parser.input.is_empty() =>
            {
                Ok(value)
            }
            Some(Err(error)) if must_be_value => Err(error),
            _ => {
                parser.check_encoding(text, 0)?;
                Ok(Value { kind: Kind::Text(text.into()), span: parser.whole })
            }
        }
    }

    fn undefined(&self, name: &str, reference: &Span, is_secret: bool) -> ConfigError {
        const QUOTE: &str = "put text that starts with `$` in quotes";
        // Unless it is named like a variable, this may be a password that starts with `$`.
        let is_conventional =
            !name.contains(|c: char| !c.is_ascii_uppercase() && !c.is_ascii_digit() && c != '_');
        if is_secret && !is_conventional {
            return reference.error("this variable is not defined").advise(QUOTE);
        }
        let defined = self.scopes.iter().flat_map(|scope| &scope.entries).map(|entry| &*entry.key);
        let advice = match nearest(name, defined) {
            _ if name.starts_with('{') => "write `$NAME`, without braces".into(),
            Some(similar) => format!("did you mean `${similar}`?"),
            None => QUOTE.into(),
        };
        let reason = format!("variable `{name}` is not defined earlier or in the environment");
        reference.error_showing(reason).advise(advice)
    }

    fn count(&self, bytes: usize, depth: usize) -> Result<(), String> {
        if depth >= MAX_DEPTH {
            return Err(format!("nesting is more than {MAX_DEPTH} deep"));
        }
        self.whole.load().count_value(bytes)
    }

    /// Counts a variable's value again for each use, since the options hold a copy for each.
    fn count_copy(&self, value: &Value, depth: usize) -> Result<(), String> {
        match &value.kind {
            Kind::Text(text) => return self.count(text.len(), depth),
            Kind::List(values) => {
                values.iter().try_for_each(|value| self.count_copy(value, depth + 1))?;
            }
            Kind::Block(entries) => entries.iter().try_for_each(|entry| {
                self.count(entry.key.len(), depth)?;
                let mut values = entry.replaced.iter().chain([&entry.value]);
                values.try_for_each(|value| self.count_copy(value, depth + 1))
            })?,
        }
        self.count(0, depth)
    }

    fn terminator(&mut self, close: char) -> Result<()> {
        if self.token(tokens::terminator)? || self.input.is_empty() || self.input.starts_with(close)
        {
            return Ok(());
        }
        let fault = self.fault(self.position(), &format!("expected a new line, `,` or `{close}`"));
        Err(fault.advise("put a value that holds spaces or any of `,;]}'` in double quotes"))
    }

    fn closes(&mut self, close: char, open: usize) -> Result<bool> {
        if self.input.is_empty() {
            return Err(self.fault(open, &format!("no `{close}` closes this")));
        }
        Ok(self.eat(close))
    }

    fn check_encoding(&self, text: &str, start: usize) -> Result<()> {
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.fault(start, "this is not UTF-8").advise("save the file as UTF-8"));
        }
        Ok(())
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.input.starts_with(wanted) && self.input.next_token().is_some()
    }

    fn token<T>(&mut self, mut token: fn(&mut Input<'a>) -> Result<T, Fault>) -> Result<T> {
        token.parse_next(&mut self.input).map_err(|fault| {
            let reason = fault.into_inner().ok().and_then(|fault| fault.context().next().copied());
            self.fault(self.position(), reason.unwrap_or("unexpected text"))
        })
    }

    fn position(&self) -> usize {
        self.input.current_token_start()
    }

    /// From `start` to here.
    fn span(&self, start: usize) -> Span {
        let range = if self.is_file { start..self.position() } else { self.whole.range.clone() };
        Span { origin: self.whole.origin.clone(), range }
    }

    fn fault(&self, start: usize, reason: &str) -> ConfigError {
        let within = if self.is_file { "" } else { " in this environment variable" };
        self.span(start).error(format!("Parse error{within}: {reason}"))
    }
}
