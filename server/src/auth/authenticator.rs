//! Decides who a connection is from its credentials, for one configuration and one listener.
//!
//! A refusal carries no reason, so that all failures look alike to the peer.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use midge_proto::{Connect, Secret};

use super::claimed::guard_callout;
use super::credentials::{Credentials, Evidence};
use super::distinguished_name::DistinguishedName;
use super::entrance::Entrance;
use super::permissions::Permissions;
use super::secret::{Password, Receipt, is_signed, refuse};
use crate::config::{self, AuthCallout, GLOBAL_ACCOUNT, Options, Proof};
use crate::transport::{CertificateNames, Offload};

/// Who a connection is. All of it comes from the configuration or a trusted JWT.
#[derive(Clone)]
pub(crate) struct Identity {
    pub account: Arc<str>,
    /// The user name or public NKey; `None` for a token or an open node.
    pub user: Option<Arc<str>>,
    /// `None` allows everything.
    pub permissions: Option<Arc<Permissions>>,
    receipt: Receipt,
}

impl Identity {
    pub fn new(account: &str, user: &str, permissions: Option<Arc<Permissions>>) -> Self {
        Self {
            account: account.into(),
            user: Some(user.into()),
            permissions,
            receipt: Receipt::default(),
        }
    }

    pub fn unrestricted(user: Option<&str>) -> Self {
        Self {
            account: GLOBAL_ACCOUNT.into(),
            user: user.map(Arc::from),
            permissions: None,
            receipt: Receipt::default(),
        }
    }
}

/// Authenticates the clients of one listener.
pub(crate) struct Authenticator {
    method: Method,
    /// Who a client without credentials becomes.
    anonymous: Option<Identity>,
    is_required: bool,
    /// Whether JWTs or a callout service have the last word, which `login` then gets.
    is_delegated: bool,
    digest: u64,
    entrance: Entrance,
    timeout: Duration,
}

enum Method {
    Open(Identity),
    Token(Login),
    Users(Users),
}

struct Login {
    identity: Identity,
    /// The empty text if the user has no password.
    password: Password,
    has_password: bool,
}

#[derive(Default)]
struct Users {
    by_name: HashMap<String, Login>,
    by_nkey: HashMap<String, Identity>,
    /// With `verify_and_map`: the user names that can be read as a certificate's subject.
    by_subject: Option<Vec<(DistinguishedName, String)>>,
    /// The highest bcrypt cost among the users, which every refused password then costs.
    refusal_cost: Option<u32>,
}

impl Authenticator {
    pub fn new(options: &Options, listener: Entrance) -> Self {
        let node = &options.authorization;
        let websocket = options.websocket.as_ref().filter(|_| listener.is_websocket());
        let leaf = options.leafnodes.listener.as_ref().filter(|_| listener.is_leaf());
        let tls =
            leaf.map(|leaf| &leaf.tls).or(websocket.map(|it| &it.tls)).unwrap_or(&options.tls);
        let maps_certificates = tls.as_ref().is_some_and(|tls| tls.verify_and_map);
        if let Some(leaf) = leaf.filter(|leaf| !leaf.users.is_empty()) {
            // No service is asked about these users, but they must not see its requests.
            let callout = node.callout.as_ref();
            let method =
                Method::Users(Users::new(&leaf.users, listener, maps_certificates, callout));
            return Self {
                method,
                anonymous: None,
                is_required: true,
                is_delegated: false,
                digest: 0,
                entrance: listener,
                timeout: leaf.auth_timeout,
            };
        }
        let own =
            websocket.filter(|websocket| websocket.token.is_some() || websocket.user.is_some());
        let (token, user) = own.map_or((&node.token, &node.user), |own| (&own.token, &own.user));
        let no_auth_user = websocket
            .and_then(|websocket| websocket.no_auth_user.as_ref())
            .or(node.no_auth_user.as_ref());

        let method = match (token, user) {
            (Some(token), _) => Method::Token(Login::new(Identity::unrestricted(None), token)),
            (None, Some(config::Credentials { user, password })) => Method::Users(Users::new(
                &[config::User::new(user, password.clone())],
                listener,
                false,
                node.callout.as_ref(),
            )),
            (None, None) if node.users.is_empty() && !node.is_delegated() => {
                let account = leaf.map_or(GLOBAL_ACCOUNT, |leaf| &leaf.account).into();
                Method::Open(Identity { account, ..Identity::unrestricted(None) })
            }
            (None, None) => {
                // Where certificates identify users, a name alone is no proof on another listener.
                let needs_password = !maps_certificates && options.maps_certificates();
                let can_prove = |user: &&config::User| {
                    !needs_password || Some(&user.name) == no_auth_user || !user.is_name_only()
                };
                Method::Users(Users::new(
                    node.users.iter().filter(can_prove),
                    listener,
                    maps_certificates,
                    node.callout.as_ref(),
                ))
            }
        };
        let default_user = match &method {
            Method::Open(anybody) => Some(anybody.clone()),
            Method::Users(users) if own.is_none() && !maps_certificates => {
                no_auth_user.and_then(|name| users.named(name)).cloned()
            }
            Method::Users(_) | Method::Token(_) => None,
        };
        let allows_anonymous =
            node.allow_anonymous && own.is_none() && no_auth_user.is_none() && !maps_certificates;
        Self {
            method,
            is_required: default_user.is_none() || node.is_delegated(),
            is_delegated: node.is_delegated(),
            digest: node.callout.as_ref().map_or(0, |_| digest(options)),
            entrance: listener,
            anonymous: default_user
                .or_else(|| allows_anonymous.then(|| Identity::unrestricted(None))),
            timeout: leaf
                .map(|leaf| leaf.auth_timeout)
                .or(websocket.and_then(|websocket| websocket.auth_timeout))
                .unwrap_or(node.timeout),
        }
    }

