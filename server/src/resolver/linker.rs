//! Matches the imports of the loaded accounts with their exports. No I/O and no clock.
//!
//! An import is dead, and no error, while its exporter, its export or a valid activation is missing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use midge_proto::Filter;
use tracing::warn;

use super::account::AccountJwt;
use super::sharing::Import;
use crate::config::{self, ExportKind, ServiceImport, StreamImport};
use crate::jwt::{AccountKey, Kind};

/// The accounts whose settings a step has changed, with their new settings.
pub(super) type Changes = Vec<(AccountKey, Arc<config::Account>)>;

#[derive(Default)]
pub(super) struct Linker {
    accounts: HashMap<AccountKey, Linked>,
    /// By exporter, loaded or not, the loaded accounts that import from it.
    importers: HashMap<AccountKey, HashSet<AccountKey>>,
    /// When an account's imports must be matched again, because a token begins or ends then.
    deadlines: BTreeSet<(i64, AccountKey)>,
}

struct Linked {
    jwt: Arc<AccountJwt>,
    /// With the imports that are alive. `None` only while the account is being added.
    config: Option<Arc<config::Account>>,
    deadline: Option<i64>,
}

impl Linker {
    pub fn jwt(&self, key: AccountKey) -> Option<&Arc<AccountJwt>> {
        self.accounts.get(&key).map(|linked| &linked.jwt)
    }

    pub fn keys(&self) -> Vec<AccountKey> {
        self.accounts.keys().copied().collect()
    }

    pub fn is_imported(&self, key: AccountKey) -> bool {
        self.importers.contains_key(&key)
    }

    pub fn missing_exporters(&self) -> Vec<AccountKey> {
        self.importers.keys().filter(|key| !self.accounts.contains_key(key)).copied().collect()
    }

    pub fn next_deadline(&self) -> Option<i64> {
        self.deadlines.first().map(|&(moment, _)| moment)
    }

    /// Adds, replaces or removes accounts. A removed account is not among the changes.
    pub fn update(&mut self, jwts: &[(AccountKey, Option<Arc<AccountJwt>>)], now: i64) -> Changes {
        let mut affected = BTreeSet::new();
        for (key, jwt) in jwts {
            let config = self.remove(*key).and_then(|old| old.config);
            if let Some(jwt) = jwt.clone() {
                for exporter in jwt.exporters() {
                    self.importers.entry(exporter).or_default().insert(*key);
                }
                self.accounts.insert(*key, Linked { jwt, config, deadline: None });
            }
            affected.extend(self.importers.get(key).into_iter().flatten().chain([key]));
        }
        affected.into_iter().filter_map(|key| self.link(key, now)).collect()
    }

    /// Applies the dates that have come.
    pub fn advance(&mut self, now: i64) -> Changes {
        let due = self.deadlines.iter().take_while(|(moment, _)| *moment <= now);
        let due: Vec<_> = due.map(|&(_, key)| key).collect();
        due.into_iter().filter_map(|key| self.link(key, now)).collect()
    }

    /// `roots`, and every account that they import from, however indirectly.
    pub fn needed_by(&self, mut roots: Vec<AccountKey>) -> HashSet<AccountKey> {
        let mut needed = HashSet::new();
        while let Some(key) = roots.pop() {
            if needed.insert(key) {
                roots.extend(self.jwt(key).into_iter().flat_map(|jwt| jwt.exporters()));
            }
        }
        needed
    }

    pub fn shrink(&mut self) {
        self.accounts.shrink_to(self.accounts.len() * 2);
    }

    fn remove(&mut self, key: AccountKey) -> Option<Linked> {
        let old = self.accounts.remove(&key)?;
        if let Some(moment) = old.deadline {
            self.deadlines.remove(&(moment, key));
        }
        for exporter in old.jwt.exporters() {
            let importers = self.importers.entry(exporter).or_default();
            importers.remove(&key);
            if importers.is_empty() {
                self.importers.remove(&exporter);
            }
        }
        Some(old)
    }

