//! JetStream in accounts that come from JWTs.

use serde_json::{Value, json};

use super::mint::Account;
use super::site::{Site, request_json};

fn site() -> Site {
    Site::with("", |folder| format!("jetstream {{ store_dir: {:?} }}", folder.path().join("store")))
}

fn create(site: &Site, account: &Account, name: &str) -> Value {
    let (subject, config) = (format!("$JS.API.STREAM.CREATE.{name}"), json!({"name": name}));
    request_json(&mut site.login(account), &subject, &config.to_string())["error"]["err_code"]
        .take()
}

#[test]
fn limits_and_tiers_come_from_the_token_and_follow_its_updates() {
    let site = site();
    let (account, one) = (site.operator.account(), json!({"disk_storage": -1, "streams": 1}));
    for (limits, name, expected) in [
        (json!({}), "A", json!(10039)),
        (one.clone(), "A", Value::Null),
        (one.clone(), "B", json!(10027)),
        (json!({"disk_storage": -1, "tiered_limits": {"R3": one}}), "B", json!(10120)),
        (json!({"disk_storage": -1, "tiered_limits": {"R1": one}}), "B", json!(10027)),
        (json!({"tiered_limits": {"R1": {"disk_storage": -1}}}), "B", Value::Null),
    ] {
        site.update(&account, json!({"limits": limits}));
        assert_eq!(create(&site, &account, name), expected, "{limits}");
    }
    assert_eq!(
        request_json(&mut site.login(&account), "$JS.API.INFO", "")["tiers"]["R1"]["streams"],
        2
    );
}

#[test]
fn after_a_restart_a_stream_takes_imported_messages_before_any_login_to_its_account() {
    let mut site = site();
    let seller = site.add(json!({"exports": [{"subject": "A", "type": "stream"}]}));
    let imports = json!([{"account": seller.id, "subject": "A", "type": "stream"}]);
    let buyer = site.add(json!({"limits": {"disk_storage": -1}, "imports": imports}));
    assert_eq!(create(&site, &buyer, "A"), Value::Null);
    site.restart();
    site.login(&seller).exchange("PUB A 0\r\n\r\n");
    assert_eq!(request_json(&mut site.login(&buyer), "A", "")["seq"], 2);
}
