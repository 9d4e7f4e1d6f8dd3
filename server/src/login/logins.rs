//! Chooses how a connection is judged, and does the waiting that this takes.

use std::sync::{Arc, OnceLock};

use nkeys::KeyPair;
use tokio::time::timeout;

use super::applicant::Applicant;
use super::callout::{Answer, Callouts, ServerKeys, Service};
use super::callout_request::describe;
use super::chain::{Circumstances, Presented, Proof, Terms};
use super::granted::{Basis, Login};
use super::refusal::{Fault, Refusal};
use crate::auth::{self, Identity};
use crate::broker::Broker;
use crate::config::{AuthCallout, GLOBAL_ACCOUNT, OperatorMode};
use crate::jwt::{self, Token, User, invalid};
use crate::resolver::{AccountJwt, Membership, Resolver, Revision};
use crate::transport::Offload;

pub(crate) struct Logins {
    callouts: Callouts,
    offload: Offload,
    /// Set in operator mode, before the first connection.
    pub resolver: OnceLock<Arc<Resolver>>,
}

impl Logins {
    /// `server_key` is the key whose public half is the node's id.
    pub fn new(server_key: KeyPair, broker: Arc<Broker>, offload: Offload) -> Self {
        let keys = Arc::new(ServerKeys::new(server_key));
        let callouts = Callouts { keys, broker, offload: offload.clone() };
        Self { callouts, offload, resolver: OnceLock::new() }
    }

    pub async fn admit(&self, applicant: &Applicant<'_>) -> Result<Login, Box<Refusal>> {
        let authorization = &applicant.options.authorization;
        // Boxed, so that other logins need no room for their state.
        Ok(match (&authorization.operator, &authorization.callout) {
            (Some(mode), _) => Box::pin(self.admit_by_chain(applicant, mode)).await?,
            (None, Some(callout)) if applicant.authenticator.is_delegated() => {
                Box::pin(self.admit_by_callout(applicant, callout)).await?
            }
            (None, _) => {
                Login::configured(self.configured(applicant).await.ok_or(Refusal::Credentials)?)
            }
        })
    }

    /// Judges a live connection again. No service is asked and no signature checked.
    pub async fn review(
        &self,
        applicant: &Applicant<'_>,
        earlier: &Login,
    ) -> Result<Login, Box<Refusal>> {
        let (authenticator, authorization) =
            (applicant.authenticator, &applicant.options.authorization);
        let Some(grant) = &earlier.grant else {
            let verdict = authenticator.reauthenticate(
                applicant.credentials,
                &earlier.identity,
                &self.offload,
            );
            let identity = verdict.await.filter(|identity| {
                authorization
                    .callout
                    .as_ref()
                    .filter(|_| authenticator.is_delegated())
                    .is_none_or(|callout| is_exempt(identity, callout))
            });
            return Ok(Login::configured(identity.ok_or(Refusal::Credentials)?));
        };
        let user = &grant.user;
        let judged = match &grant.basis {
            Basis::Config(digest) if *digest != authenticator.digest() => {
                return Err(Refusal::Callout(invalid!("the logins or tags have changed")).into());
            }
            Basis::Config(digest) => {
                terms_by_config(user, applicant).map(|it| (it, Basis::Config(*digest)))
            }
            Basis::Account(membership, old) => {
                judge(user, membership, applicant).and_then(|(terms, new)| {
                    if user.scope_in(&old.jwt) != user.scope_in(&new.jwt) {
                        Err(Fault::ScopeChanged)
                    } else if user.needs_callout(&new.jwt) {
                        Err(Fault::CalloutRequired)
                    } else {
                        Ok((terms, Basis::Account(membership.clone(), new)))
                    }
                })
            }
        };
        let (terms, basis) = judged.map_err(|fault| user.refusal(fault))?;
        Ok(Login::granted(user.clone(), terms, basis, applicant, Some(earlier)))
    }

    /// In operator mode, makes sure that the node has the account which it is about to link.
    pub async fn load_account(&self, name: &str) -> Result<(), String> {
        let Some(resolver) = self.resolver.get() else { return Ok(()) };
        let key = name.parse().map_err(|_| format!("{name:?} is no public account NKey"))?;
        resolver.load(key).await.map_err(|error| format!("cannot load the account {name}: {error}"))
    }

    async fn configured(&self, applicant: &Applicant<'_>) -> Option<Identity> {
        applicant.authenticator.authenticate(applicant.credentials, &self.offload).await
    }

