//! Random accounts, imports and permissions on a real node, against a model too plain to be wrong.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::auth::login;
use crate::fixture::{Wire, node};

pub const ACCOUNTS: usize = 3;
/// Few and short, so that rules, imports and subscriptions overlap.
const FILTERS: &[&str] =
    &[">", ">", "*", "a", "b", "a.*", "a.>", "*.b", "a.b", "b.a", "*.*", "b.>"];
pub const SUBJECTS: &[&str] = &["a", "b", "a.a", "a.b", "b.a", "b.b", "a.b.a", "b.a.b"];

#[derive(Debug, Clone)]
pub struct Rules {
    pub allow: Vec<&'static str>,
    pub deny: Vec<&'static str>,
}

#[derive(Debug, Clone)]
pub struct User {
    pub account: usize,
    pub publish: Rules,
    pub subscribe: Rules,
    subscriptions: Vec<&'static str>,
}

/// Messages that are published in `from` and match `filter` also appear in `to`: because `to`
/// imports a stream, or because `from` imports a service.
#[derive(Debug, Clone)]
pub struct Flow {
    from: usize,
    to: usize,
    pub filter: &'static str,
    is_service: bool,
    /// A stream arrives under `b.`, and a service is called under `b.`.
    is_renamed: bool,
}

fn matches(filter: &str, subject: &str) -> bool {
    match (filter.split_once('.'), subject.split_once('.')) {
        _ if filter == ">" => true,
        (None, None) => filter == "*" || filter == subject,
        (Some((head, rest)), Some((token, others))) => {
            matches(head, token) && matches(rest, others)
        }
        _ => false,
    }
}

impl Rules {
    fn allows(&self, subject: &str) -> bool {
        self.allow.is_empty() || self.allow.iter().any(|filter| matches(filter, subject))
    }

    pub fn permits(&self, subject: &str) -> bool {
        self.allows(subject) && !self.deny.iter().any(|filter| matches(filter, subject))
    }

    fn config(&self) -> String {
        let lists = [("allow", &self.allow), ("deny", &self.deny)];
        let given = lists.iter().filter(|(_, list)| !list.is_empty());
        format!(
            "{{ {} }}",
            given.map(|(key, list)| format!("{key}: {list:?}\n")).collect::<String>()
        )
    }
}

impl Flow {
    fn carry(&self, subject: &str) -> Option<String> {
        let (given, prefix) = match (self.is_renamed, self.is_service) {
            (false, _) => (subject, ""),
            (true, false) => (subject, "b."),
            (true, true) => (subject.strip_prefix("b.")?, ""),
        };
        matches(self.filter, given).then(|| format!("{prefix}{given}"))
    }

    /// The importer and the exporter.
    pub fn ends(&self) -> (usize, usize) {
        if self.is_service { (self.from, self.to) } else { (self.to, self.from) }
    }

    pub fn kind(&self) -> &'static str {
        if self.is_service { "service" } else { "stream" }
    }

    pub fn local_subject(&self) -> String {
        format!("{}{}", if self.is_renamed { "b." } else { "" }, self.filter)
    }

    /// The importer, and its entry.
    fn import(&self) -> (usize, String) {
        let ((importer, exporter), kind) = (self.ends(), self.kind());
        let (filter, local) = (self.filter, self.local_subject());
        (
            importer,
            format!("{{ {kind}: {{account: A{exporter}, subject: {filter:?}}}, to: {local:?} }}\n"),
        )
    }
}

fn config(users: &[User], flows: &[Flow]) -> String {
    let account = |account: usize| {
        let members = users.iter().enumerate().filter(|(_, user)| user.account == account);
        let users: String = members
            .map(|(n, user)| {
                let (publish, subscribe) = (user.publish.config(), user.subscribe.config());
                format!("{{user: u{n}, password: pw, permissions: {{publish: {publish}, subscribe: {subscribe}}}}}\n")
            })
            .collect();
        let imports = flows.iter().map(Flow::import).filter(|(importer, _)| *importer == account);
        let imports: String = imports.map(|(_, entry)| entry).collect();
        format!(
            "A{account} {{ users: [{users}], imports: [{imports}], exports: [{{stream: \">\"}}, {{service: \">\"}}] }}\n"
        )
    };
    format!("accounts {{ {} }}", (0..ACCOUNTS).map(account).collect::<String>())
}

