//! The contexts that the official `nats` command saves. midge only reads them.

use std::path::PathBuf;

use anyhow::{Context, anyhow};

use super::{Layer, variable};

/// Loads the named context, else the selected one, else nothing.
pub(super) fn load(name: Option<String>) -> anyhow::Result<Layer> {
    let Some(name) = name.or_else(selected) else { return Ok(Layer::default()) };
    let path = match name.ends_with(".json") {
        true => PathBuf::from(&name),
        false => directory().join("context").join(format!("{name}.json")),
    };
    let failure = || format!("cannot load context {name:?} from {}", path.display());
    let json = std::fs::read(&path).with_context(failure)?;
    // serde's own message may quote a password.
    let mut layer: Layer = serde_json::from_slice(&json)
        .map_err(|error| anyhow!("invalid JSON or wrong type on line {}", error.line()))
        .with_context(failure)?;
    let Layer { creds, nkey, ca, cert, key, .. } = &mut layer;
    for path in [creds, nkey, ca, cert, key].into_iter().flatten() {
        if let Some(rest) = path.strip_prefix("~/") {
            *path = home().join(rest).to_string_lossy().into_owned();
        }
    }
    Ok(layer)
}

fn selected() -> Option<String> {
    let name = std::fs::read_to_string(directory().join("context.txt")).ok()?;
    Some(name.trim().to_owned()).filter(|name| !name.is_empty())
}

fn directory() -> PathBuf {
    variable("XDG_CONFIG_HOME").map_or_else(|| home().join(".config"), PathBuf::from).join("nats")
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}
