//! The contents of PEM files, also as Windows saves them.
//!
//! The PEM parser's own errors are dropped, because they quote the file, which may hold a key.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// All the certificates of a file. `None` if it has none, or if any is damaged.
pub fn certificates(file: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text(file).as_bytes()).collect();
    found.ok().filter(|found| !found.is_empty())
}

/// The first private key of a file that is not encrypted.
pub fn private_key(file: &[u8]) -> Option<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(text(file).as_bytes()).ok()
}

/// A byte order mark would hide the section that it precedes. Joined files have several.
fn text(file: &[u8]) -> String {
    encoding_rs::UTF_8.decode(file).0.replace('\u{feff}', "")
}
