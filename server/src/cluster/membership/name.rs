//! The cluster's name, and how nodes that were given none come to agree on one.

use midge_proto::ProtocolError;

/// A cluster name, as CONNECT and INFO carry it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterName {
    pub text: String,
    /// Whether the name was generated rather than configured, and so may be replaced.
    pub is_dynamic: bool,
}

impl ClusterName {
    /// The name of a node that has none configured.
    ///
    /// The name sorts below all that nats-server generates, so in an unnamed mixed cluster midge
    /// takes nats-server's name. The reverse would make nats-server drop its routes.
    pub fn generated(server_id: &str) -> Self {
        let unique: String = server_id.chars().rev().take(17).collect();
        Self { text: format!("0000-{unique}"), is_dynamic: true }
    }

    /// The name in a peer's CONNECT or INFO, if there is one.
    pub fn from_wire(text: Option<&str>, is_dynamic: bool) -> Option<Self> {
        text.filter(|text| !text.is_empty()).map(|text| Self { text: text.into(), is_dynamic })
    }

    /// Whether to adopt `theirs`. Two different configured names cannot be reconciled.
    pub fn yields_to(&self, theirs: &Self) -> Result<bool, ProtocolError> {
        match (self.is_dynamic, theirs.is_dynamic) {
            (true, true) => Ok(self.text < theirs.text),
            (true, false) => Ok(true),
            (false, false) if self.text != theirs.text => Err(ProtocolError::ClusterNameMismatch {
                theirs: theirs.text.clone(),
                ours: self.text.clone(),
            }),
            (false, _) => Ok(false),
        }
    }
}
