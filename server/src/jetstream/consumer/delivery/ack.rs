//! Reads what clients send to `$JS.ACK.<stream>.<consumer>.…`.

use serde::{Deserialize, Serialize};

use crate::jetstream::time::Nanos;

/// The delivery that an ack subject names. Only `stream_seq` decides anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) struct AckedDelivery {
    pub deliveries: u64,
    pub stream_seq: u64,
    pub consumer_seq: u64,
}

impl AckedDelivery {
    /// Reads the five numbers that follow the consumer's name.
    #[inline]
    pub fn parse(mut numbers: &[u8]) -> Option<Self> {
        let mut next = || {
            let mut number = 0u64;
            while let Some(&byte) = numbers.split_off_first().filter(|&&byte| byte != b'.') {
                let digit = byte.is_ascii_digit().then(|| byte - b'0')?;
                number = number.checked_mul(10)?.checked_add(digit.into())?;
            }
            Some(number)
        };
        let parsed = Self { deliveries: next()?, stream_seq: next()?, consumer_seq: next()? };
        // The stored time and the pending count are not needed, so they are only checked.
        let count = |is_wanted: fn(u8) -> bool| {
            numbers.iter().map(|&byte| usize::from(is_wanted(byte))).sum::<usize>()
        };
        let digits = count(|byte| byte.is_ascii_digit());
        (count(|byte| byte == b'.') == 1 && digits + 1 == numbers.len()).then_some(parsed)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum AckKind<'a> {
    Ack,
    /// Deliver it again after this delay.
    Nak(Nanos),
    InProgress,
    Term {
        reason: &'a [u8],
    },
    /// An ack, and a pull request with this body.
    Next(&'a [u8]),
    Unknown,
}

impl<'a> AckKind<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Self {
        match payload {
            b"" | b"+ACK" | b"+OK" => Self::Ack,
            b"+WPI" => Self::InProgress,
            [b'-', b'N', b'A', b'K', delay @ ..] => {
                Self::Nak(parse_delay(delay.trim_ascii()).unwrap_or_default().max(Nanos::ZERO))
            }
            [b'+', b'T', b'E', b'R', b'M', reason @ ..] => {
                Self::Term { reason: reason.trim_ascii() }
            }
            [b'+', b'N', b'X', b'T', body @ ..] => Self::Next(body),
            _ => Self::Unknown,
        }
    }
}

fn parse_delay(text: &[u8]) -> Option<Nanos> {
    #[derive(Deserialize)]
    struct Options {
        delay: Nanos,
    }
    match text.first()? {
        b'{' => serde_json::from_slice(text).ok().map(|options: Options| options.delay),
        _ => Nanos::parse(str::from_utf8(text).ok()?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ack_subject_has_exactly_five_numbers() {
        let named = AckedDelivery { deliveries: 2, stream_seq: 70, consumer_seq: 31 };
        assert_eq!(AckedDelivery::parse(b"2.70.31.1700000000000000000.0"), Some(named));
        for bad in ["2.70.31", "2.70.31.4", "2.70.31.4.5.6", "2.x.31.4.5", "2.70.31.4.-5"] {
            assert_eq!(AckedDelivery::parse(bad.as_bytes()), None, "{bad}");
        }
        assert_eq!(AckedDelivery::parse(b"1.18446744073709551617.1.1.1"), None);
    }

    #[test]
    fn an_unreadable_or_negative_delay_counts_as_none() {
        for (payload, millis) in [
            ("-NAK", 0),
            ("-NAK 1.5s", 1500),
            (r#"-NAK {"delay": 7000000}"#, 7),
            ("-NAK soon", 0),
            ("-NAK -1s", 0),
            ("-NAK {", 0),
        ] {
            assert_eq!(
                AckKind::parse(payload.as_bytes()),
                AckKind::Nak(Nanos::from_millis(millis))
            );
        }
    }
}
