//! Which call a subject under `$JS.API.` is.

use crate::jetstream::consumer::ConsumerCall;
use crate::jetstream::error::ApiError;
use crate::jetstream::handle::Call;
use crate::jetstream::request::Request;

const PREFIX: &str = "$JS.API.";

/// Everything but `CONSUMER.MSG.NEXT` and `DIRECT.GET`, which must have no responders unless a
/// consumer or a stream is there to answer.
const FILTERS: [&str; 13] = [
    "INFO",
    "STREAM.>",
    "CONSUMER.CREATE.>",
    "CONSUMER.DURABLE.>",
    "CONSUMER.INFO.>",
    "CONSUMER.NAMES.>",
    "CONSUMER.LIST.>",
    "CONSUMER.DELETE.>",
    "CONSUMER.PAUSE.>",
    "CONSUMER.UNPIN.>",
    "CONSUMER.RESET.>",
    "CONSUMER.LEADER.>",
    "CONSUMER.PEER.>",
];
const SYSTEM_FILTERS: [&str; 3] = ["ACCOUNT.>", "META.>", "SERVER.>"];

/// The calls that need a cluster: how their subjects start, and their kinds.
const CLUSTER_CALLS: [(&str, &str, ClusterCall); 13] = [
    ("STREAM.LEADER.STEPDOWN.", "stream_leader_stepdown", ClusterCall::StepDown),
    ("STREAM.PEER.REMOVE.", "stream_remove_peer", ClusterCall::ReplacePeer),
    ("STREAM.PEER.EVACUATE.", "stream_evacuate_peer", ClusterCall::ReplacePeer),
    ("STREAM.CANCEL_MOVE.", "stream_cancel_move", ClusterCall::CancelOwnMove),
    ("CONSUMER.LEADER.STEPDOWN.", "consumer_leader_stepdown", ClusterCall::StepDown),
    ("CONSUMER.PEER.REMOVE.", "consumer_remove_peer", ClusterCall::ConsumerPeer),
    ("CONSUMER.PEER.EVACUATE.", "consumer_evacuate_peer", ClusterCall::ConsumerPeer),
    ("META.LEADER.STEPDOWN", "meta_leader_stepdown", ClusterCall::MetaStepDown),
    ("META.RESCUE", "meta_rescue", ClusterCall::Rescue),
    ("SERVER.REMOVE", "meta_server_remove", ClusterCall::RemoveServer),
    ("SERVER.EVACUATE", "meta_server_evacuate", ClusterCall::EvacuateServer),
    ("ACCOUNT.STREAM.MOVE.", "stream_update", ClusterCall::Move),
    ("ACCOUNT.STREAM.CANCEL_MOVE.", "stream_update", ClusterCall::CancelMove),
];

#[derive(Clone, Copy)]
pub(super) enum ClusterCall {
    StepDown,
    ReplacePeer,
    CancelOwnMove,
    ConsumerPeer,
    MetaStepDown,
    Rescue,
    RemoveServer,
    EvacuateServer,
    Move,
    CancelMove,
}

/// Most hold the name of a stream.
pub(super) enum Route<'a> {
    AccountInfo,
    Names,
    List,
    Create(&'a str),
    Update(&'a str),
    Delete(&'a str),
    /// A call that needs no check before its stream gets it.
    Stream(&'a str, Call),
    Consumer(Box<ConsumerCall>),
    PurgeAccount(&'a str),
    /// With the names that end its subject.
    Cluster(ClusterCall, &'a str),
}

/// What an account's API subscribes to.
pub(super) fn subjects(is_system: bool) -> Vec<String> {
    let filters = FILTERS.iter().chain(SYSTEM_FILTERS.iter().filter(|_| is_system));
    filters.map(|filter| format!("{PREFIX}{filter}")).collect()
}

/// Whether only the system account can make this call.
pub(super) fn is_system_call(subject: &str) -> bool {
    let call = subject.strip_prefix(PREFIX).unwrap_or_default();
    SYSTEM_FILTERS.iter().any(|filter| call.starts_with(filter.trim_end_matches('>')))
}

/// The kind of the reply, and the call or why there can be none.
pub(super) fn parse<'a>(
    subject: &'a str,
    request: &Request,
) -> (&'static str, Result<Route<'a>, ApiError>) {
    let call = subject.strip_prefix(PREFIX).unwrap_or_default();
    for (start, kind, cluster_call) in CLUSTER_CALLS {
        if let Some(names) =
            call.strip_prefix(start).filter(|it| start.ends_with('.') || it.is_empty())
        {
            return (kind, Ok(Route::Cluster(cluster_call, names)));
        }
    }
    let known = match call.split_once('.').unwrap_or((call, "")) {
        ("INFO", _) => Some(("account_info", Ok(Route::AccountInfo))),
        ("STREAM", rest) => stream_call(rest),
        ("CONSUMER", rest) => ConsumerCall::parse(rest, request)
            .map(|(kind, call)| (kind, call.map(|call| Route::Consumer(call.into())))),
        ("ACCOUNT", rest) => {
            rest.strip_prefix("PURGE.").map(|name| ("account_purge", Ok(Route::PurgeAccount(name))))
        }
        _ => None,
    };
    known.unwrap_or_else(|| {
        ("system", Err(ApiError::bad_request(format_args!("no API call is {subject:?}"))))
    })
}

fn stream_call(rest: &str) -> Option<(&'static str, Result<Route<'_>, ApiError>)> {
    let (kind, route) = match rest.split_once('.').unwrap_or((rest, "")) {
        ("NAMES", "") => ("stream_names", Route::Names),
        ("LIST", "") => ("stream_list", Route::List),
        ("CREATE", name) => ("stream_create", Route::Create(name)),
        ("UPDATE", name) => ("stream_update", Route::Update(name)),
        ("DELETE", name) => ("stream_delete", Route::Delete(name)),
        ("INFO", name) => ("stream_info", Route::Stream(name, Call::Info)),
        ("PURGE", name) => ("stream_purge", Route::Stream(name, Call::Purge)),
        ("MSG", rest) => match rest.split_once('.')? {
            ("GET", name) => ("stream_msg_get", Route::Stream(name, Call::GetMessage)),
            ("DELETE", name) => ("stream_msg_delete", Route::Stream(name, Call::DeleteMessage)),
            _ => return None,
        },
        ("SNAPSHOT", _) => return Some(("stream_snapshot", Err(ApiError::unsupported("backups")))),
        ("RESTORE", _) => {
            return Some(("stream_restore", Err(ApiError::unsupported("restoring backups"))));
        }
        _ => return None,
    };
    Some((kind, Ok(route)))
}
