//! Settings that say where their value is, as the official command's contexts do:
//! `env://NAME`, `file://PATH`, or the value itself after `data:;base64,`.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use data_encoding::BASE64;

use super::variable;
use crate::connection::read_text;

/// A password or a token. Text that is no reference is the secret itself.
pub(super) fn secret(value: &str) -> anyhow::Result<String> {
    let Some(text) = follow(value)? else { return Ok(value.to_owned()) };
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

/// The text of a key or of credentials, and what to call its source in an error.
/// Text that is no reference is a path.
pub(super) fn content(value: &str) -> anyhow::Result<(String, PathBuf)> {
    match follow(value)? {
        Some(text) if value.starts_with("data:") => Ok((text, "the embedded data".into())),
        Some(text) => Ok((text, value.into())),
        None => Ok((read_text(&expand(value))?, expand(value))),
    }
}

/// The path of a certificate or of its key.
pub(super) fn path(value: &str) -> anyhow::Result<PathBuf> {
    ensure!(
        !["env://", "data:", "op://", "nsc://"].iter().any(|scheme| value.starts_with(scheme)),
        "a certificate or its key must be given as a path, or as file://PATH"
    );
    Ok(expand(value.strip_prefix("file://").unwrap_or(value)))
}

/// What `value` refers to, or `None` if it is no reference.
fn follow(value: &str) -> anyhow::Result<Option<String>> {
    Ok(Some(if let Some(name) = value.strip_prefix("env://") {
        variable(name).with_context(|| format!("the variable {name:?} is not set, or empty"))?
    } else if let Some(path) = value.strip_prefix("file://") {
        read_text(&expand(path))?
    } else if let Some(data) = value.strip_prefix("data:;base64,") {
        let bytes = BASE64.decode(data.as_bytes()).ok();
        let text = bytes.as_deref().and_then(crate::connection::decode_text);
        text.ok_or_else(|| anyhow!("embedded data is not text in base64"))?
    } else if value.starts_with("op://") || value.starts_with("nsc://") {
        bail!("op:// and nsc:// references are not supported: use env:// or file://");
    } else {
        return Ok(None);
    }))
}

/// Fills in `~`, `$NAME` and `${NAME}`. An unset variable stays, so that an error shows it.
fn expand(path: &str) -> PathBuf {
    let home = || std::env::home_dir()?.into_os_string().into_string().ok();
    Path::new(&*shellexpand::full_with_context_no_errors(path, home, variable)).to_owned()
}
