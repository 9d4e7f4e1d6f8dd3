//! Times and durations as the API writes them: RFC 3339, and whole nanoseconds.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Nanoseconds since 1970. Arithmetic saturates, so a client's huge duration means "never".
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Timestamp(pub i64);

impl Timestamp {
    /// Written as Go's zero time.
    pub const UNSET: Self = Self(0);
    pub const MAX: Self = Self(i64::MAX);
    const UNSET_TEXT: &str = "0001-01-01T00:00:00Z";
    const UNSET_SECOND: i64 = -62_135_596_800;

    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn is_unset(&self) -> bool {
        *self == Self::UNSET
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(Nanos::from(time.duration_since(UNIX_EPOCH).unwrap_or_default()).0)
    }
}

impl Add<Nanos> for Timestamp {
    type Output = Self;

    fn add(self, duration: Nanos) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl Sub<Nanos> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Nanos) -> Self {
        Self(self.0.saturating_sub(duration.0))
    }
}

impl Sub for Timestamp {
    type Output = Nanos;

    fn sub(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_unset() {
            return f.write_str(Self::UNSET_TEXT);
        }
        jiff::Timestamp::from_nanosecond(self.0.into()).map_err(|_| fmt::Error)?.fmt(f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A time outside the years 1970 to 2262 becomes the nearest one inside them.
impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = jiff::Timestamp::deserialize(deserializer)?;
        if time.as_second() == Self::UNSET_SECOND {
            return Ok(Self::UNSET);
        }
        Ok(Self(time.as_nanosecond().clamp(1, i64::MAX.into()) as i64))
    }
}

/// A duration, which a request may give as negative.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Nanos(pub i64);

impl Nanos {
    pub const ZERO: Self = Self(0);
    pub const MILLISECOND: Self = Self(1_000_000);
    pub const SECOND: Self = Self(1_000_000_000);

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(Self::MILLISECOND.0))
    }

    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(Self::SECOND.0))
    }

    /// Reads a duration with units, such as `1.5s` or `1h30m`.
    pub fn parse(text: &str) -> Option<Self> {
        let duration: SignedDuration = text.parse().ok()?;
        duration.as_nanos().try_into().ok().map(Self)
    }

    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }

    /// A negative duration becomes zero.
    pub fn to_std(self) -> Duration {
        Duration::from_nanos(self.0.try_into().unwrap_or(0))
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(i64::MAX))
    }
}

/// As Go writes a duration, which clients expect in headers: `500ms`, `1.5s`, `1h0m0s`.
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MINUTE: u64 = 60_000_000_000;
        let nanos = self.0.unsigned_abs();
        if self.0 < 0 {
            f.write_str("-")?;
        }
        let minutes = nanos / MINUTE;
        match minutes {
            0 => {}
            1..60 => write!(f, "{minutes}m")?,
            _ => write!(f, "{}h{}m", minutes / 60, minutes % 60)?,
        }
        let rest = Duration::from_nanos(nanos % MINUTE);
        if rest.is_zero() || minutes > 0 {
            write!(f, "{}s", rest.as_nanos() as f64 / 1e9)
        } else {
            write!(f, "{rest:?}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_written_and_read_as_go_does() {
        let cases = [(500, "500ms"), (1500, "1.5s"), (60_000, "1m0s"), (60_250, "1m0.25s")];
        for (millis, text) in cases.into_iter().chain([(3_600_000, "1h0m0s"), (0, "0s")]) {
            assert_eq!(Nanos::from_millis(millis).to_string(), text);
            assert_eq!(Nanos::parse(text), Some(Nanos::from_millis(millis)));
        }
    }

    #[test]
    fn times_keep_their_nanoseconds_and_the_zero_time_is_unset() {
        let read = |text: &str| serde_json::from_value::<Timestamp>(text.into()).unwrap();
        for text in ["2023-11-14T22:13:20.000000005Z", "0001-01-01T00:00:00Z"] {
            assert_eq!(read(text).to_string(), text);
        }
        assert!(read("0001-01-01T00:00:00Z").is_unset());
        assert_eq!(read("1970-01-01T02:00:01+02:00"), Timestamp(1_000_000_000));
        assert_eq!(read("1950-01-01T00:00:00Z"), Timestamp(1));
        assert_eq!(read("9000-01-01T00:00:00Z"), Timestamp::MAX);
    }
}
