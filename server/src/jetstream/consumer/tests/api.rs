//! Calls, configs and the start of a consumer.

use serde_json::{Value, json};

use super::simulation::{LONG, MS, Simulation, err_code};
use crate::jetstream::stream_config::Retention;
use crate::jetstream::time::Nanos;

fn create(stream: &mut Simulation, subject: &str, config: Value, action: &str) -> Value {
    stream.call(subject, json!({"stream_name": "S", "config": config, "action": action}))
}

#[test]
fn each_broken_rule_has_its_error_code() {
    let mut stream = Simulation::new(Retention::Limits);
    let cases = json!([
        [10094, {"opt_start_seq": 1}],
        [10094, {"deliver_policy": "by_start_time"}],
        [10094, {"deliver_policy": "last_per_subject"}],
        [10025, {"deliver_policy": "soon"}],
        [10136, {"filter_subject": "s.a", "filter_subjects": ["s.b"]}],
        [10138, {"filter_subjects": ["s.a.>", "s.>"]}],
        [10138, {"filter_subjects": ["s.a", "s.a"]}],
        [null, {"filter_subjects": ["s.*.a", "s.a.*"]}],
        [10139, {"filter_subjects": [""]}],
        [10052, {"filter_subject": "s..a"}],
        [10183, {"ack_wait": -1}],
        [10184, {"backoff": [-1]}],
        [10116, {"backoff": [1, 2, 3], "max_deliver": 2}],
        [10095, {"sample_freq": "half"}],
        [10086, {"rate_limit_bps": 8}],
        [10088, {"idle_heartbeat": LONG}],
        [10089, {"flow_control": true}],
        [10115, {"max_expires": 1000}],
        [10079, {"deliver_subject": "out.*"}],
        [10081, {"deliver_subject": "s.loop"}],
        [10112, {"deliver_subject": "two words"}],
        [10112, {"deliver_subject": "$JS.hub.API.STREAM.PURGE.S"}],
        [10112, {"deliver_subject": "_R_.x"}],
        [10080, {"deliver_subject": "out", "max_waiting": 1}],
        [10082, {"deliver_subject": "out", "max_ack_pending": 1, "ack_policy": "none"}],
        [10083, {"deliver_subject": "out", "idle_heartbeat": MS}],
        [10108, {"deliver_subject": "out", "flow_control": true}],
        [10074, {"num_replicas": 3}],
        [10159, {"priority_policy": "overflow"}],
        [10162, {"priority_policy": "overflow", "priority_groups": ["a b"]}],
        [10196, {"priority_groups": ["g"]}],
        [10017, {"durable_name": "other"}],
    ]);
    for (number, case) in cases.as_array().unwrap().iter().enumerate() {
        let reply = stream.try_add(&format!("C{number}"), case[1].clone());
        assert_eq!(err_code(&reply), case[0].as_u64(), "{case}");
    }
}

#[test]
fn features_that_midge_lacks_are_refused_by_name() {
    let mut stream = Simulation::with("", json!({}));
    for (config, code, name) in [
        (json!({"ack_policy": "flow_control", "deliver_subject": "out"}), 10052, "flow_control"),
        (json!({"sourcing": true}), 10052, "sourcing"),
        (json!({"metadata": {"midge.dead_letter": "dead"}}), 10012, "midge.dead_letter"),
    ] {
        let reply = stream.try_add("D", config);
        assert_eq!(err_code(&reply), Some(code));
        assert!(reply["error"]["description"].as_str().unwrap().contains(name), "{reply}");
    }
    assert_eq!(err_code(&stream.call("RESET.S.C", json!({}))), Some(10052));
}

