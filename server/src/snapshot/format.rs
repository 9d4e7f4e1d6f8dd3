//! How snapshots write times, durations and clients' bytes.

use std::fmt;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Serialize, Serializer};

/// For `skip_serializing_if`: optional fields are left out when empty, false or zero.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Whole seconds: `45s`, `3m2s`, `1h0m5s`, `2d3h4m5s`.
pub(super) struct Uptime(u64);

impl Uptime {
    pub(super) fn between(start: Timestamp, end: Timestamp) -> Self {
        Self(end.duration_since(start).as_secs().try_into().unwrap_or(0))
    }
}

impl fmt::Display for Uptime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        for (seconds, unit) in [(365 * 86_400, 'y'), (86_400, 'd'), (3600, 'h'), (60, 'm')] {
            if self.0 >= seconds {
                write!(f, "{}{unit}", rest / seconds)?;
                rest %= seconds;
            }
        }
        write!(f, "{rest}s")
    }
}

impl Serialize for Uptime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A duration as Go's `time.ParseDuration` reads it, to the microsecond: `443µs`, `1.2ms`.
pub(super) struct RoundTrip(pub Duration);

impl Serialize for RoundTrip {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let micros = Duration::from_micros(self.0.as_micros().max(1) as u64);
        serializer.collect_str(&format_args!("{micros:?}"))
    }
}

/// The wall clock and the monotonic clock, read together to turn an `Instant` into a date.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub now: Timestamp,
    instant: Instant,
}

impl Clock {
    pub(super) fn read() -> Self {
        Self { now: Timestamp::now(), instant: Instant::now() }
    }

    /// When a connection that began at `start` was last active.
    pub(super) fn date(self, activity: Instant, start: Timestamp) -> Timestamp {
        let date = self.now.checked_sub(self.instant.saturating_duration_since(activity));
        date.map_or(start, |date| date.max(start))
    }
}

/// A subject or a name, which the protocol does not require to be UTF-8.
pub(crate) fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uptimes_keep_every_unit_below_the_largest() {
        let shown = [0, 45, 182, 3605, 183_845, 31_536_001].map(|it| Uptime(it).to_string());
        assert_eq!(shown, ["0s", "45s", "3m2s", "1h0m5s", "2d3h4m5s", "1y0d0h0m1s"]);
    }

    #[test]
    fn round_trips_are_cut_to_microseconds_but_never_to_nothing() {
        let shown = [12, 443_999, 1_200_345, 2_000_000_000]
            .map(|nanos| serde_json::to_value(RoundTrip(Duration::from_nanos(nanos))).unwrap());
        assert_eq!(shown, ["1µs", "443µs", "1.2ms", "2s"]);
    }
}
