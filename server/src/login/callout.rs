//! One exchange with a callout service: a signed request, and the user JWT in its answer.
//!
//! Signatures and sealing run off the I/O threads. Which keys may sign an answer differs between
//! config mode and operator mode, so the caller checks that.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use midge_proto::HeadersBuf;
use nkeys::{KeyPair, XKey};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::auth::CALLOUT_SUBJECT;
use crate::broker::{Broker, LocalClient};
use crate::jwt::{self, AccountKey, Claims, Invalid, Token, User, UserKey, invalid, optional};
use crate::transport::Offload;

/// While no service is subscribed, a request is tried again after this time, which then doubles.
/// After a restart, clients come back before the service does, and some give up when refused.
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_millis(500);

/// A service, as a config file or an account JWT names it.
pub(super) struct Service<'a> {
    /// Where it listens.
    pub account: &'a str,
    /// The request's `sub`.
    pub issuer: &'a str,
    pub xkey: Option<&'a str>,
    pub timeout: Duration,
}

/// An answer that is for this request and grants a user.
pub(super) struct Answer {
    /// Who signed it, and the account that it names. `None` if sealing has proved the sender.
    pub signer: Option<(AccountKey, Option<AccountKey>)>,
    pub user: Token<User>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    jwt: String,
    error: String,
    #[serde(deserialize_with = "optional")]
    issuer_account: Option<AccountKey>,
}

impl Claims for Response {
    const TYPE: &str = "authorization_response";
    type Issuer = AccountKey;
    type Subject = UserKey;
}

/// The node's keys, which are new at each start.
pub(super) struct ServerKeys {
    signing: KeyPair,
    sealing: LazyLock<XKey>,
}

/// A request that is ready to be sent.
struct Request {
    headers: Option<HeadersBuf>,
    payload: Vec<u8>,
    /// The key that the answer must be about, which no other request has.
    user_key: String,
    service_key: Option<XKey>,
}

pub(super) struct Callouts {
    pub keys: Arc<ServerKeys>,
    pub broker: Arc<Broker>,
    pub offload: Offload,
}

impl Callouts {
    /// `description` is the request's `nats` member.
    pub async fn ask(&self, service: Service<'_>, description: Value) -> Result<Answer, Invalid> {
        let lifetime = service.timeout.as_secs_f64().ceil() as i64;
        let claims = json!({
            "aud": "nats-authorization-request",
            "sub": service.issuer,
            "exp": jwt::now() + lifetime,
            "nats": description,
        });
        let (keys, xkey) = (self.keys.clone(), service.xkey.map(String::from));
        let request = self.offload.handshake(async move { keys.request(claims, xkey.as_deref()) });
        let request = request.await.map_err(Invalid::new)??;

        let account = self.broker.account(service.account);
        let account = account.ok_or_else(|| invalid!("its account is gone"))?;
        let (client, mut is_taken) = (LocalClient::new(&self.broker, &account), false);
        let exchange = async {
            let (inbox, mut pause) = (client.new_inbox(), FIRST_RETRY);
            let headers = request.headers.as_ref().map(HeadersBuf::as_bytes);
            while !client.request(CALLOUT_SUBJECT, &inbox, headers, &request.payload) {
                sleep(pause).await;
                pause = LAST_RETRY.min(pause * 2);
            }
            is_taken = true;
            client.receive().await.into_iter().next().map(|reply| reply.payload).unwrap_or_default()
        };
        let reply = timeout(service.timeout, exchange).await.map_err(|_| match is_taken {
            true => invalid!("the service did not answer within {:?}", service.timeout),
            false => invalid!("no service listens in the account {}", service.account),
        })?;
        drop(client);

        let keys = self.keys.clone();
        let answer = self.offload.handshake(async move { keys.answer(&request, &reply) });
        answer.await.map_err(Invalid::new)?
    }
}

impl ServerKeys {
    pub fn new(signing: KeyPair) -> Self {
        Self { signing, sealing: LazyLock::new(XKey::new) }
    }

    fn request(&self, mut claims: Value, xkey: Option<&str>) -> Result<Request, Invalid> {
        let user_key = KeyPair::new_user().public_key();
        claims["nats"]["user_nkey"] = user_key.as_str().into();
        let Some(xkey) = xkey else {
            let payload = jwt::encode(claims, &self.signing).into();
            return Ok(Request { headers: None, payload, user_key, service_key: None });
        };
        let (own_key, mut headers) = (self.sealing.public_key(), HeadersBuf::default());
        headers.push("Nats-Server-Xkey", &own_key).map_err(Invalid::new)?;
        claims["nats"]["server_id"]["xkey"] = own_key.into();
        let service_key = XKey::from_public_key(xkey).map_err(Invalid::new)?;
        let token = jwt::encode(claims, &self.signing);
        let payload = self.sealing.seal(token.as_bytes(), &service_key).map_err(Invalid::new)?;
        Ok(Request { headers: Some(headers), payload, user_key, service_key: Some(service_key) })
    }

    fn answer(&self, request: &Request, reply: &[u8]) -> Result<Answer, Invalid> {
        if reply.is_empty() {
            return Err(invalid!("the service's answer is empty"));
        }
        let sealed_by = request.service_key.as_ref().filter(|_| !reply.starts_with(b"eyJ"));
        let opened = sealed_by.map(|key| self.sealing.open(reply, key)).transpose();
        let opened = opened.map_err(|_| invalid!("the answer is not sealed with the `xkey`"))?;
        let text = String::from_utf8_lossy(opened.as_deref().unwrap_or(reply));
        let response = Token::<Response>::decode(text.trim())
            .map_err(|error| invalid!("the answer is refused: {error}"))?;
        response.check_dates(jwt::now()).map_err(|fault| invalid!("the answer {fault}"))?;
        if response.sub.as_str() != request.user_key {
            return Err(invalid!("the answer's `sub` is not the request's `user_nkey`"));
        } else if response.aud != self.signing.public_key() {
            return Err(invalid!("the answer's `aud` is not this server's id"));
        } else if !response.nats.error.is_empty() {
            return Err(invalid!("the service refused the login: {}", response.nats.error));
        }
        let user = Token::<User>::decode(&response.nats.jwt)
            .map_err(|error| invalid!("the user JWT in the answer is refused: {error}"))?;
        if user.sub != response.sub {
            return Err(invalid!("the user JWT's `sub` is not the request's `user_nkey`"));
        }
        let signer = opened.is_none().then_some((response.iss, response.nats.issuer_account));
        Ok(Answer { signer, user })
    }
}
