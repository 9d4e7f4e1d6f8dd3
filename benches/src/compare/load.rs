//! The vocabulary in which the catalog describes a load.

use midge_cli::load::Flow;
use serde::Serialize;

use super::figure::Figure;

/// One row of the table.
#[derive(Debug, Clone)]
pub(super) struct Load {
    /// What `--only` calls it.
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    pub(super) work: Work,
    /// The figure whose ratio is reported.
    pub(super) figure: Figure,
    pub(super) target: Option<Target>,
    pub(super) layout: Layout,
    pub(super) feature: Feature,
    /// Idle clients that are there throughout.
    pub(super) idle_clients: IdleClients,
    pub(super) comparison: Comparison,
    pub(super) max_rounds: usize,
    /// Whether each round needs new servers, because it leaves its mark on them, or because
    /// two sets of its connections would not fit in one process.
    pub(super) is_fresh: bool,
}

/// What is done to the servers in a round.
#[derive(Debug, Clone)]
pub(super) enum Work {
    Publish(Vec<Flow>, Pace),
    /// This many callers, and one responder.
    Request(usize),
    /// One client makes this many subscriptions, and every node learns of them.
    Subscribe(usize),
    /// Clients connect, subscribe, receive their own message and leave.
    Connect,
    /// Idle clients connect. An operation is a subscription or, without any, a connection.
    ConnectIdle(IdleClients),
    /// Opens this many leaf links that then say nothing.
    LinkIdle(usize),
    /// These monitoring endpoints are fetched in turn.
    Fetch(&'static [&'static str]),
    Idle,
    AsyncNats(Exchange),
    NatsBench(Exchange),
    /// The flow runs alone, beside the disturbance, and alone again.
    Beside(Flow, Disturbance),
    /// A lone caller is timed during the disturbance.
    Bystander(Disturbance),
    /// `bytes` are published to `readers` that never read.
    Backlog {
        readers: usize,
        bytes: usize,
    },
    JetStream(StreamWork),
}

/// What is done to streams, which have a replica on every node.
#[derive(Debug, Clone, Copy)]
pub(super) enum StreamWork {
    Publish(Publishing),
    /// The values of a key-value bucket are overwritten.
    Put {
        keys: u64,
    },
    /// The values of a key-value bucket are read.
    Get {
        keys: u64,
    },
    /// A stream that was filled beforehand is read to its end.
    Consume(Consumption),
    /// The server is killed and started again, with one message on each subject.
    Restart {
        subjects: u64,
    },
    /// Streams are created one after another.
    Create {
        streams: u64,
    },
    Idle {
        streams: u64,
    },
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Publishing {
    pub(super) publishers: usize,
    /// How many acknowledgements each publisher may wait for.
    pub(super) window: u64,
    pub(super) streams: u64,
    pub(super) size: usize,
    pub(super) in_memory: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Consumption {
    /// One consumer without acknowledgements.
    Replay,
    PullAndAck,
    /// 37 consumers, each with its own share of the subjects.
    Filtered,
    WorkQueue {
        workers: usize,
    },
}

/// What two connections of a client library do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Exchange {
    Stream,
    Requests,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Pace {
    Flood,
    OnePerWrite,
    PerSecond(f64),
    /// A fixed rate, while a thread that never sleeps competes for the servers' core.
    PerSecondContended(f64),
    /// Half of what the peer manages in a flood.
    HalfOfPeak,
}

/// What other clients do meanwhile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Disturbance {
    StuckReader,
    /// These monitoring endpoints are fetched once a second.
    Polling(&'static [&'static str]),
    /// A client with this many subscriptions disconnects.
    Departure(usize),
    /// Logins as a user whose password is hashed.
    BcryptStorm,
    /// Full handshakes, with no session to resume.
    TlsStorm,
    /// Every other account has a client, and one changed account JWT is pushed after another.
    Pushes,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct IdleClients {
    pub(super) connections: usize,
    /// The total over all connections. Each subscription has a subject of its own.
    pub(super) subscriptions: usize,
}

/// How many nodes there are, and who connects to which.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    Single,
    /// Senders on the first of this many nodes, and receivers on the others.
    Across(usize),
    /// Senders and receivers on each of this many nodes.
    Everywhere(usize),
}

