//! The check of logins, permissions, mappings and imports, with several clients on the real broker.

use midge_proto::{Client, Control, Server, ServerOp, Side};
use midge_server::config::Options;
use midge_server::testing::converse;

use crate::connection::whole_frames;
use crate::stream::parse_in_steps;

/// Each password begins with this. The fuzzer would find it among the constants of the program.
const PASSWORD: &str = "sesame";

const CONFIG: &str = r#"
accounts {
    A {
        users: [{ user: exporter, password: sesame-exporter }]
        exports: [{ stream: "news.>" }, { service: "ask.*" }]
        mappings { "old.*": "news.{{wildcard(1)}}" }
    }
    B {
        users: [{ user: importer, password: sesame-importer, permissions: {
            publish: { deny: "ask.secret" }, subscribe: { deny: "from.news.secret" }
        }}]
        imports: [
            { stream: { account: A, subject: "news.>" }, prefix: from }
            { service: { account: A, subject: "ask.*" } }
        ]
    }
    C { users: [{ user: bystander, password: sesame-bystander }] }
}"#;

const EXPORTER: usize = 0;
const IMPORTER: usize = 1;
const STRANGER: usize = 2;
const BYSTANDER: usize = 3;

/// Each line of the input is sent by the client that its first byte picks: `0` is the exporter,
/// `1` the importer, and `2` a stranger. Whatever they send, no message crosses between accounts
/// but by an import, no denied one is delivered, and the stranger is served nothing.
pub fn accounts(input: &[u8]) {
    if !input.windows(PASSWORD.len()).any(|word| word == PASSWORD.as_bytes()) {
        check_isolation(input);
    }
}

/// Returns the subjects of the messages that the exporter and the importer got.
fn check_isolation(input: &[u8]) -> [Vec<Vec<u8>>; 2] {
    let log_in = |user| {
        format!(
            "CONNECT {{\"user\":\"{user}\",\"pass\":\"{PASSWORD}-{user}\",\"headers\":true}}\r\n"
        )
    };
    let opening = [
        (EXPORTER, log_in("exporter")),
        (IMPORTER, log_in("importer")),
        (BYSTANDER, log_in("bystander") + "SUB > 1\r\n"),
    ];
    let lines = input.split_inclusive(|&byte| byte == b'\n');
    let turns: Vec<_> = (opening.iter().map(|(client, text)| (*client, text.as_bytes())))
        .chain(lines.map(|line| (usize::from(line[0]) % BYSTANDER, &line[1..])))
        .collect();
    let options = Options::from_isolated_config_text(CONFIG).expect("a valid config");
    let outputs: [_; 4] = converse(options, turns.iter().copied());

    let is_refusal = |op: &ServerOp<'_>| matches!(op, ServerOp::Control(Control::Err(_)));
    assert!(whole_frames(&outputs[STRANGER]).iter().all(is_refusal));
    assert!(delivered_subjects(&outputs[BYSTANDER]).is_empty(), "the bystander got a message");

    let rules = [
        (EXPORTER, &["news.", "ask."][..], "ask.secret"),
        (IMPORTER, &["from.news."], "from.news.secret"),
    ];
    rules.map(|(client, prefixes, denied)| {
        let sent = turns.iter().filter(|turn| turn.0 == client).flat_map(|turn| turn.1);
        let own = named_subjects(&sent.copied().collect::<Vec<_>>());
        let delivered = delivered_subjects(&outputs[client]);
        for subject in &delivered {
            let is_imported = subject != denied.as_bytes()
                && prefixes.iter().any(|prefix| subject.starts_with(prefix.as_bytes()));
            // The importer may not even hear itself on its denied subject.
            let is_own =
                own.contains(subject) && (client == EXPORTER || subject != denied.as_bytes());
            assert!(is_imported || is_own, "client {client} got {}", subject.escape_ascii());
        }
        delivered
    })
}

fn delivered_subjects(output: &[u8]) -> Vec<Vec<u8>> {
    let ops = whole_frames(output);
    ops.iter().filter_map(Server::message).map(|it| it.subject.as_bytes().to_vec()).collect()
}

/// The subjects and reply subjects of what a client published.
fn named_subjects(sent: &[u8]) -> Vec<Vec<u8>> {
    let (ops, _) = parse_in_steps::<Client>(Client::LIMITS, sent, usize::MAX);
    let subjects =
        ops.iter().filter_map(Client::message).flat_map(|it| [Some(it.subject), it.reply]);
    subjects.flatten().map(|subject| subject.as_bytes().to_vec()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Isolation would also hold on a node that delivered nothing.
    #[test]
    fn allowed_messages_do_cross() {
        let [exporter, importer] = check_isolation(include_bytes!("../seeds/accounts/imports"));
        assert_eq!(exporter, [b"ask.time"]);
        assert_eq!(importer, [b"from.news.a", b"from.news.b"]);
    }
}
