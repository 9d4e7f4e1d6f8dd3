//! A node in operator mode, and a client of its system account.

use futures::executor::block_on;
use midge_server::Node;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::mint::{Account, Creds, Operator};
use crate::auth::{NOTHING, REFUSED};
use crate::fixture::{Wire, node};

pub fn payload(frame: &str) -> &str {
    frame.rsplit_once('|').unwrap().1
}

pub fn request(wire: &mut Wire, subject: &str, body: &str) -> String {
    wire.send(format!(
        "SUB answer 99\r\nUNSUB 99 1\r\nPUB {subject} answer {}\r\n{body}\r\n",
        body.len()
    ));
    payload(&wire.receive().unwrap()).into()
}

pub fn request_json(wire: &mut Wire, subject: &str, body: &str) -> Value {
    serde_json::from_str(&request(wire, subject, body)).unwrap()
}

pub fn login(node: &Node, account: &Account) -> Wire {
    account.user(json!({})).try_login(node.addresses().client).unwrap()
}

pub fn listening(mut wire: Wire, subject: &str) -> Wire {
    assert_eq!(wire.exchange(format!("SUB {subject} 1\r\n")), NOTHING);
    wire
}

/// The subjects under which `receiver` gets what `sender` publishes on `subjects`.
pub fn heard(sender: &mut Wire, receiver: &mut Wire, subjects: &[&str]) -> Vec<String> {
    subjects.iter().for_each(|subject| sender.publish(subject, ""));
    sender.flush();
    receiver.flush().iter().map(|frame| frame.split(' ').nth(1).unwrap().into()).collect()
}

/// A `full` resolver in `folder`, with further `keys`.
pub fn full(folder: &TempDir, keys: &str) -> String {
    format!("{{ type: full, dir: {:?}\n{keys}\n}}", folder.path())
}

pub struct Site {
    pub operator: Operator,
    pub node: Node,
    pub folder: TempDir,
    pub config: String,
}

impl Site {
    pub fn start() -> Self {
        Self::with("", |_| String::new())
    }

    /// `extra` gives more of the config, from the resolver's folder.
    pub fn with(resolver_keys: &str, extra: impl FnOnce(&TempDir) -> String) -> Self {
        let (operator, folder) = (Operator::new(), tempfile::tempdir().unwrap());
        let config = operator.config(&full(&folder, resolver_keys), &[]) + &extra(&folder);
        Self { node: node(&config), operator, folder, config }
    }

    pub fn restart(&mut self) {
        block_on(self.node.shutdown());
        self.node = node(&self.config);
    }

    pub fn admin(&self) -> Wire {
        self.login(&self.operator.system)
    }

    pub fn login(&self, account: &Account) -> Wire {
        login(&self.node, account)
    }

    pub fn try_login(&self, user: &Creds) -> Result<Wire, String> {
        user.try_login(self.node.addresses().client)
    }

    pub fn push(&self, token: &str) -> Value {
        request_json(&mut self.admin(), "$SYS.REQ.CLAIMS.UPDATE", token)
    }

    #[track_caller]
    pub fn update(&self, account: &Account, claims: Value) {
        let reply = self.push(&account.jwt(claims));
        assert_eq!(reply["data"]["code"], 200, "{reply}");
    }

    #[track_caller]
    pub fn add(&self, claims: Value) -> Account {
        let account = self.operator.account();
        self.update(&account, claims);
        account
    }

    /// Checks that the client learns nothing, and that the system event has `reason`.
    #[track_caller]
    pub fn assert_refused(&self, user: &Creds, reason: &str) {
        let mut events = listening(self.admin(), "$SYS.SERVER.*.CLIENT.AUTH.ERR");
        let mut wire = user.knock(self.node.addresses().client);
        assert_eq!(wire.until_closed(), [REFUSED], "{reason}");
        let detail = detail_of(&mut events, &wire);
        assert!(detail.contains(reason), "{detail:?} lacks {reason:?}");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        block_on(self.node.shutdown());
    }
}

/// Why `client` was refused, from the events that `events` has subscribed to.
pub fn detail_of(events: &mut Wire, client: &Wire) -> String {
    loop {
        let frame = events.receive().unwrap();
        let event: Value = serde_json::from_str(frame.split_once('|').unwrap().1).unwrap();
        if event["client"]["id"] == client.infos[0].client_id.unwrap() {
            return event["detail"].as_str().unwrap().into();
        }
    }
}