/// What the servers are configured with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Feature {
    Plain,
    LargePayloads,
    Monitoring,
    Tls,
    WebSocket,
    Permissions,
    Bcrypt,
    /// Operator mode, with 10,000 accounts in a `full` resolver.
    Operator,
    /// Senders and receivers are in different accounts. `bench.>` is imported under `from`.
    Import,
    /// `bench.X.Y.Z` becomes `mapped.Y.X.Z`.
    Mapping,
    /// The first node is a hub, and any others are its leaves and in no cluster.
    Leaf,
    JetStream(SyncInterval),
}

/// The `sync_interval` of both servers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SyncInterval {
    /// Unset, so that midge syncs before it acknowledges and nats-server does not.
    Default,
    Always,
    TwoMinutes,
}

/// Who is compared with whom.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Peer,
    /// Against the peer, with a flag that only midge has.
    PeerWithFlag(&'static str, &'static str),
    /// midge with two workers against midge with one, unpinned.
    Workers,
    /// Against the peer, with the midge-server library inside this process.
    Embedded,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Target {
    /// At least this many times better than the peer.
    Times(f64),
    /// An upper bound on the server's figure.
    AtMost(f64),
    /// A lower bound on the server's figure.
    AtLeast(f64),
}

impl Load {
    /// On one node with default settings, judged by the figure that is usual for the work.
    pub(super) fn new(name: &'static str, title: &'static str, work: Work) -> Self {
        let (figure, is_fresh) = match work {
            Work::Publish(_, Pace::Flood | Pace::OnePerWrite) => (Figure::Rate, false),
            Work::Publish(..) => (Figure::P99, false),
            Work::Request(_) | Work::Fetch(_) => (Figure::Rate, false),
            Work::Subscribe(_) | Work::Connect | Work::ConnectIdle(_) | Work::LinkIdle(_) => {
                (Figure::Rate, true)
            }
            Work::AsyncNats(_) | Work::NatsBench(_) => (Figure::Rate, false),
            Work::Idle => (Figure::ServerBusy, false),
            Work::Beside(..) => (Figure::Kept, true),
            Work::Bystander(_) => (Figure::WorstWait, true),
            Work::Backlog { .. } => (Figure::PeakMemory, true),
            Work::JetStream(StreamWork::Restart { .. }) => (Figure::TimeEach, true),
            Work::JetStream(StreamWork::Idle { .. }) => (Figure::ServerBusy, true),
            Work::JetStream(_) => (Figure::Rate, true),
        };
        let feature = match work {
            Work::JetStream(_) => Feature::JetStream(SyncInterval::Default),
            _ => Feature::Plain,
        };
        Self {
            name,
            title,
            work,
            figure,
            target: None,
            layout: Layout::Single,
            feature,
            idle_clients: IdleClients::default(),
            comparison: Comparison::Peer,
            max_rounds: usize::MAX,
            is_fresh,
        }
    }

    pub(super) fn times(self, ratio: f64) -> Self {
        Self { target: Some(Target::Times(ratio)), ..self }
    }

    pub(super) fn at_most(self, value: f64) -> Self {
        Self { target: Some(Target::AtMost(value)), ..self }
    }

    pub(super) fn at_least(self, value: f64) -> Self {
        Self { target: Some(Target::AtLeast(value)), ..self }
    }

    pub(super) fn judged_by(self, figure: Figure) -> Self {
        Self { figure, ..self }
    }

    pub(super) fn on(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    pub(super) fn with(self, feature: Feature) -> Self {
        Self { feature, ..self }
    }

    pub(super) fn among(self, idle_clients: IdleClients) -> Self {
        Self { idle_clients, ..self }
    }

    pub(super) fn comparison(self, comparison: Comparison) -> Self {
        Self { comparison, ..self }
    }

    /// For loads that are slow to set up: new servers each round, and at most this many rounds.
    pub(super) fn heavy(self, max_rounds: usize) -> Self {
        Self { max_rounds, is_fresh: true, ..self }
    }
}
