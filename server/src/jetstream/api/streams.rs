//! Making streams, and handing calls to those that exist.

use std::sync::Arc;

use super::settings::ApiSettings;
use crate::jetstream::account::StreamAccount;
use crate::jetstream::error::ApiError;
use crate::jetstream::handle::{Call, Job};
use crate::jetstream::port::Link;
use crate::jetstream::replica::Replica;
use crate::jetstream::request::Request;
use crate::jetstream::stream_config::StreamConfig;
use crate::jetstream::time::Timestamp;
use crate::jetstream::{claims, config_rules, origin_rules, runtime};

/// A request that no stream will answer, and why. `None` if a stream has taken it.
pub(super) type Refusal = Option<(Request, ApiError)>;

pub(super) fn read_config(
    name: &str,
    request: &Request,
    settings: &ApiSettings,
) -> Result<StreamConfig, ApiError> {
    let config: StreamConfig = request.parse()?;
    if config.name != name {
        return Err(ApiError::NAME_MISMATCH);
    }
    let config = config_rules::complete(config, settings.max_duplicate_window)?;
    if config.num_replicas > 1 && !settings.is_clustered {
        return Err(ApiError::REPLICAS_NEED_CLUSTER);
    }
    Ok(config)
}

pub(super) fn create(
    account: &Arc<StreamAccount>,
    link: Arc<Link>,
    name: &str,
    request: Request,
    settings: &ApiSettings,
) -> Refusal {
    let mut config = match read_config(name, &request, settings) {
        Ok(config) => config,
        Err(error) => return Some((request, error)),
    };
    // Held to the end, so that a stream whose creation fails at once finds itself in the catalog.
    let mut catalog = account.catalog.lock();
    origin_rules::inherit_direct(&mut config, |name| catalog.config(name));
    if let Some(stream) = catalog.get(name) {
        let refused = stream.send(Job::Call(Call::Create(config.into()), request));
        return Some((refused?.into_request()?, ApiError::UNAVAILABLE));
    } else if let Err(error) = claims::check_unsealed(&config).and_then(|()| catalog.admit(&config))
    {
        return Some((request, error));
    }
    let scope = account.scope.load();
    let replica = Replica::create(&account.node.store, &scope.account, config, Timestamp::now());
    let config = replica.machine.config.clone();
    catalog.insert(config, runtime::spawn(account, Some(link), replica, Some(request)));
    None
}

pub(super) fn update(
    account: &StreamAccount,
    name: &str,
    request: Request,
    settings: &ApiSettings,
) -> Refusal {
    match read_config(name, &request, settings) {
        Ok(mut config) => {
            let catalog = account.catalog.lock();
            origin_rules::inherit_direct(&mut config, |name| catalog.config(name));
            drop(catalog);
            forward(account, name, Job::Call(Call::Update(config.into()), request))
        }
        Err(error) => Some((request, error)),
    }
}

pub(super) fn delete(account: &StreamAccount, name: &str, request: Request) -> Refusal {
    if !request.is_empty() {
        return Some((request, ApiError::NOT_EMPTY));
    }
    forward(account, name, Job::Delete(Some(request)))
}

pub(super) fn forward(account: &StreamAccount, name: &str, job: Job) -> Refusal {
    let stream = account.catalog.lock().get(name).cloned();
    let Some(stream) = stream else {
        return Some((job.into_request()?, ApiError::STREAM_NOT_FOUND));
    };
    let request = stream.send(job)?.into_request()?;
    // The stream has ended meanwhile: it was deleted, unless it is still listed.
    let is_listed = account.catalog.lock().get(name).is_some();
    Some((request, if is_listed { ApiError::UNAVAILABLE } else { ApiError::STREAM_NOT_FOUND }))
}
