//! Rewriting one subject into another, for mappings and imports alike.
//!
//! A transform is compiled once; applying it walks the subject once and allocates nothing.

mod error;
mod token;

use midge_proto::{Filter, Subject};
use smallvec::SmallVec;

pub use error::TransformError;
use token::{Token, parse_function, wildcard};

/// Rewrites the subjects that match one filter.
///
/// ```
/// use midge_proto::Subject;
/// use midge_server::config::Transform;
///
/// let transform = Transform::new("orders.*.*", "by.{{wildcard(2)}}.$1")?;
/// let mut out = Vec::new();
/// transform.apply(Subject::parse("orders.17.paid")?, &mut out);
/// assert_eq!(out, b"by.paid.17");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transform {
    source: Filter,
    target: Filter,
    destination: String,
    /// For each `*` of the source, the literal bytes between it and the `*` before.
    gaps: Vec<usize>,
    /// The literal bytes between the last `*` and the source's `>`.
    tail_gap: usize,
    tokens: Vec<Token>,
}

impl Transform {
    /// Compiles a destination, whose tokens may be `$n`, `{{function(…)}}`, a final `>`, or `*`
    /// for the source's next wildcard in order.
    pub fn new(source: &str, destination: &str) -> Result<Self, TransformError> {
        let source: Filter = source.parse()?;
        let wildcards = source.tokens().filter(|token| *token == b"*").count();
        let mut in_order = 1..;
        let number = |text: &str| text.strip_prefix('$')?.parse().ok();
        let tokens = destination.split('.').map(|text| match (text, number(text)) {
            (">", _) => Ok(Token::Tail),
            ("*", _) => {
                wildcard(in_order.next().unwrap_or_default(), wildcards).map(Token::Wildcard)
            }
            (_, Some(number)) => wildcard(number, wildcards).map(Token::Wildcard),
            _ if text.starts_with("{{") && text.ends_with("}}") => parse_function(text, wildcards),
            _ => Ok(Token::Literal(Subject::parse(text)?.as_bytes().into())),
        });
        let transform =
            Self::compile(source, tokens.collect::<Result<_, _>>()?, destination.into())?;
        if has_tail(&transform.source) != has_tail(&transform.target) {
            return Err(TransformError::Tail);
        }
        Ok(transform)
    }

    /// Puts `prefix`, if any, before the subjects of `source`.
    pub(crate) fn prefixed(
        prefix: Option<&Filter>,
        source: Filter,
    ) -> Result<Self, TransformError> {
        let mut wildcards = 0..;
        let all = || prefix.into_iter().flat_map(Filter::tokens).chain(source.tokens());
        let tokens = all().map(|token| match token {
            b"*" => Token::Wildcard(wildcards.next().unwrap_or_default()),
            b">" => Token::Tail,
            literal => Token::Literal(literal.into()),
        });
        let tokens = tokens.collect();
        let destination = String::from_utf8_lossy(&all().collect::<Vec<_>>().join(&b'.')).into();
        Self::compile(source, tokens, destination)
    }

    /// For an import of `exported` under the name `local`, in the direction that messages travel.
    pub(crate) fn renaming(
        exported: &str,
        local: &str,
        is_service: bool,
    ) -> Result<Self, TransformError> {
        if is_service && exported.parse::<Filter>()?.is_literal() {
            // Many local subjects may lead to one service.
            return Self::funnel(local.parse()?, &exported.parse()?);
        }
        let inward = Self::new(exported, local)?;
        let outward = inward.inverse()?;
        Ok(if is_service { outward } else { inward })
    }

    /// Sends all subjects of `source` to the one subject `target`.
    fn funnel(source: Filter, target: &Filter) -> Result<Self, TransformError> {
        Self::compile(
            source,
            target.tokens().map(|token| Token::Literal(token.into())).collect(),
            target.to_string(),
        )
    }

