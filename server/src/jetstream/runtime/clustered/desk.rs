//! Decides what a clustered stream does with each call.
//!
//! Every copy hears every call, and one must answer. That is the leader. During an election each
//! copy keeps the calls that are safe to repeat, and the winner answers them. Without a quorum the
//! first live copy gives the stream's info and refuses the rest.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::leadership::{Duty, Leadership};
use crate::jetstream::config_rules;
use crate::jetstream::error::ApiError;
use crate::jetstream::group_view::GroupView;
use crate::jetstream::handle::{Call, Job};
use crate::jetstream::info::StreamInfo;
use crate::jetstream::membership::ELECTION_PATIENCE;
use crate::jetstream::meta::{Message, Occasion};
use crate::jetstream::raft::ReadTicket;
use crate::jetstream::request::Request;
use crate::jetstream::responder::SUCCESS;
use crate::jetstream::runtime::calls;
use crate::jetstream::runtime::session::Session;
use crate::jetstream::runtime::stream::{State, Stream};
use crate::jetstream::runtime::turn::Turn;
use crate::jetstream::stream_config::StreamConfig;

/// The kinds of call that do no harm if two leaders answer them.
const REPEATABLE: [&str; 5] =
    ["stream_info", "stream_msg_get", "consumer_info", "consumer_names", "consumer_list"];
/// How long the reply to a creation waits for live peers to become voters.
const GATHERING: Duration = Duration::from_millis(500);

enum Item {
    /// A get also waits until a quorum has confirmed that this node still leads.
    Job(Job, Option<ReadTicket>),
    Reply(Occasion, Request),
    StepDown(Option<String>, Request),
}

impl Item {
    fn is_repeatable(&self) -> bool {
        match self {
            Self::Job(Job::Call(_, request), _) => REPEATABLE.contains(&request.kind),
            Self::Reply(..) => true,
            Self::Job(..) | Self::StepDown(..) => false,
        }
    }
}

pub(super) struct Desk {
    view: Arc<GroupView>,
    /// In the order of their arrival, each with its time.
    calls: VecDeque<(Instant, Item)>,
    /// Apart from the calls, which must not wait behind them.
    replies: Vec<(Instant, Item)>,
}

impl Desk {
    pub fn new(view: Arc<GroupView>) -> Self {
        Self { view, calls: VecDeque::new(), replies: Vec::new() }
    }

    pub fn add_reply(&mut self, occasion: Occasion, request: Request, now: Instant) {
        self.replies.push((now, Item::Reply(occasion, request)));
    }

    pub fn add_step_down(&mut self, consumer: Option<String>, request: Request, now: Instant) {
        self.calls.push_back((now, Item::StepDown(consumer, request)));
    }

    pub fn is_waiting(&self) -> bool {
        !self.calls.is_empty() || !self.replies.is_empty()
    }

    pub fn work(
        &mut self,
        stream: &mut Stream,
        leadership: &mut Leadership,
        now: Instant,
        waker: &Waker,
    ) {
        let is_open = stream.may_serve
            && !leadership.is_yielding()
            && matches!(&stream.state, State::Connected(it) if !it.0.is_closing());
        for job in stream.status.handle.take_jobs() {
            match job {
                Job::ListConsumers(_) if !is_open => {}
                Job::HasConsumer(name, asker) if !is_open => {
                    let consumers = &stream.replica.machine.contents.consumers;
                    _ = asker.send(consumers.stored_names().any(|stored| stored == name));
                }
                job => self.calls.push_back((now, Item::Job(job, None))),
            }
        }
        if !self.is_waiting() {
        } else if is_open {
            stream.with_session(waker, |session, turn| self.serve(session, turn, leadership));
        } else {
            self.stand_by(stream, leadership.duty(now), now);
        }
    }

