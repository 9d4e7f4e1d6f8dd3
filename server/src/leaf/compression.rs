//! Whether the two ends of a link use S2, and at which level this end writes.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{Compression, CompressionLevel};
use crate::transport::{self, S2Control, Stream};

/// The compression of one link.
#[derive(Default)]
pub(super) struct LinkCompression {
    control: Option<Arc<S2Control>>,
    /// The limits of [`Compression::Auto`]. Empty for a fixed level.
    round_trips: Box<[Duration]>,
}

/// What a setting comes to on one connection. nats-server would put S2 around the frames of a
/// WebSocket, which no proxy that reads them could pass on, so such a link has none.
pub(super) fn usable(configured: &Compression, is_websocket: bool) -> &Compression {
    static OFF: Compression = Compression::Off;
    if is_websocket { &OFF } else { configured }
}

/// What INFO says for this setting.
pub(super) fn offer(own: &Compression) -> &'static str {
    match own {
        Compression::Off => "off",
        Compression::Accept => "accept",
        Compression::Fixed(level) => level.name(),
        Compression::Auto(_) => "s2_auto",
    }
}

/// The level to start at, or `None` for no S2. `peer` is what its INFO said.
pub(super) fn agree(own: &Compression, peer: Option<&str>) -> Option<CompressionLevel> {
    let peer = peer.filter(|&mode| mode == "accept" || mode.starts_with("s2_"))?;
    match own {
        Compression::Off => None,
        Compression::Accept if peer == "accept" => None,
        Compression::Accept => {
            let named = CompressionLevel::ALL.into_iter().find(|level| level.name() == peer);
            named.or(Some(CompressionLevel::Fast))
        }
        Compression::Fixed(level) => Some(*level),
        Compression::Auto(round_trips) => Some(level_for(round_trips, Duration::ZERO)),
    }
}

fn level_for(round_trips: &[Duration], rtt: Duration) -> CompressionLevel {
    let within = round_trips.iter().position(|&limit| !limit.is_zero() && rtt <= limit);
    CompressionLevel::ALL[within.unwrap_or(round_trips.len()).min(CompressionLevel::ALL.len() - 1)]
}

impl LinkCompression {
    pub fn start(stream: Stream, own: &Compression, level: CompressionLevel) -> (Stream, Self) {
        let (stream, control) = transport::compress(stream, level);
        let round_trips = if let Compression::Auto(limits) = own { &limits[..] } else { &[] };
        (stream, Self { control: Some(control), round_trips: round_trips.into() })
    }

    pub fn lift_pre_auth_limit(&self) {
        self.control.iter().for_each(|control| control.lift_pre_auth_limit());
    }

    pub fn adapt(&self, rtt: Duration) {
        if let Some(control) = self.control.as_ref().filter(|_| !self.round_trips.is_empty()) {
            control.set_level(level_for(&self.round_trips, rtt));
        }
    }

    /// As monitoring shows it.
    pub fn name(&self) -> &'static str {
        self.control.as_ref().map_or("off", |control| control.level().name())
    }
}

#[cfg(test)]
mod tests {
    use super::CompressionLevel::{Best, Better, Fast, Stored};
    use super::*;

    #[test]
    fn both_ends_reach_the_same_verdict_on_using_s2() {
        let settings = [
            Compression::Off,
            Compression::Accept,
            Compression::Fixed(Best),
            Compression::default(),
        ];
        for (one, other) in settings.iter().flat_map(|one| settings.iter().map(move |it| (one, it)))
        {
            let is_used = ![one, other].contains(&&Compression::Off)
                && [one, other] != [&Compression::Accept; 2];
            assert_eq!(agree(one, Some(offer(other))).is_some(), is_used, "{one:?}, {other:?}");
            assert_eq!(agree(one, None), None);
        }
    }

    #[test]
    fn a_longer_round_trip_picks_a_higher_level() {
        let levels = |limits: &[u64]| {
            let limits: Vec<_> = limits.iter().map(|&ms| Duration::from_millis(ms)).collect();
            [0, 11, 100, 101].map(|ms| level_for(&limits, Duration::from_millis(ms)))
        };
        assert_eq!(levels(&[10, 50, 100]), [Stored, Fast, Better, Best]);
        assert_eq!(levels(&[0, 50]), [Fast, Fast, Better, Better]);
    }
}