    /// Auth callout in config mode.
    async fn admit_by_callout(
        &self,
        applicant: &Applicant<'_>,
        callout: &AuthCallout,
    ) -> Result<Login, Refusal> {
        let evidence = applicant.credentials.evidence();
        let claims_service =
            [&evidence.user, &evidence.nkey].iter().any(|it| callout.users.contains(it));
        let may_be_exempt = claims_service
            || !callout.allowed_accounts.is_empty()
            || evidence.certificate.is_some();
        let identity = if may_be_exempt { self.configured(applicant).await } else { None };
        match identity.filter(|identity| is_exempt(identity, callout)) {
            Some(identity) => return Ok(Login::configured(identity)),
            None if claims_service => return Err(Refusal::Credentials),
            None => {}
        }
        let service = Service {
            account: &callout.account,
            issuer: &callout.issuer,
            xkey: callout.xkey.as_deref(),
            timeout: applicant.authenticator.time_allowed(),
        };
        let Answer { signer, user: token } = self.ask(service, applicant, None).await?;
        let signers = signer.iter().map(|(key, _)| key).chain([&token.iss]);
        if let Some(key) = { signers }.find(|key| key.as_str() != callout.issuer) {
            return Err(Refusal::Callout(invalid!("{key} has signed, and is not the `issuer`")));
        } else if token.nats.issuer_account.is_some() {
            return Err(Refusal::Callout(invalid!("`issuer_account` is for operator mode")));
        } else if self.callouts.broker.account(&token.aud).is_none() {
            let reason = invalid!("the user JWT's `aud`, {:?}, names no account", token.aud);
            return Err(Refusal::Callout(reason));
        }
        let user = Arc::new(Presented { token, proof: Proof::Callout });
        let terms = terms_by_config(&user, applicant).map_err(|fault| user.refusal(fault))?;
        let basis = Basis::Config(applicant.authenticator.digest());
        Ok(Login::granted(user, terms, basis, applicant, None))
    }

    /// Operator mode.
    async fn admit_by_chain(
        &self,
        applicant: &Applicant<'_>,
        mode: &OperatorMode,
    ) -> Result<Login, Refusal> {
        let mut user = self.read_token(applicant, mode).await?;
        let (mut terms, mut membership, mut revision) = self.enter(&user, applicant).await?;
        if user.needs_callout(&revision.jwt) {
            let gate = revision.jwt.clone();
            // A connection that waits must not hold up an update of the account.
            drop(revision);
            user = self.ask_account(&gate, &user.token, applicant).await?;
            (terms, membership, revision) = self.enter(&user, applicant).await?;
        }
        let basis = Basis::Account(membership, revision);
        Ok(Login::granted(Arc::new(user), terms, basis, applicant, None))
    }

    /// Decodes the user JWT and checks the nonce's signature, in one trip to another thread.
    async fn read_token(
        &self,
        applicant: &Applicant<'_>,
        mode: &OperatorMode,
    ) -> Result<Presented, Refusal> {
        let evidence = applicant.credentials.evidence();
        let (text, sentinel) = (evidence.jwt.clone(), mode.default_sentinel.clone());
        let (nonce, signature) = (evidence.nonce.clone(), evidence.signature.clone());
        if text.expose().is_empty() && sentinel.is_none() {
            return Err(Refusal::NoToken);
        }
        let read = self.offload.handshake(async move {
            let (token, is_own) = match (Token::<User>::decode(text.expose()), sentinel) {
                (Err(_), Some(sentinel)) => (Token::decode(sentinel.expose())?, false),
                (decoded, _) => (decoded?, true),
            };
            // Without a nonce of ours, any signature of the empty text could be replayed.
            let is_proven = is_own
                && !nonce.is_empty()
                && jwt::is_signed_by(token.sub.as_str(), &nonce, signature.expose());
            Ok(Presented {
                token,
                proof: if is_proven { Proof::Signature } else { Proof::Possession },
            })
        });
        read.await.map_err(|_| Refusal::Internal)?.map_err(Refusal::Token)
    }

