//! Where from, when and how a user JWT lets its holder connect.

use std::net::IpAddr;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::refusal::Fault;
use crate::jwt::Rights;

/// Returns the Unix second in which the user's time of day runs out, if it has times.
pub(super) fn check(
    rights: &Rights,
    connection_type: &'static str,
    address: IpAddr,
    now: i64,
) -> Result<Option<i64>, Fault> {
    let (types, address) = (&rights.allowed_connection_types, address.to_canonical());
    if !types.is_empty() && !types.iter().any(|it| it.trim().eq_ignore_ascii_case(connection_type))
    {
        Err(Fault::ConnectionType(connection_type))
    } else if rights.proxy_required {
        Err(Fault::ProxyRequired)
    } else if !rights.src.is_empty() && !rights.src.iter().any(|it| it.contains(&address)) {
        Err(Fault::Network(address))
    } else if rights.times.is_empty() {
        Ok(None)
    } else {
        end_of_window(rights, now).map(Some).ok_or(Fault::TimeOfDay)
    }
}

/// The latest end among the windows that `now` is in.
fn end_of_window(rights: &Rights, now: i64) -> Option<i64> {
    let zone = rights.times_location.clone().unwrap_or_else(TimeZone::system);
    let local = zone.to_datetime(Timestamp::from_second(now).ok()?);
    let (today, time) = (local.date(), local.time());
    let ends = rights.times.iter().filter_map(|window| {
        let (has_begun, spans_midnight) = (time >= window.start, window.start > window.end);
        let day = match (has_begun, spans_midnight) {
            (true, true) => today.tomorrow().ok()?,
            (true, false) | (false, true) if time < window.end => today,
            _ => return None,
        };
        // In the hour that a change of clocks repeats, the first of the two ends may have passed.
        let end = zone.to_ambiguous_timestamp(day.to_datetime(window.end));
        let ends = [end.compatible(), end.later()].into_iter().flatten();
        ends.map(Timestamp::as_second).find(|&end| end > now)
    });
    ends.max()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_window_ends_at_its_next_end_in_its_zone() {
        let second = |text: &str| text.parse::<Timestamp>().unwrap().as_second();
        for (start, end, now, expected) in [
            ("09:00:00", "17:00:00", "2027-01-04T08:00:00Z", Some("2027-01-04T16:00:00Z")),
            ("09:00:00", "17:00:00", "2027-01-04T07:59:59Z", None),
            ("09:00:00", "17:00:00", "2027-01-04T16:00:00Z", None),
            ("22:00:00", "06:00:00", "2027-01-04T22:00:00Z", Some("2027-01-05T05:00:00Z")),
            ("22:00:00", "06:00:00", "2027-01-04T02:00:00Z", Some("2027-01-04T05:00:00Z")),
            ("22:00:00", "06:00:00", "2027-01-04T12:00:00Z", None),
            // The clocks go back at 01:00 UTC, so 02:15 comes twice.
            ("01:00:00", "02:30:00", "2026-10-25T01:15:00Z", Some("2026-10-25T01:30:00Z")),
        ] {
            let mut rights: Rights =
                serde_json::from_value(json!({"times": [{"start": start, "end": end}]})).unwrap();
            rights.times_location = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok();
            assert_eq!(end_of_window(&rights, second(now)), expected.map(second), "{start} {now}");
        }
    }
}
