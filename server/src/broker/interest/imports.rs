//! Keeps shadow subscriptions in step with an account's subscriptions and its imports.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use midge_proto::Filter;
use midge_sublist::Key;

use super::announce::announce_sources;
use crate::broker::account::{Account, Rules, Sink, StreamImport};
use crate::broker::context::Context;
use crate::broker::endpoint::AccountName;

/// Carries out what the batch's edits have called for in other accounts.
#[inline]
pub(super) fn apply_shadow_edits(cx: &mut Context<'_>) {
    if cx.scratch.shadow_edits.is_empty() {
        return;
    }
    for edit in mem::take(&mut cx.scratch.shadow_edits) {
        let exporter = cx.find_or_create(edit.shadow.import.exporter.borrowed());
        cx.edit(&exporter).edit_shadow(edit);
    }
}

/// Gives an account new mappings and imports. Only what differs from the old ones costs work.
pub(crate) struct RulesUpdate {
    account: Arc<Account>,
    /// The accounts whose services are imported, which must listen for responses.
    exporters: Vec<AccountName>,
    added: Vec<Arc<StreamImport>>,
    /// The subscriptions that have yet to be tried against `added`.
    subscriptions: Vec<Key>,
    removed: Vec<Arc<StreamImport>>,
    /// The shadows of one removed import that are still in its exporter's table.
    leftovers: Option<(Arc<Account>, Vec<Key>)>,
}

impl RulesUpdate {
    /// Puts `rules` in force, and returns the replaced ones to be freed outside the lock. `old` are
    /// their stream imports. The steps then bring the shadows into line.
    pub(crate) fn begin(
        cx: &mut Context<'_>,
        account: Arc<Account>,
        rules: Rules,
        old: Vec<Arc<StreamImport>>,
    ) -> (Self, Rules) {
        let (added, removed) = (
            StreamImport::without(&rules.streams, &old),
            StreamImport::without(&old, &rules.streams),
        );
        let services = rules.services.sets().flat_map(|set| set.members);
        let mut exporters: Vec<_> = services.map(|service| service.exporter.clone()).collect();
        exporters.sort_unstable_by(|one, other| one.as_bytes().cmp(other.as_bytes()));
        exporters.dedup();

        let mut editor = cx.edit(&account);
        removed.iter().for_each(|import| import.is_removed.store(true, Relaxed));
        let replaced = mem::replace(&mut editor.tables.rules, rules);
        announce_sources(&mut editor, &replaced);
        let tables = editor.tables;
        if !added.is_empty() || !removed.is_empty() {
            // Each link's session brings its own entries into line.
            tables.leaves.links.iter().for_each(|link| link.outbox.notify());
        }
        let subscribers = tables.by_subscriber.values().filter(|_| !added.is_empty());
        let subscriptions = subscribers.flat_map(|keys| keys.iter().map(|(_, key)| key)).collect();
        (Self { account, exporters, added, subscriptions, removed, leftovers: None }, replaced)
    }

    /// New shadows come before the old ones go, so that peers see no gap in lasting interest.
    pub(crate) fn step(&mut self, cx: &mut Context<'_>) -> bool {
        while !cx.is_full() {
            if let Some(exporter) = self.exporters.pop() {
                listen_for_responses(cx, &exporter);
            } else if let Some(key) = self.subscriptions.pop() {
                cx.edit(&self.account).plan_shadows(key, &self.added);
            } else if !cx.scratch.shadow_edits.is_empty() {
                apply_shadow_edits(cx);
            } else if let Some((exporter, keys)) = &mut self.leftovers
                && let Some(key) = keys.pop()
            {
                cx.edit(exporter).remove_local(key);
            } else if let Some(import) = self.removed.pop() {
                let exporter = cx.find_or_create(import.exporter.borrowed());
                let shadows =
                    cx.edit(&exporter).tables.shadows.remove(&Arc::as_ptr(&import).addr());
                self.leftovers =
                    Some((exporter, shadows.unwrap_or_default().into_values().collect()));
            } else {
                return true;
            }
        }
        apply_shadow_edits(cx);
        false
    }
}

/// The sink stays when the imports go, since responses may still be on their way.
fn listen_for_responses(cx: &mut Context<'_>, exporter: &AccountName) {
    let exporter = cx.find_or_create(exporter.borrowed());
    cx.enter(&exporter);
    if cx.current().1.has_response_sink {
        return;
    }
    let filter = format!("{}.>", cx.shared.reply_prefix);
    let mut editor = cx.edit(&exporter);
    if !mem::replace(&mut editor.tables.has_response_sink, true) {
        let filter = Filter::parse(&filter).expect("the prefix is alphanumeric");
        editor.add_local(filter, None, Sink::Responses);
    }
}
