//! The `mappings` blocks.

use std::collections::HashMap;

use super::account_hash::AccountHashes;
use super::table::{Table, keys};
use crate::config::syntax::{Entry, Kind, Value};
use crate::config::{Destination, Mapping, Result, Transform};

#[derive(Default)]
pub(super) struct Draft {
    subject: Option<Value>,
    weight: Option<u8>,
    cluster: Option<String>,
}

pub(super) const DESTINATION_KEYS: Table<Draft> = keys! { |draft, value|
    /// The new subject, with any [functions](accounts.md#mappings).
    "destination dest" => draft.subject = Some(value.clone());
    /// Its share of the messages, from 0 to 100, as `60` or `60%`. Required.
    "weight" => draft.weight = Some(value.percentage(0)?);
    /// Confines the destination to nodes of this cluster, which then ignore the destinations that name none.
    "cluster" => draft.cluster = value.string()?;
};

pub(super) fn read(value: &Value, account: &str) -> Result<Vec<Mapping>> {
    value.named()?.map(|entry| mapping(entry, AccountHashes::of(account))).collect()
}

fn mapping(
    Entry { key, key_span, value, .. }: &Entry,
    hashes: AccountHashes<'_>,
) -> Result<Mapping> {
    let key = hashes.resolve(&Value { kind: Kind::Text(key.clone()), span: key_span.clone() })?;
    let source = key.filter()?;
    let transform_to = |destination: &Value| transform(key.text()?, &hashes.resolve(destination)?);
    let destinations = match value.text() {
        Ok(_) => {
            vec![Destination { transform: transform_to(value)?, weight: 100, cluster: None }]
        }
        Err(_) => value.each(|value| match value.read(DESTINATION_KEYS)? {
            Draft { subject: Some(subject), weight: Some(weight), cluster } => {
                Ok(Destination { transform: transform_to(&subject)?, weight, cluster })
            }
            _ => Err(value.span.error("this needs a `destination` and a `weight`")),
        })?,
    };
    let mut totals = HashMap::new();
    for destination in &destinations {
        let total = totals.entry(&destination.cluster).or_insert(0);
        *total += destination.weight;
        if *total > 100 {
            return Err(key_span.error_showing("the weights add up to more than 100"));
        }
    }
    Ok(Mapping { source, destinations })
}

fn transform(source: &str, destination: &Value) -> Result<Transform> {
    let text = destination.text()?;
    if text.split('.').any(|token| token == "*") {
        let error = destination.span.error_showing("a destination has no `*`");
        return Err(error.advise("write `$1` or `{{wildcard(1)}}` for the source's first `*`"));
    }
    Transform::new(source, text).map_err(|error| destination.span.error_showing(error.to_string()))
}
