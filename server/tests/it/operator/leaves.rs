//! Leaf links that log in with a JWT.

use std::fs;

use serde_json::json;

use super::mint::now;
use super::site::{Site, listening};
use crate::fixture::{Wire, eventually, node};
use crate::monitor::{HTTP, get};

#[test]
fn a_leaf_joins_the_account_of_its_credentials_until_it_is_revoked() {
    let listener = "leafnodes { listen: '127.0.0.1:-1', authorization { timeout: 30 } }";
    let site = Site::with("", |_| format!("{HTTP}{listener}\nauthorization {{ timeout: 30 }}"));
    let account = site.add(json!({}));
    let user = account.user(json!({"allowed_connection_types": ["LEAFNODE"]}));
    let (file, seed) = (site.folder.path().join("leaf.creds"), user.key.seed().unwrap());
    fs::write(&file, format!("---\n{}\n---\n\n---\n{seed}\n---\n", user.jwt)).unwrap();
    let hub = site.node.addresses().leafnodes.unwrap();
    let leaf =
        node(&format!("leafnodes {{ remotes: [{{ url: '{hub}', credentials: {file:?} }}] }}"));

    let (mut sender, mut receiver) =
        (Wire::connect(&leaf), listening(site.login(&account), "news"));
    eventually("a message crosses the link", || {
        sender.publish("news", "");
        receiver.flush().pop()
    });
    site.update(&account, json!({"revocations": {user.key.public_key(): now()}}));
    eventually("the link ends", || (get(&site.node, "/leafz")["leafnodes"] == 0).then_some(()));
}
