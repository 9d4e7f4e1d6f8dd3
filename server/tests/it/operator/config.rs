//! The configs of operator mode and auth callout that are refused, and the forms that are read.

use std::fs;

use midge_server::config::{Options, Resolver};
use nkeys::KeyPair;
use serde_json::json;

use super::mint::Operator;

#[test]
fn a_config_that_contradicts_itself_or_would_protect_nothing_is_refused() {
    let operator = Operator::new();
    let (good, account) = (operator.config("MEMORY", &[]), operator.account());
    let beside = |line: &str| format!("{good}{line}");
    let callout = |keys: &str| format!("auth_callout {{ issuer: {}, {keys} }}", account.id);
    let users = "users: [{user: a, password: b}]";
    for (config, reason) in [
        (format!("operator: {}", operator.jwt(json!({}))), "needs a `resolver`"),
        (format!("operator: {}", account.jwt(json!({}))), "no operator JWT"),
        ("operator: []".into(), "protect nothing"),
        ("resolver: MEMORY".into(), "needs an `operator`"),
        (beside("accounts { A {} }"), "cannot have `accounts`"),
        (beside("authorization { token: t }"), "users or tokens"),
        (beside(&format!("authorization {{ {} }}", callout("users: [a]"))), "`auth_callout`"),
        (beside(&format!("system_account: {}", account.id)), "another system account"),
        (beside(&format!("default_sentinel: {}", account.user(json!({})).jwt)), "bearer"),
        (beside("resolver_pinned_accounts: []"), "protect nothing"),
        (beside("resolver: { type: full }"), "needs a `dir`"),
        (
            beside("resolver: { type: full, dir: x }, no_system_account: true"),
            "needs a `system_account`",
        ),
        (beside("resolver: URL(\"http://127.0.0.1/\")"), "`resolver_preload`"),
        (
            beside(&format!(
                "operator: {}",
                operator.jwt(json!({"assert_server_version": "2.100.0"}))
            )),
            "or later",
        ),
        (
            beside(&format!(
                "resolver_preload {{ {}: {} }}",
                operator.system.id,
                account.jwt(json!({}))
            )),
            "JWT of the account",
        ),
        (format!("authorization {{ {} }}", callout("")), "`auth_users`"),
        (format!("authorization {{ {} }}", callout("users: [a], account: X")), "no account"),
        (
            format!("authorization {{ {users}, {} }}, no_auth_user: a", callout("users: [a]")),
            "anybody",
        ),
        (
            format!("authorization {{ {} }}, authorization {{ {users} }}", callout("users: [a]")),
            "drops its login",
        ),
        (format!("websocket {{ authorization {{ {} }} }}", callout("users: [a]")), "top-level"),
    ] {
        let error = Options::from_config_text(&config).err().map(|error| error.to_string());
        assert!(error.as_ref().is_some_and(|it| it.contains(reason)), "{error:?} lacks {reason:?}");
    }
}

#[test]
fn a_seed_in_place_of_a_key_is_not_shown() {
    let seed = KeyPair::new_operator().seed().unwrap();
    for key in ["trusted_keys", "operator"] {
        let report = Options::from_config_text(&format!("{key}: {seed}")).unwrap_err().report();
        assert!(!report.contains(&seed), "{report}");
    }
}

#[test]
fn an_operators_file_gives_the_system_account_and_the_resolver_and_opens_the_listener() {
    let (operator, folder) = (Operator::new(), tempfile::tempdir().unwrap());
    let token = operator.jwt(json!({"account_server_url": "http://127.0.0.1:9090/jwt/v1"}));
    let decorated = format!("-----BEGIN NATS OPERATOR JWT-----\r\n{token}\r\n------END------\r\n");
    for text in [format!("\u{feff}{token}\n"), decorated] {
        let file = folder.path().join("operator.jwt");
        fs::write(&file, text).unwrap();
        let options = Options::from_config_text(&format!("operator: {file:?}")).unwrap();
        assert_eq!(options.system_account.as_ref(), Some(&operator.system.id));
        assert!(!options.local_only.client);
        let base = "http://127.0.0.1:9090/jwt/v1/accounts/".into();
        assert_eq!(
            options.authorization.operator.unwrap().resolver,
            Resolver::Url { base, tls: None }
        );
    }
}
