//! The trust chain, what a user's claims allow, and what ends a login.

use nkeys::KeyPair;
use serde_json::{Value, json};

use super::mint::{Account, Creds, Operator, encode, merged, mint, now, signature, user_token};
use super::site::{Site, heard, listening, request_json};
use crate::auth::{NOTHING, REFUSED};
use crate::fixture::{Wire, connect_line, node};
use crate::monitor::{HTTP, get, get_text};

fn scope(key: &KeyPair, template: Value) -> Value {
    json!({"signing_keys": [{"kind": "user_scope", "key": key.public_key(), "template": template}]})
}

#[test]
fn each_broken_link_of_the_chain_is_named_in_the_event_and_not_to_the_client() {
    let site = Site::start();
    let account = site.add(json!({"limits": {"disallow_bearer": true}, "revocations": {"*": 100}}));
    let good = account.user(json!({}));
    let with_token = |jwt: String| Creds { key: good.key.clone(), jwt };
    let (subject, stranger) = (good.key.public_key(), KeyPair::new_account());
    let unsigned = good.jwt.rsplit_once('.').unwrap().0;
    for (user, reason) in [
        (with_token(String::new()), "no user JWT"),
        (with_token("a.b".into()), "three parts"),
        (with_token(format!("{unsigned}.{}", signature(&stranger, unsigned))), "not its issuer's"),
        (with_token(account.jwt(json!({}))), "its type is \"account\""),
        (with_token(user_token(&site.operator.key, &subject, json!({}))), "starts with A"),
        (account.user(json!({"version": 3})), "version, 3"),
        (Creds { key: KeyPair::new_user(), jwt: good.jwt.clone() }, "nonce is not signed"),
        (site.operator.account().user(json!({})), "has no JWT for it"),
        (site.add(json!({"exp": 100})).user(json!({})), "account JWT expired"),
        (account.user_of(&stranger, json!({})), "no signing key"),
        (account.user(json!({"exp": 100})), "user JWT expired"),
        (account.user(json!({"nbf": now() + 600})), "not valid before"),
        (account.user(json!({"iat": 100})), "revoked"),
        (account.user(json!({"bearer_token": true})), "bearer"),
        (account.user(json!({"src": "192.0.2.0/24"})), "from 127.0.0.1"),
        (account.user(json!({"src": ["127.0.0.1"]})), "no CIDR block"),
        (account.user(json!({"allowed_connection_types": ["MQTT"]})), "as STANDARD"),
        (account.user(json!({"proxy_required": true})), "proxy"),
        (account.user(json!({"times": [{"start": "01:00:00", "end": "01:00:00"}]})), "time of day"),
        (account.user(json!({"times_location": "No/Where"})), "No/Where"),
        (account.user(json!({"pub": {"deny": ["a..b"]}})), "not a valid subject"),
    ] {
        site.assert_refused(&user, reason);
    }
    assert!(site.try_login(&good).is_ok());
}

#[test]
fn a_version_1_token_has_no_limits_and_keeps_its_permissions() {
    let site = Site::start();
    let (account, key) = (site.add(json!({})), KeyPair::new_user());
    let body = encode(&json!({
        "iss": account.id, "sub": key.public_key(), "type": "user", "nats": {"pub": {"allow": ["open"]}},
    }));
    let header = encode(&json!({"typ": "jwt", "alg": "ed25519"}));
    let user = Creds { key, jwt: format!("{header}.{body}.{}", signature(&account.key, &body)) };
    let mut receiver = listening(site.login(&account), ">");
    assert_eq!(
        heard(&mut site.try_login(&user).unwrap(), &mut receiver, &["open", "shut"]),
        ["open"]
    );
}

#[test]
fn a_strict_operator_takes_signing_keys_only_at_both_levels() {
    let (operator, deputy, clerk) =
        (Operator::new(), KeyPair::new_operator(), KeyPair::new_account());
    let (good, direct) = (Account::signed_by(&deputy), operator.account());
    let strict = json!({"signing_keys": [deputy.public_key()], "strict_signing_key_usage": true});
    let tokens = [&good, &direct].map(|it| it.jwt(json!({"signing_keys": [clerk.public_key()]})));
    let node =
        node(&format!("{}operator: {}", operator.config("MEMORY", &tokens), operator.jwt(strict)));
    let limits = json!({"subs": -1});
    let users = [
        good.user_of(&clerk, limits.clone()),
        good.user(json!({})),
        direct.user_of(&clerk, limits),
    ];
    assert_eq!(
        users.map(|user| user.try_login(node.addresses().client).is_ok()),
        [true, false, false]
    );
}

