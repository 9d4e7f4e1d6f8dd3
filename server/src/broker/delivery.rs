//! The way of one message to its sinks: plain subscribers, one member of each queue group, one
//! frame for each interested route, and the services that its account imports.

use std::time::Instant;

use midge_proto::{HeadersBuf, Message, ServerOp, Subject, Word};
use midge_sublist::SetId;
use smallvec::SmallVec;

use super::batch::Work;
use super::lookup::{Lookup, Reach};
use super::sinks::{ANY_OPEN_SINK, Offer};
use super::tables::{AccountId, RouteId, Sink, Tables};
use super::tally::{Place, Whereabouts};
use super::{Batch, Broker, Client, Crossing, Pick};
use crate::config::Mapped;

/// Who publishes, and into which account.
#[derive(Clone, Copy)]
pub(crate) struct Publisher<'a> {
    pub account: AccountId,
    /// `None` for the node itself.
    pub client: Option<&'a Client>,
    /// Whether the client's own subscriptions get its messages.
    pub echo: bool,
}

impl Publisher<'_> {
    pub(crate) fn node(account: AccountId) -> Self {
        Self { account, client: None, echo: true }
    }
}

/// What a peer asks of this node with one message.
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a, G> {
    pub account: &'a [u8],
    /// Whether it is for the plain subscribers.
    pub is_for_plain: bool,
    /// The queue groups to pick a member of.
    pub groups: G,
    /// How many routes it has crossed, the one that it came by included.
    pub hops: u8,
}

/// Considering one sink uses up as much of a batch as this many bytes of output.
pub(super) const OFFER_COST: usize = 4;

pub(super) type Picks<'a> = SmallVec<[(RouteId, Pick<'a>); 4]>;

pub(super) struct Courier<'a> {
    pub broker: &'a Broker,
    pub tables: &'a Tables,
    pub work: &'a mut Work,
    pub now: Instant,
    /// The id of a publisher that wants no echo, or 0.
    pub skipped_client: u64,
    /// How many routes the message has crossed.
    pub hops: u8,
    /// How many imports it has passed through.
    pub depth: u8,
}

impl Batch<'_> {
    /// Rewrites `subject` into `out`, if the account has a mapping for it.
    #[inline]
    pub(crate) fn map(
        &mut self,
        account: AccountId,
        subject: Subject<&[u8]>,
        cluster: Option<&str>,
        out: &mut Vec<u8>,
    ) -> Mapped {
        let (Courier { tables, work, .. }, _) = self.courier();
        let mappings = &tables.account(account).mappings;
        mappings.matches(subject, &mut work.matches);
        let first = mappings.members_of(work.matches.plain()).min_by_key(|(order, _)| order);
        first.map_or(Mapped::Unchanged, |(_, mapping)| {
            if mapping.is_random() {
                work.staging.discard_recording();
            }
            mapping.apply(subject, cluster, out)
        })
    }

    /// Returns whether any subscriber or route took the message.
    #[inline(always)]
    pub(crate) fn publish(&mut self, publisher: &Publisher<'_>, message: &Message<'_>) -> bool {
        let (mut courier, lookup) = self.courier();
        if !publisher.echo {
            courier.skipped_client = publisher.client.map_or(0, |client| client.id);
        }
        if message.headers.is_some() && courier.tables.has_configured_services {
            return courier.publish_unforged(lookup, publisher, message);
        }
        courier.publish(lookup, publisher, message)
    }

    /// Tells a client that nobody heard `request`, if it is subscribed to the reply subject.
    #[inline(never)]
    pub(crate) fn report_no_responders(&mut self, publisher: Publisher<'_>, request: Message<'_>) {
        let (Courier { tables, work, .. }, _) = self.courier();
        let (Some(client), Some(reply)) = (publisher.client, request.reply) else { return };
        let local = &tables.account(publisher.account).local;
        local.matches(reply, &mut work.matches);
        let own = local.members_of(work.matches.plain()).find_map(|sink| match sink {
            Sink::Client(own) if own.client.id == client.id && !own.is_spent() => Some(own),
            _ => None,
        });
        let mut headers = HeadersBuf::with_status(503);
        if let (Some(own), Ok(())) = (own, headers.push("Nats-Subject", request.subject.as_bytes()))
        {
            let message = Message { headers: Some(headers.as_bytes()), ..Message::new(reply, b"") };
            let op = ServerOp::Msg { sid: own.sid.borrowed(), message };
            work.staging.to(&client.outbox).0.frame(&op);
        }
    }

    /// Delivers a message from a route to this node's subscribers.
    #[inline(always)]
    pub(crate) fn receive<'g>(
        &mut self,
        arrival: Arrival<'_, impl Iterator<Item = Word<&'g [u8]>>>,
        message: &Message<'_>,
    ) {
        let (mut courier, lookup) = self.courier();
        let tables = courier.tables;
        let Some(id) =
            tables.find_account(arrival.account).filter(|_| tables.may_enter(message.subject))
        else {
            return;
        };
        let (account, mut groups) = (tables.account(id), arrival.groups.peekable());
        let reach = if groups.peek().is_some() { Reach::Cluster } else { Reach::Local };
        courier.hops = arrival.hops;
        lookup.update(id, account, message.subject, reach);
        if arrival.is_for_plain {
            courier.offer_to_plain(lookup, message);
        }
        if reach == Reach::Cluster {
            let mut picks = Picks::new();
            for group in groups.filter_map(|name| lookup.group(account, name.as_bytes())) {
                courier.offer_to_group(lookup, group, message, &mut picks);
            }
            if !picks.is_empty() {
                courier.forward(id, &[], &mut picks, message);
            }
        }
    }

    /// Delivers a message from a route to the one queue member that the peer chose. Returns
    /// `false` if that member is gone or cannot take it.
    pub(crate) fn receive_for_member(
        &mut self,
        client: u64,
        sid: Word<&[u8]>,
        message: &Message<'_>,
    ) -> bool {
        let (mut courier, _) = self.courier();
        let tables = courier.tables;
        if !tables.may_enter(message.subject) {
            return false;
        }
        let member = tables.find_subscription(client, sid).and_then(|(id, key)| {
            let account = tables.account(id);
            let set =
                account.local.set_of(key).filter(|set| set.filter.matches(message.subject))?;
            Some((account.subscription(key)?, key, set.queue?)).filter(|_| id == AccountId::GLOBAL)
        });
        member.is_some_and(|(member, key, queue)| {
            courier.offer_to_client(
                member,
                Whereabouts::Under(AccountId::GLOBAL, key),
                || Some(queue),
                message,
                ANY_OPEN_SINK,
            ) == Offer::Taken
        })
    }
}

