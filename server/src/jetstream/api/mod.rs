//! An account's JetStream API: it reads each request, and answers it or passes it to its stream.
//!
//! It never waits for a disk or a stream, so one slow stream holds up no call about another.
//! Pulls, acks and direct gets do not come here: each stream subscribes to its own.

mod caller;
mod clustered;
pub(super) mod lists;
mod route;
mod settings;
mod streams;

use std::sync::Arc;
use std::task::Waker;

use arc_swap::ArcSwapOption;
use midge_proto::{Headers, Message, Subject};
use serde_json::json;

use super::account::{Accounts, StreamAccount};
use super::consumer::ConsumerCall;
use super::error::ApiError;
use super::handle::{Call, Job};
use super::names;
use super::network::Network;
use super::output::Output;
use super::port::{Link, Port};
use super::request::Request;
use super::responder::Responder;
use super::scheduler::{Actor, Next};
use crate::broker::Mail;
use clustered::ClusteredApi;
use route::Route;
pub(crate) use settings::ApiSettings;

/// Dropping it ends the API.
pub(crate) struct ApiHandle {
    pub link: Arc<Link>,
    settings: Arc<ArcSwapOption<ApiSettings>>,
    waker: Waker,
}

impl ApiHandle {
    /// Subscribes at once. The system account gets `all`, for the calls that span accounts.
    pub fn start(
        account: &Arc<StreamAccount>,
        link: Arc<Link>,
        settings: ApiSettings,
        all: Option<Arc<Accounts>>,
    ) -> Self {
        let port = Port::new(link.clone());
        port.requests.replace(&[], &route::subjects(all.is_some()));
        let settings = Arc::new(ArcSwapOption::from_pointee(settings));
        let api = Api {
            account: account.clone(),
            all,
            port,
            settings: settings.clone(),
            open: Arc::new(()),
        };
        let waker = account.node.scheduler.spawn(|waker| (api, waker.clone()));
        Self { link, settings, waker }
    }

    pub fn configure(&self, settings: ApiSettings) {
        self.settings.store(Some(Arc::new(settings)));
    }
}

impl Drop for ApiHandle {
    fn drop(&mut self) {
        self.settings.store(None);
        self.waker.wake_by_ref();
    }
}

struct Api {
    account: Arc<StreamAccount>,
    all: Option<Arc<Accounts>>,
    port: Port,
    settings: Arc<ArcSwapOption<ApiSettings>>,
    /// Each open call holds a reference.
    open: Arc<()>,
}

impl Actor for Api {
    fn turn(&mut self, waker: &Waker) -> Next {
        let Some(settings) = self.settings.load_full() else { return Next::Done };
        let Some(inbound) = self.port.requests.take(waker) else { return Next::WhenWoken };
        let is_audited =
            Subject::parse("$JS.EVENT.ADVISORY.API").is_ok_and(|it| self.port.has_interest(it));
        let mut output = Output::default();
        for mail in inbound.iter() {
            let Mail::Message { message, client, .. } = mail else { continue };
            let clients = &self.account.node.clients;
            let request = Request {
                subject: String::from_utf8_lossy(message.subject.as_bytes()).into(),
                reply: message
                    .reply
                    .map(|reply| Subject::new(reply.as_bytes().into()))
                    .and_then(Result::ok),
                body: message.payload.into(),
                kind: "system",
                strict: settings.strict,
                client: is_audited.then(|| caller::describe(&message, client, clients)).flatten(),
                _slot: self.open.clone(),
            };
            self.dispatch(&message, request, &settings, &mut output);
            if output.is_full() {
                self.port.send(&mut output);
            }
        }
        self.port.send(&mut output);
        Next::Again
    }
}

impl Api {
    fn dispatch(
        &mut self,
        message: &Message<'_>,
        mut request: Request,
        settings: &ApiSettings,
        output: &mut Output,
    ) {
        let (account, subject) = (&self.account, request.subject.clone());
        let scope = account.scope.load();
        let own_link = self.port.link.clone();
        let mut responder = Responder { scope: &scope, output, network: &mut self.port };
        let (kind, route) = route::parse(&subject, &request);
        request.kind = kind;
        let cluster = account.node.cluster.get();
        let clustered =
            cluster.map(|node| ClusteredApi { node, account, link: &own_link, settings });
        if let Some(api) =
            clustered.as_ref().filter(|_| self.all.is_some() && route::is_system_call(&subject))
        {
            return api
                .dispatch(route, request)
                .into_iter()
                .for_each(|(request, error)| responder.refuse(request, error));
        } else if let (Ok(Route::PurgeAccount(name)), Some(all)) = (&route, &self.all) {
            return responder.respond(request, purge_account(all, name));
        }
        let Some(link) = account.link.load_full() else {
            // An account without JetStream may import another's API under the same subjects.
            if cluster.is_none_or(|node| node.is_spokesman())
                && !settings.imported.iter().any(|filter| filter.matches(message.subject))
            {
                responder
                    .respond_unaudited(&request, Err::<(), _>(ApiError::NOT_ENABLED_FOR_ACCOUNT));
            }
            return;
        };
        let route =
            if names::needs_later_level(Headers::lenient(message.headers.unwrap_or_default())) {
                Err(ApiError::API_LEVEL)
            } else if Arc::strong_count(&self.open) > settings.max_open_calls + 1 {
                Err(ApiError::UNAVAILABLE)
            } else {
                route
            };
        let refused = match route {
            route if let Some(api) = &clustered => api.dispatch(route, request),
            Ok(Route::AccountInfo) => {
                return responder.respond(request, Ok(lists::account_info(account)));
            }
            Ok(Route::Names) => {
                let names = lists::names(account, &request);
                return responder.respond(request, names);
            }
            Ok(Route::List) => {
                let list = lists::list(account, &request);
                return responder.respond(request, list);
            }
            Ok(Route::Create(name)) => streams::create(account, link, name, request, settings),
            Ok(Route::Update(name)) => streams::update(account, name, request, settings),
            Ok(Route::Delete(name)) => streams::delete(account, name, request),
            Ok(Route::Stream(name, call)) => {
                streams::forward(account, name, Job::Call(call, request))
            }
            Ok(Route::Consumer(call)) => forward_to_consumers(account, call, request),
            Ok(Route::PurgeAccount(_)) => Some((request, ApiError::BAD_REQUEST)),
            Ok(Route::Cluster(..)) => Some((request, ApiError::NO_CLUSTER)),
            Err(error) => Some((request, error)),
        };
        if let Some((request, error)) = refused {
            responder.refuse(request, error);
        }
    }
}

fn forward_to_consumers(
    account: &StreamAccount,
    call: Box<ConsumerCall>,
    request: Request,
) -> streams::Refusal {
    let stream = call.stream().to_owned();
    streams::forward(account, &stream, Job::Call(Call::Consumer(call), request))
}

fn purge_account(all: &Accounts, name: &str) -> Result<serde_json::Value, ApiError> {
    let account = all.lock().get(name).cloned();
    let account = account.ok_or(ApiError::fixed(503, 10035, "account not found"))?;
    for (_, stream) in account.catalog.lock().iter() {
        stream.send(Job::Delete(None));
    }
    Ok(json!({"initiated": true}))
}
