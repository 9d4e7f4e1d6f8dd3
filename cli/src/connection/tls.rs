//! TLS settings, and the handshake on top of a TCP stream.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use midge_tls::{Connector, TrustStore, Verifier, pem};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use tokio::io::BufReader;

use super::{ConnectError, Stream};

/// rustls asks the socket for 4 KiB at a time; a buffer below it saves most of those calls.
const READ_BUFFER: usize = 64 << 10;

/// How to use TLS. Setting any field makes TLS mandatory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TlsOptions {
    /// The authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The client's certificate chain and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Shake hands before the server's `INFO`.
    pub handshake_first: bool,
}

impl TlsOptions {
    pub(super) fn is_set(&self) -> bool {
        *self != Self::default()
    }

    /// Reads the certificates, which is slow enough to be put off until TLS is certain.
    pub(super) fn connector(&self) -> Result<Connector, ConnectError> {
        let trusted = match &self.ca_file {
            Some(path) => TrustStore::new(&read_certificates(path)?),
            None => TrustStore::system(),
        };
        let identity = self.identity.as_ref().map(|(chain, key)| read_identity(chain, key));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions");
        Ok(Connector::new(builder, Verifier::new(trusted.into()), identity.transpose()?))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, ConnectError> {
    std::fs::read(path).map_err(|error| ConnectError::file(path, error))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ConnectError> {
    pem::certificates(&read(path)?)
        .ok_or_else(|| ConnectError::file(path, "it holds no PEM certificate, or a damaged one"))
}

fn read_identity(chain_file: &Path, key_file: &Path) -> Result<Arc<CertifiedKey>, ConnectError> {
    let chain = read_certificates(chain_file)?;
    let key = pem::private_key(&read(key_file)?).ok_or_else(|| {
        ConnectError::file(key_file, "it holds no PEM private key that is not encrypted")
    })?;
    let identity = midge_tls::certified_key(&chain, &key);
    identity.map(Arc::new).map_err(|error| ConnectError::file(key_file, error))
}

/// The server's certificate must be for `name`, or for the host of the dialled `address`.
pub(super) async fn handshake(
    connector: &Connector,
    address: &str,
    name: &str,
    stream: Stream,
) -> Result<Stream, ConnectError> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let stream = BufReader::with_capacity(READ_BUFFER, stream);
    let connected = connector.connect(name, &[host.to_owned()], stream).await;
    Ok(Box::new(connected.map_err(ConnectError::Tls)?))
}
