//! Why a token cannot be used.

/// A reason may quote the token, whose author must not decide how long a log line is.
const MAX_REASON_LEN: usize = 400;

/// The reason, in words for the log or for whoever pushed the token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Invalid(Box<str>);

impl Invalid {
    pub fn new(reason: impl ToString) -> Self {
        let reason = reason.to_string();
        Self(reason[..reason.floor_char_boundary(MAX_REASON_LEN)].into())
    }
}

/// Makes an [`Invalid`] from a format string.
macro_rules! invalid {
    ($($reason:tt)*) => { $crate::jwt::Invalid::new(format_args!($($reason)*)) };
}
pub(crate) use invalid;
