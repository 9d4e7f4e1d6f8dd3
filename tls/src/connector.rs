//! The dialling side of a handshake.

use std::io;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ConfigBuilder, WantsVerifier};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::refusal::Refusal;
use crate::verifier::Verifier;

/// Starts TLS with servers that a [`Verifier`] accepts.
#[derive(Debug, Clone)]
pub struct Connector {
    config: ClientConfig,
    verifier: Verifier,
}

impl Connector {
    /// `identity` is shown to servers that ask for a certificate.
    pub fn new(
        builder: ConfigBuilder<ClientConfig, WantsVerifier>,
        verifier: Verifier,
        identity: Option<Arc<CertifiedKey>>,
    ) -> Self {
        let builder =
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier.clone()));
        let mut config = match identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        // A resumed session would skip the checks of a certificate that may have expired since.
        config.resumption = Resumption::disabled();
        Self { config, verifier }
    }

    /// Asks the server for `host`, and accepts a certificate for that or for one of `aliases`.
    ///
    /// Aliases serve a node that its cluster announced by address. Its certificate may list that
    /// address, or be one that the nodes share, with the name that the first was dialled by.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        aliases: &[String],
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let aliases = aliases.iter().filter_map(|alias| alias.clone().try_into().ok());
        let verifier = self.verifier.with_aliases(aliases.filter(|alias| *alias != host).collect());
        let mut config = self.config.clone();
        config.dangerous().set_certificate_verifier(Arc::new(verifier));
        Refusal::capture(TlsConnector::from(Arc::new(config)).connect(host, stream)).await
    }
}