impl<'a> Courier<'a> {
    #[inline(always)]
    pub(super) fn new(
        broker: &'a Broker,
        tables: &'a Tables,
        work: &'a mut Work,
        now: Instant,
    ) -> Self {
        Self { broker, tables, work, now, skipped_client: 0, hops: 0, depth: 0 }
    }

    #[inline(always)]
    pub(super) fn publish(
        &mut self,
        lookup: &mut Lookup,
        publisher: &Publisher<'_>,
        message: &Message<'_>,
    ) -> bool {
        let id = publisher.account;
        lookup.update(id, self.tables.account(id), message.subject, Reach::Cluster);
        let mut is_taken = self.offer_to_plain(lookup, message);
        if !lookup.groups.is_empty() {
            is_taken |= self.publish_to_groups_and_routes(lookup, message);
        } else if !lookup.routes.is_empty() {
            is_taken |= self.forward(id, &lookup.routes, &mut [], message);
        }
        if !lookup.services.is_empty() {
            is_taken |= self.call_services(lookup, publisher.client, message);
        }
        is_taken
    }

    #[inline(never)]
    fn publish_to_groups_and_routes(&mut self, lookup: &Lookup, message: &Message<'_>) -> bool {
        let (mut is_taken, mut picks) = (false, Picks::new());
        for group in &lookup.groups {
            is_taken |= self.offer_to_group(lookup, group, message, &mut picks);
        }
        let has_routes = !picks.is_empty() || !lookup.routes.is_empty();
        is_taken | (has_routes && self.forward(lookup.account, &lookup.routes, &mut picks, message))
    }

    #[inline(always)]
    fn offer_to_plain(&mut self, lookup: &Lookup, message: &Message<'_>) -> bool {
        let (account, mut is_taken) = (lookup.account, false);
        let local = &self.tables.account(account).local;
        for &set in lookup.local.plain() {
            let members = local.members(set);
            // Also a sink that takes nothing has cost time.
            self.work.staging.spend(members.len() * OFFER_COST);
            for (index, sink) in members.iter().enumerate() {
                let place = Place { account, set, index };
                is_taken |= self.offer(sink, place, message, ANY_OPEN_SINK) == Offer::Taken;
            }
        }
        is_taken
    }

    /// Sends one frame to each route that has plain interest or a chosen queue member.
    #[inline(never)]
    fn forward(
        &mut self,
        account: AccountId,
        plain: &[(RouteId, SetId, usize)],
        picks: &mut [(RouteId, Pick<'_>)],
        message: &Message<'_>,
    ) -> bool {
        let (tables, hops, mut is_taken) = (self.tables, self.hops, false);
        if !tables.may_export(message.subject) {
            return false;
        }
        let account = tables.account(account);
        let mut cross = |id: RouteId, plain_sid, picks: &[Pick<'_>]| {
            let route = tables.route(id);
            let (mut output, _) = self.work.staging.to(&route.outbox);
            if !output.is_closed() {
                let crossing =
                    Crossing { account: account.name.borrowed(), message, plain_sid, picks, hops };
                route.dialect.forward(&crossing, &mut output);
                is_taken = true;
            }
        };
        let sid_of = |&(_, set, index): &(RouteId, SetId, usize)| {
            account.remote.members(set)[index].sid.as_ref().map(Word::borrowed)
        };

        for interest in plain.iter().filter(|(id, ..)| picks.iter().all(|(picked, _)| picked != id))
        {
            cross(interest.0, sid_of(interest), &[]);
        }
        if picks.len() > 1 {
            picks.sort_unstable_by_key(|(id, _)| id.0);
        }
        for same_route in picks.chunk_by(|one, next| one.0 == next.0) {
            let id = same_route[0].0;
            let plain_sid = plain.iter().find(|interest| interest.0 == id).and_then(sid_of);
            match same_route {
                [(_, only)] => cross(id, plain_sid, &[*only]),
                _ => cross(
                    id,
                    plain_sid,
                    &same_route.iter().map(|&(_, pick)| pick).collect::<SmallVec<[_; 8]>>(),
                ),
            }
        }
        is_taken
    }
}
