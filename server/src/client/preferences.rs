//! What a client's CONNECT chooses.

use midge_proto::{Connect, ProtocolError};

use crate::broker::PublishOptions;

#[derive(Debug, Clone, Copy)]
pub(super) struct Preferences {
    pub publishing: PublishOptions,
    /// Whether the client accepts an INFO after the first.
    pub takes_info: bool,
}

impl Default for Preferences {
    fn default() -> Self {
        let publishing =
            PublishOptions { verbose: true, pedantic: true, echo: true, ..Default::default() };
        Self { publishing, takes_info: false }
    }
}

impl Preferences {
    /// What `connect` does not name stays as it is.
    pub(super) fn updated(
        self,
        connect: &Connect,
        node_has_headers: bool,
    ) -> Result<Self, ProtocolError> {
        let old = self.publishing;
        let publishing = PublishOptions {
            verbose: connect.verbose.unwrap_or(old.verbose),
            pedantic: connect.pedantic.unwrap_or(old.pedantic),
            echo: connect.echo.unwrap_or(old.echo),
            headers: node_has_headers && connect.headers.unwrap_or(old.headers),
            no_responders: connect.no_responders.unwrap_or(old.no_responders),
        };
        let takes_info = match connect.protocol {
            None => self.takes_info,
            Some(protocol @ (0 | 1)) => protocol == 1,
            Some(_) => return Err(ProtocolError::InvalidClientProtocol),
        };
        if publishing.no_responders && !publishing.headers {
            return Err(ProtocolError::NoRespondersWithoutHeaders);
        }
        Ok(Self { publishing, takes_info })
    }
}
