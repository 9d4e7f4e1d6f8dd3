//! The settings of a node, as plain data.
//!
//! Everything here is resolved: defaults are filled in, certificates are read, and imports are
//! matched with their exports. The spelling of settings in files and flags is up to `keys`.

mod accounts;
mod address;
mod auth;
mod cluster;
mod jetstream;
mod leafnodes;
mod logging;
mod operator;
mod tls;
mod websocket;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

pub use accounts::{
    Account, AccountLimits, DEFAULT_SYSTEM_ACCOUNT, Export, ExportKind, GLOBAL_ACCOUNT,
    MessageTrace, ResponseType, Responses, ServiceImport, StreamImport,
};
pub(crate) use address::is_local_request;
pub use address::{Address, LocalOnly};
pub(super) use address::{LOOPBACK, is_loopback};
pub use auth::{
    AllowResponses, Authorization, ConnectionTypes, Credentials, Permissions, Proof, Rule, Rules,
    User,
};
pub use cluster::{Cluster, Dialect, RoutePermissions, RouteUrl};
pub use jetstream::{AccountJetStream, JetStream, JetStreamLimits, Tiers};
pub(crate) use leafnodes::parse_version;
pub use leafnodes::{
    Compression, CompressionLevel, LeafListener, LeafNodes, LeafRemote, LeafUrl, Proxy,
};
pub use logging::{LogFormat, Logging};
pub(crate) use operator::LOOKUP_TIMEOUT;
pub use operator::{AuthCallout, FolderKind, FolderResolver, OperatorMode, Resolver};
pub use tls::{HandshakeFirst, Identity, Tls, TlsVersion};
pub use websocket::WebSocket;

use super::Mapping;

pub(super) const MAX_WORKERS: usize = 1024;

/// The number of cores. It is read once, so that a changed CPU quota does not look like a changed option to a reload.
pub(crate) static CORES: LazyLock<NonZeroUsize> =
    LazyLock::new(|| std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN));

/// All the settings of a node. The default is an open node on `127.0.0.1:4222`.
#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    /// The name or IP address that the client listener binds; IPv6 has no brackets.
    pub host: String,
    /// The client port; 0 takes any free one.
    pub port: u16,
    /// The listeners that are on loopback by default.
    pub local_only: LocalOnly,
    /// The address given to clients in place of the real one; port 0 stands for the real port.
    pub client_advertise: Option<Address>,
    /// The node's name; without one it goes by its id.
    pub server_name: Option<String>,
    /// Lower-case labels by which system requests select nodes.
    pub tags: Vec<String>,
    /// Free-form facts that monitoring shows.
    pub metadata: BTreeMap<String, String>,

    /// Client sockets held at once; 0 admits nobody.
    pub max_connections: usize,
    /// Bytes of headers and payload in one message.
    pub max_payload: usize,
    /// Bytes of arguments in one control line.
    pub max_control_line: usize,
    /// Bytes queued for one connection before it is cut.
    pub max_pending: usize,
    /// Bytes queued for all connections; `None` is a quarter of the memory the process may use.
    pub max_total_pending: Option<usize>,
    /// Subscriptions of one connection.
    pub max_subscriptions: Option<usize>,
    /// Tokens in the subject of a subscription.
    pub max_subscription_tokens: Option<usize>,
    /// Whether clients may use headers.
    pub headers: bool,

    /// How long a client may be quiet before it is pinged.
    pub ping_interval: Duration,
    /// Unanswered pings after which a client is stale.
    pub ping_max: u32,
    /// How long a receiver may take over its backlog.
    pub write_deadline: Duration,
    /// How long lame duck mode may last in all.
    pub lame_duck_duration: Duration,
    /// How long lame duck mode serves as usual before it closes clients.
    pub lame_duck_grace_period: Duration,

    /// Threads that do I/O; by default seven in eight of the cores, rounded down.
    pub workers: NonZeroUsize,
    /// Whether a thread polls briefly before it sleeps, which shortens round trips.
    pub poll: bool,
    /// Whether a thread that is flooded with small writes lets them gather, which saves CPU.
    pub coalesce: bool,
    /// Whether I/O threads ask the kernel's scheduler to wake them promptly.
    pub scheduling_hints: bool,

    /// Who may connect, and what they may do.
    pub authorization: Authorization,
    /// TLS for the client listener.
    pub tls: Option<Tls>,
    /// Whether plain clients are let in beside TLS ones.
    pub allow_non_tls: bool,

    /// The declared accounts. [`Options::all_accounts`] adds those that always exist.
    pub accounts: Vec<Account>,
    /// The mappings of the global account.
    pub mappings: Vec<Mapping>,
    /// The account that gets events and system requests; `None` turns those off.
    pub system_account: Option<String>,

    /// Streams, consumers, and key-value and object stores. `None` turns them off.
    pub jetstream: Option<JetStream>,
    /// The route listener and the peers.
    pub cluster: Option<Cluster>,
    /// The leaf listener and the hubs to dial.
    pub leafnodes: LeafNodes,
    /// By account without JetStream, the domain that its API requests go to. An empty one lets
    /// them cross leaf links as they are.
    pub default_js_domains: BTreeMap<String, String>,
    /// The WebSocket listener.
    pub websocket: Option<WebSocket>,
    /// The monitoring listener.
    pub monitor: Option<Monitor>,
    /// Closed connections that monitoring remembers.
    pub max_closed_clients: usize,

    /// What is logged and where. An embedded node leaves that to its host's `tracing` subscriber.
    pub logging: Logging,
    /// Where the binary writes its process id.
    pub pid_file: Option<PathBuf>,
    /// The folder where the binary lists the addresses of its listeners.
    pub ports_file_dir: Option<PathBuf>,

    /// `sha256:` and a hash of the parsed config file without its secrets, if there was a file.
    pub config_digest: Option<String>,
    /// What the operator should know about the flags and file that these options came from.
    pub warnings: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            host: LOOPBACK.into(),
            port: 4222,
            local_only: LocalOnly { client: true, ..LocalOnly::default() },
            client_advertise: None,
            server_name: None,
            tags: Vec::new(),
            metadata: BTreeMap::new(),
            max_connections: 64 << 10,
            max_payload: 1 << 20,
            max_control_line: 4096,
            max_pending: 64 << 20,
            max_total_pending: None,
            max_subscriptions: None,
            max_subscription_tokens: None,
            headers: true,
            ping_interval: Duration::from_secs(120),
            ping_max: 2,
            write_deadline: Duration::from_secs(10),
            lame_duck_duration: Duration::from_secs(120),
            lame_duck_grace_period: Duration::from_secs(10),
            workers: default_workers(),
            poll: true,
            coalesce: true,
            scheduling_hints: true,
            authorization: Authorization::default(),
            tls: None,
            allow_non_tls: false,
            accounts: Vec::new(),
            mappings: Vec::new(),
            system_account: Some(DEFAULT_SYSTEM_ACCOUNT.into()),
            jetstream: None,
            cluster: None,
            leafnodes: LeafNodes::default(),
            default_js_domains: BTreeMap::new(),
            websocket: None,
            monitor: None,
            max_closed_clients: 10_000,
            logging: Logging::default(),
            pid_file: None,
            ports_file_dir: None,
            config_digest: None,
            warnings: Vec::new(),
        }
    }
}

