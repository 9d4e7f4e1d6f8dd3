//! PEM files, and pairs of a certificate and a key.

use midge_tls::{IdentityError, certified_key, not_after, pem};
use rcgen::{CertificateParams, KeyPair, date_time_ymd};

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    let clean = [include_str!("fixtures/authority.pem"), include_str!("fixtures/sha256.pem")];
    let wanted = pem::certificates(clean.concat().as_bytes()).unwrap();
    assert_eq!(wanted.len(), 2);
    let marked = clean.map(|file| format!("\u{feff}{}", file.replace('\n', "\r\n"))).concat();
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [marked.as_bytes(), &utf16] {
        assert_eq!(pem::certificates(file).as_ref(), Some(&wanted));
    }
    let key = format!("\u{feff}{}", KeyPair::generate().unwrap().serialize_pem());
    assert!(pem::private_key(key.as_bytes()).is_some());
}

#[test]
fn a_short_or_foreign_key_is_called_so() {
    let key = KeyPair::generate().unwrap().serialize_pem();
    let key = pem::private_key(key.as_bytes()).unwrap();
    let pair = |file: &[u8]| certified_key(&pem::certificates(file).unwrap(), &key).err();
    assert_eq!(pair(include_bytes!("fixtures/rsa1024.pem")), Some(IdentityError::ShortKey(1024)));
    assert_eq!(pair(include_bytes!("fixtures/authority.pem")), Some(IdentityError::Mismatch));
}

#[test]
fn a_certificate_that_never_expires_has_an_end_too() {
    let mut params = CertificateParams::default();
    params.not_after = date_time_ymd(9999, 12, 31);
    let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
    assert!(not_after(certificate.der()).unwrap().to_string().starts_with("9999-12-"));
}