/// Every account and subject under which a message appears.
///
/// A request may travel on from the service's account to further services, but through no stream.
/// An imported stream goes no further.
pub fn appearances(account: usize, subject: &str, flows: &[Flow]) -> Vec<(usize, String)> {
    let mut found = vec![(account, subject.to_owned())];
    for flow in flows.iter().filter(|flow| flow.from == account) {
        match flow.carry(subject) {
            Some(carried) if flow.is_service => {
                let services: Vec<_> = flows.iter().filter(|it| it.is_service).cloned().collect();
                found.extend(appearances(flow.to, &carried, &services));
            }
            Some(carried) => found.push((flow.to, carried)),
            None => {}
        }
    }
    found
}

pub fn any_user() -> impl Strategy<Value = User> {
    let rules = || {
        (vec(select(FILTERS), 0..3), vec(select(&FILTERS[2..]), 0..2))
            .prop_map(|(allow, deny)| Rules { allow, deny })
    };
    (0..ACCOUNTS, rules(), rules(), vec(select(FILTERS), 1..5)).prop_map(
        |(account, publish, subscribe, subscriptions)| User {
            account,
            publish,
            subscribe,
            subscriptions,
        },
    )
}

/// At most one flow for each pair of accounts, and only upwards, so that none forms a cycle.
pub fn any_flows() -> impl Strategy<Value = Vec<Flow>> {
    let between = |(from, to)| {
        let flow = (select(FILTERS), any::<bool>(), any::<bool>()).prop_map(
            move |(filter, is_service, is_renamed)| Flow {
                from,
                to,
                filter,
                is_service,
                is_renamed,
            },
        );
        proptest::option::weighted(0.7, flow)
    };
    [(0, 1), (0, 2), (1, 2)].map(between).prop_map(|flows| flows.into_iter().flatten().collect())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_message_reaches_exactly_the_users_that_the_config_allows(users in vec(any_user(), 3..7), flows in any_flows()) {
        let node = node(&config(&users, &flows));
        let mut wires: Vec<_> = (0..users.len()).map(|n| Wire::connect_with(&node, &login(&format!("u{n}")))).collect();
        subscribe(&users, &mut wires);
        check_deliveries(&users, &mut wires, &flows)?;
    }
}

pub fn subscribe(users: &[User], wires: &mut [Wire]) {
    for (user, wire) in users.iter().zip(wires) {
        let lines = user
            .subscriptions
            .iter()
            .enumerate()
            .map(|(sid, filter)| format!("SUB {filter} {sid}\r\n"));
        wire.exchange(lines.collect::<String>());
    }
}

/// Has every user publish on every subject, and compares what arrives with the model.
pub fn check_deliveries(
    users: &[User],
    wires: &mut [Wire],
    flows: &[Flow],
) -> Result<(), TestCaseError> {
    let mut received = vec![Vec::new(); users.len()];
    let mut sent = Vec::new();
    for (n, (user, wire)) in users.iter().zip(&mut *wires).enumerate() {
        for subject in SUBJECTS {
            let payload = format!("u{n}:{subject}");
            wire.publish(subject, &payload);
            if user.publish.permits(subject) {
                sent.extend(
                    appearances(user.account, subject, flows)
                        .into_iter()
                        .map(|place| (place, payload.clone())),
                );
            }
        }
        received[n].extend(wire.flush());
    }

    for ((user, wire), mut frames) in users.iter().zip(&mut *wires).zip(received) {
        frames.extend(wire.flush());
        let mut actual: Vec<_> = frames.iter().filter_map(|frame| delivery(frame)).collect();
        let mut expected = Vec::new();
        for (sid, filter) in user
            .subscriptions
            .iter()
            .enumerate()
            .filter(|(_, filter)| user.subscribe.allows(filter))
        {
            for ((account, subject), payload) in &sent {
                if *account == user.account
                    && matches(filter, subject)
                    && user.subscribe.permits(subject)
                {
                    expected.push(format!("{subject} {sid} {payload}"));
                }
            }
        }
        actual.sort();
        expected.sort();
        prop_assert_eq!(actual, expected, "{:?}", user);
    }
    Ok(())
}

/// The subject, sid and payload of a `MSG` or `HMSG`.
pub fn delivery(frame: &str) -> Option<String> {
    let mut words = frame.trim_start_matches('H').strip_prefix("MSG ")?.split(' ');
    Some(format!("{} {} {}", words.next()?, words.next()?, frame.rsplit('|').next()?))
}
