//! Whether a peer is still there.
//!
//! Silence is counted in pings, not in seconds, so a node that was itself frozen does not wake up
//! and blame its peers.

/// Pings without a byte in return, after which a peer gets no queue work that others can do.
const SILENT_AFTER: u32 = 3;

/// What to do when a ping is due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    /// Ping the peer.
    Responsive,
    /// Ping the peer, and give it no queue work that others can do.
    Silent,
    /// Hang up.
    Dead,
}

#[derive(Debug, Default)]
pub struct Liveness {
    unanswered: u32,
}

impl Liveness {
    /// Records input from the peer. Any bytes count, since a PONG may be queued behind messages.
    pub fn heard(&mut self) {
        self.unanswered = 0;
    }

    /// Called once per ping interval.
    pub fn tick(&mut self, ping_max: u32) -> Health {
        let unanswered = self.unanswered;
        self.unanswered = unanswered.saturating_add(1);
        if unanswered >= ping_max.max(1) {
            Health::Dead
        } else if unanswered >= SILENT_AFTER {
            Health::Silent
        } else {
            Health::Responsive
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Health::{Dead, Responsive, Silent};
    use super::*;

    #[test]
    fn a_mute_peer_is_first_avoided_and_later_dropped() {
        let mut liveness = Liveness::default();
        let seen: Vec<_> = (0..6).map(|_| liveness.tick(5)).collect();
        assert_eq!(seen, [Responsive, Responsive, Responsive, Silent, Silent, Dead]);
    }

    #[test]
    fn any_input_clears_the_record() {
        let mut liveness = Liveness::default();
        while liveness.tick(15) != Silent {}
        liveness.heard();
        assert_eq!(liveness.tick(15), Responsive);
    }
}