    /// Works out which of an account's imports are alive, and returns its settings if they changed.
    fn link(&mut self, key: AccountKey, now: i64) -> Option<(AccountKey, Arc<config::Account>)> {
        let jwt = self.jwt(key)?.clone();
        let (mut config, mut dates) = (jwt.config.clone(), Vec::new());
        for import in &jwt.imports {
            let Some(exporter) = self.jwt(import.exporter) else { continue };
            dates.extend(exporter.token.next_change(now));
            dates.extend(import.activation.as_ref().and_then(|token| token.next_change(now)));
            if let Err(reason) = self.add_import(&mut config, key, import, exporter, now) {
                let (subject, from) = (&import.subject, import.exporter);
                warn!("Account {key} cannot import \"{subject}\" from {from}: {reason}");
            }
        }
        let linked = self.accounts.get_mut(&key)?;
        if let Some(old) = std::mem::replace(&mut linked.deadline, dates.into_iter().min()) {
            self.deadlines.remove(&(old, key));
        }
        self.deadlines.extend(linked.deadline.map(|moment| (moment, key)));
        let is_changed = linked.config.as_deref() != Some(&config);
        is_changed.then(|| (key, linked.config.insert(Arc::new(config)).clone()))
    }

    fn add_import(
        &self,
        config: &mut config::Account,
        importer: AccountKey,
        import: &Import,
        exporter: &AccountJwt,
        now: i64,
    ) -> Result<(), &'static str> {
        let export = grant(importer, import, exporter, now)?;
        let (name, transform) = (exporter.config.name.clone(), import.transform.clone());
        match export.kind {
            ExportKind::Stream => {
                let allow_trace = import.allow_trace;
                let stream = StreamImport { from: name, transform, allow_trace };
                if !config.stream_imports.contains(&stream) {
                    config.stream_imports.push(stream);
                }
            }
            ExportKind::Service(responses) => {
                let (share, allow_trace) = (import.share, export.allow_trace);
                let service = ServiceImport { to: name, transform, responses, share, allow_trace };
                if self.leads_back(&service, config) {
                    return Err("its requests would go round in a circle");
                }
                config.service_imports.push(service);
            }
        }
        Ok(())
    }

    /// Whether a request through `service`, a new import of `importer`, could reach it again.
    fn leads_back(&self, service: &ServiceImport, importer: &config::Account) -> bool {
        let overlap = |one: &Filter, other: &Filter| one.intersection(other.borrowed()).is_some();
        let (mut pending, mut seen) = (vec![service], HashSet::new());
        while let Some(ServiceImport { to, transform, .. }) = pending.pop() {
            let account = match *to == importer.name {
                true if overlap(transform.target(), service.transform.source()) => return true,
                true => Some(importer),
                false => to.parse().ok().and_then(|key| self.accounts.get(&key)?.config.as_deref()),
            };
            let onward = account.into_iter().flat_map(|account| &account.service_imports);
            pending.extend(onward.filter(|next| {
                overlap(transform.target(), next.transform.source())
                    && seen.insert(std::ptr::from_ref(*next))
            }));
        }
        false
    }
}

/// The export that lets `importer` have `import`.
fn grant<'a>(
    importer: AccountKey,
    import: &Import,
    exporter: &'a AccountJwt,
    now: i64,
) -> Result<&'a config::Export, &'static str> {
    if !exporter.token.is_in_date(now) {
        return Err("the exporter's JWT is out of date");
    }
    let mut verdict = Err(match import.kind {
        Kind::Stream => "no exported stream covers it",
        Kind::Service => "no exported service covers it",
    });
    for (export, claim) in exporter.config.exports.iter().zip(&exporter.token.nats.exports) {
        if claim.kind != import.kind || !export.subject.covers(import.subject.borrowed()) {
            continue;
        }
        let names_importer =
            |at: usize| import.subject.tokens().nth(at - 1) == Some(importer.as_str().as_bytes());
        verdict = match (export.account_token_position, &import.activation) {
            (Some(position), _) if names_importer(position) => Ok(export),
            (Some(_), _) => Err("the subject must name the importer at `account_token_position`"),
            _ if !claim.token_req => Ok(export),
            (None, None) => Err("the export needs an activation token"),
            (None, Some(token)) if !token.is_in_date(now) => Err("its activation is out of date"),
            (None, Some(token)) if !exporter.has_key(token.iss) => {
                Err("its activation was signed by no key of the exporter")
            }
            (None, Some(token)) if claim.revocations.include(importer.as_str(), token.iat) => {
                Err("its activation is revoked")
            }
            (None, Some(_)) => Ok(export),
        };
        if verdict.is_ok() {
            break;
        }
    }
    verdict
}
