//! What a link's session learns from one batch of input.

use midge_proto::Control;

use crate::transport::Traffic;

/// How far a batch got through its input.
#[derive(Default)]
pub(crate) struct Reading {
    pub used: usize,
    pub received: Traffic,
    pub was_active: bool,
}

/// Why a batch ended.
pub(crate) enum Stop<'a> {
    OutOfInput,
    Full,
    /// A control operation. It may need a lock that is never taken under an account's.
    Control(Control<'a>),
}
