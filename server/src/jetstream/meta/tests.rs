//! The planner's decisions, applied to a meta state as a cluster would apply them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Assignment, Change, Member, MetaState, Planner};
use crate::config::AccountJetStream;
use crate::jetstream::error::ApiError;
use crate::jetstream::raft::RunId;
use crate::jetstream::stream_config::{Storage, StreamConfig};
use crate::jetstream::time::Timestamp;
use crate::jetstream::{config_rules, json};

const ROOM: u64 = 1000;

/// Nodes `n0`, `n1` and so on, and one account.
#[derive(Default)]
struct Model {
    state: MetaState,
    dead: Vec<&'static str>,
    unique_tag: Option<&'static str>,
    limits: AccountJetStream,
}

fn config(name: &str, mut fields: Value) -> StreamConfig {
    fields["name"] = name.into();
    config_rules::complete(serde_json::from_value(fields).unwrap(), None).unwrap()
}

impl Model {
    fn new(tags: &[&[&str]]) -> Self {
        let admit = |(index, tags): (usize, &&[&str])| Change::Admit {
            name: format!("n{index}"),
            member: Member {
                tags: tags.iter().map(|tag| tag.to_string()).collect(),
                max_memory: ROOM,
                max_storage: ROOM,
                max_replicated: None,
            },
        };
        let mut model = Self::default();
        model.state.apply(vec![Change::Found { group_base: 100 }]);
        model.state.apply(tags.iter().enumerate().map(admit).collect());
        model
    }

    fn planner(&self) -> Planner<'_> {
        let live = self.state.members.keys().filter(|name| !self.dead.contains(&name.as_str()));
        Planner {
            state: &self.state,
            cluster: "C",
            unique_tag: self.unique_tag,
            live: live.map(|name| (name.clone(), RunId(7))).collect(),
            now: Timestamp(1),
        }
    }

    /// Returns the stream's peers, joined by blanks.
    fn commit(&mut self, planned: Result<Assignment, ApiError>) -> Result<String, u16> {
        let stream = Arc::new(planned.map_err(|error| error.err_code)?);
        self.state.apply(vec![Change::Assign(stream.clone())]);
        Ok(stream.peers.join(" "))
    }

    fn create(&mut self, name: &str, fields: Value) -> Result<String, u16> {
        self.commit(self.planner().create("A", &self.limits, config(name, fields)))
    }

    fn update(&mut self, leader: &str, fields: Value) -> Result<String, u16> {
        self.commit(self.planner().update(
            self.stream(),
            &self.limits,
            &config("S", fields),
            leader,
        ))
    }

    fn stream(&self) -> &Assignment {
        self.state.stream("A", "S").unwrap()
    }

    fn settle(&mut self) {
        _ = self.commit(Ok(Assignment { transition: None, ..self.stream().clone() }));
    }
}

#[test]
fn streams_spread_over_the_nodes_that_have_their_tags() {
    let mut model = Model::new(&[&["ssd", "big"], &["SSD"], &["hdd"], &["ssd", "!jetstream"]]);
    let on = |tags: Value| json!({"placement": {"tags": tags}});
    assert_eq!(model.create("A", on(json!(["ssd"]))).unwrap(), "n0");
    assert_eq!(model.create("B", on(json!(["ssd"]))).unwrap(), "n1");
    assert_eq!(model.create("C", on(json!(["ssd", "!big"]))).unwrap(), "n1");
    assert_eq!(model.create("D", json!({})).unwrap(), "n2");
    assert_eq!(model.create("E", on(json!(["tape"]))), Err(10005));
    assert_eq!(model.create("E", json!({"num_replicas": 4})), Err(10005));
    assert_eq!(model.create("E", json!({"placement": {"cluster": "other"}})), Err(10005));
}

#[test]
fn no_two_copies_share_a_unique_tag() {
    let mut model = Model::new(&[&["az:1"], &["az:1"], &["az:2"], &["az:3"], &[]]);
    model.unique_tag = Some("az:");
    assert_eq!(model.create("A", json!({"num_replicas": 3})).unwrap(), "n0 n2 n3");
    assert_eq!(model.create("B", json!({"num_replicas": 3})).unwrap(), "n1 n2 n3");
    assert_eq!(model.create("C", json!({"num_replicas": 4})), Err(10005));
    let in_one_zone = json!({"num_replicas": 2, "placement": {"tags": ["az:1"]}});
    assert_eq!(model.create("C", in_one_zone).unwrap(), "n0 n1");
}

