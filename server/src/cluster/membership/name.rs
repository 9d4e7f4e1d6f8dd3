//! The cluster's name, and how nodes that were given none come to agree on one.

use midge_proto::ProtocolError;

/// A cluster name, as CONNECT and INFO carry it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterName {
    pub text: String,
    /// No operator chose it, so it may yield to another.
    pub is_dynamic: bool,
}

impl ClusterName {
    /// The name of a node that has none configured.
    ///
    /// It sorts below every name that nats-server makes up. A nats-server that has to adopt a
    /// name drops all its other routes, so a joining midge node must be the one to yield.
    pub fn made_up(server_id: &str) -> Self {
        let unique: String = server_id.chars().rev().take(17).collect();
        Self { text: format!("0000-{unique}"), is_dynamic: true }
    }

    /// What a peer said, if it gave a name at all.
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
