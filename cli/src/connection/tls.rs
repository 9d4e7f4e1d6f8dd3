//! TLS settings, and the handshake on top of a TCP stream.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;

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
    pub(super) fn connector(&self) -> Result<TlsConnector, ConnectError> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions")
            .with_root_certificates(self.roots()?);
        let config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => builder
                .with_client_auth_cert(read_certificates(chain)?, read_key(key)?)
                .map_err(|error| ConnectError::file(key, error))?,
        };
        Ok(Arc::new(config).into())
    }

    fn roots(&self) -> Result<RootCertStore, ConnectError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca_file {
            Some(path) => read_certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        Ok(roots)
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ConnectError> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| ConnectError::file(path, error))?;
    if chain.is_empty() {
        return Err(ConnectError::file(path, "it holds no PEM certificate"));
    }
    Ok(chain)
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, ConnectError> {
    let pem = std::fs::read(path).map_err(|error| ConnectError::file(path, error))?;
    // The parser's own errors quote the file.
    PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| ConnectError::file(path, "it holds no PEM private key"))
}

pub(super) async fn handshake(
    connector: &TlsConnector,
    name: &str,
    stream: Stream,
) -> Result<Stream, ConnectError> {
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    let stream = BufReader::with_capacity(READ_BUFFER, stream);
    Ok(Box::new(connector.connect(name, stream).await.map_err(ConnectError::Tls)?))
}
