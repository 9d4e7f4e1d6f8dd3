//! The headers that say where a stored message is from, on direct gets and republished messages.

use midge_proto::{HeaderError, Headers, HeadersBuf};

use crate::jetstream::time::Timestamp;

pub(super) const LAST_SEQUENCE: &str = "Nats-Last-Sequence";
pub(super) const NUM_PENDING: &str = "Nats-Num-Pending";
const STREAM: &str = "Nats-Stream";
const SUBJECT: &str = "Nats-Subject";
const SEQUENCE: &str = "Nats-Sequence";
const TIME_STAMP: &str = "Nats-Time-Stamp";

pub(super) struct Origin<'a> {
    pub stream: &'a str,
    pub subject: &'a [u8],
    pub seq: u64,
    pub time: Timestamp,
}

impl Origin<'_> {
    /// Fills `out` with the `stored` headers and the origin's. Stored headers of the same names,
    /// and of the names in `replaced`, are left out: clients would read them first.
    #[inline]
    pub fn write(
        &self,
        stored: &[u8],
        replaced: &[&str],
        out: &mut HeadersBuf,
    ) -> Result<(), HeaderError> {
        out.clear();
        // Without its first line, since a stored status would pass for the server's own.
        for (name, value) in Headers::lenient(stored).iter() {
            let mut own = [STREAM, SUBJECT, SEQUENCE, TIME_STAMP].iter().chain(replaced);
            if !own.any(|own| name.eq_ignore_ascii_case(own.as_bytes())) {
                // A name that no client could read is dropped.
                _ = out.push(name, value);
            }
        }
        out.push(STREAM, self.stream)?;
        out.push(SUBJECT, self.subject)?;
        out.push_number(SEQUENCE, self.seq)?;
        out.push_display(TIME_STAMP, self.time)
    }
}
