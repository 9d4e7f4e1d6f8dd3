//! The node's reading and signing of JWTs, for fuzzing and benchmarks.

use nkeys::{KeyPair, KeyPairType};
use serde_json::Value;

use crate::auth::{self, Variables};
use crate::config::{Account, Permissions};
use crate::jwt::{self, Token, Trust, User};
use crate::resolver::AccountJwt;

/// Signs `claims`, a JSON object, and fills in its `iss`, `iat` and `jti`.
pub fn sign_token(claims: Value, issuer: &KeyPair) -> String {
    jwt::encode(claims, issuer)
}

/// The reason why `text` is no user JWT, if it is none.
pub fn fault_of_token(text: &str) -> Option<String> {
    Token::<User>::decode(text).err().map(|fault| fault.to_string())
}

/// Signs the bodies of an account's and a user's JWT, which a fuzzer could not, and reads them as
/// a push and a login do. Returns the account, and the user's permissions under each of its scopes.
pub fn read_claims(account: &[u8], user: &[u8]) -> Result<(Account, Vec<Permissions>), String> {
    let key = |kind| KeyPair::new_from_raw(kind, [7; 32]).expect("any bytes are a seed");
    let sign = |json: &[u8], issuer, subject| {
        let mut claims = Value::Object(serde_json::from_slice(json).map_err(jwt::Invalid::new)?);
        claims["sub"] = key(subject).public_key().into();
        Ok::<_, jwt::Invalid>(jwt::encode(claims, &key(issuer)))
    };
    let read = || {
        let trust = Trust::new(&[], &[key(KeyPairType::Operator).public_key()])?;
        let account = sign(account, KeyPairType::Operator, KeyPairType::Account)?;
        let account = AccountJwt::verify(&account, &trust)?;
        let user = Token::<User>::decode(&sign(user, KeyPairType::Account, KeyPairType::User)?)?;
        let variables = Variables { user: &user, account: &account.token };
        let mut permissions = Vec::new();
        for scope in account.token.nats.signing_keys.values().flatten() {
            permissions.extend(auth::permissions_of(&scope.permissions, Some(&variables))?);
        }
        permissions.extend(auth::permissions_of(&user.nats.rights.permissions, None)?);
        Ok((account.config, permissions))
    };
    read().map_err(|fault: jwt::Invalid| fault.to_string())
}
