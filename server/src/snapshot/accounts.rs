//! `/accountz` and `/accstatz`: what each account shares, and what its clients do.

use std::collections::BTreeMap;

use jiff::Timestamp;
use midge_proto::Filter;
use serde::Serialize;

use super::format::{is_default, text};
use super::tokens::AccountToken;
use super::{BadOption, Observer, Stamp, no_such_account};
use crate::config::{self, Account, ExportKind, Mapping, ResponseType};
use crate::jwt;
use crate::transport::Traffic;

#[derive(Serialize)]
struct Accountz<'a> {
    #[serde(flatten)]
    stamp: Stamp<'a>,
    #[serde(skip_serializing_if = "is_default")]
    system_account: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    accounts: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    account_detail: Option<AccountDetail>,
}

#[derive(Serialize)]
pub(crate) struct AccountDetail {
    account_name: String,
    update_time: Timestamp,
    is_system: bool,
    expired: bool,
    complete: bool,
    jetstream_enabled: bool,
    leafnode_connections: usize,
    client_connections: usize,
    subscriptions: usize,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    mappings: BTreeMap<String, Vec<Destination>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    exports: Vec<Export>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    imports: Vec<Import>,
    #[serde(flatten)]
    token: Option<AccountToken>,
}

#[derive(Serialize)]
struct Destination {
    subject: String,
    weight: u8,
    #[serde(skip_serializing_if = "is_default")]
    cluster: Option<String>,
}

#[derive(Serialize)]
struct Export {
    subject: String,
    r#type: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    response_type: Option<&'static str>,
    #[serde(skip_serializing_if = "is_default")]
    approved_accounts: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Import {
    subject: String,
    account: String,
    local_subject: String,
    r#type: &'static str,
    share: bool,
}

#[derive(Serialize)]
pub(crate) struct Accstatz<'a> {
    #[serde(flatten)]
    stamp: Stamp<'a>,
    pub account_statz: Vec<AccountStats>,
}

/// Traffic is seen from the server: `received` is what the account's clients published.
#[derive(Serialize)]
pub(crate) struct AccountStats {
    pub acc: String,
    name: String,
    pub conns: usize,
    leafnodes: usize,
    /// Clients and leaf nodes together.
    pub total_conns: usize,
    pub num_subscriptions: usize,
    pub slow_consumers: u64,
    pub sent: Traffic,
    pub received: Traffic,
}

impl Observer {
    /// Describes the account `name`, or lists all accounts if `name` is empty.
    pub(crate) fn accountz(&self, name: &str) -> Result<impl Serialize + use<'_>, BadOption> {
        let config = self.config.load();
        let (accounts, account_detail) = match name {
            "" => (self.account_names(), None),
            _ => (Vec::new(), Some(self.account_detail(name)?)),
        };
        let system_account = config.options.system_account.clone();
        Ok(Accountz { stamp: self.stamp(), system_account, accounts, account_detail })
    }

    pub(crate) fn account_detail(&self, name: &str) -> Result<AccountDetail, BadOption> {
        let config = self.config.load();
        let loaded = self.context.logins.resolver.get().and_then(|it| it.find_stored(name));
        let configured = || config.accounts.iter().find(|account| account.name == name);
        let account = loaded.as_ref().map(|it| &*it.config).or_else(configured);
        let account = account.ok_or_else(|| no_such_account(name))?;
        let stats = self.account_stats(name);
        Ok(AccountDetail {
            account_name: name.into(),
            update_time: loaded.as_ref().map_or(config.load_time, |it| it.loaded_at),
            is_system: config.options.system_account.as_deref() == Some(name),
            expired: loaded.as_ref().is_some_and(|it| it.jwt.token.has_expired(jwt::now())),
            complete: true,
            jetstream_enabled: account.jetstream.is_some() && config.options.jetstream.is_some(),
            leafnode_connections: stats.leafnodes,
            client_connections: stats.conns,
            subscriptions: stats.num_subscriptions,
            mappings: account.mappings.iter().map(mapping).collect(),
            exports: account.exports.iter().map(export).collect(),
            imports: imports(account),
            token: loaded.as_ref().map(|it| AccountToken::new(&it.jwt)),
        })
    }

    pub(crate) fn accstatz(&self, is_wanted: impl Fn(&AccountStats) -> bool) -> Accstatz<'_> {
        let rows = self.account_names().into_iter().map(|name| self.account_stats(&name));
        Accstatz { stamp: self.stamp(), account_statz: rows.filter(is_wanted).collect() }
    }

    pub(crate) fn account_stats(&self, name: &str) -> AccountStats {
        let (broker, totals) = (&self.context.broker, self.context.registry.totals_of(name));
        let loaded = self.context.logins.resolver.get().and_then(|resolver| resolver.find(name));
        let given_name = loaded.map(|it| it.jwt.token.name.clone()).filter(|it| !it.is_empty());
        let leafnodes = self.leaves.count_in(name);
        AccountStats {
            acc: name.into(),
            name: given_name.unwrap_or_else(|| name.into()),
            conns: totals.connections,
            leafnodes,
            total_conns: totals.connections + leafnodes,
            num_subscriptions: broker.account(name).map_or(0, |account| account.subscriptions()),
            slow_consumers: totals.slow_consumers(),
            sent: totals.sent,
            received: totals.received,
        }
    }
}

fn subject(filter: &Filter) -> String {
    text(filter.as_bytes()).into()
}

fn mapping(mapping: &Mapping) -> (String, Vec<Destination>) {
    let destinations = mapping.destinations.iter().map(|destination| Destination {
        subject: destination.transform.destination().into(),
        weight: destination.weight,
        cluster: destination.cluster.clone(),
    });
    (subject(&mapping.source), destinations.collect())
}

fn export(export: &config::Export) -> Export {
    let response_type = match export.kind {
        ExportKind::Stream => None,
        ExportKind::Service(responses) => Some(match responses.kind {
            ResponseType::Singleton => "Singleton",
            ResponseType::Streamed => "Stream",
            ResponseType::Chunked => "Chunked",
        }),
    };
    Export {
        subject: subject(&export.subject),
        r#type: if response_type.is_some() { "service" } else { "stream" },
        response_type,
        approved_accounts: export.accounts.clone(),
    }
}

fn imports(account: &Account) -> Vec<Import> {
    let streams = account.stream_imports.iter().map(|import| Import {
        subject: subject(import.transform.source()),
        account: import.from.clone(),
        local_subject: subject(import.transform.target()),
        r#type: "stream",
        share: false,
    });
    let services = account.service_imports.iter().map(|import| Import {
        subject: subject(import.transform.target()),
        account: import.to.clone(),
        local_subject: subject(import.transform.source()),
        r#type: "service",
        share: import.share,
    });
    streams.chain(services).collect()
}
