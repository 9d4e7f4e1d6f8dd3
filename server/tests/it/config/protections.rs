//! A setting that asks for protection gets it or is refused.

use midge_server::config::Command;

use super::keys::reload;
use super::{assert_refused, options};

const DENY_ALL: &str = "permissions { publish { deny: > } }";

#[test]
fn a_protection_that_would_have_no_effect_is_refused() {
    assert_refused(&[
        ("authorization { token: '' }", "protect nothing"),
        ("authorization { user: '', password: '' }", "protect nothing"),
        ("authorization { users: [] }", "let anybody in"),
        ("ws { authorization { token: '' } }", "protect nothing"),
        ("cluster { port: 1, authorization { user: '' } }", "protect nothing"),
        ("cluster { listen: 'nats://:@localhost:1' }", "is empty"),
        ("cluster { listen: 'nats://route:@localhost:1' }", "is empty"),
        (&format!("authorization {{ user: u, password: p, {DENY_ALL} }}"), "it has none"),
        (&format!("authorization {{ token: t, {DENY_ALL} }}"), "it has none"),
        (&format!("cluster {{ {DENY_ALL}, authorization {{ {DENY_ALL} }} }}"), "would replace"),
        ("cluster { port: 1, routes: [localhost:2, TLS://localhost:3] }", "encrypts nothing"),
        ("cluster { listen: tls://localhost:1 }", "encrypts nothing"),
        ("tls { verify: true, ca_file: '' }", "`ca_file` is empty"),
        ("tls { pinned_certs: [] }", "would admit any key"),
    ]);
    options("authorization { users: [] }, accounts { A { users: [{ user: a }] } }");
}

#[test]
fn an_empty_flag_is_no_login() {
    for flags in [&["--auth", ""][..], &["--user", ""], &["--user", "u", "--pass", ""]] {
        let Ok(Command::Run(source)) = Command::parse(flags) else { panic!("{flags:?}") };
        assert!(source.load().unwrap_err().to_string().contains("is empty"), "{flags:?}");
    }
}

#[test]
fn a_repeated_key_drops_no_protection() {
    let twice = "authorization { user: u, password: p }\nauthorization { timeout: 5 }";
    for text in [twice.into(), format!("cluster {{ {twice} }}"), format!("ws {{ {twice} }}")] {
        assert_refused(&[(&text, "drops its login")]);
    }
    let replaced = options("authorization { user: u }\nauthorization { token: t }").authorization;
    assert!(replaced.user.is_none() && replaced.token.is_some());

    let text =
        "authorization { users: { user: u, permissions { pub { deny: a, deny: [b, c] } } } }";
    let permissions = options(text).authorization.users.remove(0).permissions.unwrap();
    assert_eq!(permissions.publish.deny.len(), 3);
}

#[test]
fn a_reload_of_a_truncated_file_keeps_the_login() {
    assert!(reload("authorization { token: t }", "").unwrap_err().contains("the file is empty"));
    reload("debug: true", "").unwrap();
}

#[test]
fn the_digest_confirms_no_guessed_secret() {
    for template in [
        "authorization { user: NAME, Password: SECRET }",
        "server_name: NAME, authorization { token: SECRET }",
        "X: SECRET, Y: NAME, accounts { A { users: [{ user: $Y, pass: $X }] } }",
        "cluster { listen: localhost:1, routes: ['nats://r:SECRET@NAME:1'] }",
        "authorization { users: [{ user: NAME@example.test, password: SECRET }] }",
    ] {
        let digest = |name, secret| {
            options(&template.replace("NAME", name).replace("SECRET", secret)).config_digest
        };
        assert_eq!(digest("a", "autumn"), digest("a", "w@nter27"), "{template}");
        assert_ne!(digest("a", "autumn"), digest("b", "autumn"), "{template}");
    }
}
