//! Matches one filter against one text. To match many filters at once, use `midge-sublist`.

/// Whether a wildcard may stand for an empty token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EmptyTokens {
    Refused,
    Accepted,
}

/// Whether `filter`, which must be well-formed, matches `text`.
///
/// Literal stretches are compared as bytes, so most filters are ruled out without splitting tokens.
#[inline]
pub(crate) fn matches(mut filter: &[u8], mut text: &[u8], empty_tokens: EmptyTokens) -> bool {
    let accepts = |token: &[u8]| !token.is_empty() || empty_tokens == EmptyTokens::Accepted;
    loop {
        let common = common_prefix_len(filter, text);
        if common == filter.len() && common == text.len() {
            return true;
        }
        // If the text has `*` or `>` as ordinary bytes, the common prefix may include the wildcard.
        let candidates = [common, common.saturating_sub(1)];
        let Some(at) = candidates.into_iter().find(|&at| is_wildcard_at(filter, at)) else {
            return false;
        };
        let mut tokens = text[at..].split(|&byte| byte == b'.');
        if filter[at] == b'>' {
            return tokens.all(accepts);
        }
        let Some(token) = tokens.next().filter(|token| accepts(token)) else { return false };
        (filter, text) = (&filter[at + 1..], &text[at + token.len()..]);
    }
}

#[inline(always)]
fn is_wildcard_at(filter: &[u8], at: usize) -> bool {
    let is_boundary = |at: usize| filter.get(at).is_none_or(|&byte| byte == b'.');
    matches!(filter.get(at), Some(b'*' | b'>'))
        && is_boundary(at.wrapping_sub(1))
        && is_boundary(at + 1)
}

#[inline(always)]
fn common_prefix_len(one: &[u8], other: &[u8]) -> usize {
    let mut len = 0;
    for (one, other) in one.as_chunks().0.iter().zip(other.as_chunks().0) {
        match u64::from_le_bytes(*one) ^ u64::from_le_bytes(*other) {
            0 => len += 8,
            differences => return len + differences.trailing_zeros() as usize / 8,
        }
    }
    len + one[len..].iter().zip(&other[len..]).take_while(|(one, other)| one == other).count()
}