    /// INFO's `auth_required`.
    pub fn is_required(&self) -> bool {
        self.is_required
    }

    /// Whether INFO must carry a nonce for NKeys to sign.
    pub fn needs_nonce(&self) -> bool {
        self.is_delegated
            || matches!(&self.method, Method::Users(users) if !users.by_nkey.is_empty())
    }

    /// How long a client has for its CONNECT; `None` if it need not send one.
    pub fn timeout(&self) -> Option<Duration> {
        (self.anonymous.is_none() || self.is_delegated).then_some(self.timeout)
    }

    /// How long a login may wait for a lookup or a callout service.
    pub fn time_allowed(&self) -> Duration {
        self.timeout
    }

    /// Whether JWTs or a callout service have the last word on this listener.
    pub fn is_delegated(&self) -> bool {
        self.is_delegated
    }

    pub fn entrance(&self) -> Entrance {
        self.entrance
    }

    /// With a callout, it changes when a reload does what may change the service's decisions.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Judges a login. It suspends only for bcrypt or a signature.
    pub async fn authenticate(
        &self,
        presented: &Credentials,
        offload: &Offload,
    ) -> Option<Identity> {
        self.judge(presented.evidence(), None, offload).await
    }

    /// Judges a live connection after a reload, without running bcrypt again for an unchanged hash.
    pub async fn reauthenticate(
        &self,
        presented: &Credentials,
        previous: &Identity,
        offload: &Offload,
    ) -> Option<Identity> {
        self.judge(presented.evidence(), Some(previous), offload).await
    }

    async fn judge(
        &self,
        evidence: &Evidence,
        previous: Option<&Identity>,
        offload: &Offload,
    ) -> Option<Identity> {
        match &self.method {
            Method::Open(anybody) => Some(anybody.clone()),
            _ if self.anonymous.is_some() && evidence.claims_nothing() => self.anonymous.clone(),
            // Boxed, so that every connection's task need not have room for their state.
            Method::Token(login) => {
                Box::pin(login.check(&evidence.token, previous, None, offload)).await
            }
            Method::Users(users) => Box::pin(users.judge(evidence, previous, offload)).await,
        }
    }
}

impl Login {
    fn new(identity: Identity, password: &Secret) -> Self {
        Self {
            identity,
            password: Password::new(password),
            has_password: !password.expose().is_empty(),
        }
    }

    async fn check(
        &self,
        presented: &Secret,
        previous: Option<&Identity>,
        refusal_cost: Option<u32>,
        offload: &Offload,
    ) -> Option<Identity> {
        let earlier = previous.map(|identity| identity.receipt.clone()).unwrap_or_default();
        let receipt =
            self.password.check(presented.expose(), &earlier, refusal_cost, offload).await?;
        Some(Identity { receipt, ..self.identity.clone() })
    }
}

