//! The hash that tells whether two config files say the same.
//!
//! Monitoring shows it without a login. It therefore leaves out every secret that could be
//! guessed, or whoever knows the rest of the file could test guesses against it.

use aws_lc_rs::digest::{Context, SHA256};

use super::value::{Entry, Kind, Value};

/// Includes the keys of features that `--ignore_unsupported` skips.
const SECRET_KEYS: [&str; 14] = [
    "default_sentinel",
    "seed",
    "nkey",
    "url",
    "urls",
    "password",
    "pass",
    "token",
    "key",
    "ek",
    "encryption_key",
    "prev_key",
    "prev_ek",
    "prev_encryption_key",
];

/// `sha256:` and a hash that layout, comments, secrets and the order of keys do not affect.
pub(in crate::config) fn digest(root: &Value) -> String {
    let mut hash = Context::new(&SHA256);
    feed(&mut hash, root);
    format!("sha256:{}", data_encoding::HEXLOWER.encode(hash.finish().as_ref()))
}

fn feed(hash: &mut Context, value: &Value) {
    match &value.kind {
        Kind::Text(text) => feed_text(hash, without_credentials(text)),
        Kind::List(values) => {
            feed_header(hash, b'l', values.len());
            values.iter().for_each(|value| feed(hash, value));
        }
        Kind::Block(entries) => {
            feed_header(hash, b'b', entries.len());
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|entry| &entry.key);
            for Entry { key, value, is_variable, .. } in entries {
                feed_text(hash, key);
                // A variable is hashed where it is used, since only that key shows if it is secret.
                if is_variable.get() || SECRET_KEYS.iter().any(|it| it.eq_ignore_ascii_case(key)) {
                    feed_header(hash, b's', 0);
                } else {
                    feed(hash, value);
                }
            }
        }
    }
}

fn feed_text(hash: &mut Context, text: &str) {
    feed_header(hash, b't', text.len());
    hash.update(text.as_bytes());
}

fn feed_header(hash: &mut Context, tag: u8, length: usize) {
    hash.update(&[tag]);
    hash.update(&(length as u64).to_be_bytes());
}

/// Drops `scheme://user:password@` from a URL, but keeps an e-mail address whole.
fn without_credentials(text: &str) -> &str {
    text.rsplit_once('@').filter(|(login, _)| login.contains(':')).map_or(text, |(_, host)| host)
}
