//! Everything that one connection has shown to prove who it is.

use std::sync::{Arc, LazyLock};

use midge_proto::{Connect, Secret};

use crate::transport::{CertificateNames, Established};

/// A connection's credentials, kept so that a reload can check them again.
/// They take one null pointer while there are none.
#[derive(Debug, Clone, Default)]
pub(crate) struct Credentials(Option<Box<Evidence>>);

/// The presented values. An empty text means absent, since clients send either form.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Evidence {
    pub nonce: String,
    pub certificate: Option<Arc<CertificateNames>>,
    pub user: String,
    pub password: Secret,
    pub token: Secret,
    pub nkey: String,
    pub signature: Secret,
    pub jwt: Secret,
}

impl Evidence {
    pub fn claims_nothing(&self) -> bool {
        [&self.user, self.password.expose(), self.token.expose(), &self.nkey]
            .iter()
            .all(|text| text.is_empty())
    }
}

impl Credentials {
    /// Records what is known before CONNECT: the nonce in INFO, a certificate, and cookies.
    pub fn new(nonce: Option<String>, peer: &Established) -> Self {
        let cookies = peer.cookies.as_deref().cloned().unwrap_or_default();
        Self::keep(Evidence {
            nonce: nonce.unwrap_or_default(),
            certificate: peer.tls.as_ref().and_then(|tls| tls.certificate.clone()),
            user: cookies.user.unwrap_or_default(),
            password: cookies.password.unwrap_or_default(),
            token: cookies.token.unwrap_or_default(),
            jwt: cookies.jwt.unwrap_or_default(),
            ..Evidence::default()
        })
    }

    /// Adds what `connect` says. What it leaves out stays as a cookie or earlier CONNECT gave it.
    pub fn present(&mut self, connect: &Connect) {
        fn update<T: Clone + Default + PartialEq>(kept: &mut T, given: &Option<T>) {
            if let Some(given) = given.as_ref().filter(|&given| *given != T::default()) {
                kept.clone_from(given);
            }
        }
        let mut evidence = self.0.take().map(|kept| *kept).unwrap_or_default();
        update(&mut evidence.user, &connect.user);
        update(&mut evidence.password, &connect.pass);
        update(&mut evidence.token, &connect.auth_token);
        update(&mut evidence.nkey, &connect.nkey);
        update(&mut evidence.signature, &connect.sig);
        update(&mut evidence.jwt, &connect.jwt);
        *self = Self::keep(evidence);
    }

    /// The user name or public NKey that was claimed, for logs and events. It is the peer's own
    /// text, and never a token.
    pub fn user_name(&self) -> Option<&str> {
        let evidence = self.0.as_deref()?;
        // A seed pasted in place of the public key is a secret.
        let nkey = Some(&evidence.nkey).filter(|key| key.starts_with('U'));
        nkey.or(Some(&evidence.user)).map(String::as_str).filter(|name| !name.is_empty())
    }

    pub fn evidence(&self) -> &Evidence {
        static NOTHING: LazyLock<Evidence> = LazyLock::new(Evidence::default);
        self.0.as_deref().unwrap_or(&NOTHING)
    }

    fn keep(evidence: Evidence) -> Self {
        Self((evidence != Evidence::default()).then(|| Box::new(evidence)))
    }
}
