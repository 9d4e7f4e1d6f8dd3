//! Reads a call of the consumer API, and checks that its subject and its body agree.

use rand::distr::{Alphanumeric, SampleString};
use serde::Deserialize;

use crate::jetstream::consumer::config::{ConsumerConfig, check_group_name};
use crate::jetstream::error::ApiError;
use crate::jetstream::request::Request;
use crate::jetstream::time::Timestamp;

/// A call under `$JS.API.CONSUMER.`, other than a pull.
#[derive(Debug)]
pub(crate) struct ConsumerCall {
    stream: String,
    /// Empty for the calls that list consumers.
    pub(super) consumer: String,
    pub(super) verb: Verb,
}

#[derive(Debug)]
pub(super) enum Verb {
    Create(Box<Creation>),
    Info,
    Delete,
    Names { offset: usize },
    List { offset: usize },
    Pause { until: Timestamp },
    Unpin { group: String },
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Creation {
    stream_name: String,
    pub config: ConsumerConfig,
    pub action: Action,
    pub pedantic: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    #[default]
    #[serde(rename = "")]
    CreateOrUpdate,
    Create,
    Update,
}

/// What the subject of a create call says about the consumer.
#[derive(Clone, Copy)]
enum Form<'a> {
    Ephemeral,
    Durable(&'a str),
    Named { name: &'a str, filter: Option<&'a str> },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageBody {
    offset: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PauseBody {
    pause_until: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UnpinBody {
    group: String,
}

impl ConsumerCall {
    /// Reads the call whose subject ends in `rest`, and names its kind. `None` if there is no such.
    pub fn parse(rest: &str, request: &Request) -> Option<(&'static str, Result<Self, ApiError>)> {
        let named = |stream: &str, consumer: &str, verb: Result<Verb, ApiError>| {
            verb.map(|verb| Self { stream: stream.into(), consumer: consumer.into(), verb })
        };
        let create = |stream, form| ("consumer_create", Self::creation(stream, form, request));
        let bodiless = |verb| if request.is_empty() { Ok(verb) } else { Err(ApiError::NOT_EMPTY) };
        let offset = || request.parse().map(|body: PageBody| body.offset.max(0) as usize);
        Some(match rest.splitn(4, '.').collect::<Vec<_>>()[..] {
            ["CREATE", stream] => create(stream, Form::Ephemeral),
            ["CREATE", stream, name] => create(stream, Form::Named { name, filter: None }),
            ["CREATE", stream, name, tail] => {
                create(stream, Form::Named { name, filter: Some(tail) })
            }
            ["DURABLE", "CREATE", stream, name] => create(stream, Form::Durable(name)),
            ["INFO", stream, name] => ("consumer_info", named(stream, name, bodiless(Verb::Info))),
            ["DELETE", stream, name] => {
                ("consumer_delete", named(stream, name, bodiless(Verb::Delete)))
            }
            ["NAMES", stream] => {
                ("consumer_names", named(stream, "", offset().map(|offset| Verb::Names { offset })))
            }
            ["LIST", stream] => {
                ("consumer_list", named(stream, "", offset().map(|offset| Verb::List { offset })))
            }
            ["PAUSE", stream, name] => {
                let verb =
                    request.parse().map(|it: PauseBody| Verb::Pause { until: it.pause_until });
                ("consumer_pause", named(stream, name, verb))
            }
            ["UNPIN", stream, name] => ("consumer_unpin", named(stream, name, unpin(request))),
            ["RESET", _, _] => ("consumer_reset", Err(ApiError::unsupported("consumer reset"))),
            _ => return None,
        })
    }

    pub fn stream(&self) -> &str {
        &self.stream
    }

    fn creation(stream: &str, form: Form<'_>, request: &Request) -> Result<Self, ApiError> {
        let mut creation: Box<Creation> = request.parse()?;
        if creation.stream_name != stream {
            return Err(ApiError::NAME_MISMATCH);
        }
        let config = &mut creation.config;
        check_form(form, config)?;
        match form {
            Form::Durable(name) | Form::Named { name, .. } => config.name = name.into(),
            Form::Ephemeral if config.name.is_empty() => {
                config.name = Alphanumeric.sample_string(&mut rand::rng(), 8);
            }
            Form::Ephemeral => {}
        }
        Ok(Self {
            stream: stream.into(),
            consumer: config.name.clone(),
            verb: Verb::Create(creation),
        })
    }
}

fn check_form(form: Form<'_>, config: &ConsumerConfig) -> Result<(), ApiError> {
    let (err_code, text) = match form {
        Form::Ephemeral if config.is_durable() => {
            (10020, "consumer expected to be ephemeral but a durable name was set in request")
        }
        Form::Durable(_) if !config.is_durable() => {
            (10018, "consumer expected to be durable but a durable name was not set")
        }
        Form::Durable(name) | Form::Named { name, .. }
            if config.is_durable() && config.durable_name != name =>
        {
            (10017, "consumer name in subject does not match durable name in request")
        }
        Form::Named { filter: Some(_), .. } if !config.filter_subjects.is_empty() => {
            (10137, "consumer with multiple subject filters cannot use subject based API")
        }
        // Permissions restrict the filter through the subject.
        Form::Named { filter: Some(filter), .. } if config.filter_subject != filter => {
            (10131, "Consumer create request did not match filtered subject from create subject")
        }
        _ => return Ok(()),
    };
    Err(ApiError::fixed(400, err_code, text))
}

fn unpin(request: &Request) -> Result<Verb, ApiError> {
    let UnpinBody { group } = request.parse()?;
    if group.is_empty() {
        return Err(ApiError::invalid_json("consumer group not specified"));
    }
    check_group_name(&group).map(|()| Verb::Unpin { group })
}
