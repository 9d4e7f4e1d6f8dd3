//! The error of compiling a transform.

use midge_proto::SubjectError;

/// Why two subjects do not make a [`Transform`](super::Transform).
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TransformError {
    /// The source or destination is malformed.
    #[error("not a valid subject: {0}")]
    Subject(#[from] SubjectError),
    /// Only one of the two ends in `>`.
    #[error("the destination must end in `>` exactly when the source does")]
    Tail,
    /// The destination refers to a `*` that the source lacks.
    #[error("the source has no wildcard number {0}")]
    NoSuchWildcard(usize),
    /// A `{{…}}` token is no known function, or has the wrong arguments.
    #[error("`{0}` is not a mapping function with the right arguments")]
    Function(String),
    /// An import's destination drops, repeats or computes a token.
    #[error("an import must use each `*` exactly once, and no function but `wildcard`")]
    Irreversible,
}