    fn compile(
        source: Filter,
        tokens: Vec<Token>,
        destination: String,
    ) -> Result<Self, TransformError> {
        let patterns: Vec<_> = tokens.iter().map(Token::pattern).collect();
        let target = Filter::new(patterns.join(&b'.').into())?;
        let (mut gaps, mut gap) = (Vec::new(), 0);
        for token in source.tokens() {
            match token {
                b"*" => gaps.push(std::mem::replace(&mut gap, 1)),
                b">" => {}
                literal => gap += literal.len() + 1,
            }
        }
        Ok(Self { source, target, destination, gaps, tail_gap: gap, tokens })
    }

    /// The subjects that the transform rewrites.
    pub fn source(&self) -> &Filter {
        &self.source
    }

    /// The subjects that the transform yields, with `*` in place of each function.
    pub fn target(&self) -> &Filter {
        &self.target
    }

    /// The destination as it was written.
    pub fn destination(&self) -> &str {
        &self.destination
    }

    /// Whether every subject stays as it is.
    pub(super) fn is_identity(&self) -> bool {
        let in_order = self.moved_wildcards().eq(0..self.gaps.len());
        in_order && self.source == self.target
    }

    fn moved_wildcards(&self) -> impl Iterator<Item = usize> {
        self.tokens.iter().filter_map(|token| match token {
            Token::Wildcard(index) => Some(*index),
            _ => None,
        })
    }

    /// Appends the new subject to `out`. If `subject` matches the source, that is never empty
    /// and holds no white space.
    pub fn apply(&self, subject: Subject<&[u8]>, out: &mut Vec<u8>) {
        let subject = subject.into_bytes();
        let mut rest = subject;
        let mut wildcards = SmallVec::<[&[u8]; 16]>::new();
        for &gap in &self.gaps {
            rest = rest.get(gap..).unwrap_or_default();
            let length = rest.iter().position(|&byte| byte == b'.').unwrap_or(rest.len());
            wildcards.push(&rest[..length]);
            rest = &rest[length..];
        }
        for token in &self.tokens {
            match token {
                Token::Literal(text) => out.extend_from_slice(text),
                Token::Wildcard(index) => out.extend_from_slice(wildcards[*index]),
                Token::Tail => out.extend_from_slice(rest.get(self.tail_gap..).unwrap_or_default()),
                Token::Function(function) => function.apply(subject, &wildcards, out),
            }
            out.push(b'.');
        }
        out.pop();
    }

    /// The transform that undoes this one. A stream import's transform always has one.
    pub(super) fn inverse(&self) -> Result<Self, TransformError> {
        let moved: Vec<usize> = self.moved_wildcards().collect();
        let computes = self.tokens.iter().any(|token| matches!(token, Token::Function(_)));
        let drops_tail = has_tail(&self.source) != has_tail(&self.target);
        if computes || drops_tail || moved.len() != self.gaps.len() {
            return Err(TransformError::Irreversible);
        }
        let mut origins = (0..).map(|index| moved.iter().position(|&from| from == index));
        let tokens = self.source.tokens().map(|token| match token {
            b"*" => origins.next().flatten().map(Token::Wildcard),
            b">" => Some(Token::Tail),
            literal => Some(Token::Literal(literal.into())),
        });
        let tokens = tokens.collect::<Option<_>>().ok_or(TransformError::Irreversible)?;
        Self::compile(self.target.clone(), tokens, self.source.to_string())
    }

    /// The filter for exactly those subjects of the source whose rewritten form matches `local`.
    ///
    /// `None` if there are none, or if the transform has no [inverse](Self::inverse).
    #[doc(hidden)]
    pub fn source_filter_for(&self, local: Filter<&[u8]>) -> Option<Filter> {
        let wanted = self.target.intersection(local)?;
        let mut filter = Vec::new();
        // Wildcards of `wanted` travel back as if they were ordinary tokens.
        self.inverse().ok()?.apply(wanted.as_subject(), &mut filter);
        Filter::new(filter.into()).ok()
    }
}

fn has_tail(filter: &Filter) -> bool {
    filter.tokens().next_back() == Some(b">")
}
