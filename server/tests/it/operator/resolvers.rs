//! Where account JWTs come from, and what pushes and deletions do.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use nkeys::KeyPair;
use serde_json::json;

use super::mint::{Account, Operator, mint, now};
use super::site::{Site, full, login, request, request_json};
use crate::auth::NOTHING;
use crate::certificates::{Authority, named};
use crate::fixture::{eventually, node, options};
use crate::monitor::member;
use crate::reload::Reloadable;

const REVOKED: &str = "-ERR 'User Authentication Revoked'";
const GONE: &str = "-ERR 'Account Authentication Expired'";

fn revoking_all() -> serde_json::Value {
    json!({"revocations": {"*": now() + 600}})
}

#[test]
fn an_acknowledged_push_is_on_disk_and_a_refused_one_replaces_nothing() {
    let mut site = Site::with("limit: 2", |_| String::new());
    let account = site.operator.account();
    let (token, file) =
        (account.jwt(json!({})), site.folder.path().join(format!("{}.jwt", account.id)));
    assert_eq!(site.push(&token)["data"]["message"], "jwt updated");
    assert_eq!(fs::read_to_string(&file).unwrap(), token);

    let untrusted = mint(&KeyPair::new_operator(), &account.id, "account", json!({}));
    let over_the_limit = site.operator.account().jwt(json!({}));
    for refused in [untrusted, over_the_limit, "nonsense".into(), "x".repeat(100_000)] {
        assert_eq!(site.push(&refused)["error"]["code"], 500);
    }
    let elsewhere = format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.UPDATE", site.operator.system.id);
    let reply = request_json(&mut site.admin(), &elsewhere, &account.jwt(revoking_all()));
    assert_eq!(reply["error"]["account"], account.id);
    assert_eq!(fs::read_dir(&site.folder).unwrap().count(), 2);

    // As an editor saves it.
    fs::write(&file, format!("\u{feff}{token}\r\n")).unwrap();
    site.restart();
    site.login(&account);
}

#[test]
fn a_file_in_the_folder_is_not_trusted_for_being_there() {
    let site = Site::start();
    let (foreign, other) = (Operator::new().account(), site.operator.account());
    for (account, reason) in [(&foreign, "is not trusted"), (&other, "another account")] {
        let token =
            if account.id == foreign.id { &foreign } else { &site.operator.system }.jwt(json!({}));
        fs::write(site.folder.path().join(format!("{}.jwt", account.id)), token).unwrap();
        site.assert_refused(&account.user(json!({})), reason);
    }
}

#[test]
fn only_the_operator_deletes_and_a_push_brings_the_account_back() {
    let site = Site::with("allow_delete: true", |_| String::new());
    let account = site.add(json!({}));
    let delete = |signer: &KeyPair, accounts: &[&String]| {
        let order = mint(signer, &signer.public_key(), "", json!({"accounts": accounts}));
        request_json(&mut site.admin(), "$SYS.REQ.CLAIMS.DELETE", &order)["data"]["code"] == 200
    };
    let (mut client, operator) = (site.login(&account), &site.operator);
    assert!(!delete(&KeyPair::new_operator(), &[&account.id]));
    assert!(!delete(&operator.key, &[&account.id, &operator.system.id]));
    assert_eq!(client.flush(), NOTHING);
    assert!(delete(&operator.key, &[&account.id]));
    assert_eq!(client.until_closed(), [GONE]);
    assert!(site.folder.path().join(format!("{}.jwt.deleted", account.id)).exists());
    site.assert_refused(&account.user(json!({})), "no JWT for it");
    site.update(&account, json!({}));
    site.login(&account);
}

#[test]
fn a_reload_applies_changed_preloads_and_keeps_pushes_and_other_clients() {
    let operator = Operator::new();
    let accounts = [(); 4].map(|()| operator.account());
    let mut tokens = accounts.each_ref().map(|account| account.jwt(json!({})));
    let first = operator.config("MEMORY", &tokens);
    let server = Reloadable::start(&first);
    let mut clients = accounts.each_ref().map(|account| login(&server.node, account));
    let subject = format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.UPDATE", accounts[2].id);
    request(&mut login(&server.node, &operator.system), &subject, &accounts[2].jwt(revoking_all()));

    tokens[1] = accounts[1].jwt(revoking_all());
    let same_operator = first.lines().next().unwrap();
    server.reload(&(operator.config("MEMORY", &tokens[1..]) + same_operator));
    assert_eq!(clients[0].until_closed(), [GONE]);
    assert_eq!(clients[1].until_closed(), [REVOKED]);
    assert!(accounts[2].user(json!({})).try_login(server.node.addresses().client).is_err());
    assert_eq!(clients[3].flush(), NOTHING);
    assert!(server.try_reload(&Operator::new().config("MEMORY", &[])).is_err());
}

