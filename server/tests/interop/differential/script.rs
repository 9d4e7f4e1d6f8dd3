//! Makes up conversations: what each of a few clients says, in which order.
//!
//! Names come from tiny sets, so that subjects match, sids collide and limits are reached.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value};

pub const CLIENTS: usize = 3;

/// The sids of the one queue group that may have several members.
pub const RIVAL_SIDS: [&str; 2] = ["r1", "r2"];

/// Operations that end a connection, or look as if they might.
const ODDITIES: &[&str] = &[
    "PONG\r\n",
    "+OK\r\n",
    "INFO {}\r\n",
    "-ERR 'boom'\r\n",
    "\r\n",
    " PING\r\n",
    "HELLO\r\n",
    "MSG a 1 0\r\n\r\n",
    "RS+ $G a\r\n",
    "SUB a\r\n",
    "SUB a b c d\r\n",
    "UNSUB\r\n",
    "UNSUB 1 2 3\r\n",
    "PUB a\r\n",
    "PUB a -1\r\n",
    "PUB a +1\r\nx\r\n",
    "PUB a b c 0\r\n\r\n",
    "PUB a 1\r\nxy\r\n",
    "PUB a 1\r\nx\n",
    "PUB a 0000000001\r\nx\r\n",
    "PUB a 999999999\r\n",
    "HPUB a 2 1\r\nx\r\n",
    "HPUB a 0\r\n\r\n",
    "CONNECT {\r\n",
    "CONNECT {\"verbose\":\"yes\"}\r\n",
];

pub struct Step {
    pub client: usize,
    pub text: String,
    pub ending: Ending,
}

/// How the client learns that the server has said all it will.
#[derive(Clone, Copy)]
pub enum Ending {
    Ping,
    /// After a damaged operation, a PING might be taken for payload.
    HangUp,
}

/// Each client logs in, as one of `users` if there are any. Whole operations follow, and last one
/// with a wrong character.
pub fn conversation(seed: u64, users: &[&str]) -> Vec<Step> {
    let mut author = Author(StdRng::seed_from_u64(seed));
    let whole = |client, text| Step { client, text, ending: Ending::Ping };
    let mut steps: Vec<_> =
        (0..CLIENTS).map(|client| whole(client, author.connect(users))).collect();
    for _ in 0..40 {
        let client = author.0.random_range(0..CLIENTS);
        steps.push(whole(client, author.operation(client)));
    }
    let operation = author.operation(0);
    steps.push(Step { client: 0, text: author.damage(operation), ending: Ending::HangUp });
    steps
}

struct Author(StdRng);