#[test]
fn a_dead_node_is_chosen_only_beside_a_live_majority() {
    let mut model = Model::new(&[&[], &[], &[]]);
    model.dead = vec!["n0"];
    assert_eq!(model.create("A", json!({"num_replicas": 3})).unwrap(), "n0 n1 n2");
    assert_eq!(model.create("B", json!({"num_replicas": 2})).unwrap(), "n1 n2");
    model.dead = vec!["n0", "n1"];
    assert_eq!(model.create("C", json!({"num_replicas": 2})), Err(10005));
    assert_eq!(model.create("C", json!({"num_replicas": 3})), Err(10005));
}

#[test]
fn every_copy_counts_against_its_node_and_its_account() {
    let mut model = Model::new(&[&[], &[], &[]]);
    assert!(model.create("S", json!({"num_replicas": 3, "max_bytes": 600})).is_ok());
    assert_eq!(model.create("B", json!({"max_bytes": 401})), Err(10005));
    assert_eq!(model.update("n0", json!({"num_replicas": 3, "max_bytes": 1001})), Err(10047));
    model.limits.max_storage = Some(2000);
    assert_eq!(model.create("B", json!({"num_replicas": 3, "max_bytes": 67})), Err(10047));
    assert!(model.create("B", json!({"num_replicas": 3, "max_bytes": 66})).is_ok());
    assert_eq!(model.create("C", json!({"subjects": ["S"]})), Err(10065));
}

#[test]
fn a_move_keeps_the_old_copies_until_it_ends_and_can_be_cancelled() {
    let mut model = Model::new(&[&["old"], &["old"], &["new"], &["new"]]);
    let on = |tag: &str, count: u8| json!({"num_replicas": count, "placement": {"tags": [tag]}});
    model.create("S", on("old", 2)).unwrap();
    assert_eq!(model.update("n0", on("new", 1)), Err(10123));
    assert_eq!(model.update("n0", on("new", 2)).unwrap(), "n2 n3");
    assert_eq!((model.stream().hosts().count(), model.stream().founder), (4, None));
    assert_eq!(model.update("n0", on("new", 1)), Err(10124));

    assert_eq!(model.commit(model.planner().cancel_move(model.stream())).unwrap(), "n0 n1");
    assert_eq!(model.stream().config.placement.tags, ["old"]);
    assert!(model.stream().is_hosted_by("n2"), "it may have a vote by now");
    model.settle();
    assert_eq!(model.commit(model.planner().cancel_move(model.stream())), Err(10129));
    assert_eq!(model.update("n1", on("old", 1)).unwrap(), "n1", "the leader stays");
}

#[test]
fn a_stream_that_a_removal_leaves_short_takes_the_next_node_that_joins() {
    let mut model = Model::new(&[&[], &[], &[]]);
    model.create("S", json!({"num_replicas": 3})).unwrap();
    assert_eq!(model.planner().evacuate("n1", false), []);
    let mut changes = model.planner().evacuate("n1", true);
    changes.push(Change::Remove { name: "n1".into(), run: None });
    model.state.apply(changes);
    assert_eq!(model.stream().peers, ["n0", "n2"]);
    assert_eq!(model.planner().replenish(), []);

    let member = model.state.members["n0"].clone();
    model.state.apply(vec![Change::Admit { name: "n3".into(), member }]);
    model.state.apply(model.planner().replenish());
    assert_eq!(model.stream().peers, ["n0", "n2", "n3"]);
}

#[test]
fn a_checkpoint_keeps_the_indexes_and_never_reuses_a_group() {
    let mut model = Model::new(&[&[]]);
    model.create("S", json!({"max_bytes": 10})).unwrap();
    model.create("GONE", json!({"max_bytes": 20})).unwrap();
    let gone = model.state.stream("A", "GONE").unwrap().group();
    model.state.apply(vec![Change::Unassign { group: gone }]);

    model.state = MetaState::load(&json::to_vec(&model.state)).unwrap();
    assert_eq!(model.state.load_of("n0").reserved(Storage::File), 10);
    assert_eq!(model.create("OTHER", json!({"subjects": ["S"]})), Err(10065));
    assert!(model.state.has_made(gone) && !model.state.has_made(gone + 1));
    model.create("GONE", json!({})).unwrap();
    assert_eq!(model.state.stream("A", "GONE").unwrap().group(), gone + 1);
}
