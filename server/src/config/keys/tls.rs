//! The `tls` blocks. Their files are read here, so that a bad one fails the load.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustls::NamedGroup;
use rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, ALL_KX_GROUPS};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::table::{Table, keys};
use crate::config::syntax::Value;
use crate::config::{HandshakeFirst, Identity, Result, Tls, TlsVersion};

#[derive(Default)]
pub(super) struct Draft {
    tls: Tls,
    cert_file: Option<Value>,
    key_file: Option<Value>,
    has_no_old_suites: bool,
}

pub(super) const KEYS: Table<Draft> = keys! { |draft, value|
    /// The PEM file of the certificate and any intermediates.
    "cert_file" => draft.cert_file = Some(value.clone());
    /// The PEM file of its private key, which must not be encrypted.
    "key_file" => draft.key_file = Some(value.clone());
    /// A list of `{cert_file, key_file}`, chosen among by the name that the peer asks for.
    "certs certificates"
        => draft.tls.identities = value.each(|pair| pair.read(PAIR_KEYS)?.identity(pair))?;
    /// The PEM file of the authorities that peers' certificates must chain to. Any other certificate in it admits only itself.
    "ca_file".default("the system's") => draft.tls.ca = match value.string()? {
        Some(_) => trusted_certificates(value)?,
        None => return Err(value.span.error("`ca_file` is empty; remove it to trust the system's authorities")),
    };
    /// Clients must show a certificate. With `optional` they may, and it must be valid. Routes always must.
    "verify".default("false") => (draft.tls.verify, draft.tls.verify_optional) = verify(value)?;
    /// Clients must show a certificate, and it picks the user.
    "verify_and_map".default("false") => draft.tls.verify_and_map = value.boolean()?;
    /// Routes: an accepted peer's certificate must name a host in `routes`.
    "verify_cert_and_check_known_urls".default("false")
        => draft.tls.check_known_urls = value.boolean()?;
    /// Routes and remotes: do not check the certificate of a dialled peer.
    "insecure".default("false") => {
        draft.tls.insecure = value.boolean()?;
        if draft.tls.insecure {
            value.span.warn("`insecure` lets anybody pose as a dialled peer, and has no other effect");
        }
    };
    /// The SHA-256 hashes, in hex, of the only public keys (SubjectPublicKeyInfo) that peers may have. Clients then have to show a certificate.
    "pinned_certs" => draft.tls.pinned_certs = match value.each(pin)? {
        pins if pins.is_empty() => return Err(value.span.error("`pinned_certs` is empty, which would admit any key")),
        pins => pins,
    };
    /// How long the handshake may take.
    "timeout".default("2s") => value.duration_into(&mut draft.tls.timeout)?;
    /// Clients shake hands before `INFO`. With a duration or `auto` (50ms), one that stays silent
    /// for that long gets `INFO` first.
    "handshake_first first immediate".default("false")
        => draft.tls.handshake_first = handshake_first(value)?;
    /// `1.2` or `1.3`.
    "min_version".default("1.2") => draft.tls.min_version =
        value.choice(&[("1.2", TlsVersion::V1_2), ("1.3", TlsVersion::V1_3)])?;
    /// The TLS 1.2 suites to use. Those with CBC, RC4, 3DES or without ECDHE are skipped.
    "cipher_suites".default("all") => draft.set_cipher_suites(value)?;
    /// Of `X25519MLKEM768`, `X25519`, `CurveP256` and `CurveP384`, those to use.
    "curve_preferences".default("all") => draft.tls.curves = curves(value)?;
    /// Handshakes begun in one second; further connections are closed.
    "connection_rate_limit".default("no limit") => draft.tls.connection_rate_limit = value.limit()?;
    /// No insecure suite is implemented.
    "allow_insecure_cipher_suites".meaningless();
    /// OCSP checks of peers.
    "ocsp_peer".lacking_guard();
    /// the Windows certificate store.
    "cert_store cert_match cert_match_by cert_match_skip_invalid ca_certs_match".lacking_guard();
};

const PAIR_KEYS: Table<Draft> = keys! { |draft, value|
    /// As in the enclosing block.
    "cert_file" => draft.cert_file = Some(value.clone());
    /// As in the enclosing block.
    "key_file" => draft.key_file = Some(value.clone());
};

/// Reads a block, or `false`.
pub(super) fn read(value: &Value) -> Result<Option<Tls>> {
    if value.boolean() == Ok(false) {
        return Ok(None);
    }
    read_block(value, true).map(Some)
}

/// Reads a block for dialling, which needs no certificate of its own.
pub(super) fn read_for_client(value: &Value) -> Result<Tls> {
    read_block(value, false)
}

fn read_block(value: &Value, needs_identity: bool) -> Result<Tls> {
    let mut draft = value.read(KEYS)?;
    if needs_identity && draft.tls.identities.is_empty()
        || draft.cert_file.is_some()
        || draft.key_file.is_some()
    {
        let identity = draft.identity(value)?;
        draft.tls.identities.insert(0, identity);
    }
    let mut tls = draft.tls;
    tls.verify |= tls.verify_and_map || tls.check_known_urls;
    if tls.verify && tls.verify_optional {
        return Err(value.span.error(
            "`verify: optional` contradicts `verify_and_map` and `verify_cert_and_check_known_urls`, \
             which need a certificate",
        ));
    }
    // With no suite or curve that TLS 1.2 has, only 1.3 is left.
    if draft.has_no_old_suites || tls.curves == [NamedGroup::X25519MLKEM768] {
        tls.min_version = TlsVersion::V1_3;
    }
    if tls.requires_certificate() && tls.ca.is_empty() {
        value.span.warn(
            "without `ca_file`, a certificate from any authority that the system trusts will do",
        );
    }
    Ok(tls)
}

