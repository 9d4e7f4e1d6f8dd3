//! When the node's own certificates expire.

use jiff::Timestamp;

use super::{ConfigError, Options, Result, Tls};

impl Tls {
    /// When the first of the certificates that this block presents expires.
    pub(crate) fn not_after(&self) -> Option<Timestamp> {
        let leaves = self.identities.iter().filter_map(|identity| identity.chain.first());
        leaves.filter_map(midge_tls::not_after).min()
    }
}

impl Options {
    /// The `tls` block of each kind of listener. HTTPS monitoring uses that of the clients.
    pub(crate) fn tls_blocks(&self) -> impl Iterator<Item = (&'static str, &Tls)> {
        let cluster = self.cluster.as_ref().and_then(|cluster| cluster.tls.as_ref());
        let websocket = self.websocket.as_ref().and_then(|websocket| websocket.tls.as_ref());
        let leaf = self.leafnodes.listener.as_ref().and_then(|leaf| leaf.tls.as_ref());
        [
            ("leaf", leaf),
            ("client", self.tls.as_ref()),
            ("cluster", cluster),
            ("websocket", websocket),
        ]
        .into_iter()
        .filter_map(|(listener, tls)| Some((listener, tls?)))
    }

    /// Fails if a certificate has expired. That refuses a check or a reload. A start only logs
    /// it, so that one listener's certificate cannot keep a restarted node's other listeners down.
    pub(crate) fn check_expiry(&self) -> Result<()> {
        for (listener, tls) in self.tls_blocks() {
            for leaf in tls.identities.iter().filter_map(|identity| identity.chain.first()) {
                if let Some(end) = midge_tls::not_after(leaf).filter(|&end| end < Timestamp::now())
                {
                    let certificate = midge_tls::describe(leaf);
                    return Err(ConfigError::new(format!(
                        "the {listener} listener's certificate {certificate} expired on {end}"
                    )));
                }
            }
        }
        Ok(())
    }
}
