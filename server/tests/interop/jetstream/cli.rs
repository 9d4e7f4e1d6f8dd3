//! The official CLI's commands for streams, consumers, buckets and objects.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::Kind::Midge;
use crate::harness::{Node, Transcript, nats_cli, output};

struct Cli {
    node: Node,
    home: TempDir,
}

impl Cli {
    fn start() -> Self {
        Self { node: Node::with_jetstream(Midge), home: tempfile::tempdir().unwrap() }
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        output(nats_cli(&self.node, self.home.path(), line).current_dir(&self.home))
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    fn assert_shows(&self, line: &str, word: &str) {
        let text = self.run(line);
        assert!(text.split_whitespace().any(|shown| shown == word), "no {word} in:\n{text}");
    }
}

#[test]
fn streams_are_managed_and_read() {
    let cli = Cli::start();
    cli.run("stream add ORDERS --subjects orders.> --defaults");
    cli.run("stream edit ORDERS --max-msgs 50 --force");
    cli.run("pub orders.{{Count}} order{{Count}} --count 5 --jetstream --quiet");
    cli.run("stream rmm ORDERS 2 --force");
    let info = cli.json("stream info ORDERS");
    assert_eq!([&info["config"]["max_msgs"], &info["state"]["messages"]], [50, 4]);
    assert_eq!(cli.json("stream subjects ORDERS orders.3"), json!({"orders.3": 1}));
    cli.assert_shows("stream get ORDERS 3", "order3");
    cli.assert_shows("stream get ORDERS --last-for orders.4", "order4");
    cli.assert_shows("sub --stream ORDERS --last --count 1", "order5");
    for listing in ["stream ls", "stream report"] {
        cli.assert_shows(listing, "ORDERS");
    }
    cli.assert_shows("account info", "Streams:");

    cli.run("stream purge ORDERS --keep 1 --force");
    assert_eq!(cli.json("stream info ORDERS")["state"]["first_seq"], 5);
    cli.run("stream rm ORDERS --force");
    assert_eq!(cli.run("stream ls --names").trim(), "");
}

#[test]
fn consumers_are_managed_and_pulled_from() {
    let cli = Cli::start();
    cli.run("stream add JOBS --subjects jobs.> --retention work --defaults");
    cli.run("pub jobs.new job{{Count}} --count 3 --jetstream --quiet");
    cli.run("consumer add JOBS worker --pull --defaults");
    cli.run("consumer edit JOBS worker --max-pending 7 --force");
    assert_eq!(cli.run("consumer next JOBS worker --count 2 --raw --no-ack"), "job1\njob2");
    let info = cli.json("consumer info JOBS worker");
    let counts =
        [&info["config"]["max_ack_pending"], &info["num_ack_pending"], &info["num_pending"]];
    assert_eq!(counts, [7, 2, 1]);
    for listing in ["consumer ls JOBS", "consumer report JOBS"] {
        cli.assert_shows(listing, "worker");
    }

    cli.run("consumer pause JOBS worker 1h --force");
    assert_eq!(cli.json("consumer info JOBS worker")["paused"], true);
    cli.run("consumer resume JOBS worker --force");
    assert_eq!(cli.run("consumer next JOBS worker --raw"), "job3");
    cli.run("consumer rm JOBS worker --force");
    assert_eq!(cli.json("stream info JOBS")["state"]["consumer_count"], 0);
}

#[test]
fn a_bucket_is_written_and_watched() {
    let cli = Cli::start();
    cli.run("kv add config --history 5 --marker-ttl 1s");
    cli.run("kv put config mode slow");
    let watch =
        Transcript::of_process(&mut nats_cli(&cli.node, cli.home.path(), "kv watch config"));
    let expect = |end: &str| {
        let line = watch.line().unwrap();
        assert!(line.trim_end().ends_with(end), "{line}");
    };
    expect("PUT config > mode: slow");
    cli.run("kv update config mode fast 1");
    expect("PUT config > mode: fast");
    assert_eq!(cli.run("kv get config mode --raw"), "fast");
    cli.assert_shows("kv history config mode", "slow");
    cli.assert_shows("kv ls config", "mode");
    cli.assert_shows("kv info config", "KV_config");
    cli.run("kv del config mode --force");
    expect("config > mode");

    cli.run("kv create config lease held --ttl 1s");
    expect("PUT config > lease: held");
    expect("config > lease");
    cli.run("kv compact config --force");
}

#[test]
fn an_object_is_stored_and_fetched() {
    let (cli, content) = (Cli::start(), Vec::from_iter((0..251).cycle().take(3_000_000)));
    fs::write(cli.home.path().join("blob"), &content).unwrap();
    cli.run("object add files");
    cli.run("object put files blob --no-progress");
    cli.assert_shows("object ls files", "blob");
    cli.run("object get files blob --output copy --no-progress");
    assert!(fs::read(cli.home.path().join("copy")).unwrap() == content);
    cli.run("object del files blob --force");
    assert_eq!(cli.json("stream info OBJ_files")["state"]["messages"], 1);
    cli.run("object seal files --force");
    assert_eq!(cli.json("stream info OBJ_files")["config"]["sealed"], true);
}