impl Draft {
    fn identity(&self, block: &Value) -> Result<Identity> {
        let (Some(cert_file), Some(key_file)) = (&self.cert_file, &self.key_file) else {
            let error = block.span.error("TLS needs both `cert_file` and `key_file`");
            return Err(if block.span.is_flag() {
                error.advise("give --tlscert and --tlskey")
            } else {
                error
            });
        };
        let chain = certificates(cert_file).map_err(|error| error.in_key("cert_file"))?;
        let key = private_key(key_file).map_err(|error| error.in_key("key_file"))?;
        let identity = Identity { chain, key: Arc::new(key) };
        identity.validate().map_err(|error| key_file.span.blame(error))?;
        Ok(identity)
    }

    fn set_cipher_suites(&mut self, value: &Value) -> Result<()> {
        self.tls.cipher_suites.clear();
        for item in value.items() {
            let name = item.text()?;
            // Go also spells the ChaCha20 suites without their hash.
            let is_named = |known: String| known == name || known == format!("{name}_SHA256");
            let mut known = ALL_CIPHER_SUITES.iter().map(|suite| suite.suite());
            if let Some(suite) = known.find(|suite| is_named(format!("{suite:?}"))) {
                self.tls.cipher_suites.push(suite);
            } else if ["_CBC_", "_RC4_", "TLS_RSA_"].iter().any(|part| name.contains(part)) {
                item.span.warn("this cipher suite is obsolete, and is skipped");
            } else if !name.starts_with("TLS_AES_") && !name.starts_with("TLS_CHACHA20_") {
                return Err(
                    item.expected("a cipher suite such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256")
                );
            }
        }
        self.has_no_old_suites = self.tls.cipher_suites.is_empty() && !value.items().is_empty();
        Ok(())
    }
}

fn read_file(value: &Value) -> Result<Vec<u8>> {
    let path = value.text()?;
    if path.contains("-----BEGIN") {
        return Err(value.span.error("expected the path of a PEM file, not its content"));
    }
    let unreadable = |error| value.span.error(format!("cannot read {path}: {error}"));
    value.span.load().read(Path::new(path)).map_err(unreadable)
}

fn certificates(value: &Value) -> Result<Vec<CertificateDer<'static>>> {
    let found = midge_tls::pem::certificates(&read_file(value)?);
    found.ok_or_else(|| value.expected("a file of PEM certificates"))
}

/// Bundles often keep expired authorities, so only a file without a current one earns a warning.
fn trusted_certificates(value: &Value) -> Result<Vec<CertificateDer<'static>>> {
    let found = certificates(value)?;
    let last = found.iter().filter_map(midge_tls::not_after).max();
    if let Some(end) = last.filter(|&end| end < Timestamp::now()) {
        value.span.warn(&format!("`ca_file` admits nobody: its last certificate expired on {end}"));
    }
    Ok(found)
}

fn private_key(value: &Value) -> Result<PrivateKeyDer<'static>> {
    let key = midge_tls::pem::private_key(&read_file(value)?);
    key.ok_or_else(|| value.expected("a file with a PEM private key that is not encrypted"))
}

/// Whether a certificate is required, and whether it is optional.
fn verify(value: &Value) -> Result<(bool, bool)> {
    (value.boolean().map(|required| (required, false)))
        .or_else(|_| value.choice(&[("optional", (false, true))]))
        .map_err(|_| value.expected("`true`, `false` or `optional`"))
}

fn pin(value: &Value) -> Result<[u8; 32]> {
    let hash = data_encoding::HEXLOWER_PERMISSIVE.decode(value.text()?.as_bytes());
    hash.ok().and_then(|hash| hash.try_into().ok()).ok_or_else(|| value.expected("64 hex digits"))
}

fn handshake_first(value: &Value) -> Result<HandshakeFirst> {
    let auto = [("auto", ()), ("auto_fallback", ())];
    Ok(match value.boolean() {
        Ok(true) => HandshakeFirst::Always,
        Ok(false) => HandshakeFirst::No,
        Err(_) if value.choice(&auto).is_ok() => {
            HandshakeFirst::Fallback(Duration::from_millis(50))
        }
        Err(_) => {
            let delay = value
                .duration()
                .map_err(|_| value.expected("`true`, `false`, `auto` or a duration"))?;
            delay.map_or(HandshakeFirst::Always, HandshakeFirst::Fallback)
        }
    })
}

fn curves(value: &Value) -> Result<Vec<NamedGroup>> {
    let mut curves = value.each(|name| {
        name.choice(&[
            ("X25519MLKEM768", NamedGroup::X25519MLKEM768),
            ("X25519", NamedGroup::X25519),
            ("CurveP256", NamedGroup::secp256r1),
            ("CurveP384", NamedGroup::secp384r1),
            ("CurveP521", NamedGroup::secp521r1),
        ])
    })?;
    curves.retain(|curve| ALL_KX_GROUPS.iter().any(|group| group.name() == *curve));
    if curves.is_empty() && !value.items().is_empty() {
        return Err(value.expected("some curve beside CurveP521, which is not implemented"));
    }
    Ok(curves)
}
