//! A login that holds: who the connection is, and what would end that.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use super::applicant::Applicant;
use super::chain::{Presented, Proof, Terms};
use crate::auth::{Identity, LoginDetails, Permissions};
use crate::config::AccountLimits;
use crate::jwt;
use crate::resolver::{Membership, Revision};
use crate::transport::Outbox;

/// An expiry is a time on the wall clock, which may be set, so a timer looks at it this often.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

pub(crate) struct Login {
    pub identity: Identity,
    /// `None` for a login by the configuration, which only a reload changes.
    pub(super) grant: Option<Box<Grant>>,
}

/// The part of a login that comes from a user JWT.
pub(super) struct Grant {
    pub user: Arc<Presented>,
    pub basis: Basis,
    limits: AccountLimits,
    details: Arc<LoginDetails>,
    /// The Unix second in which the user or the account runs out, and the timer for it.
    end: Option<(i64, AbortOnDropHandle<()>)>,
}

/// What a user JWT was judged against.
pub(super) enum Basis {
    /// In operator mode: one JWT of its account.
    Account(Arc<Membership>, Arc<Revision>),
    /// For a callout in config mode: the configuration with this digest of logins.
    Config(u64),
}

impl Login {
    pub(super) fn configured(identity: Identity) -> Self {
        Self { identity, grant: None }
    }

    /// `earlier` is what the same connection had before a review.
    pub(super) fn granted(
        user: Arc<Presented>,
        terms: Terms,
        basis: Basis,
        applicant: &Applicant<'_>,
        earlier: Option<&Self>,
    ) -> Self {
        let Terms { permissions, limits, expires, is_bearer } = terms;
        let (account, account_name, account_end) = match &basis {
            Basis::Account(_, revision) => {
                let account = &revision.jwt.token;
                (account.sub.as_str(), &account.name, account.end())
            }
            Basis::Config(_) => (&*user.token.aud, &user.token.aud, None),
        };
        // The broker checks every subscription again unless the permissions are the same object.
        let unchanged =
            earlier.filter(|it| it.details().is_some_and(|it| it.permissions == permissions));
        let compiled = match unchanged {
            Some(earlier) => earlier.identity.permissions.clone(),
            None => permissions.as_ref().map(|it| Arc::new(Permissions::new(it))),
        };
        let identity = Identity::new(account, user.user_name(), compiled);
        let is_public = user.proof == Proof::Signature && !is_bearer;
        let details = Arc::new(LoginDetails {
            jwt: is_public.then(|| applicant.credentials.evidence().jwt.expose().into()),
            issuer_key: user.token.iss.as_str().into(),
            user_name: user.token.name.as_str().into(),
            account_name: account_name.as_str().into(),
            tags: user.token.nats.tags.clone(),
            permissions,
            expires,
        });
        let end = expires.into_iter().chain(account_end).min().map(|end| {
            (end, AbortOnDropHandle::new(tokio::spawn(notify_at(end, applicant.outbox.clone()))))
        });
        Self { identity, grant: Some(Box::new(Grant { user, basis, limits, details, end })) }
    }

    /// The limits that JWTs set, beside those of the configuration.
    pub fn limits(&self) -> AccountLimits {
        self.grant.as_ref().map(|grant| grant.limits).unwrap_or_default()
    }

    /// `None` unless a JWT has granted the login.
    pub fn details(&self) -> Option<&Arc<LoginDetails>> {
        self.grant.as_ref().map(|grant| &grant.details)
    }

    /// Whether a token has run out, or the account has changed, since the login was judged.
    pub fn is_stale(&self) -> bool {
        self.grant.as_ref().is_some_and(|grant| {
            grant.end.as_ref().is_some_and(|(end, _)| jwt::now() >= *end)
                || matches!(&grant.basis, Basis::Account(membership, judged_by)
                    if !membership.current().is_some_and(|it| Arc::ptr_eq(&it, judged_by)))
        })
    }
}

async fn notify_at(second: i64, outbox: Arc<Outbox>) {
    let end = Timestamp::from_second(second).unwrap_or(Timestamp::MAX);
    while let Ok(left) = Duration::try_from(Timestamp::now().duration_until(end)) {
        tokio::time::sleep(left.min(CLOCK_CHECK)).await;
    }
    outbox.notify();
}
