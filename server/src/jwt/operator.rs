//! The claims of an operator token, and the keys that a node trusts because of them.

use std::collections::HashMap;

use serde::Deserialize;

use super::error::Invalid;
use super::key::{AccountKey, OperatorKey};
use super::token::{Claims, Token, optional};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Operator {
    signing_keys: Vec<OperatorKey>,
    strict_signing_key_usage: bool,
    #[serde(deserialize_with = "optional")]
    pub system_account: Option<AccountKey>,
    #[serde(deserialize_with = "optional")]
    pub account_server_url: Option<String>,
    #[serde(deserialize_with = "optional")]
    pub assert_server_version: Option<String>,
}

impl Claims for Operator {
    const TYPE: &str = "operator";
    type Issuer = OperatorKey;
    type Subject = OperatorKey;
}

/// An operator's order to delete accounts.
#[derive(Deserialize)]
pub(crate) struct Deletion {
    pub accounts: Vec<AccountKey>,
}

impl Claims for Deletion {
    const TYPE: &str = "";
    type Issuer = OperatorKey;
    type Subject = OperatorKey;
}

/// The keys that may sign accounts.
pub(crate) struct Trust {
    pub operators: Vec<Token<Operator>>,
    signers: HashMap<OperatorKey, Signer>,
}

#[derive(Clone, Copy)]
pub(crate) struct Signer {
    /// Whether its accounts may sign users with their signing keys only.
    pub is_strict: bool,
    pub may_delete: bool,
}

impl Trust {
    /// Trusts the operators with these tokens, and the bare `keys`.
    pub fn new(tokens: &[String], keys: &[String]) -> Result<Self, Invalid> {
        let operators = tokens.iter().map(|text| Token::<Operator>::decode(text));
        let operators = operators.collect::<Result<Vec<_>, _>>()?;
        let mut signers = HashMap::new();
        for key in keys {
            signers.insert(key.parse()?, Signer { is_strict: false, may_delete: true });
        }
        for (position, operator) in operators.iter().enumerate() {
            let is_strict = operator.nats.strict_signing_key_usage;
            let own_key = Some(&operator.sub).filter(|_| !is_strict);
            for &key in operator.nats.signing_keys.iter().chain(own_key) {
                signers.entry(key).or_insert(Signer { is_strict, may_delete: position == 0 });
            }
        }
        Ok(Self { operators, signers })
    }

    pub fn signer(&self, key: &OperatorKey) -> Option<Signer> {
        self.signers.get(key).copied()
    }
}
