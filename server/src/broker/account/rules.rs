//! An account's mappings and imports, indexed for the look-ups that messages need.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use midge_proto::{Filter, Word};
use midge_sublist::Sublist;

use crate::broker::endpoint::AccountName;
use crate::config::{self, Mapping, MessageTrace, ResponseType, Responses, Transform};

/// What a nats-server with JetStream subscribes to in the system account.
pub(crate) const JETSTREAM_API: &str = "$JS.API.>";

/// How long the nodes have to answer a request through one of the built-in imports.
const SYSTEM_RESPONSE_TIME: Duration = Duration::from_secs(30);

/// Everything that the broker needs to know of an account.
#[derive(Clone, Copy)]
pub(crate) struct AccountSpec<'a> {
    pub config: &'a config::Account,
    /// The account whose built-in services this one may call.
    pub system_account: Option<&'a str>,
}

#[derive(Default)]
pub(crate) struct Rules {
    /// With each mapping's place in the config, which settles overlaps.
    pub mappings: Sublist<(usize, Mapping)>,
    pub services: Sublist<Arc<Service>>,
    /// Whether `services` has any beside the built-in ones, whose subjects start with `$`.
    pub has_own_services: bool,
    pub streams: Vec<Arc<StreamImport>>,
    /// The positions in `streams`, by the subjects that each import brings.
    streams_by_target: Sublist<usize>,
    pub trace: Option<MessageTrace>,
}

pub(crate) struct Service {
    pub exporter: AccountName,
    pub import: config::ServiceImport,
    /// Whether this is the way to the JetStream API of nats-server peers, which is taken only
    /// while a peer serves it.
    pub is_peer_jetstream: bool,
}

pub(crate) struct StreamImport {
    pub exporter: AccountName,
    pub transform: Transform,
    pub allow_trace: AtomicBool,
    /// Set at once when a reload drops the import. Its shadow subscriptions go in steps.
    pub is_removed: AtomicBool,
}

impl Rules {
    /// Stream imports that `previous` has too keep their identity, and so their shadows.
    pub(crate) fn new(spec: AccountSpec<'_>, previous: &[Arc<StreamImport>]) -> Self {
        let AccountSpec { config, system_account } = spec;
        let mut rules = Self { trace: config.msg_trace.clone(), ..Self::default() };
        for (order, mapping) in config.mappings.iter().enumerate() {
            rules.mappings.insert(mapping.source.borrowed(), None, (order, mapping.clone()));
        }

        rules.has_own_services = !config.service_imports.is_empty();
        let own = config.service_imports.iter().map(|import| Service::new(import.clone()));
        for service in
            own.chain(system_account.into_iter().flat_map(|it| built_in(&config.name, it)))
        {
            let source = service.import.transform.source().clone();
            rules.services.insert(source.borrowed(), None, Arc::new(service));
        }

        let mut earlier = Sublist::new();
        for import in previous {
            earlier.insert(import.transform.target().borrowed(), None, import);
        }
        for (position, import) in config.stream_imports.iter().enumerate() {
            let (exporter, target) = (account_name(&import.from), import.transform.target());
            let is_same = |it: &&&Arc<StreamImport>| {
                it.exporter == exporter && it.transform == import.transform
            };
            let kept = earlier.matching(target.as_subject()).find(is_same).map(|&it| it.clone());
            let stream = kept.unwrap_or_else(|| {
                let (transform, (allow_trace, is_removed)) =
                    (import.transform.clone(), Default::default());
                Arc::new(StreamImport { exporter, transform, allow_trace, is_removed })
            });
            stream.allow_trace.store(import.allow_trace, Relaxed);
            rules.streams.push(stream);
            rules.streams_by_target.insert(target.borrowed(), None, position);
        }
        rules
    }

    /// The subjects that the mappings and service imports take, which leaf links are told of.
    pub(crate) fn sources(&self) -> impl Iterator<Item = Filter<&[u8]>> {
        let mappings = self.mappings.sets().map(|set| set.filter);
        mappings.chain(self.services.sets().map(|set| set.filter))
    }

    /// The stream imports that may bring a message for `filter`. A wildcard may overlap any.
    pub(crate) fn streams_for(&self, filter: Filter<&[u8]>) -> Vec<&Arc<StreamImport>> {
        if filter.is_literal() {
            let positions = self.streams_by_target.matching(filter.as_subject());
            positions.map(|&position| &self.streams[position]).collect()
        } else {
            self.streams.iter().collect()
        }
    }
}

impl StreamImport {
    /// Those of `imports` that are not among `others`.
    pub(crate) fn without(imports: &[Arc<Self>], others: &[Arc<Self>]) -> Vec<Arc<Self>> {
        let others: HashSet<_> = others.iter().map(Arc::as_ptr).collect();
        imports.iter().filter(|it| !others.contains(&Arc::as_ptr(it))).cloned().collect()
    }
}

impl Service {
    fn new(import: config::ServiceImport) -> Self {
        Self { exporter: account_name(&import.to), import, is_peer_jetstream: false }
    }
}

fn account_name(name: &str) -> AccountName {
    Word::parse(name).expect("account names are validated").to_storage()
}

/// The system services that `account` may call. The subjects confine it to its own data.
fn built_in(account: &str, system: &str) -> Vec<Service> {
    let service = |local: &str, exported: &str, kind| {
        Some(Service::new(config::ServiceImport {
            to: system.into(),
            transform: Transform::new(local, exported).ok()?,
            responses: Responses { kind, threshold: SYSTEM_RESPONSE_TIME },
            share: true,
            allow_trace: false,
        }))
    };
    let user_info = format!("$SYS.REQ.USER.{account}.INFO");
    let mut services = vec![service("$SYS.REQ.USER.INFO", &user_info, ResponseType::Singleton)];
    if account != system {
        for (local, kind) in [("ACCOUNT", "CONNZ"), ("SERVER", "CONNZ"), ("ACCOUNT", "STATZ")] {
            let local = format!("$SYS.REQ.{local}.PING.{kind}");
            let exported = format!("$SYS.REQ.ACCOUNT.{account}.{kind}");
            services.push(service(&local, &exported, ResponseType::Streamed));
        }
        let jetstream = service(JETSTREAM_API, JETSTREAM_API, ResponseType::Singleton);
        services.push(jetstream.map(|it| Service { is_peer_jetstream: true, ..it }));
    }
    services.into_iter().flatten().collect()
}
