//! The subject tokens `{{account-hash()}}` and `{{account-hash-import()}}`.
//!
//! Each stands for a short hash of an account's name, so that one block of exports, imports or
//! mappings can serve many accounts.

use aws_lc_rs::digest::{SHA256, digest};

use crate::config::Result;
use crate::config::syntax::Value;

/// The accounts whose hashes a subject may use.
#[derive(Clone, Copy, Default)]
pub(crate) struct AccountHashes<'a> {
    /// The account in whose block the subject stands.
    pub own: Option<&'a str>,
    /// In an import, the exporting account.
    pub exporter: Option<&'a str>,
}

impl<'a> AccountHashes<'a> {
    pub fn of(account: &'a str) -> Self {
        Self { own: Some(account), exporter: None }
    }

    /// The accounts of one of this account's imports.
    pub fn importing_from(self, exporter: &'a str) -> Self {
        Self { exporter: Some(exporter), ..self }
    }

    /// Replaces the tokens in `subject`, and refuses one whose account is unknown here.
    pub fn expand(self, subject: &str) -> Result<String, String> {
        let tokens = subject.split('.').map(|token| {
            let call: String = token.split_whitespace().collect();
            let (account, place) = match call.to_ascii_lowercase().as_str() {
                "{{account-hash()}}" => (self.own, "exports, imports and mappings"),
                "{{account-hash-import()}}" => (self.exporter, "imports"),
                _ => return Ok(token.into()),
            };
            account.map(hash).ok_or_else(|| format!("`{call}` is only for {place}"))
        });
        Ok(tokens.collect::<Result<Vec<String>, _>>()?.join("."))
    }

    /// As [`Self::expand`], for a subject in a file.
    pub(super) fn resolve(self, subject: &Value) -> Result<Value> {
        let text = subject.text()?;
        if !text.contains("{{") {
            return Ok(subject.clone());
        }
        let expanded = self.expand(text).map_err(|reason| subject.span.error_showing(reason))?;
        Ok(subject.with_text(&expanded))
    }
}

/// Replaces the tokens in an entry of a remote's deny list. `own` is the dialler's name for the
/// link's account, and `hubs` the hub's.
pub(crate) fn resolve_leaf_hashes(subject: &str, own: &str, hubs: &str) -> String {
    let tokens = subject.split('.').map(|token| {
        match token.split_whitespace().collect::<String>().to_ascii_lowercase().as_str() {
            "{{account-hash()}}" => hash(own),
            "{{account-hash-leaf-remote()}}" => hash(hubs),
            _ => token.into(),
        }
    });
    tokens.collect::<Vec<_>>().join(".")
}

/// The same as nats-server's, since peers must agree on the subject.
fn hash(account: &str) -> String {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let hash = digest(&SHA256, account.as_bytes());
    let digit = |&byte: &u8| char::from(DIGITS[usize::from(byte) % DIGITS.len()]);
    hash.as_ref()[..8].iter().map(digit).collect()
}