#[test]
fn a_template_gives_each_user_its_own_subjects_and_no_name_widens_them() {
    let (site, key) = (Site::start(), KeyPair::new_account());
    let allowed = ["u.{{name()}}", "{{ tag(team) }}.x-{{account-name()}}"];
    let mut claims = scope(&key, json!({"pub": {"allow": allowed}}));
    claims["name"] = "acme".into();
    let account = site.add(claims);
    let mut receiver = listening(site.login(&account), ">");
    for (user, expected) in [
        (
            json!({"name": "ann", "tags": ["team:red", "Team:Blue"]}),
            &["u.ann", "red.x-acme", "blue.x-acme"][..],
        ),
        (json!({"name": "bob"}), &["u.bob"]),
        (json!({"name": ">"}), &[]),
        (json!({"name": "*"}), &[]),
        (json!({"name": "ann q"}), &[]),
        (json!({"name": "{{tag(t)}}", "tags": ["t:ann"]}), &[]),
    ] {
        let mut sender = site.try_login(&account.user_of(&key, user.clone())).unwrap();
        let subjects = ["u.ann", "u.bob", "red.x-acme", "blue.x-acme", "other"];
        assert_eq!(heard(&mut sender, &mut receiver, &subjects), expected, "{user}");
    }
    site.assert_refused(&account.user_of(&key, json!({"subs": -1})), "is scoped");
}

#[test]
fn a_template_that_cannot_be_filled_refuses_the_login() {
    let (site, key) = (Site::start(), KeyPair::new_account());
    let tags: Vec<_> = (0..20).map(|n| format!("t:{n}")).collect();
    for (template, reason) in [
        (json!({"sub": {"deny": ["{{tag(missing)}}"]}}), "no valid subject"),
        (json!({"pub": {"allow": ["{{unknown()}}"]}}), "no template function"),
        (json!({"pub": {"allow": ["{{tag(t)}}.{{tag(t)}}.{{tag(t)}}"]}}), "too many"),
    ] {
        let account = site.add(scope(&key, template));
        site.assert_refused(&account.user_of(&key, json!({"tags": tags})), reason);
    }
}

#[test]
fn an_update_ends_the_connections_that_it_no_longer_admits_before_it_is_acknowledged() {
    let (site, key) = (Site::start(), KeyPair::new_account());
    let scoped = scope(&key, json!({"bearer_token": true}));
    for (change, farewell) in [
        (json!({"revocations": {"*": 100}}), "-ERR 'User Authentication Revoked'"),
        (json!({"signing_keys": []}), REFUSED),
        (scope(&key, json!({"bearer_token": true, "subs": 9})), REFUSED),
        (json!({"limits": {"disallow_bearer": true}}), REFUSED),
        (json!({"limits": {"subs": 1}}), "-ERR 'maximum subscriptions exceeded'"),
        (json!({"limits": {"conn": 1}}), "-ERR 'maximum account active connections exceeded'"),
    ] {
        let account = site.add(scoped.clone());
        let mut spared = listening(site.login(&account), "own");
        let mut ended = site.try_login(&account.user_of(&key, json!({"iat": 100}))).unwrap();
        assert_eq!(ended.exchange("SUB a 1\r\nSUB b 2\r\n"), NOTHING);
        site.update(&account, merged(scoped.clone(), change));
        assert_eq!(spared.exchange("PUB a 0\r\n\r\n"), NOTHING);
        assert_eq!(ended.until_closed(), [farewell]);
    }
}

#[test]
fn new_default_permissions_and_limits_reach_live_connections() {
    let site = Site::start();
    let account = site.add(json!({}));
    let (mut sender, mut receiver) = (site.login(&account), listening(site.login(&account), ">"));
    let defaults = json!({"sub": {"deny": ["secret"]}});
    site.update(&account, json!({"default_permissions": defaults, "limits": {"payload": 3}}));
    assert_eq!(heard(&mut sender, &mut receiver, &["open", "secret"]), ["open"]);
    assert_eq!(sender.infos.last().unwrap().max_payload, 3);
    sender.publish("open", "four");
    assert_eq!(sender.until_closed(), ["-ERR 'Maximum Payload Violation'"]);
}

