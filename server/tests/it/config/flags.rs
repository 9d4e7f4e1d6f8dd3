use std::fs;

use midge_server::config::{Address, Command, Dialect, Options};

use super::issue;

/// Loads `flags`, in which `@` stands for a folder that has a certificate, over `file`.
fn load(flags: &str, file: &str) -> Result<Options, String> {
    let folder = tempfile::tempdir().unwrap();
    let expand = |text: &str| text.replace("@/", &format!("{}/", folder.path().display()));
    issue(folder.path(), "a");
    fs::write(expand("@/conf"), expand(file)).unwrap();
    match Command::parse(["-c", "@/conf"].into_iter().chain(flags.split(' ')).map(expand)) {
        Ok(Command::Run(source)) => source.load().map_err(|error| error.to_string()),
        other => Err(other.unwrap_err().to_string()),
    }
}

#[test]
fn flags_are_spelt_as_in_go() {
    for flags in
        ["-p -1 -DV -T=false", "--port=-1 --D -trace --logtime=0", "-port 1 --p -1 -DVV --T=f"]
    {
        let Options { port, logging, .. } = load(flags, "").unwrap();
        assert_eq!(
            (port, logging.debug, logging.trace, logging.time),
            (0, true, true, false),
            "{flags}"
        );
    }
    assert_eq!(Command::parse(["-sl=ldm=a.pid"]).unwrap(), Command::Signal("ldm=a.pid".into()));
    assert_eq!(Command::parse(["version"]).unwrap(), Command::Version);
    assert_eq!(load("--auth -p", "").unwrap().authorization.token.unwrap().expose(), "-p");
}

#[test]
fn a_flag_replaces_its_own_part_of_the_file_and_no_more() {
    let file = "listen: localhost:4222, debug: true, http: a:1\nCluster { name: c, listen: d:5, routes: [a:1] }";
    let options = load(
        "-p 7 -D=false -m 0 --routes nats://b:2,c:3 --cluster_dialect gnatsd --max_payload 2KB",
        file,
    )
    .unwrap();
    assert_eq!(options.listen(), Address::new("localhost", 7));
    assert_eq!((options.logging.debug, options.monitor, options.max_payload), (false, None, 2048));
    let cluster = options.cluster.unwrap();
    assert_eq!(
        (cluster.name.as_deref(), cluster.listen.port, cluster.dialect),
        (Some("c"), 5, Dialect::Gnatsd)
    );
    assert_eq!(cluster.routes, [Address::new("b", 2).into(), Address::new("c", 3).into()]);
}

#[test]
fn a_login_from_flags_replaces_one_of_the_other_kind() {
    let by_token =
        load("--auth t", "authorization { user: u, password: p }").unwrap().authorization;
    assert!(by_token.token.is_some() && by_token.user.is_none());
    let by_user = load("--user u --pass p", "authorization { token: t }").unwrap().authorization;
    assert!(by_user.token.is_none() && by_user.user.is_some());
}

#[test]
fn the_cluster_url_carries_credentials() {
    let cluster = load("--cluster nats://u:p@[::1]:-1", "").unwrap().cluster.unwrap();
    assert_eq!(cluster.listen, Address::new("::1", 0));
    assert_eq!(cluster.credentials.unwrap().password.expose(), "p");
}

#[test]
fn tls_flags_ask_for_tls_or_turn_it_off() {
    const BLOCK: &str = "tls { cert_file: @/a.pem, key_file: @/a-key.pem }";
    let verifies = |flags, file| load(flags, file).map(|options| options.tls.map(|tls| tls.verify));
    assert_eq!(verifies("--tlscert @/a.pem --tlskey @/a-key.pem --tls", ""), Ok(Some(false)));
    assert_eq!(verifies("--tlsverify --tlscacert @/a.pem", BLOCK), Ok(Some(true)));
    assert_eq!(verifies("--tls=false", BLOCK), Ok(None));
    assert_eq!(verifies("--tlsverify=false", ""), Ok(None));
    assert!(verifies("--tls", "").unwrap_err().contains("--tlscert"));
}

#[test]
fn unsupported_features_can_be_ignored_unless_they_guard_the_door() {
    assert!(load("-D", "mqtt { port: 1 }").unwrap_err().contains("MQTT"));
    load("-js=false -sd=/nowhere", "jetstream {}").unwrap();
    let warnings =
        load("--ignore_unsupported", "host: localhost, mqtt { port: 1 }").unwrap().warnings;
    assert!(matches!(&warnings[..], [one] if one.contains("MQTT")));
    assert!(
        load("--ignore_unsupported", "proxies: [x]").unwrap_err().contains("cannot be ignored")
    );
}

#[test]
fn a_bad_flag_is_named_and_no_secret_is() {
    for (flags, culprit) in [
        ("--prot 1", "--port"),
        ("--pas=hunter2", "--pas"),
        ("--pass my hunter2", "no flag"),
        ("-p many", "--port: port: expected"),
        ("-p", "-p needs a value"),
        ("--routes nats://u:hunter2@a:1", "--cluster"),
    ] {
        let refusal = load(flags, "").unwrap_err();
        assert!(refusal.contains(culprit) && !refusal.contains("hunter2"), "{refusal}");
    }
}
