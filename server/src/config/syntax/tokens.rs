//! The smallest pieces of the syntax: blanks, comments, keys and the four kinds of string.

use winnow::combinator::{
    alt, cut_err, delimited, dispatch, empty, fail, opt, preceded, repeat, terminated,
};
use winnow::error::{ContextError, ErrMode};
use winnow::prelude::*;
use winnow::stream::{AsChar, LocatingSlice};
use winnow::token::{any, one_of, take_till, take_until, take_while};

pub(super) type Input<'a> = LocatingSlice<&'a str>;
/// The innermost context says what is wrong, at the place where the input stopped.
pub(super) type Fault = ErrMode<ContextError<&'static str>>;
type Result<T> = std::result::Result<T, Fault>;

/// Includes the no-break space, which text copied from a web page often has.
const BLANKS: [char; 3] = [' ', '\t', '\u{a0}'];
const LINE_ENDS: [char; 2] = ['\r', '\n'];
const BARE_ENDS: [char; 9] = [' ', '\t', '\r', '\n', ',', ';', ']', '}', '\''];

fn comment<'a>(input: &mut Input<'a>) -> Result<&'a str> {
    preceded(alt(("#", "//")), take_till(0.., LINE_ENDS)).parse_next(input)
}

pub(super) fn blanks(input: &mut Input<'_>) -> Result<()> {
    take_while(0.., BLANKS).void().parse_next(input)
}

/// Blanks, line ends and comments.
pub(super) fn gap(input: &mut Input<'_>) -> Result<()> {
    repeat(0.., alt((take_while(1.., (BLANKS, LINE_ENDS)), comment))).parse_next(input)
}

/// Line ends and comments after a `:`, where `#` on the same line would begin the value instead.
pub(super) fn line_breaks(input: &mut Input<'_>) -> Result<()> {
    let spaced_comment = ('#', one_of(BLANKS), take_till(0.., LINE_ENDS));
    opt((opt(spaced_comment), one_of(LINE_ENDS), gap)).void().parse_next(input)
}

/// Skips what follows a value, and says whether that included a separator.
pub(super) fn terminator(input: &mut Input<'_>) -> Result<bool> {
    let between = (gap, opt(one_of([',', ';'])), gap).take().parse_next(input)?;
    Ok(between.contains([',', ';', '\r', '\n']))
}

pub(super) fn key<'a>(input: &mut Input<'a>) -> Result<&'a str> {
    let in_quotes = |quote| delimited(quote, take_till(0.., (quote, LINE_ENDS)), quote);
    let bare = take_till(1.., (BARE_ENDS, BLANKS, [':', '=', '{', '[', '"']));
    alt((in_quotes('"'), in_quotes('\''), bare)).context("expected a key").parse_next(input)
}

/// Whether `:` or `=` follows a key.
pub(super) fn separator(input: &mut Input<'_>) -> Result<bool> {
    let found = opt((gap, one_of([':', '=']), blanks)).parse_next(input)?;
    Ok(found.is_some())
}

/// The name in `$NAME`. A bcrypt hash is no variable.
pub(super) fn variable<'a>(input: &mut Input<'a>) -> Result<Option<&'a str>> {
    let is_hash =
        |name: &str| ["2a$", "2b$", "2x$", "2y$"].iter().any(|kind| name.starts_with(kind));
    opt(preceded('$', take_till(1.., BARE_ENDS)).verify(|name: &str| !is_hash(name)))
        .parse_next(input)
}

/// Any string. `\x` escapes may spell out UTF-8 byte by byte.
pub(super) fn string(input: &mut Input<'_>) -> Result<Vec<u8>> {
    let start = input.checkpoint();
    let (text, is_closed) = match input.chars().next() {
        Some('"') => {
            (preceded('"', escaped(['"'])), opt('"').map(|end| end.is_some())).parse_next(input)?
        }
        Some('\'') => verbatim("'", "'").parse_next(input)?,
        Some('(') => text_block(input)?,
        _ => (escaped(BARE_ENDS).parse_next(input)?, true),
    };
    if is_closed {
        return Ok(text);
    }
    input.reset(&start);
    fail.context("this string is never closed").parse_next(input)
}

fn verbatim<'a>(
    open: &'static str,
    close: &'static str,
) -> impl Parser<Input<'a>, (Vec<u8>, bool), Fault> {
    let text = opt(terminated(take_until(0.., close), close));
    preceded(open, text).map(|text: Option<&str>| (text.unwrap_or_default().into(), text.is_some()))
}

/// Reads a text block, from `(` to a line that holds only `)`.
fn text_block(input: &mut Input<'_>) -> Result<(Vec<u8>, bool)> {
    '('.parse_next(input)?;
    let mut length = 0;
    for line in input.split_inclusive('\n') {
        if length > 0 && line.trim_end_matches(LINE_ENDS) == ")" {
            let text = input.next_slice(length);
            return ')'.value((text.into(), true)).parse_next(input);
        }
        length += line.len();
    }
    Ok((Vec::new(), false))
}

fn escaped<'a, const N: usize>(ends: [char; N]) -> impl Parser<Input<'a>, Vec<u8>, Fault> {
    const UNKNOWN: &str = "unknown escape; write a backslash as `\\\\`, or use single quotes";
    let plain = take_till(1.., (ends, '\\')).map(|text: &str| Vec::from(text));
    let piece = alt((plain, preceded('\\', cut_err(escape).context(UNKNOWN))));
    repeat(0.., piece).fold(Vec::new, |mut text: Vec<u8>, piece| {
        text.extend(piece);
        text
    })
}

fn escape(input: &mut Input<'_>) -> Result<Vec<u8>> {
    let hex = |digits: usize| {
        take_while(digits, AsChar::is_hex_digit).verify_map(|hex| u32::from_str_radix(hex, 16).ok())
    };
    dispatch! { any;
        't' => empty.value(vec![b'\t']),
        'n' => empty.value(vec![b'\n']),
        'r' => empty.value(vec![b'\r']),
        same @ ('"' | '\\' | '/') => empty.value(vec![same as u8]),
        'x' => hex(2).map(|byte| vec![byte as u8]),
        // JSON encoders write `>` like this.
        'u' => hex(4).verify_map(char::from_u32).map(|c| c.to_string().into_bytes()),
        _ => fail,
    }
    .parse_next(input)
}
