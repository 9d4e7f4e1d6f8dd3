//! Runs requests: each caller has one outstanding, and a queue group of responders answers.

use std::ops::ControlFlow;
use std::slice;

use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use midge_proto::{ClientOp, Encode, Message, Subject, Word};

use super::client::{first_failure, numbered_subject, unique_prefix};
use super::run::Totals;
use super::{Barrier, Client, LoadError, Placement, Report, Run, Subscription};

/// A request-and-reply load.
#[derive(Debug, Clone)]
pub struct Calls {
    /// Where requests go.
    pub subject: Subject,
    /// What the subjects for replies start with.
    pub inbox_prefix: String,
    /// The size of each request and each reply.
    pub size: usize,
    /// How many connections ask.
    pub callers: usize,
    /// How many connections answer.
    pub responders: usize,
}

pub(super) struct Requests {
    subject: Subject,
    payload: Vec<u8>,
    callers: Vec<Caller>,
    responders: Vec<Client>,
}

/// Like a client library, it has one wildcard subscription and a new inbox for each request.
struct Caller {
    client: Client,
    inbox: String,
    requests: u64,
}

impl Requests {
    /// Connects and subscribes, and waits until the interest is known in both directions.
    pub(super) async fn connect(calls: &Calls, placement: &Placement) -> Result<Self, LoadError> {
        let service = Subscription {
            filter: calls.subject.clone().into_filter()?,
            queue: Word::new(b"responders"[..].into()).ok().filter(|_| calls.responders > 1),
        };
        let mut responders = Client::open_many(&placement.receivers, calls.responders).await?;
        for client in &mut responders {
            client.subscribe(slice::from_ref(&service));
            client.flush(|_| ()).await?;
        }
        let mut callers = Vec::new();
        for mut client in Client::open_many(&placement.senders, calls.callers).await? {
            client.check_size(calls.size)?;
            let inbox = unique_prefix(&calls.inbox_prefix);
            client
                .subscribe(&[Subscription { filter: format!("{inbox}.*").parse()?, queue: None }]);
            client.flush(|_| ()).await?;
            callers.push(Caller { client, inbox, requests: 0 });
        }
        Barrier::pass_all(placement, &calls.subject).await?;
        Barrier::pass_all(&placement.reversed(), &calls.subject).await?;
        let (subject, payload) = (calls.subject.clone(), vec![b'x'; calls.size]);
        Ok(Self { subject, payload, callers, responders })
    }

    pub(super) async fn run(
        &mut self,
        run: &Run,
        progress: impl FnMut(&Report) -> ControlFlow<()>,
    ) -> Result<Report, LoadError> {
        let callers = self.callers.iter_mut().map(|caller| &mut caller.client);
        let waiting = Client::prepare(callers.chain(&mut self.responders), run);
        let (totals, payload) = (Totals::new(run.limit), &self.payload[..]);
        let request = Message::new(self.subject.borrowed(), payload);
        let callers = self.callers.iter_mut().map(|caller| caller.call(request, &totals));
        let responders = self.responders.iter_mut().map(|client| {
            client.listen(|received, outbox| {
                if let Some(inbox) = received.reply.and_then(|reply| Subject::new(reply).ok()) {
                    ClientOp::Pub(Message::new(inbox, payload)).encode(outbox);
                }
            })
        });
        let callers = callers.collect::<FuturesUnordered<_>>().try_collect();
        totals.drive(run, waiting, callers, first_failure(responders.collect()), progress).await?;
        Ok(totals.report())
    }
}

impl Caller {
    async fn call(&mut self, request: Message<'_>, totals: &Totals) -> Result<(), LoadError> {
        while totals.claim(1) == 1 {
            let started = totals.clock();
            self.requests += 1;
            let inbox = numbered_subject(&self.inbox, self.requests);
            ClientOp::Pub(Message { reply: Some(inbox.borrowed()), ..request })
                .encode(self.client.outbox());
            totals.sent(1, request.size(), 1);

            let (mut is_answered, mut is_status) = (false, false);
            while !is_answered {
                let arrived = self.client.receive(|received, _| {
                    (is_answered, is_status) = (true, received.has_headers);
                    totals.received(received.count, received.size);
                });
                arrived.await?;
            }
            // The responders send no headers, so this came from the server.
            if is_status {
                return Err(LoadError::NoResponders);
            }
            totals.time_since(started);
        }
        Ok(())
    }
}