impl Users {
    /// Users who may not use `listener` are left out, and so count as unknown there.
    fn new<'a>(
        configured: impl IntoIterator<Item = &'a config::User>,
        listener: Entrance,
        maps_certificates: bool,
        callout: Option<&AuthCallout>,
    ) -> Self {
        let may_connect = |user: &&config::User| match listener {
            Entrance::Standard => user.connection_types.standard,
            Entrance::WebSocket => user.connection_types.websocket,
            Entrance::Leaf => user.connection_types.leafnode,
            Entrance::LeafWebSocket => user.connection_types.leafnode_websocket,
        };
        let mut users = Self { by_subject: maps_certificates.then(Vec::new), ..Self::default() };
        // Thousands of users may have the same permissions, which are then compiled once.
        let mut compiled = HashMap::new();
        let mut compile = |permissions: &'a config::Permissions| {
            compiled
                .entry(permissions)
                .or_insert_with(|| Arc::new(Permissions::new(permissions)))
                .clone()
        };
        for user in configured.into_iter().filter(may_connect) {
            let name = user.name.clone();
            let permissions = match callout.filter(|callout| callout.account == user.account) {
                Some(callout) => {
                    let guarded =
                        guard_callout(user.permissions.clone(), callout.users.contains(&name));
                    Some(Arc::new(Permissions::new(&guarded)))
                }
                None => user.permissions.as_ref().map(&mut compile),
            };
            let identity = Identity::new(&user.account, &name, permissions);
            match &user.proof {
                Proof::NKey => drop(users.by_nkey.insert(name, identity)),
                Proof::Password(password) => {
                    if let Some(subjects) = &mut users.by_subject {
                        subjects.extend(
                            DistinguishedName::parse(&name).map(|parsed| (parsed, name.clone())),
                        );
                    }
                    users.by_name.insert(name, Login::new(identity, password));
                }
            }
        }
        users.refusal_cost = users.by_name.values().filter_map(|it| it.password.cost()).max();
        users
    }

    fn named(&self, name: &str) -> Option<&Identity> {
        self.by_name.get(name).map(|login| &login.identity).or_else(|| self.by_nkey.get(name))
    }

    async fn judge(
        &self,
        evidence: &Evidence,
        previous: Option<&Identity>,
        offload: &Offload,
    ) -> Option<Identity> {
        if !evidence.nkey.is_empty() && !self.by_nkey.is_empty() {
            // Without a nonce of ours, any signature of the empty text could be replayed.
            let is_fresh = !evidence.nonce.is_empty();
            let is_proven = is_fresh
                && is_signed(&evidence.nkey, &evidence.nonce, evidence.signature.expose(), offload)
                    .await;
            // The key is looked up last, so that a refusal takes as long for an unknown one.
            return self.by_nkey.get(&evidence.nkey).filter(|_| is_proven).cloned();
        }
        // A client that is judged again after a reload is guessing no names.
        let refusal_cost = self.refusal_cost.filter(|_| previous.is_none());
        let login = if self.by_subject.is_none() {
            self.by_name.get(&evidence.user)
        } else {
            Some(self.holder_of(evidence.certificate.as_ref()?)?)
        };
        match login {
            None => refuse(refusal_cost, offload).await,
            // The certificate is the proof, so a password that nobody asked for does no harm.
            Some(login) if self.by_subject.is_some() && !login.has_password => {
                Some(login.identity.clone())
            }
            Some(login) => login.check(&evidence.password, previous, refusal_cost, offload).await,
        }
    }

    fn holder_of(&self, certificate: &CertificateNames) -> Option<&Login> {
        certificate.alternatives.iter().find_map(|name| self.by_name.get(name)).or_else(|| {
            let subjects = self.by_subject.iter().flatten();
            let fits = subjects
                .filter_map(|(parsed, name)| Some((parsed.fit(&certificate.subject)?, name)));
            self.by_name.get(fits.min_by_key(|&(fit, _)| fit)?.1)
        })
    }
}

/// Covers the node's tags and its listed logins.
fn digest(options: &Options) -> u64 {
    let (node, mut hasher) = (&options.authorization, DefaultHasher::new());
    let single = node.user.as_ref().map(|it| (&it.user, it.password.expose()));
    (&options.tags, single, node.token.as_ref().map(Secret::expose)).hash(&mut hasher);
    for config::User { name, proof, account, permissions, .. } in &node.users {
        let password = if let Proof::Password(password) = proof { password.expose() } else { "" };
        (name, password, account, permissions).hash(&mut hasher);
    }
    hasher.finish()
}

/// Whether a dialling peer's CONNECT has the cluster's credentials, if there are any.
pub(crate) async fn is_route_authorized(
    expected: Option<&config::Credentials>,
    connect: &Connect,
    offload: &Offload,
) -> bool {
    let Some(config::Credentials { user, password }) = expected else { return true };
    let presented = connect.pass.as_ref().map_or("", Secret::expose);
    // The password is checked first, so that a refusal takes as long for a wrong user name.
    Password::new(password).check(presented, &Receipt::default(), None, offload).await.is_some()
        && connect.user.as_ref() == Some(user)
}
