//! Logs a listener's failed handshakes, so that probes and scanners cannot bury the real ones.

use std::net::SocketAddr;
use std::time::Instant;

use crate::logging::Throttle;
use crate::transport::handshake_error::HandshakeError;

/// The failures of one listener.
#[derive(Default)]
pub(crate) struct FailureLog {
    certificates: Throttle,
    /// Apart from `certificates`, so that noise cannot use up their quota.
    others: Throttle,
}

impl FailureLog {
    /// A hang-up is a debug line. A refused certificate is a warning for each host that shows it,
    /// and any other failure is one warning for all hosts.
    pub fn record(&self, peer: SocketAddr, error: &HandshakeError) {
        let (now, line) = (Instant::now(), format_args!("{peer} - {error}"));
        if error.is_hang_up() {
            tracing::debug!("{line}");
        } else if matches!(error, HandshakeError::Certificate(_)) {
            self.certificates.warn_by_key(now, &format!("{} {error}", peer.ip()), line);
        } else {
            self.others.warn_by_key(now, &error.to_string(), line);
        }
    }
}
