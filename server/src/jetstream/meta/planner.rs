//! The meta leader's decisions: what a request changes, or why it is refused.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::assignment::Assignment;
use super::placement::{Candidate, has_tags, no_peers, place};
use super::state::{Change, MetaState};
use crate::config::AccountJetStream;
use crate::jetstream::error::ApiError;
use crate::jetstream::raft::RunId;
use crate::jetstream::stream_config::{Assigned, Storage, StreamConfig};
use crate::jetstream::time::Timestamp;
use crate::jetstream::{claims, config_rules, origin_rules};

pub(crate) struct Planner<'a> {
    pub state: &'a MetaState,
    pub cluster: &'a str,
    pub unique_tag: Option<&'a str>,
    /// The nodes that can take a copy now, each with the id of its process.
    pub live: BTreeMap<String, RunId>,
    pub now: Timestamp,
}

impl Planner<'_> {
    /// A stream whose name is free in its account.
    pub fn create(
        &self,
        account: &str,
        limits: &AccountJetStream,
        config: StreamConfig,
    ) -> Result<Assignment, ApiError> {
        let count = self.state.account(account).map_or(0, |it| it.by_name.len());
        claims::check_count(limits, count)?;
        self.check_claims(account, limits, &config, 0)?;
        let mut peers = self.place(&config, None, None, None)?;
        let founder = peers.iter().find_map(|name| self.live.get(name).copied());
        let assigned = Assigned { group: self.state.next_group(), revision: 1 };
        peers.sort_unstable();
        Ok(Assignment {
            account: account.into(),
            created: self.now,
            config: Arc::new(StreamConfig { assigned, ..config }),
            peers,
            transition: None,
            founder,
        })
    }

    pub fn update(
        &self,
        old: &Assignment,
        limits: &AccountJetStream,
        config: &StreamConfig,
        leader: &str,
    ) -> Result<Assignment, ApiError> {
        config_rules::check_update(&old.config, config)?;
        let reserved = old.config.reservation().saturating_mul(old.peers.len() as u64);
        self.check_claims(&old.account, limits, config, reserved)?;
        let scales = config.num_replicas != old.config.num_replicas;
        let moves = config.placement != old.config.placement;
        let refusal = match (scales, moves) {
            (true, true) => Some((10123, "can not move and scale a stream in a single update")),
            (true, _) | (_, true) if old.is_moving() => {
                Some((10124, "stream move already in progress"))
            }
            (_, true) if old.is_scaling() => Some((10226, "stream scale already in progress")),
            _ => None,
        };
        if let Some((err_code, text)) = refusal {
            return Err(ApiError::fixed(400, err_code, text));
        }
        let peers = if scales || moves {
            self.place(config, Some(old), Some(leader), None)?
        } else {
            self.check_growth(old, config)?;
            old.peers.clone()
        };
        Ok(old.revised(config, peers, self.now))
    }

    /// Puts the copy on `node` elsewhere, on a node that has `tags` too.
    pub fn replace_peer(
        &self,
        old: &Assignment,
        node: &str,
        tags: &[String],
    ) -> Result<Assignment, ApiError> {
        let fits = |it: &Candidate<'_>| {
            it.name != node && (it.holds.is_some() || has_tags(&it.member.tags, tags).is_ok())
        };
        let peers = self.place(&old.config, Some(old), None, Some(&fits))?;
        Ok(old.revised(&old.config, peers, self.now))
    }

    pub fn cancel_move(&self, old: &Assignment) -> Result<Assignment, ApiError> {
        let idle = ApiError::fixed(400, 10129, "stream move not in progress");
        let transition = old.transition.as_ref().ok_or(idle)?;
        if !transition.origin.iter().all(|name| self.state.members.contains_key(name)) {
            return Err(no_peers(["a former peer has been removed"]));
        }
        let config = StreamConfig {
            num_replicas: transition.origin.len() as i64,
            placement: transition.origin_placement.clone(),
            ..(*old.config).clone()
        };
        Ok(old.revised(&config, transition.origin.clone(), self.now))
    }

    /// Moves every copy off `node`. A stream that has nowhere to go stays, unless the node is being
    /// removed and the stream has other copies: then it goes on with one fewer.
    pub fn evacuate(&self, node: &str, is_removed: bool) -> Vec<Change> {
        let hosted = self.state.streams().filter(|it| it.peers.iter().any(|peer| peer == node));
        let moved = hosted.filter_map(|old| {
            self.replace_peer(old, node, &[]).ok().or_else(|| {
                let rest: Vec<_> = old.peers.iter().filter(|it| *it != node).cloned().collect();
                (is_removed && !rest.is_empty()).then(|| old.revised(&old.config, rest, self.now))
            })
        });
        moved.map(|stream| Change::Assign(Arc::new(stream))).collect()
    }

    /// Gives the streams that a removal left short of copies new ones, where that is possible.
    pub fn replenish(&self) -> Vec<Change> {
        let short =
            self.state.streams().filter(|it| it.peers.len() < it.config.num_replicas as usize);
        let filled = short.filter_map(|old| {
            let peers = self.place(&old.config, Some(old), None, None).ok()?;
            Some(Change::Assign(Arc::new(old.revised(&old.config, peers, self.now))))
        });
        filled.collect()
    }

    fn place(
        &self,
        config: &StreamConfig,
        old: Option<&Assignment>,
        leader: Option<&str>,
        admits: Option<&dyn Fn(&Candidate<'_>) -> bool>,
    ) -> Result<Vec<String>, ApiError> {
        let cluster = &config.placement.cluster;
        if !cluster.is_empty() && cluster != self.cluster {
            return Err(no_peers([format!("no cluster is called '{cluster}'")]));
        }
        let candidates = self.state.members.iter().map(|(name, member)| Candidate {
            name,
            member,
            load: self.state.load_of(name),
            is_live: self.live.contains_key(name),
            holds: old.filter(|it| it.peers.contains(name)).map(|it| it.config.reservation()),
            is_leader: leader == Some(name),
        });
        let candidates = candidates.filter(|it| admits.is_none_or(|admits| admits(it)));
        place(config, candidates.collect(), self.unique_tag)
    }

    /// Checks the subjects and the account's limits. Every copy counts against those.
    fn check_claims(
        &self,
        account: &str,
        limits: &AccountJetStream,
        config: &StreamConfig,
        old: u64,
    ) -> Result<(), ApiError> {
        claims::check_tier(limits, config)?;
        let streams = self.state.account(account);
        streams.map_or(Ok(()), |it| claims::check_subjects(&it.subjects, config))?;
        origin_rules::check_among(config, |name| self.state.config(account, name))?;
        claims::check_size(limits, config)?;
        let limit = match config.storage {
            Storage::Memory => limits.max_memory,
            Storage::File => limits.max_storage,
        };
        let Some(limit) = limit else { return Ok(()) };
        let others = streams.map_or(0, |it| it.load.reserved(config.storage)).saturating_sub(old);
        let left = limit.saturating_sub(others);
        let new = config.reservation().saturating_mul(config.num_replicas as u64);
        if limit == 0 || new > old.max(left) { Err(claims::no_room(config, left)) } else { Ok(()) }
    }

    /// Checks that the nodes of a stream that stays where it is have room for its new `max_bytes`.
    fn check_growth(&self, old: &Assignment, config: &StreamConfig) -> Result<(), ApiError> {
        let growth = config.reservation().saturating_sub(old.config.reservation());
        old.peers.iter().try_for_each(|name| {
            let Some(member) = self.state.members.get(name) else { return Ok(()) };
            let reserved = self.state.load_of(name).reserved(config.storage);
            let left = member.capacity(config.storage).saturating_sub(reserved);
            if growth > left { Err(claims::no_room(config, left)) } else { Ok(()) }
        })
    }
}