#[test]
fn a_config_equals_the_stored_one_once_defaults_are_filled_in() {
    let mut stream = Simulation::new(Retention::Limits);
    let config = json!({"ack_policy": "all", "backoff": [MS, LONG], "metadata": {"team": "a"}});
    let first = create(&mut stream, "CREATE.S.C", config.clone(), "create");
    assert_eq!(first["config"]["inactive_threshold"], 5000 * MS);
    let commands = stream.commands_applied;
    for again in [config, first["config"].clone()] {
        assert_eq!(create(&mut stream, "CREATE.S.C", again, "create")["config"], first["config"]);
    }
    assert_eq!(stream.commands_applied, commands);
    assert_eq!(err_code(&create(&mut stream, "CREATE.S.C", json!({}), "create")), Some(10148));
    assert_eq!(err_code(&create(&mut stream, "CREATE.S.D", json!({}), "update")), Some(10149));
}

#[test]
fn an_update_cannot_make_a_durable_expire_or_change_a_fixed_field() {
    let mut stream = Simulation::with("", json!({}));
    let config = json!({"ack_policy": "explicit", "description": "new"});
    let updated = create(&mut stream, "CREATE.S.C", config, "update");
    assert_eq!(updated["config"]["durable_name"], "C");
    assert_eq!(updated["config"]["inactive_threshold"], Value::Null);
    for change in [json!({"ack_policy": "all"}), json!({"deliver_subject": "out"})] {
        assert_eq!(err_code(&stream.try_add("C", change)), Some(10012));
    }
}

#[test]
fn limits_are_defaults_and_ceilings_but_leave_watchers_alone() {
    let mut stream = Simulation::new(Retention::Limits);
    stream.config.consumer_limits.max_ack_pending = 7;
    stream.scope.limits.max_request_batch = Some(50);
    for asked in [0, -1] {
        let config = &stream.add("C", json!({"max_ack_pending": asked}))["config"];
        assert_eq!((&config["max_ack_pending"], &config["max_batch"]), (&json!(7), &json!(50)));
    }
    assert_eq!(err_code(&stream.try_add("C", json!({"max_ack_pending": 8}))), Some(10121));
    assert_eq!(err_code(&stream.try_add("C", json!({"max_batch": 51}))), Some(10125));
    let pedantic = json!({"stream_name": "S", "config": {"max_batch": 5}, "pedantic": true});
    assert_eq!(err_code(&stream.call("CREATE.S.D", pedantic)), Some(10157));
    stream.add("watcher", json!({"ack_policy": "none", "deliver_subject": "out"}));

    let mut lower = stream.config.clone();
    lower.consumer_limits.max_ack_pending = 6;
    assert!(stream.consumers.check_stream_update(&lower).unwrap_err().description.ends_with(": C"));
}

#[test]
fn calls_that_overlap_see_each_other() {
    let mut stream = Simulation::new(Retention::WorkQueue);
    (stream.commits_at_once, stream.config.max_consumers) = (false, 2);
    for (name, filter) in [("A", "s.a"), ("B", "s.*"), ("C", "s.c"), ("D", "s.d"), ("A", "s.a")] {
        let config = json!({"ack_policy": "explicit", "filter_subject": filter});
        stream
            .begin_call(&format!("CREATE.S.{name}"), json!({"stream_name": "S", "config": config}));
    }
    stream.begin_call("DELETE.S.C", json!({}));
    stream.begin_call("INFO.S.C", json!({}));
    stream.commits_at_once = true;
    stream.run();
    let codes: Vec<_> = stream.take("api").iter().map(|reply| err_code(&reply.json())).collect();
    assert_eq!(codes, [Some(10100), Some(10026), None, None, None, None, Some(10014)]);
    assert_eq!(stream.call("NAMES.S", json!({}))["consumers"], json!(["A"]));
}

