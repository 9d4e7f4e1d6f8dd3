//! Answers the calls of the consumer API.
//!
//! A call that changes a consumer becomes an [`Edit`], and is answered when that has taken effect.
//! Until then, later calls about the same consumer wait.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::admission::{check_count, check_disjoint, settle_config};
use super::call::{ConsumerCall, Creation, Verb};
use super::edit::{Edit, EditKind};
use super::recorder::Recorder;
use super::table::Table;
use crate::jetstream::consumer::config::ConsumerConfig;
use crate::jetstream::consumer::delivery::{Advisory, ConsumerInfo, advise};
use crate::jetstream::consumer::state::Consumer;
use crate::jetstream::context::{Context, Stop};
use crate::jetstream::error::ApiError;
use crate::jetstream::request::Request;
use crate::jetstream::responder::SUCCESS;
use crate::jetstream::stream_config::Retention;
use crate::jetstream::time::Timestamp;

const NOT_FOUND: ApiError = ApiError::fixed(404, 10014, "consumer not found");
const NO_SUCH_GROUP: ApiError =
    ApiError::fixed(400, 10160, "Provided priority group does not exist for this consumer");

const NAMES_PER_PAGE: usize = 1024;
const INFOS_PER_PAGE: usize = 256;

/// The edits that are on their way through the log.
#[derive(Default)]
pub(super) struct OpenEdits {
    by_name: HashMap<String, OpenEdit>,
    creations: usize,
    /// The highest id that a consumer has had since the runtime started.
    pub last_id: u64,
}

struct OpenEdit {
    config: Arc<ConsumerConfig>,
    is_deletion: bool,
    waiting: Vec<(ConsumerCall, Request)>,
}

impl OpenEdits {
    pub fn is_deleting(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|open| open.is_deletion)
    }
}

#[derive(Serialize)]
struct Page<T> {
    total: usize,
    offset: usize,
    limit: usize,
    consumers: Vec<T>,
}

/// The reply that has nothing but its type.
#[derive(Serialize)]
struct Done {}

/// The parts of the runtime that a call works on.
pub(super) struct Api<'a, 'cx> {
    pub cx: &'a mut Context<'cx>,
    pub table: &'a mut Table,
    pub recorder: &'a mut Recorder,
    pub edits: &'a mut OpenEdits,
    pub now: Timestamp,
}

impl Api<'_, '_> {
    pub fn call(&mut self, call: ConsumerCall, request: Request) {
        if let Some(open) = self.edits.by_name.get_mut(&call.consumer) {
            return open.waiting.push((call, request));
        }
        let found = self.table.find(&call.consumer);
        match (call.verb, found) {
            (Verb::Names { offset }, _) => {
                let name = |api: &mut Self, slot| Ok(api.table.get(slot).config().name.clone());
                let page = self.page(offset, NAMES_PER_PAGE, name);
                self.cx.respond(request, page);
            }
            (Verb::List { offset }, _) => {
                let page = self.page(offset, INFOS_PER_PAGE, Self::info);
                self.cx.respond(request, page);
            }
            (Verb::Create(creation), _) => self.create_or_update(*creation, found, request),
            (_, None) => self.refuse(request, NOT_FOUND),
            (Verb::Info, Some(slot)) => self.respond_with_info(slot, request),
            (Verb::Delete, Some(slot)) => self.delete(slot, Some(request)),
            (Verb::Pause { until }, Some(slot)) => {
                let old = self.table.get(slot).config();
                let config = Arc::new(ConsumerConfig { pause_until: until, ..old.clone() });
                self.edit(slot, config, EditKind::Pause, Some(request));
            }
            (Verb::Unpin { group }, Some(slot)) => {
                if !self.table.get(slot).config().priority_groups.contains(&group) {
                    return self.refuse(request, NO_SUCH_GROUP);
                }
                self.table.with(slot, |consumer| consumer.unpin(self.cx));
                self.cx.respond(request, Ok(Done {}));
            }
        }
    }

    fn refuse(&mut self, request: Request, error: ApiError) {
        self.cx.respond(request, Err::<Done, _>(error));
    }

    fn page<T>(
        &mut self,
        offset: usize,
        limit: usize,
        mut show: impl FnMut(&mut Self, usize) -> Result<T, ApiError>,
    ) -> Result<Page<T>, ApiError> {
        let total = self.table.len();
        let slots: Vec<usize> = self.table.listed().skip(offset).take(limit).collect();
        let consumers = slots.into_iter().map(|slot| show(self, slot)).collect::<Result<_, _>>()?;
        Ok(Page { total, offset: offset.min(total), limit, consumers })
    }

    fn info(&mut self, slot: usize) -> Result<ConsumerInfo, ApiError> {
        self.table.with(slot, |consumer| consumer.check_interest(self.cx, self.now));
        let info = self.table.get(slot).info(&self.cx.config.name, self.cx.log, self.cx.now)?;
        Ok(ConsumerInfo { cluster: self.cx.scope.group.as_ref().map(|it| it.describe()), ..info })
    }

    fn respond_with_info(&mut self, slot: usize, request: Request) {
        let info = self.info(slot);
        self.cx.respond(request, info);
    }

    fn create_or_update(&mut self, creation: Creation, found: Option<usize>, request: Request) {
        let config = match self.admit(creation, found) {
            Ok(config) => Arc::new(config),
            Err(error) => return self.refuse(request, error),
        };
        match found {
            // Applications declare their consumers at every start, which should cost no sync.
            Some(slot) if *config == *self.table.get(slot).config() => {
                self.respond_with_info(slot, request);
            }
            Some(slot) => self.edit(slot, config, EditKind::Update, Some(request)),
            None => self.create(config, request),
        }
    }

