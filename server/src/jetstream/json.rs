//! JSON as the API's clients write it: names in any case, and `null` or `""` for unset fields.

use midge_proto::Escaped;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::ApiError;

/// Reads a request's body, where none at all equals `{}`. If `strict`, an unknown field is an error.
pub(crate) fn parse<T: DeserializeOwned>(body: &[u8], strict: bool) -> Result<T, ApiError> {
    let fields = match body.trim_ascii() {
        b"" | b"null" => Map::new(),
        body => serde_json::from_slice(body).map_err(ApiError::invalid_json)?,
    };
    let mut unknown = None;
    let parsed = serde_ignored::deserialize(normalize(fields.into()), |path| {
        unknown.get_or_insert_with(|| path.to_string().replace("?.", ""));
    });
    let parsed = parsed.map_err(ApiError::invalid_json)?;
    if let Some(field) = unknown {
        if strict {
            return Err(ApiError::invalid_json(format_args!("unknown field {field:?}")));
        }
        tracing::warn!("Ignored the field {:?} of a JetStream request", Escaped(field.as_bytes()));
    }
    Ok(parsed)
}

/// Reads the body of a request that is sent at a high rate, and ignores unknown fields. Nearly
/// all of them are plain, and need no tree of values.
pub(crate) fn parse_quickly<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    let (mut reader, mut is_plain) = (serde_json::Deserializer::from_slice(body), true);
    match serde_ignored::deserialize(&mut reader, |_| is_plain = false) {
        Ok(parsed) if is_plain && body.starts_with(b"{") && reader.end().is_ok() => Some(parsed),
        _ => {
            let fields: Map<String, Value> = serde_json::from_slice(body).ok()?;
            T::deserialize(normalize(fields.into())).ok()
        }
    }
}

/// Lowers the case of names and drops unset fields. The keys of `metadata` are the user's own.
fn normalize(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(normalize).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null() && value != "")
            .map(|(name, value)| match name.to_ascii_lowercase() {
                name if name == "metadata" => (name, value),
                name => (name, normalize(value)),
            })
            .collect(),
        other => other,
    }
}

pub(crate) fn to_vec(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the API's types have string keys only")
}

/// For `skip_serializing_if`: optional fields are left out when empty, false or zero.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jetstream::names::Metadata;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default)]
    struct Sample {
        limit: u8,
        metadata: Metadata,
    }

    #[test]
    fn names_ignore_case_but_metadata_keeps_it() {
        let sample: Sample = parse(br#"{"LIMIT":3,"Metadata":{"Team":""}}"#, true).unwrap();
        assert_eq!(sample, Sample { limit: 3, metadata: [("Team".into(), "".into())].into() });
    }

    #[test]
    fn an_unknown_field_is_an_error_only_when_strict() {
        assert_eq!(parse::<Sample>(br#"{"limit":null,"other":1}"#, false), Ok(Sample::default()));
        let error = parse::<Sample>(br#"{"other":1}"#, true).unwrap_err();
        assert_eq!(error.description, r#"invalid JSON: unknown field "other""#);
    }
}
