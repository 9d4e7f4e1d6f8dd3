//! A throwaway certificate authority, and TLS clients that trust it.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use data_encoding::BASE64_MIME;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SigningKey,
};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use tempfile::TempDir;
use x509_parser::der_parser::asn1_rs::{Any, FromDer};

use crate::fixture::PATIENCE;

pub type TlsSocket = StreamOwned<ClientConnection, TcpStream>;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

/// A certificate and its key.
pub struct Holder {
    pub certificate: CertificateDer<'static>,
    pub key: KeyPair,
}

/// A certificate for these DNS names and IP addresses, with the subject `CN=name`.
pub fn named(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|host| host.to_string()))).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    /// All authorities have the same name, so only their signatures tell them apart.
    pub fn new() -> Self {
        let mut params = named("authority", &["127.0.0.1"]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self::from(params)
    }

    /// An issuer with a self-signed certificate, which need not allow it to issue.
    pub fn from(params: CertificateParams) -> Self {
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { issuer, folder: TempDir::new().unwrap() }
    }

    pub fn issue(&self, params: &CertificateParams) -> Holder {
        let key = KeyPair::generate().unwrap();
        Holder { certificate: params.signed_by(&key, &self.issuer).unwrap().into(), key }
    }

    /// The authority's own self-signed certificate.
    pub fn itself(&self) -> Holder {
        let key = KeyPair::from_pem(&self.issuer.key().serialize_pem()).unwrap();
        Holder { certificate: self.issuer.der().clone(), key }
    }

    /// As old OpenSSL issues them. rcgen cannot, so its version and extensions are cut out.
    pub fn issue_version1(&self, params: &CertificateParams) -> Holder {
        let Holder { certificate, key } = self.issue(params);
        let outer = der_items(&certificate);
        let signed = der(0x30, &der_items(outer[0])[1..7].concat());
        let signature = der(0x03, &[&[0][..], &self.issuer.key().sign(&signed).unwrap()].concat());
        Holder { certificate: der(0x30, &[&signed, outer[1], &signature].concat()).into(), key }
    }

    /// A `tls` block for a node on loopback, with `extra` keys.
    pub fn block(&self, extra: &str) -> String {
        self.block_for(&self.issue(&named("node", &["127.0.0.1"])), extra)
    }

    pub fn block_for(&self, holder: &Holder, extra: &str) -> String {
        format!("tls {{ {}, ca_file: '{}'\n{extra} }}\n", self.files(holder), self.ca_file())
    }

    pub fn ca_file(&self) -> String {
        self.write(&self.issuer.pem())
    }

    /// The keys `cert_file` and `key_file`.
    pub fn files(&self, holder: &Holder) -> String {
        let body = BASE64_MIME.encode(&holder.certificate);
        let certificate = format!("-----BEGIN CERTIFICATE-----\n{body}-----END CERTIFICATE-----\n");
        format!(
            "cert_file: '{}', key_file: '{}'",
            self.write(&certificate),
            self.write(&holder.key.serialize_pem())
        )
    }

    fn write(&self, text: &str) -> String {
        let path =
            self.folder.path().join(self.folder.path().read_dir().unwrap().count().to_string());
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    pub fn client(&self) -> TlsClient<'_> {
        TlsClient {
            authority: self,
            holder: None,
            versions: rustls::ALL_VERSIONS.to_vec(),
            host: "127.0.0.1",
        }
    }
}

pub struct TlsClient<'a> {
    pub authority: &'a Authority,
    pub holder: Option<&'a Holder>,
    pub versions: Vec<&'static SupportedProtocolVersion>,
    pub host: &'static str,
}

impl<'a> TlsClient<'a> {
    pub fn showing(self, holder: &'a Holder) -> Self {
        Self { holder: Some(holder), ..self }
    }

    /// The handshake runs with the first read or write.
    pub fn wrap(&self, socket: TcpStream) -> TlsSocket {
        let session = ClientConnection::new(self.config(), self.host.try_into().unwrap());
        StreamOwned::new(session.unwrap(), socket)
    }

    /// Connections that share the result resume each other's sessions.
    pub fn config(&self) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.authority.issuer.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_protocol_versions(&self.versions)
            .unwrap()
            .with_root_certificates(roots);
        let config = match self.holder {
            None => builder.with_no_client_auth(),
            Some(Holder { certificate, key }) => {
                let key = aws_lc_rs::sign::any_supported_type(&PrivateKeyDer::Pkcs8(
                    key.serialize_der().into(),
                ));
                let identity = CertifiedKey::new(vec![certificate.clone()], key.unwrap());
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
        };
        config.into()
    }
}

/// A socket on which nothing has been read or written.
pub fn dial(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// The encoded members of a DER sequence.
fn der_items(sequence: &[u8]) -> Vec<&[u8]> {
    let mut rest = Any::from_der(sequence).unwrap().1.data;
    std::iter::from_fn(|| rest.split_off(..rest.len() - Any::from_der(rest).ok()?.0.len()))
        .collect()
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, low @ ..0x80] => vec![low],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag][..], &length, content].concat()
}
