//! What needs a whole node and also a way inside it.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::config::Options;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

const CONFIG: &str = r#"
    accounts { LOCKED { users: [{user: locked}] }, FREE { users: [{user: free}] } }
    authorization { timeout: 30 }
    cluster { listen: "127.0.0.1:-1", authorization { timeout: 30 } }"#;

struct Peer(BufReader<TcpStream>);

impl Peer {
    fn connect(address: SocketAddr, greeting: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut peer = Self(BufReader::new(stream));
        peer.exchange(greeting);
        peer
    }

    fn client(address: SocketAddr, user: &str) -> Self {
        Self::connect(address, &format!("CONNECT {{\"verbose\":false,\"user\":\"{user}\"}}\r\n"))
    }

    /// Sends `lines` and a PING, and returns the lines that come before the PONG.
    fn exchange(&mut self, lines: &str) -> Vec<String> {
        self.0.get_mut().write_all(format!("{lines}PING\r\n").as_bytes()).unwrap();
        let lines = (&mut self.0).lines().map(|line| line.expect("the node answers"));
        lines.take_while(|line| line != "PONG").collect()
    }
}

#[test]
fn an_account_whose_write_lock_is_held_delays_no_other() {
    for workers in [1, 4] {
        let options = Options::from_config_text(CONFIG).unwrap();
        let (host, workers) = ("127.0.0.1".into(), workers.try_into().unwrap());
        let node = super::start(Options { host, port: 0, workers, ..options }).unwrap();
        let (clients, routes) = (node.addresses().client, node.addresses().cluster.unwrap());
        let greeting = "CONNECT {}\r\nINFO {\"server_id\":\"peer\",\"proto\":2}\r\n";
        let mut route = Peer::connect(routes, greeting);

        let locked = node.0.context.broker.account("LOCKED").unwrap();
        let _guard = locked.hold_write_lock();

        let (mut subscriber, mut publisher) =
            (Peer::client(clients, "free"), Peer::client(clients, "free"));
        subscriber.exchange("SUB news 1\r\n");
        assert!(
            route
                .exchange("RS+ FREE news\r\nRMSG FREE news 3\r\nfar\r\n")
                .contains(&"RS+ FREE news".into())
        );
        publisher.exchange("PUB news 4\r\nnear\r\n");
        let received = subscriber.exchange("UNSUB 1\r\n");
        assert!(
            received.contains(&"far".into()) && received.contains(&"near".into()),
            "{received:?}"
        );
        assert!(route.exchange("").contains(&"near".into()));

        // Even in the locked account, a connection without subscriptions comes and goes.
        drop(Peer::client(clients, "locked"));
        let deadline = std::time::Instant::now() + PATIENCE;
        while node.0.context.registry.totals_of("LOCKED").connections > 0 {
            assert!(std::time::Instant::now() < deadline, "the connection never left");
            publisher.exchange("");
        }
    }
}
