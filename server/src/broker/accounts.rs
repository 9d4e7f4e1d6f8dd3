//! Applies the configured accounts, mappings and imports to live tables.
//!
//! A stream import works through stand-ins: each subscription that overlaps the import has a
//! second entry in the exporter's table. Peers learn of it as ordinary interest in that account,
//! which is also how nats-server expects it.

use std::sync::Arc;

use midge_proto::{Filter, Word};
use midge_sublist::{Key, Sublist};

use super::Broker;
use super::services::{self, Service};
use super::subscriptions::Editor;
use super::tables::{AccountId, Sink};
use crate::config::{self, Options};

impl Broker {
    /// Switches to the accounts of `options` in one step. Existing subscriptions stay.
    pub(crate) fn configure(&self, options: &Options) {
        let accounts = options.all_accounts();
        self.run(|batch| {
            let mut editor = batch.edit();
            editor.tables.has_configured_services =
                accounts.iter().any(|it| !it.service_imports.is_empty());
            let mut is_configured = vec![false; editor.tables.accounts.len()];
            let mut exporters = Vec::new();
            for account in &accounts {
                let id = editor.intern(&account.name);
                if let Some(flag) = is_configured.get_mut(id.0 as usize) {
                    *flag = true;
                }
                editor.configure(id, account, options.system_account.as_deref(), &mut exporters);
                editor.tables.account_mut(id).is_configured = true;
            }
            for id in
                (0..).map(AccountId).zip(is_configured).filter(|(_, is)| !is).map(|(id, _)| id)
            {
                editor.configure(id, &config::Account::new(""), None, &mut exporters);
                editor.tables.account_mut(id).is_configured = false;
            }
            editor.listen_for_replies(&exporters, &self.reply_prefix);
        });
    }

    /// The configured account of this name.
    pub(crate) fn account(&self, name: &str) -> Option<AccountId> {
        let tables = self.tables.read();
        tables.find_account(name.as_bytes()).filter(|&id| tables.account(id).is_configured)
    }
}

impl Editor<'_> {
    fn intern(&mut self, name: &str) -> AccountId {
        self.tables.intern(Word::parse(name).expect("account names are validated"))
    }

    fn configure(
        &mut self,
        id: AccountId,
        config: &config::Account,
        system: Option<&str>,
        exporters: &mut Vec<AccountId>,
    ) {
        let mut mappings = Sublist::new();
        for (order, mapping) in config.mappings.iter().enumerate() {
            mappings.insert(mapping.source.borrowed(), None, (order, mapping.clone()));
        }
        let built_in =
            system.map(|system| services::built_in(&config.name, system)).unwrap_or_default();
        let mut services = Sublist::new();
        for import in config.service_imports.iter().chain(&built_in) {
            let exporter = self.intern(&import.to);
            exporters.push(exporter);
            services.insert(
                import.transform.source().borrowed(),
                None,
                Service { exporter, import: import.clone() },
            );
        }
        let streams: Vec<_> = config
            .stream_imports
            .iter()
            .map(|it| (self.intern(&it.from), Arc::new(it.transform.clone())))
            .collect();

        let account = self.tables.account_mut(id);
        (account.mappings, account.services) = (mappings, services);
        account.has_own_services = !config.service_imports.is_empty();
        if account.streams != streams {
            account.streams = streams;
            self.renew_stand_ins(id);
        }
    }

    /// New stand-ins come before the old ones go, so that peers see no gap in lasting interest.
    fn renew_stand_ins(&mut self, id: AccountId) {
        let old = std::mem::take(&mut self.tables.account_mut(id).stand_ins);
        let subscribers =
            self.tables.subscribers.values().filter(|subscriber| subscriber.account == id);
        let keys: Vec<_> = subscribers.flat_map(|it| it.keys.iter().map(|(_, key)| key)).collect();
        keys.into_iter().for_each(|key| self.add_stand_ins(id, key));
        old.into_values()
            .flatten()
            .for_each(|(exporter, stand_in)| self.remove(exporter, stand_in));
    }

    pub(super) fn add_stand_ins(&mut self, id: AccountId, key: Key) {
        let account = self.tables.account(id);
        let Some(set) = account.local.set_of(key) else { return };
        let queue: Option<Word> = set.queue.as_ref().map(Word::to_storage);
        let overlapping = account.streams.iter().filter_map(|(exporter, transform)| {
            Some((*exporter, transform.source_filter_for(set.filter)?, transform.clone()))
        });
        for (exporter, filter, transform) in overlapping.collect::<Vec<_>>() {
            let sink = Sink::StandIn { account: id, key, transform };
            let stand_in =
                self.add(exporter, filter.borrowed(), queue.as_ref().map(Word::borrowed), sink);
            self.tables
                .account_mut(id)
                .stand_ins
                .entry(key)
                .or_default()
                .push((exporter, stand_in));
        }
    }

    pub(super) fn remove_stand_ins(&mut self, id: AccountId, key: Key) {
        for (exporter, stand_in) in
            self.tables.account_mut(id).stand_ins.remove(&key).unwrap_or_default()
        {
            self.remove(exporter, stand_in);
        }
    }

    /// A sink stays when its exports go: responses may still be on their way.
    fn listen_for_replies(&mut self, exporters: &[AccountId], prefix: &str) {
        let filter: Filter = format!("{prefix}.>").parse().expect("the prefix is alphanumeric");
        for &id in exporters {
            if self.tables.account(id).reply_sink.is_none() {
                let key = self.add(id, filter.borrowed(), None, Sink::Replies);
                self.tables.account_mut(id).reply_sink = Some(key);
            }
        }
    }
}