    fn serve(&mut self, session: &mut Session, turn: &mut Turn<'_>, leadership: &mut Leadership) {
        let mut read = None;
        for (_, item) in &mut self.calls {
            if let Item::Job(Job::Call(Call::GetMessage, _), ticket @ None) = item {
                *ticket = *read.get_or_insert_with(|| turn.replica.log.begin_read());
            }
        }
        while !leadership.is_yielding()
            && let Some((_, item)) = self.calls.pop_front_if(|(_, item)| match item {
                Item::Job(_, ticket) => turn.replica.log.is_readable(*ticket),
                _ => true,
            })
        {
            self.carry_out(item, session, turn, leadership);
        }
        let (view, applied) = (self.view.clone(), turn.replica.machine.config.assigned.revision);
        let is_configured = applied >= view.assignment.load().revision();
        let is_gathered = || view.describe().replicas.iter().all(|it| it.offline || !it.pending);
        let is_due = |(since, item): &mut (Instant, Item)| {
            let is_new = matches!(item, Item::Reply(Occasion::Created, _));
            let waited = turn.instant.saturating_duration_since(*since);
            (is_configured || waited >= ELECTION_PATIENCE)
                && (!is_new || waited >= GATHERING || is_gathered())
        };
        for (_, item) in self.replies.extract_if(.., is_due).collect::<Vec<_>>() {
            match item {
                Item::Reply(_, request) if !is_configured => {
                    turn.responder().refuse(request, ApiError::UNAVAILABLE);
                }
                item => self.carry_out(item, session, turn, leadership),
            }
        }
    }

    fn carry_out(
        &self,
        item: Item,
        session: &Session,
        turn: &mut Turn<'_>,
        leadership: &mut Leadership,
    ) {
        match item {
            Item::Job(Job::Call(Call::Update(config), request), _) => {
                self.forward_update(turn, config, request);
            }
            Item::Job(job, _) => turn.status.admitted.get_or_insert_default().push(job),
            Item::Reply(Occasion::Created, request) => calls::created(turn, request),
            Item::Reply(Occasion::CreatedBefore, request) => {
                calls::create_again(turn, request, &turn.replica.machine.config.clone());
            }
            Item::Reply(Occasion::Updated, request) => calls::updated(turn, request, Ok(0)),
            Item::StepDown(Some(consumer), request) if !session.has_consumer(&consumer) => {
                turn.responder().refuse(request, ApiError::fixed(404, 10014, "consumer not found"));
            }
            Item::StepDown(_, request) => {
                if let Some((request, result)) = leadership.step_down(request) {
                    turn.responder().respond(request, result.map(|()| SUCCESS));
                }
            }
        }
    }

    /// Checks an update against the consumers, and leaves the other checks to the meta leader.
    fn forward_update(&self, turn: &mut Turn<'_>, config: Box<StreamConfig>, request: Request) {
        let (machine, node) = (&turn.replica.machine, &self.view.node);
        let leader = config_rules::check_update(&machine.config, &config)
            .and_then(|()| machine.contents.consumers.check_stream_update(&config))
            .and_then(|()| node.meta.status().leader.ok_or(ApiError::UNAVAILABLE));
        match leader {
            Ok(leader) => {
                let (account, group) = (machine.account.clone(), machine.config.assigned.group);
                node.send(
                    leader,
                    &Message::Update { account, group, config, request: request.into() },
                );
            }
            Err(error) => turn.responder().refuse(request, error),
        }
    }

    fn stand_by(&mut self, stream: &mut Stream, duty: Duty, now: Instant) {
        let mut refused = Vec::new();
        for (since, mut item) in
            std::mem::take(&mut self.calls).into_iter().chain(std::mem::take(&mut self.replies))
        {
            let is_overdue = now >= since + ELECTION_PATIENCE;
            match duty {
                Duty::Outage => refused.push(item),
                Duty::Soon | Duty::Doubt if is_overdue => refused.push(item),
                Duty::Elsewhere => {}
                Duty::Undecided | Duty::Doubt if !item.is_repeatable() => {}
                Duty::Undecided | Duty::Doubt | Duty::Soon => {
                    if let Item::Job(_, ticket) = &mut item {
                        *ticket = None;
                    }
                    match item {
                        Item::Reply(..) => self.replies.push((since, item)),
                        _ => self.calls.push_back((since, item)),
                    }
                }
            }
        }
        if refused.is_empty() {
            return;
        }
        let (summary, scope) = (stream.status.summary(&stream.replica), stream.status.scope());
        stream.status.account.with_responder(|responder| {
            for item in refused {
                let request = match item {
                    Item::Job(Job::Call(Call::Info, request), _) => {
                        responder.respond(request, Ok(StreamInfo::new(summary.clone(), &scope)));
                        continue;
                    }
                    Item::Job(job, _) => job.into_request(),
                    Item::Reply(_, request) | Item::StepDown(_, request) => Some(request),
                };
                request.into_iter().for_each(|it| responder.refuse(it, ApiError::UNAVAILABLE));
            }
        });
    }
}