trait Socket: Read + Write {}
impl<S: Read + Write> Socket for S {}

/// Serves `pages` under `/accounts/` for as long as the tests run.
fn account_server(
    pages: HashMap<String, String>,
    wrap: impl Fn(TcpStream) -> Box<dyn Socket> + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten().map(wrap) {
            let lines = BufReader::new(&mut socket).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let name = head.first().and_then(|it| it.split(' ').nth(1)?.strip_prefix("/accounts/"));
            let (status, body) =
                name.and_then(|it| pages.get(it)).map_or((404, ""), |it| (200, it));
            _ = write!(
                socket,
                "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    address
}

fn pages(accounts: &[(&Account, &Account)]) -> HashMap<String, String> {
    let pages = accounts.iter().map(|(name, content)| (name.id.clone(), content.jwt(json!({}))));
    pages.chain([Default::default()]).collect()
}

#[test]
fn a_url_resolver_checks_what_it_fetches_and_must_answer_at_the_start() {
    let operator = Operator::new();
    let [good, swapped, missing] = [(); 3].map(|()| operator.account());
    let address = account_server(pages(&[(&good, &good), (&swapped, &good)]), |it| Box::new(it));
    let config = |path| {
        format!("operator: {}\nresolver: URL(\"http://{address}/{path}\")", operator.jwt(json!({})))
    };
    let node = node(&config("accounts"));
    let admits =
        |account: &Account| account.user(json!({})).try_login(node.addresses().client).is_ok();
    assert_eq!([&good, &swapped, &missing].map(admits), [true, false, false]);
    let error = midge_server::start(options(&config("wrong/"))).unwrap_err().to_string();
    assert!(error.contains("resolver") && error.contains("404"), "{error}");
}

#[test]
fn an_https_resolver_must_have_a_certificate_from_its_authority() {
    let (operator, authority) = (Operator::new(), Authority::new());
    let account = operator.account();
    let holder = authority.issue(&named("accounts", &["127.0.0.1"]));
    let tls = options(&authority.block_for(&holder, "")).tls.unwrap().identities.remove(0);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(builder.with_single_cert(tls.chain, tls.key.clone_key()).unwrap());
    let address = account_server(pages(&[(&account, &account)]), move |socket| {
        Box::new(rustls::StreamOwned::new(
            rustls::ServerConnection::new(tls.clone()).unwrap(),
            socket,
        ))
    });
    let trusting = |authority: &Authority| {
        let (operator, ca_file) = (operator.jwt(json!({})), authority.ca_file());
        let resolver = format!("resolver: URL(\"https://{address}/accounts/\")");
        midge_server::start(options(&format!(
            "operator: {operator}\n{resolver}\nresolver_tls {{ ca_file: {ca_file:?} }}"
        )))
    };
    login(&trusting(&authority).unwrap(), &account);
    assert!(trusting(&Authority::new()).is_err());
}

#[test]
fn full_resolvers_converge_and_a_cache_looks_up_what_it_needs() {
    let operator = Operator::new();
    let [shared, extra, unused] = [(); 3].map(|()| operator.account());
    let folders = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let (old, new) = (shared.jwt(json!({"iat": 100})), shared.jwt(json!({"iat": 200})));
    let resolver = |index| full(&folders[index], "interval: 50ms");
    let first =
        member("a", &operator.config(&resolver(0), &[new.clone(), unused.jwt(json!({}))]), None);
    let _second =
        member("b", &operator.config(&resolver(1), &[old, extra.jwt(json!({}))]), Some(&first));
    let stored = |index: usize, account: &Account| {
        fs::read_to_string(folders[index].path().join(format!("{}.jwt", account.id))).ok()
    };
    eventually("the newer token", || stored(1, &shared).filter(|token| *token == new));
    eventually("the missing token", || stored(0, &extra));
    assert_eq!(stored(0, &shared), Some(new));

    let cache = format!("{{ type: cache, dir: {:?} }}", folders[2].path());
    let third = member("c", &operator.config(&cache, &[]), Some(&first));
    let mut client =
        eventually("a lookup", || shared.user(json!({})).try_login(third.addresses().client).ok());
    let mut admin = login(&third, &operator.system);
    admin.publish("$SYS.REQ.CLAIMS.UPDATE", &unused.jwt(json!({})));
    admin.publish("$SYS.REQ.CLAIMS.UPDATE", &shared.jwt(revoking_all()));
    assert_eq!(client.until_closed(), [REVOKED]);
    assert_eq!(stored(2, &unused), None);
}
