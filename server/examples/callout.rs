//! An auth callout service, for the config in docs/security.md. It admits the token `open-sesame`
//! to the account `APP` for an hour.
//!
//! ```sh
//! cargo run --example callout -- localhost:4222 issuer.nk
//! ```

use std::{env, fs};

use async_nats::{ConnectOptions, Error};
use data_encoding::BASE64URL_NOPAD;
use futures::StreamExt;
use nkeys::KeyPair;
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let [_, url, seed_file] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: callout URL SEED_FILE, with AUTH_PASSWORD in the environment".into());
    };
    let issuer = KeyPair::from_seed(fs::read_to_string(seed_file)?.trim())?;
    let login = ConnectOptions::with_user_and_password("auth".into(), env::var("AUTH_PASSWORD")?);
    let client = login.connect(url).await?;
    let mut requests = client.queue_subscribe("$SYS.REQ.USER.AUTH", "auth".into()).await?;
    while let Some(request) = requests.next().await {
        match (answer(&request.payload, &issuer), request.reply) {
            (Ok(answer), Some(reply)) => client.publish(reply, answer.into()).await?,
            _ => eprintln!("a request was malformed"),
        }
    }
    Ok(())
}

/// Only servers may publish requests, so their signatures are not checked here.
fn answer(request: &[u8], issuer: &KeyPair) -> Result<String, Error> {
    let body = request.split(|&byte| byte == b'.').nth(1).ok_or("no JWT")?;
    let request: Value = serde_json::from_slice(&BASE64URL_NOPAD.decode(body)?)?;
    let (user_key, presented) = (&request["nats"]["user_nkey"], &request["nats"]["connect_opts"]);

    let mut verdict = json!({"type": "authorization_response", "version": 2});
    // A real service asks its directory or identity provider here.
    if presented["auth_token"] == "open-sesame" {
        let user = json!({
            "sub": user_key,
            "aud": "APP",
            "name": "ali",
            "exp": jiff::Timestamp::now().as_second() + 3600,
            "nats": {"type": "user", "version": 2, "subs": -1, "payload": -1, "pub": {"allow": ["orders.>"]}},
        });
        verdict["jwt"] = sign(user, issuer)?.into();
    } else {
        verdict["error"] = "unknown token".into();
    }
    sign(json!({"sub": user_key, "aud": request["iss"], "nats": verdict}), issuer)
}

fn sign(mut claims: Value, issuer: &KeyPair) -> Result<String, Error> {
    claims["iss"] = issuer.public_key().into();
    claims["iat"] = jiff::Timestamp::now().as_second().into();
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
    Ok(format!("{signed}.{}", BASE64URL_NOPAD.encode(&issuer.sign(signed.as_bytes())?)))
}
