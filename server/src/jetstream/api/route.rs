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
const CLUSTER_CALLS: [(&str, &str); 13] = [
    ("STREAM.LEADER.STEPDOWN.", "stream_leader_stepdown"),
    ("STREAM.PEER.REMOVE.", "stream_remove_peer"),
    ("STREAM.PEER.EVACUATE.", "stream_evacuate_peer"),
    ("STREAM.CANCEL_MOVE.", "stream_cancel_move"),
    ("CONSUMER.LEADER.STEPDOWN.", "consumer_leader_stepdown"),
    ("CONSUMER.PEER.REMOVE.", "consumer_remove_peer"),
    ("CONSUMER.PEER.EVACUATE.", "consumer_evacuate_peer"),
    ("META.LEADER.STEPDOWN", "meta_leader_stepdown"),
    ("META.RESCUE", "meta_rescue"),
    ("SERVER.REMOVE", "meta_server_remove"),
    ("SERVER.EVACUATE", "meta_server_evacuate"),
    ("ACCOUNT.STREAM.MOVE.", "stream_update"),
    ("ACCOUNT.STREAM.CANCEL_MOVE.", "stream_update"),
];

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
}

/// What an account's API subscribes to.
pub(super) fn subjects(is_system: bool) -> Vec<String> {
    let filters = FILTERS.iter().chain(SYSTEM_FILTERS.iter().filter(|_| is_system));
    filters.map(|filter| format!("{PREFIX}{filter}")).collect()
}

/// The kind of the reply, and the call or why there can be none.
pub(super) fn parse<'a>(
    subject: &'a str,
    request: &Request,
) -> (&'static str, Result<Route<'a>, ApiError>) {
    let call = subject.strip_prefix(PREFIX).unwrap_or_default();
    if let Some((_, kind)) = CLUSTER_CALLS.iter().find(|(start, _)| call.starts_with(start)) {
        return (kind, Err(ApiError::NO_CLUSTER));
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
