//! The tokens of a transform's destination, and the `{{function(…)}}` that can compute one.

use std::num::{NonZeroU32, NonZeroUsize};

use super::error::TransformError;

/// One token of a destination. Wildcards are counted from 0.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Token {
    Literal(Box<[u8]>),
    Wildcard(usize),
    Tail,
    Function(Function),
}

impl Token {
    /// The token of a filter that matches whatever this one yields.
    pub(super) fn pattern(&self) -> &[u8] {
        match self {
            Self::Literal(text) => text,
            Self::Wildcard(_) | Self::Function(_) => b"*",
            Self::Tail => b">",
        }
    }
}

/// The index of the source's `*` that has this number, counted from 1.
pub(super) fn wildcard(number: usize, wildcards: usize) -> Result<usize, TransformError> {
    let index = number.checked_sub(1).filter(|index| *index < wildcards);
    index.ok_or(TransformError::NoSuchWildcard(number))
}

/// A computed token. Wildcards are counted from 0.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Function {
    Partition { count: NonZeroU32, of: Vec<usize> },
    Random { count: NonZeroU32 },
    Split { of: usize, separator: Box<[u8]> },
    Cut { of: usize, cut: Cut, bytes: NonZeroUsize },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cut {
    SplitFromLeft,
    SplitFromRight,
    SliceFromLeft,
    SliceFromRight,
    Left,
    Right,
}

/// Parses `{{name(arguments)}}` for a source with this many wildcards.
pub(super) fn parse_function(text: &str, wildcards: usize) -> Result<Token, TransformError> {
    let malformed = || TransformError::Function(text.into());
    let call = text.trim_start_matches('{').trim_end_matches('}').trim();
    let (name, arguments) =
        call.strip_suffix(')').and_then(|call| call.split_once('(')).ok_or_else(malformed)?;
    let arguments: Vec<&str> = arguments.split(',').map(str::trim).collect();
    let index = |number: &str| wildcard(number.parse().map_err(|_| malformed())?, wildcards);
    // A count of 0 always yields 0, just as a count of 1 does.
    let count = |number: &str| match number.parse() {
        Ok(count) => Ok(NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN)),
        Err(_) => Err(malformed()),
    };
    let function = match (name.trim().to_ascii_lowercase().as_str(), arguments.as_slice()) {
        ("wildcard", [of]) => return index(of).map(Token::Wildcard),
        ("partition", [number, of @ ..]) => Function::Partition {
            count: count(number)?,
            of: of.iter().map(|of| index(of)).collect::<Result<_, _>>()?,
        },
        ("random", [number]) => Function::Random { count: count(number)? },
        ("split", [of, separator]) if !separator.is_empty() => {
            Function::Split { of: index(of)?, separator: separator.as_bytes().into() }
        }
        (name, [of, bytes]) => {
            let cut = match name {
                "splitfromleft" => Cut::SplitFromLeft,
                "splitfromright" => Cut::SplitFromRight,
                "slicefromleft" => Cut::SliceFromLeft,
                "slicefromright" => Cut::SliceFromRight,
                "left" => Cut::Left,
                "right" => Cut::Right,
                _ => return Err(malformed()),
            };
            Function::Cut { of: index(of)?, cut, bytes: bytes.parse().map_err(|_| malformed())? }
        }
        _ => return Err(malformed()),
    };
    Ok(Token::Function(function))
}

impl Function {
    pub(super) fn apply(&self, subject: &[u8], wildcards: &[&[u8]], out: &mut Vec<u8>) {
        let mut number = |n: u32| out.extend_from_slice(itoa::Buffer::new().format(n).as_bytes());
        match self {
            Self::Partition { count, of } if of.is_empty() => number(fnv1a(subject) % *count),
            Self::Partition { count, of } => {
                number(fnv1a(of.iter().flat_map(|&index| wildcards[index])) % *count);
            }
            Self::Random { count } => number(rand::random_range(0..count.get())),
            Self::Split { of, separator } => split(wildcards[*of], separator, out),
            Self::Cut { of, cut, bytes } => cut.apply(wildcards[*of], bytes.get(), out),
        }
    }
}

impl Cut {
    fn apply(self, token: &[u8], bytes: usize, out: &mut Vec<u8>) {
        if token.len() <= bytes {
            return out.extend_from_slice(token);
        }
        let from_right = token.len() - bytes;
        match self {
            Self::SplitFromLeft => join(<[_; 2]>::from(token.split_at(bytes)), out),
            Self::SplitFromRight => join(<[_; 2]>::from(token.split_at(from_right)), out),
            Self::SliceFromLeft => join(token.chunks(bytes), out),
            Self::SliceFromRight => join(token.rchunks(bytes).rev(), out),
            Self::Left => out.extend_from_slice(&token[..bytes]),
            Self::Right => out.extend_from_slice(&token[from_right..]),
        }
    }
}

fn split(token: &[u8], separator: &[u8], out: &mut Vec<u8>) {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(token, separator).chain([token.len()]);
    let pieces = ends.map(|end| &token[std::mem::replace(&mut start, end + separator.len())..end]);
    let mut pieces = pieces.filter(|piece| !piece.is_empty()).peekable();
    // A token of separators only stays whole, since a subject has no empty tokens.
    if pieces.peek().is_some() { join(pieces, out) } else { out.extend_from_slice(token) }
}

fn join<'a>(pieces: impl IntoIterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
    for (index, piece) in pieces.into_iter().enumerate() {
        if index > 0 {
            out.push(b'.');
        }
        out.extend_from_slice(piece);
    }
}

/// The hash that nats-server partitions by; consumers are pinned to its results.
fn fnv1a<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> u32 {
    let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    bytes.into_iter().fold(0x811c_9dc5, step)
}
