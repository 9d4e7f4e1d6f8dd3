//! Numbers, sizes and durations, as people write and read them.

use std::time::Duration;

/// Far beyond any use, and safe to add to the clock.
const LONGEST_DURATION: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Parses a flag such as `250ms` or `1m30s`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration > LONGEST_DURATION => Err("longer than a year".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// `1,234,567`
pub(crate) fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 message`, `2 messages`
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// `1.50 KiB`
pub(crate) fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}

/// `178µs`, `3.19ms`
pub(crate) fn latency(duration: Duration) -> String {
    let decimals = if duration < Duration::from_millis(1) { 0 } else { 2 };
    format!("{duration:.decimals$?}")
}
