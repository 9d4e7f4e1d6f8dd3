//! The words of a control line, as types that prove they cannot break its framing.
//!
//! Each type is generic over its storage: the parser yields `Subject<&[u8]>`, and
//! `to_storage` turns that into an owned value without checking it again.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use crate::escape::Escaped;
use crate::wildcard::{self, EmptyTokens};

/// Why bytes are not a [`Word`], [`Subject`] or [`Filter`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubjectError {
    /// There are no bytes.
    #[error("it is empty")]
    Empty,
    /// A space, tab, CR or LF would end the word on the wire.
    #[error("it contains white space")]
    Separator,
    /// A leading, trailing or doubled dot.
    #[error("it has an empty token")]
    EmptyToken,
    /// `>` is followed by more tokens.
    #[error("`>` is not its last token")]
    MisplacedTail,
}

/// Most words are so short that a call to `memcmp` costs more than the comparing. The classes of
/// length are wide, so that the branch between them is predictable when lengths vary.
#[inline(always)]
fn are_equal(one: &[u8], other: &[u8]) -> bool {
    /// Compares three overlapping blocks, which cover `N` to `3 * N` bytes.
    #[inline(always)]
    fn in_blocks<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        let last = one.len() - N;
        let is_equal = |at: usize| one[at..at + N] == other[at..at + N];
        is_equal(0) && is_equal(last / 2) && is_equal(last)
    }
    match one.len() {
        len if len != other.len() => false,
        16..=48 => in_blocks::<16>(one, other),
        4..=12 => in_blocks::<4>(one, other),
        13..16 => in_blocks::<8>(one, other),
        1..4 => in_blocks::<1>(one, other),
        _ => one == other,
    }
}

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident, $check:path) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<B = Box<[u8]>>(pub(crate) B);

        impl<B: AsRef<[u8]>> $name<B> {
            /// Checks `bytes` and keeps them.
            pub fn new(bytes: B) -> Result<Self, SubjectError> {
                $check(bytes.as_ref()).map(|()| Self(bytes))
            }

            /// The bytes as they go on the wire.
            #[inline]
            pub fn as_bytes(&self) -> &[u8] {
                self.0.as_ref()
            }

            /// A borrowed view, as operations hold it.
            #[inline]
            pub fn borrowed(&self) -> $name<&[u8]> {
                $name(self.0.as_ref())
            }

            /// A copy in storage of the caller's choice, such as `Box<[u8]>`.
            #[inline]
            pub fn to_storage<'a, S: From<&'a [u8]>>(&'a self) -> $name<S> {
                $name(self.as_bytes().into())
            }
        }

        impl<'a> $name<&'a [u8]> {
            /// Checks borrowed text or bytes.
            pub fn parse(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Result<Self, SubjectError> {
                Self::new(text.as_ref())
            }

            /// The bytes, for as long as their source lives.
            #[inline]
            pub fn into_bytes(self) -> &'a [u8] {
                self.0
            }
        }

        impl FromStr for $name {
            type Err = SubjectError;

            fn from_str(text: &str) -> Result<Self, SubjectError> {
                Self::new(text.as_bytes().into())
            }
        }

        impl<A: AsRef<[u8]>, B: AsRef<[u8]>> PartialEq<$name<B>> for $name<A> {
            #[inline]
            fn eq(&self, other: &$name<B>) -> bool {
                are_equal(self.as_bytes(), other.as_bytes())
            }
        }

        impl<B: AsRef<[u8]>> Eq for $name<B> {}

        impl<B: AsRef<[u8]>> Hash for $name<B> {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.as_bytes().hash(state);
            }
        }

        /// Safe for logs and terminals: see [`Escaped`].
        impl<B: AsRef<[u8]>> fmt::Display for $name<B> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Escaped(self.as_bytes()).fmt(f)
            }
        }

        impl<B: AsRef<[u8]>> fmt::Debug for $name<B> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "\"{self}\"")
            }
        }
    };
}

text_type!(
    /// A sid, queue name or account name: any bytes but white space.
    Word,
    check_word
);

text_type!(
    /// The subject or reply subject of a message.
    ///
    /// This is as lax as the protocol: servers route `a.*` as ordinary tokens and drop `a..b`
    /// silently. [`Subject::is_literal`] is the strict test.
    Subject,
    check_word
);

text_type!(
    /// A subscription's subject: no empty token, and `>` only at the end.
    ///
    /// ```
    /// use midge_proto::{Filter, Subject};
    ///
    /// let filter = Filter::parse("orders.*.paid")?;
    /// assert!(filter.matches(Subject::parse("orders.17.paid")?));
    /// assert!(Filter::parse("orders.>.paid").is_err());
    /// # Ok::<(), midge_proto::SubjectError>(())
    /// ```
    Filter,
    check_filter
);

fn tokens(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    bytes.split(|&byte| byte == b'.')
}

fn is_wildcard(token: &[u8]) -> bool {
    matches!(token, b"*" | b">")
}

