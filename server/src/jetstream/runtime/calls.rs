//! The API calls that one stream answers: its info, updates, purges, and single messages.

use data_encoding::BASE64;
use midge_proto::Filter;
use midge_store::Selector;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::get::GetRequest;
use super::status::MAX_LISTED;
use super::turn::{Turn, Waiter};
use crate::jetstream::config_rules;
use crate::jetstream::error::ApiError;
use crate::jetstream::info::{Paged, StreamInfo};
use crate::jetstream::machine::{Command, Outcome, Purge};
use crate::jetstream::request::Request;
use crate::jetstream::responder::SUCCESS;
use crate::jetstream::stream_config::StreamConfig;
use crate::jetstream::time::Timestamp;

const SUBJECTS_PAGE: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct InfoRequest {
    subjects_filter: String,
    offset: i64,
    deleted_details: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PurgeRequest {
    filter: String,
    seq: u64,
    keep: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeleteRequest {
    seq: u64,
    no_erase: bool,
}

#[derive(Serialize)]
struct Created {
    #[serde(flatten)]
    info: StreamInfo,
    did_create: bool,
}

#[derive(Serialize)]
struct Found {
    message: FoundMessage,
}

#[derive(Serialize)]
struct FoundMessage {
    subject: String,
    seq: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    hdrs: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    data: String,
    time: Timestamp,
}

fn stream_info(turn: &mut Turn<'_>) -> StreamInfo {
    StreamInfo::new(turn.status.summary(turn.replica), &turn.connection.scope)
}

/// The info that answers a create or an update, which on a single node has no `cluster`.
fn config_info(turn: &mut Turn<'_>) -> StreamInfo {
    let mut info = stream_info(turn);
    info.cluster.take_if(|_| turn.connection.scope.group.is_none());
    info
}

/// Publishes the advisory of a stream's creation, update or deletion.
pub(super) fn announce(turn: &mut Turn<'_>, event: &str, action: &str) {
    let name = &turn.replica.machine.config.clone().name;
    let body = || json!({"stream": name, "action": action});
    turn.responder().advise(
        format_args!("ADVISORY.STREAM.{event}.{name}"),
        "advisory.v1.stream_action",
        body,
    );
}

/// Answers the request that made the stream.
pub(super) fn created(turn: &mut Turn<'_>, request: Request) {
    announce(turn, "CREATED", "create");
    let info = config_info(turn);
    turn.responder().respond(request, Ok(Created { info, did_create: true }));
}

/// A create request succeeds for a stream that exists, if it asks for the same config.
pub(super) fn create_again(turn: &mut Turn<'_>, request: Request, config: &StreamConfig) {
    let result = if *config == *turn.replica.machine.config {
        Ok(Created { info: config_info(turn), did_create: true })
    } else {
        Err(ApiError::NAME_IN_USE)
    };
    turn.responder().respond(request, result);
}

pub(super) fn update(turn: &mut Turn<'_>, request: Request, config: Box<StreamConfig>) {
    let machine = &turn.replica.machine;
    let claimed = config_rules::check_update(&machine.config, &config)
        .and_then(|()| machine.contents.consumers.check_stream_update(&config))
        .and_then(|()| turn.status.account.catalog.lock().update(&config));
    match claimed {
        Ok(()) => drop(turn.propose(&Command::Configure(config), Waiter::Update(request))),
        Err(error) => turn.responder().refuse(request, error),
    }
}

pub(super) fn updated(turn: &mut Turn<'_>, request: Request, outcome: Outcome) {
    match outcome {
        Ok(_) => announce(turn, "UPDATED", "modify"),
        Err(_) => turn.status.account.catalog.lock().revert(&turn.replica.machine.config),
    }
    let result = outcome.map(|_| config_info(turn));
    turn.responder().respond(request, result);
}

pub(super) fn info(turn: &mut Turn<'_>, request: Request) {
    let result = request.parse().and_then(|options| detailed_info(turn, &options));
    turn.responder().respond(request, result);
}

fn detailed_info(
    turn: &mut Turn<'_>,
    options: &InfoRequest,
) -> Result<Paged<StreamInfo>, ApiError> {
    let mut info = Paged { total: 0, offset: 0, limit: 0, page: stream_info(turn) };
    let log = &turn.replica.machine.contents.log;
    if options.deleted_details {
        let holes = log.deleted().map_err(unreadable)?;
        info.page.state.deleted = holes.into_iter().flatten().take(MAX_LISTED).collect();
    }
    if !options.subjects_filter.is_empty() {
        let selector = Selector::new([parse_filter(&options.subjects_filter)?]);
        let offset = options.offset.try_into().unwrap_or(0);
        let (subjects, total) = log.subjects(&selector, offset, SUBJECTS_PAGE);
        let counts =
            subjects.iter().map(|it| (String::from_utf8_lossy(it.subject).into(), it.count));
        info.page.state.subjects = counts.collect();
        (info.total, info.offset, info.limit) = (total, offset, SUBJECTS_PAGE);
    }
    Ok(info)
}

fn parse_filter(text: &str) -> Result<Filter, ApiError> {
    text.parse().map_err(|why| ApiError::bad_request(format_args!("the filter is invalid: {why}")))
}

fn unreadable(error: midge_store::Error) -> ApiError {
    ApiError::new(500, 10051, error)
}

pub(super) fn purge(turn: &mut Turn<'_>, request: Request) {
    let checked = request.parse().and_then(|purge: PurgeRequest| {
        if purge.seq > 0 && purge.keep > 0 {
            return Err(ApiError::BAD_REQUEST);
        } else if !purge.filter.is_empty() {
            parse_filter(&purge.filter)?;
        }
        Ok(purge)
    });
    match checked {
        Ok(PurgeRequest { filter, seq, keep }) => {
            let purge = Purge { filter: filter.as_bytes(), below: seq, keep };
            turn.propose(&Command::Purge(purge), Waiter::Purge(request));
        }
        Err(error) => turn.responder().refuse(request, error),
    }
}

pub(super) fn purged(turn: &mut Turn<'_>, request: Request, outcome: Outcome) {
    let result = outcome.map(|purged| json!({"success": true, "purged": purged}));
    turn.responder().respond(request, result);
}

pub(super) fn delete_message(turn: &mut Turn<'_>, request: Request) {
    match request.parse() {
        Ok(_) if request.is_empty() => turn.responder().refuse(request, ApiError::BAD_REQUEST),
        Ok(DeleteRequest { seq, no_erase }) => {
            turn.propose(
                &Command::Delete { seq, erase: !no_erase },
                Waiter::DeleteMessage(request),
            );
        }
        Err(error) => turn.responder().refuse(request, error),
    }
}

pub(super) fn deleted_message(turn: &mut Turn<'_>, request: Request, outcome: Outcome) {
    turn.responder().respond(request, outcome.map(|_| SUCCESS));
}

pub(super) fn get_message(turn: &mut Turn<'_>, request: Request) {
    match request.parse().and_then(|get| find_message(turn, &get)) {
        Ok(message) => drop(turn.responder().respond_unaudited(&request, Ok(Found { message }))),
        Err(error) => turn.responder().refuse(request, error),
    }
}

fn find_message(turn: &Turn<'_>, get: &GetRequest) -> Result<FoundMessage, ApiError> {
    if get.is_empty() || get.is_contradictory() || get.is_batched() || get.max_bytes > 0 {
        return Err(ApiError::BAD_REQUEST);
    }
    let found = get.find(&turn.replica.machine.contents.log).map_err(unreadable)?;
    let message = found.ok_or(ApiError::NO_MESSAGE)?;
    Ok(FoundMessage {
        subject: String::from_utf8_lossy(message.subject()).into(),
        seq: message.seq(),
        hdrs: BASE64.encode(if get.no_hdr { &[] } else { message.headers() }),
        data: BASE64.encode(message.payload()),
        time: Timestamp(message.time() as i64),
    })
}
