//! `$SYS.REQ.ACCOUNT.<name>.*` and `$SYS.REQ.USER.<name>.INFO`: requests about one account.
//!
//! Every account imports some of these under its own name. So the account comes from the subject
//! alone, and no option in the body may widen it.

use serde::Deserialize;

use super::request::{Failure, Handler, Request};
use crate::snapshot::{AccountStats, ConnzOptions, LeafzOptions, SubszOptions};
use crate::system::user::Caller;

/// The token that stands for every account in place of a name.
const EVERY_ACCOUNT: &str = "PING";

pub(super) const KINDS: [(&str, Handler); 7] = [
    ("CONNZ", connections),
    ("SUBSZ", subscriptions),
    ("INFO", |it| it.answer(it.system.node.account_detail(&account(it))?)),
    ("LEAFZ", leaves),
    ("STATZ", statistics),
    ("CONNS", count),
    ("JSZ", |it| it.answer(it.system.node.account_jsz(&account(it), &it.options()?)?)),
];

pub(super) fn subjects() -> Vec<String> {
    KINDS.map(|(kind, _)| format!("$SYS.REQ.ACCOUNT.*.{kind}")).into()
}

/// The subject's account, or `None` for all. An account named `PING` still sees only itself.
fn named_account(request: &Request) -> Option<String> {
    let name = request.token(3);
    let is_caller = || Caller::of(&request.message).is_some_and(|caller| caller.acc == name);
    (name != EVERY_ACCOUNT || is_caller()).then_some(name)
}

/// The account for a request about exactly one. There `PING` means the system account.
fn account(request: &Request) -> String {
    named_account(request).unwrap_or_else(|| request.system.account_name.clone())
}

fn connections(request: &Request) -> Result<(), Failure> {
    let options = ConnzOptions { acc: account(request), ..request.options()? };
    request.answer(request.system.node.connz(options)?)
}

fn leaves(request: &Request) -> Result<(), Failure> {
    let options = LeafzOptions { account: account(request), ..request.options()? };
    request.answer(request.system.node.leafz(&options))
}

fn subscriptions(request: &Request) -> Result<(), Failure> {
    let options =
        SubszOptions { account: account(request), subscriptions: true, ..request.options()? };
    request.answer(request.system.node.subsz(options)?)
}

/// Answers `STATZ`, unless no account matches.
fn statistics(request: &Request) -> Result<(), Failure> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Options {
        accounts: Vec<String>,
        include_unused: bool,
    }
    let Options { accounts, include_unused } = request.options()?;
    let accounts = named_account(request).map_or(accounts, |name| vec![name]);
    let statistics = request.system.node.accstatz(|AccountStats { acc, total_conns, .. }| {
        (include_unused || *total_conns > 0) && (accounts.is_empty() || accounts.contains(acc))
    });
    if statistics.account_statz.is_empty() { Ok(()) } else { request.answer(statistics) }
}

/// Answers `CONNS`, which nats-server peers ask to enforce an account's connection limit.
fn count(request: &Request) -> Result<(), Failure> {
    let stats = request.system.node.account_stats(&account(request));
    if stats.total_conns > 0 {
        request.send(&request.system.count_event(stats));
    }
    Ok(())
}

/// Answers `USER.INFO`. Every node gets the request, but only the caller's node answers.
pub(super) fn user_info(request: &Request) -> Result<(), Failure> {
    if !request.message.is_local {
        return Ok(());
    }
    let caller = Caller::of(&request.message).filter(|caller| caller.acc == request.token(3));
    let caller = caller.ok_or_else(|| Failure::refused("ask on $SYS.REQ.USER.INFO"))?;
    request.answer(caller.describe(&request.system.node))
}