    /// Finds the user's account, and judges the user by it.
    async fn enter(
        &self,
        user: &Presented,
        applicant: &Applicant<'_>,
    ) -> Result<(Terms, Arc<Membership>, Arc<Revision>), Refusal> {
        let (resolver, authenticator) =
            (self.resolver.get().ok_or(Refusal::Internal)?, applicant.authenticator);
        let entering = async {
            // What needs no account comes first, so that it causes no lookup.
            user.token.check_dates(jwt::now()).map_err(Fault::UserDates)?;
            check_pinned(user, applicant)?;
            let joining =
                resolver.join(user.account(), applicant.outbox, authenticator.entrance().is_leaf());
            let joined = timeout(authenticator.time_allowed(), joining).await;
            let membership = joined.map_err(|_| Fault::SlowLookup)?.map_err(Fault::Unresolved)?;
            let (terms, revision) = judge(user, &membership, applicant)?;
            Ok((terms, Arc::new(membership), revision))
        };
        entering.await.map_err(|fault| user.refusal(fault))
    }

    /// Auth callout in operator mode: `gate` is the account of `sentinel`.
    async fn ask_account(
        &self,
        gate: &AccountJwt,
        sentinel: &Token<User>,
        applicant: &Applicant<'_>,
    ) -> Result<Presented, Refusal> {
        let (key, settings) = (gate.key(), &gate.token.nats.authorization);
        let service = Service {
            account: key.as_str(),
            issuer: key.as_str(),
            xkey: settings.xkey.as_ref().map(|xkey| xkey.as_str()),
            timeout: applicant.authenticator.time_allowed(),
        };
        let Answer { signer, user: token } = self.ask(service, applicant, Some(sentinel)).await?;
        if let Some((signer, named)) = signer
            && (!gate.has_key(signer) || named.is_some_and(|named| named != key))
        {
            let reason = invalid!("{signer} has signed the answer, and not for the account {key}");
            return Err(Refusal::Callout(reason));
        }
        let user = Presented { token, proof: Proof::Callout };
        let target = user.account();
        let is_listed = |allowed: &String| allowed == "*" || allowed == target.as_str();
        if target != key && !settings.allowed_accounts.iter().any(is_listed) {
            let reason = invalid!("{target} is not in the `allowed_accounts` of {key}");
            return Err(Refusal::Callout(reason));
        }
        Ok(user)
    }

    async fn ask(
        &self,
        service: Service<'_>,
        applicant: &Applicant<'_>,
        sentinel: Option<&Token<User>>,
    ) -> Result<Answer, Refusal> {
        let description = describe(applicant, sentinel, &self.callouts.broker);
        self.callouts.ask(service, description).await.map_err(Refusal::Callout)
    }
}

/// Whether a user that the configuration has admitted need not be put to the service.
fn is_exempt(identity: &Identity, callout: &AuthCallout) -> bool {
    let AuthCallout { users, allowed_accounts, .. } = callout;
    let is_in = |names: &[String], name: &str| names.iter().any(|it| it == name);
    identity.user.as_deref().is_some_and(|user| is_in(users, user))
        || !(allowed_accounts.is_empty()
            || &*identity.account == GLOBAL_ACCOUNT
            || is_in(allowed_accounts, &identity.account))
}

fn circumstances(applicant: &Applicant<'_>) -> Circumstances {
    let connection_type = applicant.authenticator.entrance().connection_type();
    Circumstances { connection_type, address: applicant.address.ip(), now: jwt::now() }
}

/// The terms of a user that the callout service of the configuration has issued.
fn terms_by_config(user: &Presented, applicant: &Applicant<'_>) -> Result<Terms, Fault> {
    let mut terms = user.own_terms(circumstances(applicant))?;
    if applicant
        .options
        .authorization
        .callout
        .as_ref()
        .is_some_and(|it| it.account == user.token.aud)
    {
        terms.permissions = Some(auth::guard_callout(terms.permissions, false));
    }
    Ok(terms)
}

/// The terms of a user by the present JWT of its account, and that JWT.
fn judge(
    user: &Presented,
    membership: &Membership,
    applicant: &Applicant<'_>,
) -> Result<(Terms, Arc<Revision>), Fault> {
    check_pinned(user, applicant)?;
    let revision = membership.current().ok_or(Fault::Deleted)?;
    Ok((user.terms_in(&revision.jwt, circumstances(applicant))?, revision))
}

fn check_pinned(user: &Presented, Applicant { options, .. }: &Applicant<'_>) -> Result<(), Fault> {
    let (account, mode) = (user.account(), options.authorization.operator.as_ref());
    let is_allowed = options.system_account.as_deref() == Some(account.as_str())
        || mode.is_some_and(|it| {
            it.pinned_accounts.is_empty() || it.pinned_accounts.contains(account.as_str())
        });
    if is_allowed { Ok(()) } else { Err(Fault::NotPinned) }
}