/// Leaves some cores for the kernel's network work and the node's other threads.
fn default_workers() -> NonZeroUsize {
    NonZeroUsize::new((CORES.get() * 7 / 8).min(MAX_WORKERS)).unwrap_or(NonZeroUsize::MIN)
}

impl Options {
    /// Where the client listener binds.
    pub fn listen(&self) -> Address {
        Address::new(&self.host, self.port)
    }

    /// [`Options::local_only`], less the listeners that are off or were given another host.
    pub(crate) fn local_listeners(&self) -> LocalOnly {
        let LocalOnly { client, cluster, websocket, monitor, leafnodes } = self.local_only;
        let on_loopback = |listen: Option<&Address>| listen.is_some_and(|it| it.host == LOOPBACK);
        LocalOnly {
            client: client && self.host == LOOPBACK,
            cluster: cluster && on_loopback(self.cluster.as_ref().map(|it| &it.listen)),
            websocket: websocket && on_loopback(self.websocket.as_ref().map(|it| &it.listen)),
            leafnodes: leafnodes
                && on_loopback(self.leafnodes.listener.as_ref().map(|it| &it.listen)),
            monitor: monitor && on_loopback(self.monitor.as_ref().map(|it| &it.listen)),
        }
    }

    /// Whether certificates pick the user on any client listener.
    pub(crate) fn maps_certificates(&self) -> bool {
        let websocket = self.websocket.as_ref().and_then(|websocket| websocket.tls.as_ref());
        let leaf = self.leafnodes.listener.as_ref().filter(|leaf| leaf.users.is_empty());
        self.tls
            .iter()
            .chain(websocket)
            .chain(leaf.and_then(|leaf| leaf.tls.as_ref()))
            .any(|tls| tls.verify_and_map)
    }

    /// Lists the global account, the declared accounts and the system account, each once.
    ///
    /// The global account has JetStream if no other account but the system account is declared.
    #[doc(hidden)]
    pub fn all_accounts(&self) -> Vec<Account> {
        let global = Account { mappings: self.mappings.clone(), ..Account::new(GLOBAL_ACCOUNT) };
        let undeclared = |name: &&String| self.accounts.iter().all(|known| known.name != **name);
        let system = self.system_account.as_ref().filter(undeclared).map(Account::new);
        let mut all: Vec<_> =
            [global].into_iter().chain(self.accounts.clone()).chain(system).collect();
        let is_system = |account: &Account| Some(&account.name) == self.system_account.as_ref();
        let is_alone = self.authorization.operator.is_none() && self.accounts.iter().all(is_system);
        all[0].jetstream = is_alone.then(AccountJetStream::default);
        all.into_iter().map(|account| self.on_this_node(account)).collect()
    }

    /// Gives an account what follows from the node's JetStream, or from its having none.
    pub(crate) fn on_this_node(&self, mut account: Account) -> Account {
        match &self.jetstream {
            Some(jetstream) => drop(account.mappings.splice(..0, jetstream.domain_mappings())),
            None => account.jetstream = None,
        }
        let domain = self.default_js_domains.get(&account.name).filter(|it| !it.is_empty());
        if let Some(domain) = domain.filter(|_| account.jetstream.is_none()) {
            account.mappings.splice(..0, jetstream::mappings_into(domain));
        }
        account
    }
}

/// The HTTP listener for monitoring.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Monitor {
    /// Where the listener binds.
    pub listen: Address,
    /// Whether to serve HTTPS with the certificate of [`Options::tls`]. Clients need none.
    pub https: bool,
    /// What precedes every path: empty, or `/prefix` with no slash at the end.
    pub base_path: String,
}