    fn admit(
        &mut self,
        creation: Creation,
        found: Option<usize>,
    ) -> Result<ConsumerConfig, ApiError> {
        if let Some(slot) = found {
            self.table.with(slot, |consumer| consumer.check_interest(self.cx, self.now));
        }
        let config = settle_config(self.cx, creation, found.map(|slot| self.table.get(slot)))?;
        if found.is_none() && !config.direct {
            check_count(self.cx, self.table.len() + self.edits.creations)?;
        }
        if self.cx.config.retention == Retention::WorkQueue {
            let running = self.table.near(&config).into_iter();
            let running = running.map(|slot| self.table.get(slot).config());
            let coming = self.edits.by_name.values().map(|open| &*open.config);
            running.chain(coming).try_for_each(|other| check_disjoint(&config, other))?;
        }
        Ok(config)
    }

    fn create(&mut self, config: Arc<ConsumerConfig>, request: Request) {
        self.edits.last_id += 1;
        let id = self.edits.last_id;
        let consumer = match Consumer::new(id, self.cx.now, Arc::clone(&config), self.cx.log) {
            Ok(consumer) => consumer,
            Err(error) => return self.refuse(request, ApiError::store_failed(error)),
        };
        // Watchers come and go all the time. Unless they decide what the stream keeps, the
        // state machine never hears of them.
        let is_recorded = !(config.mem_storage || config.direct)
            || self.cx.config.retention != Retention::Limits
            || self.cx.config.num_replicas > 1 && (config.is_durable() || config.num_replicas > 1);
        let kind = EditKind::Create(Box::new(consumer));
        self.begin(Edit { id, config, kind, request: Some(request) }, is_recorded);
    }

    pub fn delete(&mut self, slot: usize, request: Option<Request>) {
        let config = Arc::clone(&self.table.get(slot).tracker.consumer().config);
        self.edit(slot, config, EditKind::Delete, request);
    }

    fn edit(
        &mut self,
        slot: usize,
        config: Arc<ConsumerConfig>,
        kind: EditKind,
        request: Option<Request>,
    ) {
        self.table.with(slot, |consumer| consumer.is_changing = true);
        let tracker = &self.table.get(slot).tracker;
        self.begin(
            Edit { id: tracker.consumer().id, config, kind, request },
            tracker.is_recorded(),
        );
    }

    fn begin(&mut self, edit: Edit, is_recorded: bool) {
        if !is_recorded {
            return self.take_effect(edit, false);
        }
        let is_deletion = matches!(edit.kind, EditKind::Delete);
        let open = OpenEdit { config: Arc::clone(&edit.config), is_deletion, waiting: Vec::new() };
        self.edits.by_name.insert(edit.config.name.clone(), open);
        self.edits.creations += usize::from(matches!(edit.kind, EditKind::Create(_)));
        self.recorder.edit(edit);
    }

    /// Ends an edit whose command has been applied, or has failed.
    pub fn finish(&mut self, edit: Edit, outcome: Result<(), &ApiError>) {
        let waiting = self.close(&edit);
        match outcome {
            Ok(()) => self.take_effect(edit, true),
            Err(error) => {
                if let Some(slot) = self.table.find(&edit.config.name) {
                    self.table.with(slot, |consumer| consumer.is_changing = false);
                }
                edit.request.into_iter().for_each(|request| self.refuse(request, error.clone()));
            }
        }
        waiting.into_iter().for_each(|(call, request)| self.call(call, request));
    }

    /// Refuses an edit and the calls behind it, since the stream is stopping.
    pub fn abandon(&mut self, edit: Edit, error: &ApiError) {
        let waiting = self.close(&edit).into_iter().map(|(_, request)| request);
        edit.request.into_iter().chain(waiting).for_each(|it| self.refuse(it, error.clone()));
    }

    fn close(&mut self, edit: &Edit) -> Vec<(ConsumerCall, Request)> {
        self.edits.creations -= usize::from(matches!(edit.kind, EditKind::Create(_)));
        self.edits.by_name.remove(&edit.config.name).map(|open| open.waiting).unwrap_or_default()
    }

    fn take_effect(&mut self, Edit { config, kind, request, .. }: Edit, is_recorded: bool) {
        let found = self.table.find(&config.name);
        match (kind, found, request) {
            (EditKind::Create(consumer), _, Some(request)) => {
                let slot = self.table.insert(self.cx, *consumer, is_recorded, self.now);
                // It has not run yet, so the reply shows it before any delivery.
                self.respond_with_info(slot, request);
                advise(self.cx, &config.name, Advisory::CREATED);
                if config.pause_until > self.cx.now {
                    self.table.with(slot, |consumer| consumer.announce_pause(self.cx));
                }
            }
            (EditKind::Update, Some(slot), Some(request)) => {
                self.table.reconfigure(self.cx, slot, config, self.now);
                self.respond_with_info(slot, request);
            }
            (EditKind::Pause, Some(slot), Some(request)) => {
                self.table.reconfigure(self.cx, slot, config, self.now);
                let state = self.table.with(slot, |consumer| consumer.announce_pause(self.cx));
                self.cx.respond(request, state.ok_or(NOT_FOUND));
            }
            (EditKind::Delete, Some(slot), request) => {
                self.table.remove(self.cx, slot, Stop::Deleted);
                request.into_iter().for_each(|request| self.cx.respond(request, Ok(SUCCESS)));
            }
            _ => unreachable!("only a deletion has no request, and a consumer outlives its edits"),
        }
    }
}
