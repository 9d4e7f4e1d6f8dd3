//! Chooses the nodes for a stream's copies.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Display;

use super::state::{Load, Member};
use crate::jetstream::error::ApiError;
use crate::jetstream::stream_config::{Storage, StreamConfig};

/// Keeps new copies off a node.
const EXCLUDE_TAG: &str = "!jetstream";

pub(super) struct Candidate<'a> {
    pub name: &'a str,
    pub member: &'a Member,
    pub load: Load,
    pub is_live: bool,
    /// What the stream has reserved on this node, if it has a copy there.
    pub holds: Option<u64>,
    /// The stream's leader, which stays if it can.
    pub is_leader: bool,
}

impl Candidate<'_> {
    fn room(&self, storage: Storage) -> u64 {
        let taken = self.load.reserved(storage).saturating_sub(self.holds.unwrap_or(0));
        self.member.capacity(storage).saturating_sub(taken)
    }

    fn check(&self, config: &StreamConfig) -> Result<(), String> {
        has_tags(&self.member.tags, &config.placement.tags)?;
        let grows = self.holds.is_none_or(|held| config.reservation() > held);
        if grows && self.room(config.storage) < config.reservation()
            || self.holds.is_none() && self.member.capacity(config.storage) == 0
        {
            return Err("insufficient storage".into());
        } else if self.holds.is_some() {
            return Ok(());
        } else if self.member.tags.iter().any(|tag| tag == EXCLUDE_TAG) {
            return Err("exclude tag set".into());
        }
        let is_full = self.member.max_replicated.is_some_and(|max| self.load.replicated >= max);
        if config.num_replicas > 1 && is_full {
            Err("max_ha_assets reached".into())
        } else {
            Ok(())
        }
    }
}

/// Checks that a node has every wanted tag, and none that is written `!tag`.
pub(crate) fn has_tags(own: &[String], wanted: &[String]) -> Result<(), String> {
    let has = |tag: &str| own.iter().any(|own| own.eq_ignore_ascii_case(tag));
    wanted.iter().try_for_each(|tag| match tag.strip_prefix('!') {
        Some(tag) if has(tag) => Err(format!("tags excluded ['{tag}']")),
        None if !has(tag) => Err(format!("tags not matched ['{tag}']")),
        _ => Ok(()),
    })
}

pub(crate) fn no_peers(reasons: impl IntoIterator<Item = impl Display>) -> ApiError {
    let reasons: String = reasons.into_iter().map(|reason| format!(", {reason}")).collect();
    ApiError::new(400, 10005, format_args!("no suitable peers for placement{reasons}"))
}

/// Picks `config.num_replicas` nodes. Those that have a copy come first, then live ones, then the
/// least busy. No two share a tag that starts with `unique_tag`.
pub(super) fn place(
    config: &StreamConfig,
    mut candidates: Vec<Candidate<'_>>,
    unique_tag: Option<&str>,
) -> Result<Vec<String>, ApiError> {
    let count = config.num_replicas as usize;
    let unique_tag = unique_tag.map(str::to_lowercase).filter(|prefix| {
        !config.placement.tags.iter().any(|tag| tag.to_lowercase().starts_with(prefix))
    });
    candidates.sort_by_key(|it| {
        let replicated = if count > 1 { it.load.replicated } else { 0 };
        // Free space counts in steps of a GiB, or the emptiest disk would get every stream.
        let room = Reverse(it.room(config.storage) >> 30);
        (!it.is_leader, it.holds.is_none(), !it.is_live, replicated, room, it.load.streams)
    });
    let (mut chosen, mut reasons, mut zones) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let mut dead = 0;
    for candidate in &candidates {
        let is_dead = !candidate.is_live && candidate.holds.is_none();
        let fit = candidate.check(config).and_then(|()| {
            if is_dead && (dead + 1) * 2 >= count {
                return Err("peer offline".into());
            }
            let Some(prefix) = &unique_tag else { return Ok(()) };
            let mut tags = candidate.member.tags.iter().map(|tag| tag.to_lowercase());
            let is_unique =
                tags.find(|it| it.starts_with(prefix)).is_some_and(|it| zones.insert(it));
            if is_unique { Ok(()) } else { Err("server tag not unique".into()) }
        });
        match fit {
            Ok(()) => {
                dead += usize::from(!candidate.is_live);
                chosen.push(candidate.name.to_owned());
            }
            Err(reason) => _ = reasons.insert(reason),
        }
        if chosen.len() == count {
            return Ok(chosen);
        }
    }
    Err(no_peers(reasons))
}
