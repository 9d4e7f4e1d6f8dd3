//! Uses of all key tables together: the reference, the check of a reload, and hints in errors.

use super::table::{About, Support, Table};
use super::{
    accounts, auth, callout, cluster, imports, jetstream, leaf_remotes, leafnodes, mappings,
    operator, permissions, server, tls, websocket,
};
use crate::config::{ConfigError, Options, Result};

/// The keys of one kind of block.
struct Section {
    title: &'static str,
    /// Where the block is, worded to follow "it belongs" in an error.
    home: &'static str,
    keys: Vec<&'static About>,
}

fn sections() -> Vec<Section> {
    fn section<T>(title: &'static str, home: &'static str, table: Table<T>) -> Section {
        Section { title, home, keys: table.iter().map(|key| &key.about).collect() }
    }
    vec![
        section("Top level", "at the top level", server::KEYS),
        section("authorization", "in `authorization`", auth::KEYS),
        section("auth_callout", "in `auth_callout`", callout::KEYS),
        section("resolver", "in `resolver`", operator::RESOLVER_KEYS),
        section("A user", "in a user", auth::USER_KEYS),
        section("Permissions", "in `permissions`", permissions::KEYS),
        section("Allow and deny", "in `publish` or `subscribe`", permissions::RULE_KEYS),
        section("allow_responses", "in `allow_responses`", permissions::RESPONSE_KEYS),
        section("tls", "in `tls`", tls::KEYS),
        section("cluster", "in `cluster`", cluster::KEYS),
        section("leafnodes", "in `leafnodes`", leafnodes::KEYS),
        section("A leaf's login", "in the `authorization` of `leafnodes`", leafnodes::LOGIN_KEYS),
        section("A remote", "in a remote", leaf_remotes::KEYS),
        section("websocket", "in `websocket`", websocket::KEYS),
        section("jetstream", "in `jetstream`", jetstream::KEYS),
        section("JetStream limits", "in `jetstream`'s `limits`", jetstream::LIMIT_KEYS),
        section("An account", "in an account", accounts::KEYS),
        section("Account limits", "in an account's `limits`", accounts::LIMIT_KEYS),
        section("JetStream in an account", "in an account's `jetstream`", jetstream::ACCOUNT_KEYS),
        section("msg_trace", "in an account's `msg_trace`", accounts::TRACE_KEYS),
        section("An export", "in an export", accounts::EXPORT_KEYS),
        section("An import", "in an import", imports::KEYS),
        section(
            "A mapping's destination",
            "in a mapping's destination",
            mappings::DESTINATION_KEYS,
        ),
    ]
}

/// If the fault is a key that is out of place, says where it belongs.
pub(super) fn advise_on_home(error: ConfigError) -> ConfigError {
    match error.unknown_key().and_then(home_of) {
        Some(home) => error.advise(format!("it belongs {home}")),
        None => error,
    }
}

/// Says where `key` belongs, if only one kind of block has it.
fn home_of(key: &str) -> Option<&'static str> {
    let mut homes = sections()
        .into_iter()
        .filter(|section| section.keys.iter().any(|about| about.is_spelt(key)));
    homes.next().filter(|_| homes.next().is_none()).map(|section| section.home)
}

pub(in crate::config) fn check_reload(old: &Options, new: &Options) -> Result<()> {
    for Section { home, keys, .. } in sections() {
        if let Some(about) =
            keys.iter().find(|about| about.unchanged.is_some_and(|same| !same(old, new)))
        {
            let reason = format!("`{}` {home} cannot be changed by a reload", about.name());
            return Err(ConfigError::new(reason).advise("restart the server"));
        }
    }
    Ok(())
}

/// Every key, as Markdown.
pub(in crate::config) fn reference() -> String {
    let sections = sections();
    let names = |about: &About| {
        about.names().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    };
    let mut lines = Vec::new();
    for Section { title, keys, .. } in &sections {
        lines.push(format!(
            "### {title}\n\n| Key | Default | Reloads | Meaning |\n|---|---|---|---|"
        ));
        for about in keys.iter().filter(|about| about.support == Support::Full) {
            let is_fixed = about.unchanged.is_some()
                || matches!(*title, "auth_callout" | "resolver")
                || *title == "websocket" && !matches!(about.name(), "tls" | "no_auth_user");
            let reloads = if is_fixed { "no" } else { "yes" };
            lines.push(format!(
                "| {} | {} | {reloads} |{} |",
                names(about),
                about.default,
                about.help
            ));
        }
        lines.push(String::new());
    }
    for (support, title, column) in [
        (Support::Meaningless, "Keys that mean nothing here", "Why"),
        (Support::Lacking, "Keys that need `--ignore_unsupported`", "midge lacks"),
        (Support::LackingGuard, "Keys that are always refused", "midge lacks"),
    ] {
        lines.push(format!("### {title}\n\n| Key | Where | {column} |\n|---|---|---|"));
        for Section { home, keys, .. } in &sections {
            let keys = keys.iter().filter(|about| about.support == support);
            lines
                .extend(keys.map(|about| format!("| {} | {home} |{} |", names(about), about.help)));
        }
        lines.push(String::new());
    }
    lines.join("\n")
}
