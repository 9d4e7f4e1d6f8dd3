//! Contexts and credentials as the official command, other tools and editors write them.

use data_encoding::{BASE64, BASE64URL_NOPAD};
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::harness::{Midge, Mock, Server, midge};

const JWT: &str = "eyJ0.e30.c2ln";

fn with_context(url: &str, mut fields: Value) -> Midge {
    fields["url"] = url.into();
    midge("rtt --context work").file(".config/nats/context/work.json", fields.to_string())
}

/// The CONNECT that results from a context with `fields`.
fn connect(fields: Value, prepare: impl FnOnce(Midge) -> Midge) -> Value {
    let mock = Mock::new();
    let _rtt = prepare(with_context(&mock.address(), fields)).spawn();
    mock.welcome().1
}

#[test]
fn a_secret_may_be_a_reference_and_is_otherwise_taken_literally() {
    let sources = |midge: Midge| midge.env("SECRET", "pw").file("secret", "\u{feff}pw\r\n");
    for (value, meant) in [
        ("env://SECRET", "pw"),
        ("file://secret", "pw"),
        ("file://$HOME/secret", "pw"),
        ("data:;base64,cHc=", "pw"),
        ("$SECRET", "$SECRET"),
        ("secret", "secret"),
    ] {
        assert_eq!(connect(json!({"user": "ann", "password": value}), sources)["pass"], meant);
        assert_eq!(connect(json!({"token": value}), sources)["auth_token"], meant);
    }
}

#[test]
fn a_seed_may_be_anywhere_that_the_official_command_looks() {
    let key = KeyPair::new_user();
    let seed = key.seed().unwrap();
    let creds = format!("\u{feff}{JWT}\r\n{seed}\r\n");
    let embedded = format!("data:;base64,{}", BASE64.encode(creds.as_bytes()));
    let sources =
        |midge: Midge| midge.env("KEYS", "keys").env("ME", &creds[3..]).file("keys/me", &creds);
    let places =
        ["~/keys/me", "$HOME/keys/me", "${KEYS}/me", "file://$KEYS/me", "env://ME", &embedded];
    for place in places {
        assert_eq!(connect(json!({"nkey": place}), sources)["nkey"], key.public_key(), "{place}");
        assert_eq!(connect(json!({"creds": place}), sources)["jwt"], JWT, "{place}");
    }
    for (jwt, seed) in [(JWT, &*seed), ("keys/me", "env://ME")] {
        let connect = connect(json!({"user_jwt": jwt, "user_seed": seed}), sources);
        assert_eq!(connect["jwt"], JWT);
        let signature = BASE64URL_NOPAD.decode(connect["sig"].as_str().unwrap().as_bytes());
        key.verify(b"challenge", &signature.unwrap()).unwrap();
    }
    let bearer = connect(json!({}), |midge| midge.arg("--jwt").arg(JWT));
    assert_eq!((&bearer["jwt"], bearer.get("sig")), (&json!(JWT), None));
}

#[test]
fn nulls_byte_order_marks_and_utf16_are_read() {
    let key = KeyPair::new_user();
    let server =
        Server::start(&format!("authorization {{ users: [{{nkey: {}}}] }}", key.public_key()));
    let url = format!("tcp://{}", server.address);
    let context = json!({"URL": url, "nkey": "seed", "tls_first": null, "ca": null}).to_string();
    let encodings: [fn(String) -> Vec<u8>; 2] =
        [String::into_bytes, |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()];
    for encode in encodings {
        let saved = |text: &str| encode(format!("\u{feff}{text}\r\n"));
        midge("rtt")
            .file(".config/nats/context.txt", saved("work"))
            .file(".config/nats/context/work.json", saved(&context))
            .file("seed", saved(&key.seed().unwrap()))
            .run()
            .succeeds();
    }
}

#[test]
fn a_faulty_setting_is_named_without_showing_a_secret() {
    let server = Server::start("");
    for (fields, cause) in [
        (json!({"user": "ann", "password": "env://ABSENT"}), r#"password: the variable "ABSENT""#),
        (json!({"user": "ann", "password": 5_312_345}), r#""password" has the wrong type"#),
        (json!({"token": "op://vault/item"}), "not supported"),
        (json!({"nkey": "$ABSENT/me.nk"}), "cannot use $ABSENT/me.nk"),
        (json!({"nkey": "data:;base64,5312345A"}), "embedded data"),
        (json!({"ca": "env://CA"}), "as a path"),
    ] {
        let outcome = with_context(&server.address, fields).run().fails_with(cause);
        assert!(!outcome.stderr.contains("5312345"));
    }
}

#[test]
fn the_official_global_flags_are_taken() {
    let server = Server::start("");
    let context = || with_context(&server.address, json!({"tls_first": true}));
    context().arg("--no-tlsfirst").arg("--js-domain=hub").arg("--colors=red").run().succeeds();
    context().arg("--socks-proxy=proxy").run().fails_with("SOCKS proxy");
}