#[test]
fn each_deliver_policy_starts_where_it_says() {
    let mut stream = Simulation::with("aba", json!({}));
    stream.advance(10);
    let time = stream.now();
    stream.fill("bc");
    let cases = [
        (json!({"deliver_policy": "new"}), vec![6]),
        (json!({"deliver_policy": "last", "filter_subject": "s.a"}), vec![3, 6]),
        (json!({"deliver_policy": "last", "filter_subject": "s.z"}), vec![]),
        (json!({"deliver_policy": "by_start_sequence", "opt_start_seq": 5}), vec![5, 6]),
        (json!({"deliver_policy": "by_start_sequence", "opt_start_seq": 7}), vec![]),
        (json!({"deliver_policy": "by_start_sequence", "opt_start_seq": u64::MAX}), vec![]),
        (json!({"deliver_policy": "by_start_time", "opt_start_time": time}), vec![4, 5, 6]),
        (json!({"deliver_policy": "by_start_time", "opt_start_time": time + Nanos(LONG)}), vec![6]),
        (json!({"deliver_policy": "last_per_subject", "filter_subject": "s.>"}), vec![3, 4, 5, 6]),
    ];
    for (number, (config, _)) in cases.iter().enumerate() {
        stream.add(&format!("C{number}"), config.clone());
    }
    stream.fill("a");
    stream.restart();
    for (number, (config, expected)) in cases.iter().enumerate() {
        let name = format!("C{number}");
        assert_eq!(stream.info(&name)["num_pending"], expected.len(), "{config}");
        assert_eq!(stream.fetch_seqs(&name, 9), *expected, "{config}");
    }
}

#[test]
fn last_per_subject_never_delivers_or_counts_an_old_revision() {
    let config =
        json!({"deliver_policy": "last_per_subject", "filter_subjects": ["s.a", "s.b", "s.c"]});
    let mut stream = Simulation::with("abbccdd", config);
    stream.remove(2);
    assert_eq!(stream.info("C")["num_pending"], 3);
    stream.remove(5);
    assert_eq!(stream.info("C")["num_pending"], 2);
    stream.restart();
    assert_eq!(stream.fetch_seqs("C", 1), [1]);
    stream
        .add("C", json!({"deliver_policy": "last_per_subject", "filter_subjects": ["s.b", "s.d"]}));
    stream.fill("dd");
    assert_eq!(stream.fetch_seqs("C", 9), [3, 7, 8, 9]);
}

#[test]
fn a_consumer_expires_only_after_its_last_use() {
    let mut stream =
        Simulation::with("a", json!({"inactive_threshold": 100 * MS, "ack_wait": 300 * MS}));
    stream.fetch("C", 1);
    stream.advance(399);
    assert_eq!(stream.consumers.len(), 1);
    stream.pull("C", "inbox", json!({"batch": 9}));
    stream.ack("C", 1, "");
    stream.advance(5000);
    assert_eq!(stream.consumers.len(), 1);
    stream.network.gone.insert("inbox".into());
    stream.advance(200);
    assert_eq!(err_code(&stream.info("C")), Some(10014));
    assert_eq!(stream.take("$JS.EVENT.ADVISORY.CONSUMER.DELETED.S.C").len(), 1);
    assert!(!stream.send("$JS.API.CONSUMER.MSG.NEXT.S.C", "inbox", ""));
}

#[test]
fn a_pause_outlasts_updates_and_restarts_and_ends_by_itself() {
    let mut stream = Simulation::with("a", json!({}));
    let until = stream.now() + Nanos::SECOND;
    assert_eq!(stream.call("PAUSE.S.C", json!({"pause_until": until}))["paused"], true);
    assert_eq!(stream.add("C", json!({"description": "new"}))["pause_remaining"], 1000 * MS);
    stream.restart();
    stream.pull("C", "hasty", json!({"no_wait": true}));
    assert_eq!(stream.heard("hasty"), ["404 No Messages"]);
    stream.pull("C", "inbox", json!({}));
    stream.advance(999);
    assert!(stream.heard("inbox").is_empty());
    stream.advance(1);
    assert_eq!(stream.heard("inbox"), ["1"]);
    let advisories = stream.take("$JS.EVENT.ADVISORY.CONSUMER.PAUSE.S.C");
    assert!(advisories.iter().map(|it| it.json()["paused"].clone()).eq([true, false]));
}
