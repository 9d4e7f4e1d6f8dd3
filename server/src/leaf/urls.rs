//! The URLs of one remote, configured and learnt, and whose turn it is.

use midge_proto::Info;
use rand::seq::SliceRandom;

use crate::config::{Address, LeafRemote, LeafUrl};

/// A hub could otherwise make a dialler work through any number of dead addresses.
const MAX_LEARNT: usize = 256;

/// One address to dial.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Target {
    pub url: LeafUrl,
    /// For a learnt address, the configured host, which its certificate may name instead.
    pub alias: Option<String>,
}

pub(super) struct Urls {
    /// The configured ones come first.
    targets: Vec<Target>,
    configured: usize,
    ignores_discovered: bool,
    is_shuffled: bool,
    next: usize,
}

impl Urls {
    pub fn new(remote: &LeafRemote) -> Self {
        let mut targets: Vec<_> =
            remote.urls.iter().map(|url| Target { url: url.clone(), alias: None }).collect();
        if !remote.no_randomize {
            targets.shuffle(&mut rand::rng());
        }
        Self {
            configured: targets.len(),
            targets,
            ignores_discovered: remote.ignore_discovered,
            is_shuffled: !remote.no_randomize,
            next: 0,
        }
    }

    pub fn take_turn(&mut self) -> Target {
        let place = self.next % self.targets.len();
        self.next = place + 1;
        self.targets[place].clone()
    }

    /// Replaces the learnt URLs with those in the INFO of the hub at `source`. They get its login
    /// and its way of connecting.
    pub fn learn(&mut self, info: &Info, source: &Target) {
        let is_websocket = source.url.websocket_path.is_some();
        let listed = if is_websocket { &info.ws_connect_urls } else { &info.leafnode_urls };
        if self.ignores_discovered || listed.is_empty() {
            return;
        }
        self.targets.truncate(self.configured);
        let alias = source.alias.as_ref().unwrap_or(&source.url.address.host);
        for address in listed.iter().take(MAX_LEARNT).filter_map(|text| Address::parse(text)) {
            if self.targets.iter().all(|known| known.url.address != address) {
                let url = LeafUrl { address, ..source.url.clone() };
                self.targets.push(Target { url, alias: Some(alias.clone()) });
            }
        }
        if self.is_shuffled {
            self.targets[self.configured..].shuffle(&mut rand::rng());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn learnt_urls_replace_each_other_and_inherit_the_demand_for_tls() {
        let url = LeafUrl { requires_tls: true, ..Address::new("hub.test", 1).into() };
        let mut urls = Urls::new(&LeafRemote { urls: vec![url], ..LeafRemote::default() });
        let source = urls.take_turn();
        for listed in [["old.test:2", "hub.test:1"], ["new.test:3", "no port"]] {
            urls.learn(
                &Info { leafnode_urls: listed.map(String::from).into(), ..Info::default() },
                &source,
            );
        }
        let turns = [(); 3].map(|()| urls.take_turn());
        assert_eq!(
            turns.each_ref().map(|it| it.url.to_string()),
            ["tls://new.test:3", "tls://hub.test:1", "tls://new.test:3"]
        );
        assert_eq!(turns[0].alias.as_deref(), Some("hub.test"));
    }
}
