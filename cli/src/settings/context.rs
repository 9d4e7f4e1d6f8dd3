//! The contexts that the official `nats` command saves. midge only reads them.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use serde_json::{Map, Value};

use super::{Layer, variable};
use crate::connection::read_text;

/// Loads the named context, else the selected one, else nothing.
pub(super) fn load(name: Option<String>) -> anyhow::Result<Layer> {
    let Some(name) = name.map_or_else(selected, |name| Ok(Some(name)))? else {
        return Ok(Layer::default());
    };
    let path = match name.to_ascii_lowercase().ends_with(".json") {
        true => PathBuf::from(&name),
        false => directory().join("context").join(format!("{name}.json")),
    };
    let json = read_text(&path).with_context(|| format!("cannot load context {name:?}"))?;
    parse(&json).with_context(|| format!("cannot load context {name:?} from {}", path.display()))
}

/// As for the official command, keys may be in any case and `null` means unset.
/// serde's own messages are replaced, because they may quote a password.
fn parse(json: &str) -> anyhow::Result<Layer> {
    let fields: Map<String, Value> = serde_json::from_str(json).map_err(|error| {
        anyhow!("not a valid JSON object: see line {}, column {}", error.line(), error.column())
    })?;
    let fields: Vec<_> = (fields.into_iter().filter(|(_, value)| !value.is_null()))
        .map(|(key, value)| (key.to_ascii_lowercase(), value))
        .collect();
    let read = |fields: &[(String, Value)]| {
        serde_json::from_value::<Layer>(fields.iter().cloned().collect()).ok()
    };
    read(&fields).with_context(|| {
        let wrong = fields.chunks(1).find(|field| read(field).is_none());
        format!("{:?} has the wrong type", wrong.map_or("a field", |field| &field[0].0))
    })
}

/// A selection that cannot be read is an error, or the command would go to the wrong server.
fn selected() -> anyhow::Result<Option<String>> {
    let path = directory().join("context.txt");
    let name = path.exists().then(|| read_text(&path)).transpose()?;
    Ok(name.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()))
}

fn directory() -> PathBuf {
    variable("XDG_CONFIG_HOME").map_or_else(|| home().join(".config"), PathBuf::from).join("nats")
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}