impl Author {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices.choose(&mut self.0).unwrap()
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.0.random_ratio(percent, 100)
    }

    fn connect(&mut self, users: &[&str]) -> String {
        let mut fields = Map::new();
        for name in ["verbose", "echo"] {
            if self.chance(80) {
                fields.insert(name.into(), self.chance(60).into());
            }
        }
        // A pedantic client, which is the default, soon ends the comparison.
        if self.chance(90) {
            fields.insert("pedantic".into(), self.chance(5).into());
        }
        let headers = self.chance(90);
        fields.insert("headers".into(), headers.into());
        fields.insert("no_responders".into(), self.chance(if headers { 70 } else { 10 }).into());
        let protocol = if self.chance(2) { 2 } else { self.0.random_range(0..2) };
        fields.insert("protocol".into(), protocol.into());
        if !users.is_empty() {
            fields.insert("user".into(), self.pick(users).into());
            fields.insert("pass".into(), if self.chance(97) { "secret" } else { "wrong" }.into());
        }
        self.line("CONNECT", &[&Value::from(fields).to_string()])
    }

    fn operation(&mut self, client: usize) -> String {
        match self.0.random_range(0..100) {
            0..30 => self.subscribe(client),
            30..42 => self.unsubscribe(),
            42..98 => self.publish(),
            _ => self.pick(ODDITIES).into(),
        }
    }

    fn subscribe(&mut self, client: usize) -> String {
        let (filter, sid) = (self.subject(40), self.sid());
        match self.0.random_range(0..100) {
            0..70 => self.line("SUB", &[&filter, sid]),
            70..83 => self.line("SUB", &[&filter, &format!("alone{client}.{sid}"), sid]),
            83..85 => self.line("SUB", &[&filter, "_sys_", sid]),
            _ => {
                let sid = self.pick(&RIVAL_SIDS);
                self.line("SUB", &[&filter, "rivals", sid])
            }
        }
    }

    /// A rival gets no maximum: when it is reached would depend on the server's random choices.
    fn unsubscribe(&mut self) -> String {
        let (sid, rival) = (self.sid(), self.pick(&RIVAL_SIDS));
        let max = self.pick(&["0", "1", "2", "2", "3", "-1", "x"]);
        match self.0.random_range(0..10) {
            0..3 => self.line("UNSUB", &[sid]),
            3..9 => self.line("UNSUB", &[sid, max]),
            _ => self.line("UNSUB", &[rival]),
        }
    }

    fn publish(&mut self) -> String {
        let subject = self.subject(4);
        let reply = match self.0.random_range(0..100) {
            0..55 => String::new(),
            55..58 => self.pick(&["_R_.x", "_R_", "_GR_.x", "$GR.x", "$JS.x", "$JS."]).into(),
            _ => self.subject(4),
        };
        let payload = match self.0.random_range(0..100) {
            0..2 => "x".repeat(self.0.random_range(62..=66)),
            _ => self.pick(&["", "x", "hello", "\r\n", "PING\r\n", "\0é"]).into(),
        };
        if self.chance(80) {
            let line = self.line("PUB", &[&subject, &reply, &payload.len().to_string()]);
            return format!("{line}{payload}\r\n");
        }
        let headers = self.pick(&["NATS/1.0\r\n\r\n", "NATS/1.0\r\nA: b\r\n\r\n", "junk", ""]);
        let sizes = [headers.len(), headers.len() + payload.len()].map(|size| size.to_string());
        let line = self.line("HPUB", &[&subject, &reply, &sizes[0], &sizes[1]]);
        format!("{line}{headers}{payload}\r\n")
    }

    fn sid(&mut self) -> &'static str {
        self.pick(&["1", "2", "3", "01", "é:x"])
    }

    fn subject(&mut self, percent_wild: u32) -> String {
        if self.chance(2) {
            let long = "a".repeat(self.0.random_range(190..=200));
            return self
                .pick(&["$NRG.a", "_GR_.a", "$GR.a", "$JS.API.INFO", "a.b.a.b", &long])
                .into();
        }
        let length = *[1, 1, 2, 2, 2, 3].choose(&mut self.0).unwrap();
        let token = |_| match self.0.random_range(0..100) {
            0..3 => self.pick(&["", "a*", ">b", "\"é\\", "\x01"]),
            _ if self.chance(percent_wild) => self.pick(&["*", "*", ">"]),
            _ => self.pick(&["a", "b"]),
        };
        let subject = (0..length).map(token).collect::<Vec<_>>().join(".");
        if subject.is_empty() { ".".into() } else { subject }
    }

    /// A control line, now and then in an unusual spelling.
    fn line(&mut self, verb: &str, arguments: &[&str]) -> String {
        let mut line = if self.chance(10) { verb.to_lowercase() } else { verb.into() };
        for argument in arguments.iter().filter(|argument| !argument.is_empty()) {
            line += if self.chance(10) { self.pick(&["\t", "  ", " \t "]) } else { " " };
            line += argument;
        }
        line + if self.chance(10) { self.pick(&["\n", " \r\n", "\t\r\n"]) } else { "\r\n" }
    }

    fn damage(&mut self, operation: String) -> String {
        let mut characters: Vec<_> = operation.chars().collect();
        let at = self.0.random_range(0..characters.len());
        let noise = self.pick(&[" ", "\r", "\n", "0", "1", ".", "x", "\0"]);
        match self.0.random_range(0..4) {
            0 => characters.truncate(at),
            1 => _ = characters.remove(at),
            2 => _ = characters.splice(at..at, noise.chars()),
            _ => _ = characters.splice(at..=at, noise.chars()),
        }
        characters.into_iter().collect()
    }
}