#[test]
fn a_token_that_runs_out_ends_its_connections() {
    let site = Site::start();
    let (lasting, lapsing) = (site.add(json!({"exp": i64::MAX})), site.add(json!({})));
    let mut spared = site.try_login(&lasting.user(json!({"exp": i64::MAX}))).unwrap();
    let mut member = site.login(&lapsing);
    // On a busy machine a short life may be over before the login.
    let brief = |life: i64| site.try_login(&lasting.user(json!({"exp": now() + life}))).ok();
    let mut user = (1..30).find_map(brief).unwrap();
    site.update(&lapsing, json!({"exp": now() + 1}));
    assert_eq!(user.until_closed(), ["-ERR 'User Authentication Expired'"]);
    assert_eq!(member.until_closed(), ["-ERR 'Account Authentication Expired'"]);
    assert_eq!(spared.flush(), NOTHING);
}

#[test]
fn a_missing_limit_is_zero() {
    let site = Site::start();
    let account = site.operator.account();
    site.push(&mint(&site.operator.key, &account.id, "account", json!({})));
    let refusal = site.try_login(&account.user(json!({}))).err().unwrap();
    assert_eq!(refusal, "-ERR 'maximum account active connections exceeded'");
    site.update(&account, json!({}));
    let refusal = site.try_login(&account.user(json!({"subs": null}))).err().unwrap();
    assert_eq!(refusal, "-ERR 'maximum subscriptions exceeded'");
}

#[test]
fn a_sentinel_stands_in_for_a_missing_jwt_and_pins_shut_other_accounts_out() {
    let operator = Operator::new();
    let (pinned, other) = (operator.account(), operator.account());
    let sentinel = pinned.user(json!({"bearer_token": true})).jwt;
    let config = operator.config("MEMORY", &[&pinned, &other].map(|it| it.jwt(json!({}))));
    let node = node(&format!(
        "{config}default_sentinel: {sentinel}\nresolver_pinned_accounts: {}",
        pinned.id
    ));
    let info = request_json(&mut Wire::connect(&node), "$SYS.REQ.USER.INFO", "");
    assert_eq!(info["data"]["account"], pinned.id);
    let admits =
        |account: &Account| account.user(json!({})).try_login(node.addresses().client).is_ok();
    assert_eq!([&pinned, &operator.system, &other].map(admits), [true, true, false]);
}

#[test]
fn monitoring_names_users_and_accounts_and_never_shows_a_bearer_token() {
    let site = Site::with("", |_| HTTP.into());
    let account = site.add(json!({"name": "Sales"}));
    let detail = &get(&site.node, &format!("/accountz?acc={}", account.id))["account_detail"];
    assert_eq!(
        (&detail["name_tag"], &detail["decoded_jwt"]["sub"]),
        (&json!("Sales"), &json!(account.id))
    );

    let signed = account.user(json!({"name": "ann", "exp": now() + 600, "pub": {"deny": ["x"]}}));
    let info =
        &request_json(&mut site.try_login(&signed).unwrap(), "$SYS.REQ.USER.INFO", "")["data"];
    assert_eq!((&info["user_name"], &info["account_name"]), (&json!("ann"), &json!("Sales")));
    assert_eq!(info["permissions"]["publish"]["deny"], json!(["x"]));
    assert!(info["expires"].as_i64().unwrap() > 0);

    let bearer = account.user(json!({"bearer_token": true}));
    let mut wire = Wire::open(site.node.addresses().client);
    assert_eq!(wire.exchange(connect_line(&format!(r#""jwt": "{}""#, bearer.jwt))), NOTHING);
    let _signed_too = site.try_login(&bearer).unwrap();
    let listing = get_text(&site.node, "/connz?auth=1&state=all");
    assert!(listing.contains(&signed.jwt) && listing.contains(&bearer.key.public_key()));
    assert!(!listing.contains(&bearer.jwt));
}
