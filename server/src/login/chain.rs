//! Judges a user JWT against its account's. No I/O and no clock.

use std::net::IpAddr;

use super::refusal::{Fault, Refusal};
use super::restrictions;
use crate::auth::{self, Variables};
use crate::config::{AccountLimits, Permissions};
use crate::jwt::{AccountKey, Rights, Token, User};
use crate::resolver::AccountJwt;

/// How a user JWT came to stand for a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Proof {
    /// The peer has signed the nonce with the user's key.
    Signature,
    /// The peer has only shown the token, which is enough for a bearer token.
    Possession,
    /// A callout service has issued the token for this connection.
    Callout,
}

pub(super) struct Presented {
    pub token: Token<User>,
    pub proof: Proof,
}

/// The facts about a connection that a token may restrict.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub connection_type: &'static str,
    pub address: IpAddr,
    pub now: i64,
}

/// What a user may do, and until when.
pub(super) struct Terms {
    pub permissions: Option<Permissions>,
    pub limits: AccountLimits,
    /// The Unix second in which the user's token or its time of day runs out.
    pub expires: Option<i64>,
    pub is_bearer: bool,
}

impl Presented {
    pub fn account(&self) -> AccountKey {
        self.token.nats.issuer_account.unwrap_or(self.token.iss)
    }

    pub fn refusal(&self, fault: Fault) -> Refusal {
        Refusal::User(self.token.sub, self.account(), fault)
    }

    /// The template of the key that signed the user, if that is scoped.
    pub fn scope_in<'a>(&self, account: &'a AccountJwt) -> Option<&'a Rights> {
        account.token.nats.signing_keys.get(&self.token.iss)?.as_deref()
    }

    /// Whether the account's callout service must be asked about this user.
    pub fn needs_callout(&self, account: &AccountJwt) -> bool {
        let services = &account.token.nats.authorization.auth_users;
        self.proof != Proof::Callout && !services.is_empty() && !services.contains(&self.token.sub)
    }

    /// The terms of a user in operator mode. `account` is the one that the token names.
    pub fn terms_in(&self, account: &AccountJwt, at: Circumstances) -> Result<Terms, Fault> {
        let (user, claims) = (&self.token, &account.token.nats);
        account.token.check_dates(at.now).map_err(Fault::AccountDates)?;
        if !account.has_key(user.iss) {
            return Err(Fault::UnknownSigner(user.iss));
        } else if account.is_strict && user.iss == account.key() {
            return Err(Fault::NotBySigningKey);
        } else if claims.revocations.include(user.sub.as_str(), user.iat) {
            return Err(Fault::Revoked);
        }
        let mut terms = match self.scope_in(account) {
            None => self.own_terms(at)?,
            Some(_) if !user.nats.rights.are_empty() => return Err(Fault::RightsBesideScope),
            Some(scope) => {
                self.terms(scope, Some(Variables { user, account: &account.token }), at)?
            }
        };
        if terms.is_bearer && claims.limits.disallow_bearer {
            return Err(Fault::Bearer);
        }
        if terms.permissions.is_none() {
            terms.permissions = auth::permissions_of(&claims.default_permissions, None)
                .map_err(Fault::Permissions)?;
        }
        let services = &claims.authorization.auth_users;
        if !services.is_empty() {
            let is_service = self.proof != Proof::Callout && services.contains(&user.sub);
            terms.permissions = Some(auth::guard_callout(terms.permissions, is_service));
        }
        terms.limits = terms.limits.stricter(account.config.limits);
        Ok(terms)
    }

    /// The terms that the token sets by itself.
    pub fn own_terms(&self, at: Circumstances) -> Result<Terms, Fault> {
        self.terms(&self.token.nats.rights, None, at)
    }

    /// `variables` are given if `rights` are a scope's.
    fn terms(
        &self,
        rights: &Rights,
        variables: Option<Variables<'_>>,
        at: Circumstances,
    ) -> Result<Terms, Fault> {
        self.token.check_dates(at.now).map_err(Fault::UserDates)?;
        if self.proof == Proof::Possession && !rights.bearer_token {
            return Err(Fault::NoProof);
        }
        let window_end = restrictions::check(rights, at.connection_type, at.address, at.now)?;
        let absent = if variables.is_some() { -1 } else { 0 };
        let limit = |claimed: Option<i64>| claimed.unwrap_or(absent).try_into().ok();
        Ok(Terms {
            permissions: auth::permissions_of(&rights.permissions, variables.as_ref())
                .map_err(Fault::Permissions)?,
            limits: AccountLimits {
                max_subscriptions: limit(rights.subs),
                max_payload: limit(rights.payload),
                ..AccountLimits::default()
            },
            expires: window_end.into_iter().chain(self.token.end()).min(),
            is_bearer: rights.bearer_token,
        })
    }

    /// The name in monitoring and logs. A callout's user has a key that is new at each login.
    pub fn user_name(&self) -> &str {
        match self.proof {
            Proof::Callout if !self.token.name.is_empty() => &self.token.name,
            _ => self.token.sub.as_str(),
        }
    }
}
