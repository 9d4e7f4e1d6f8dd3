//! Imports, exports and activation tokens between accounts that come and change at run time.

use nkeys::KeyPair;
use serde_json::{Value, json};

use super::mint::{Account, merged, mint, now};
use super::site::{Site, heard, listening};
use crate::fixture::eventually;

fn export(fields: Value) -> Value {
    json!({"exports": [merged(json!({"subject": "feed.>", "type": "stream"}), fields)]})
}

fn import(from: &Account, fields: Value) -> Value {
    let usual = json!({"account": from.id, "subject": "feed.a", "type": "stream"});
    json!({"imports": [merged(usual, fields)]})
}

fn activation(signer: &KeyPair, importer: &Account, fields: Value) -> String {
    let claims = merged(json!({"subject": "feed.*", "kind": "stream"}), fields);
    mint(signer, &importer.id, "activation", claims)
}

#[test]
fn an_import_follows_its_exporter_and_its_activation() {
    let (site, clerk) = (Site::start(), KeyPair::new_account());
    let (seller, buyer) = (site.operator.account(), site.operator.account());
    let token = activation(&clerk, &buyer, json!({"issuer_account": seller.id, "iat": 100}));
    site.update(&buyer, import(&seller, json!({"token": token, "local_subject": "mine"})));
    let mut receiver = listening(site.login(&buyer), ">");
    site.update(&seller, json!({}));
    let mut sender = site.login(&seller);
    let private =
        |keys: Value, fields| merged(export(merged(json!({"token_req": true}), fields)), keys);
    let with_clerk = || json!({"signing_keys": [clerk.public_key()]});
    for (claims, is_alive) in [
        (json!({}), false),
        (export(json!({})), true),
        (export(json!({"type": "service"})), false),
        (private(with_clerk(), json!({})), true),
        (private(json!({}), json!({})), false),
        (private(with_clerk(), json!({"revocations": {&buyer.id: 99}})), true),
        (private(with_clerk(), json!({"revocations": {&buyer.id: 100}})), false),
        (export(json!({"subject": "feed.*", "account_token_position": 2})), false),
    ] {
        site.update(&seller, claims.clone());
        let expected = if is_alive { &["mine"][..] } else { &[] };
        assert_eq!(heard(&mut sender, &mut receiver, &["feed.a", "feed.b"]), expected, "{claims}");
    }
}

#[test]
fn an_import_begins_and_ends_with_the_dates_of_its_token() {
    let site = Site::start();
    let (seller, buyer) = (site.add(export(json!({"token_req": true}))), site.add(json!({})));
    let (mut sender, mut receiver) = (site.login(&seller), listening(site.login(&buyer), ">"));
    for (date, is_alive_afterwards) in [("nbf", true), ("exp", false)] {
        let token = activation(&seller.key, &buyer, json!({date: now() + 2}));
        site.update(&buyer, import(&seller, json!({"token": token})));
        eventually(date, || {
            let is_alive = !heard(&mut sender, &mut receiver, &["feed.a"]).is_empty();
            (is_alive == is_alive_afterwards).then_some(())
        });
    }
}

#[test]
fn the_older_to_is_a_prefix_for_a_stream_and_the_exporters_subject_for_a_service() {
    let site = Site::start();
    let exports =
        json!([{"subject": "feed.>", "type": "stream"}, {"subject": "api", "type": "service"}]);
    let seller = site.add(json!({"exports": exports}));
    let buyer = site.add(json!({"imports": [
        {"account": seller.id, "type": "stream", "subject": "feed.a", "to": "from"},
        {"account": seller.id, "type": "service", "subject": "call", "to": "api"},
    ]}));
    let mut inside = listening(site.login(&seller), "api");
    let mut outside = listening(site.login(&buyer), "from.>");
    assert_eq!(heard(&mut inside, &mut outside, &["feed.a"]), ["from.feed.a"]);
    assert_eq!(heard(&mut outside, &mut inside, &["call", "api"]), ["api"]);
}

#[test]
fn accounts_may_import_from_each_other_but_a_request_never_goes_round() {
    let site = Site::start();
    let (one, other) = (site.operator.account(), site.operator.account());
    let service = || json!({"subject": "api", "type": "service"});
    site.update(&one, merged(export(service()), import(&other, service())));
    site.update(&other, merged(export(service()), import(&one, service())));
    let mut watchers = [&one, &other].map(|account| listening(site.login(account), "api"));
    for account in [&one, &other] {
        site.login(account).exchange("PUB api 0\r\n\r\n");
    }
    // Each hears its own account's message, and one of the two imports is alive.
    assert_eq!(watchers.iter_mut().map(|watcher| watcher.flush().len()).sum::<usize>(), 3);
}

#[test]
fn an_invalid_account_is_refused_with_its_reason() {
    let site = Site::start();
    let (seller, buyer) = (site.operator.account(), site.operator.account());
    let granted = |signer: &Account, to: &Account, fields| json!({"token": activation(&signer.key, to, fields)});
    let service = json!({"account": seller.id, "subject": "a.*", "type": "service"});
    for (claims, reason) in [
        (merged(export(json!({})), json!({"limits": {"exports": 0}})), "may have 0"),
        (merged(export(json!({})), json!({"limits": {"exports": 1}})), "no wildcards"),
        (export(json!({"subject": "a b"})), "the export \"a b\""),
        (export(json!({"account_token_position": 1})), "no `*`"),
        (export(json!({"response_type": "Stream"})), "options of a service"),
        (
            json!({"exports": [service, merged(service.clone(), json!({"subject": "a.b"}))]}),
            "within",
        ),
        (json!({"imports": [service, service]}), "overlaps"),
        (import(&seller, json!({"to": "a", "local_subject": "b"})), "both"),
        (import(&seller, json!({"subject": "a.*", "local_subject": "b"})), "the import \"a.*\""),
        (import(&seller, granted(&buyer, &buyer, json!({}))), "not from the exporter"),
        (import(&seller, granted(&seller, &seller, json!({}))), "another account"),
        (import(&seller, granted(&seller, &buyer, json!({"kind": "service"}))), "another type"),
        (
            import(
                &seller,
                merged(granted(&seller, &buyer, json!({})), json!({"subject": "feed.>"})),
            ),
            "covers only",
        ),
        (json!({"mappings": {"a": [{"subject": "b"}, {"subject": "c"}]}}), "more than 100"),
        (json!({"signing_keys": [KeyPair::new_user().public_key()]}), "signing_keys"),
        (json!({"default_permissions": {"pub": {"deny": [""]}}}), "default_permissions"),
    ] {
        let description = site.push(&buyer.jwt(claims))["error"]["description"].take();
        assert!(
            description.as_str().is_some_and(|it| it.contains(reason)),
            "{description}: {reason}"
        );
    }
}
