//! A payload that frames refer to instead of holding a copy each.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::budget::{Budget, Charge};
use crate::transport::stream::READ_BUFFER_SIZE;

/// From this size a payload fills enough of its read buffer to keep that alive while it waits.
const PIN_FROM: usize = READ_BUFFER_SIZE / 2;

#[derive(Clone)]
pub(super) enum Payload {
    /// Part of a read buffer, for a socket that is expected to take it at once.
    Borrowed(Arc<Borrowed>),
    /// All the memory that it keeps alive is charged, once for all backlogs that hold it.
    Charged(Bytes),
}

pub(super) struct Borrowed {
    bytes: Bytes,
    /// Made for the first receiver that falls behind, and shared with the others.
    charged: OnceLock<Bytes>,
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self::Borrowed(Arc::new(Borrowed { bytes, charged: OnceLock::new() }))
    }
}

impl Payload {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Borrowed(borrowed) => &borrowed.bytes,
            Self::Charged(bytes) => bytes,
        }
    }

    /// Prepares it for waiting in a backlog.
    pub(super) fn charge(&mut self, budget: &Arc<Budget>) {
        let Self::Borrowed(borrowed) = self else { return };
        let Borrowed { bytes, charged } = &**borrowed;
        let charged = charged.get_or_init(|| {
            let (bytes, memory) = match bytes.len() {
                len @ PIN_FROM.. => (bytes.clone(), len.max(READ_BUFFER_SIZE)),
                len => (Bytes::copy_from_slice(bytes), len),
            };
            Bytes::from_owner(ChargedBytes { bytes, _charge: budget.charge(memory) })
        });
        *self = Self::Charged(charged.clone());
    }
}

struct ChargedBytes {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The charge for `len` bytes of a read buffer that wait for three receivers, and whether the
    /// buffer is free again.
    fn waiting(len: usize) -> (usize, bool) {
        let (budget, buffer) = (Budget::new(usize::MAX), Bytes::from(vec![7; READ_BUFFER_SIZE]));
        let mut payloads = vec![Payload::from(buffer.slice(..len)); 3];
        payloads.iter_mut().for_each(|payload| payload.charge(&budget));
        assert!(payloads.iter().all(|payload| payload.bytes() == &buffer[..len]));
        let outcome = (budget.used(), buffer.is_unique());
        drop(payloads);
        assert_eq!(budget.used(), 0);
        outcome
    }

    #[test]
    fn a_waiting_payload_is_copied_once_or_pays_for_the_whole_buffer_that_it_pins() {
        assert_eq!(waiting(400_000), (400_000, true));
        assert_eq!(waiting(600_000), (READ_BUFFER_SIZE, false));
    }
}