#[inline]
fn check_word(bytes: &[u8]) -> Result<(), SubjectError> {
    // Separators are below `!`, as hardly any other byte is, and eight are tested for that at once.
    let low_bytes = |chunk: &[u8; 8]| {
        let word = u64::from_ne_bytes(*chunk);
        word.wrapping_sub(u64::from_ne_bytes([b'!'; 8])) & !word & u64::from_ne_bytes([0x80; 8])
    };
    let (chunks, _) = bytes.as_chunks();
    let is_clear = |last| low_bytes(last) == 0 && chunks.iter().all(|chunk| low_bytes(chunk) == 0);
    if bytes.last_chunk().is_some_and(is_clear) { Ok(()) } else { check_each_byte(bytes) }
}

fn check_each_byte(bytes: &[u8]) -> Result<(), SubjectError> {
    let is_separator = |byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n');
    if bytes.is_empty() {
        Err(SubjectError::Empty)
    } else if bytes.iter().copied().any(is_separator) {
        Err(SubjectError::Separator)
    } else {
        Ok(())
    }
}

fn check_tokens(bytes: &[u8]) -> Result<(), SubjectError> {
    let mut previous: &[u8] = b"";
    for token in tokens(bytes) {
        if token.is_empty() {
            return Err(SubjectError::EmptyToken);
        } else if previous == b">" {
            return Err(SubjectError::MisplacedTail);
        }
        previous = token;
    }
    Ok(())
}

fn check_filter(bytes: &[u8]) -> Result<(), SubjectError> {
    check_word(bytes).and_then(|()| check_tokens(bytes))
}

impl<B: AsRef<[u8]>> Subject<B> {
    /// The parts between dots.
    pub fn tokens(&self) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        tokens(self.as_bytes())
    }

    /// Whether no token is empty or a wildcard, as a pedantic server demands.
    pub fn is_literal(&self) -> bool {
        self.tokens().all(|token| !token.is_empty() && !is_wildcard(token))
    }

    /// Reads the subject of a `SUB` as a filter.
    pub fn into_filter(self) -> Result<Filter<B>, SubjectError> {
        check_tokens(self.as_bytes()).map(|()| Filter(self.0))
    }
}

impl<B: AsRef<[u8]>> Filter<B> {
    /// The parts between dots.
    pub fn tokens(&self) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        tokens(self.as_bytes())
    }

    /// Whether it has no wildcard, and so matches one subject only.
    pub fn is_literal(&self) -> bool {
        !self.tokens().any(is_wildcard)
    }

    /// The same bytes, as `SUB` carries them.
    pub fn as_subject(&self) -> Subject<&[u8]> {
        Subject(self.as_bytes())
    }

    /// Whether a message on `subject` reaches this filter.
    #[inline]
    pub fn matches(&self, subject: Subject<&[u8]>) -> bool {
        wildcard::matches(self.as_bytes(), subject.0, EmptyTokens::Refused)
    }

    /// Whether this filter matches a name that is no subject, such as a queue's. Here a wildcard
    /// also stands for an empty token, so that `>` matches every name.
    pub fn matches_name(&self, name: Word<&[u8]>) -> bool {
        wildcard::matches(self.as_bytes(), name.0, EmptyTokens::Accepted)
    }

    /// Whether this filter matches every subject that `other` does.
    pub fn covers(&self, other: Filter<&[u8]>) -> bool {
        let is_tail = |filter: &[u8]| tokens(filter).next_back() == Some(b">");
        // `*` may stand for any token of `other` but its `>`.
        let tail_is_covered = !is_tail(other.0) || is_tail(self.as_bytes());
        tail_is_covered && self.matches(other.as_subject())
    }

    /// The filter for exactly the subjects that both match, if there are any.
    pub fn intersection(&self, other: Filter<&[u8]>) -> Option<Filter> {
        let (mut ours, mut theirs) = (self.tokens(), other.tokens());
        let mut common: Vec<&[u8]> = Vec::new();
        loop {
            match (ours.next(), theirs.next()) {
                (None, None) => break,
                (Some(b">"), Some(token)) => {
                    break common.extend([token].into_iter().chain(theirs));
                }
                (Some(token), Some(b">")) => break common.extend([token].into_iter().chain(ours)),
                (Some(b"*"), Some(token)) | (Some(token), Some(b"*")) => common.push(token),
                (Some(one), Some(other)) if one == other => common.push(one),
                _ => return None,
            }
        }
        Some(Filter(common.join(&b'.').into()))
    }
}

#[cfg(test)]
mod tests {
    use super::are_equal;

    #[test]
    fn a_difference_is_seen_at_every_position_and_length() {
        for len in 1..70 {
            let text = vec![b'a'; len];
            assert!(are_equal(&text, &text.clone()) && !are_equal(&text, &text[1..]));
            for at in 0..len {
                let mut other = text.clone();
                other[at] = b'b';
                assert!(!are_equal(&text, &other), "at {at} of {len}");
            }
        }
    }
}
