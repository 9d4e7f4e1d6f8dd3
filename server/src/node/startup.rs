//! Binds the listeners and wires the parts of a node together.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::lifecycle::{Core, Load};
use super::monitoring::Monitoring;
use super::peering::{self, Peering};
use super::{Addresses, accounts, housekeeping, leaves};
use crate::auth::Entrance;
use crate::broker::{Broker, ServerIdentity};
use crate::client::{self, ClientContext, NodeIdentity, PROTOCOL_VERSION, Settings};
use crate::cluster::Cluster;
use crate::config::{Address, ConfigError, Options};
use crate::jetstream::{JetStream, Recovery, StoreError};
use crate::leaf;
use crate::monitor::Security;
use crate::snapshot::{Observer, Ports};
use crate::transport::{self, Budget, Listener, Offload, RouteTls, TlsError, Workers};

/// Why a node did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The options contradict each other.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The TLS settings cannot be used.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// The JetStream store cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The folder or the HTTP server of the account resolver cannot be used.
    #[error("cannot use the account resolver: {0}")]
    Resolver(io::Error),
    /// A listener could not be bound.
    #[error("Error listening on port: {address}, {error}")]
    Listen {
        /// What was to be bound.
        address: Address,
        /// What the system said.
        error: io::Error,
    },
    /// The node's threads could not be started.
    #[error("cannot start a thread: {0}")]
    Threads(#[from] io::Error),
}

/// The steps of a start that need neither a thread nor a socket.
fn prepare(options: &Arc<Options>) -> Result<(Settings, Security), StartError> {
    options.validate()?;
    Ok((Settings::new(options.clone())?, Security::new(options)?))
}

pub(super) fn check(options: &Options) -> Result<(), StartError> {
    prepare(&Arc::new(options.clone()))?;
    options.check_expiry()?;
    // A start builds this later, along with what needs the bound route port.
    options.cluster.as_ref().map(RouteTls::new).transpose()?;
    leaf::Settings::new(Arc::new(options.clone()))?;
    Ok(())
}

pub(super) fn start(options: Options, load: Option<Load>) -> Result<Arc<Core>, StartError> {
    let options = Arc::new(options);
    let (settings, security) = prepare(&options)?;
    let leaf_settings = leaf::Settings::new(options.clone())?;
    if let Err(expired) = options.check_expiry() {
        tracing::error!("Peers will refuse this node: {expired}");
    }

    // Clients find the port closed until the stored streams are ready for them.
    let recovery = Recovery::run(&options)?;

    let stopped = CancellationToken::new();
    let stop_on_failure = stopped.clone().drop_guard();
    let workers = Workers::start(&options)?;
    let control = transport::start_thread("midge-control", stopped.clone())?;

    let local = options.local_listeners();
    let bind = |address: &Address, is_local_only: bool, runtime: &tokio::runtime::Handle| {
        let _entered = runtime.enter();
        match is_local_only {
            true => Listener::bind_loopback(address.port),
            false => Listener::bind(&address.host, address.port),
        }
        .map_err(|error| StartError::Listen { address: address.clone(), error })
    };
    let clients = bind(&options.listen(), local.client, workers.first())?.leaving_reserve();
    let websockets = options
        .websocket
        .as_ref()
        .map(|it| bind(&it.listen, local.websocket, workers.first()))
        .transpose()?;
    let websockets = websockets.map(Listener::leaving_reserve);
    let routes =
        options.cluster.as_ref().map(|it| bind(&it.listen, local.cluster, &control)).transpose()?;
    let monitor =
        options.monitor.as_ref().map(|it| bind(&it.listen, local.monitor, &control)).transpose()?;
    let leaf_port = options
        .leafnodes
        .listener
        .as_ref()
        .map(|it| bind(&it.listen, local.leafnodes, &control))
        .transpose()?
        .map(Listener::leaving_reserve);
    let addresses = Addresses {
        leafnodes: leaf_port.as_ref().map(Listener::address),
        client: clients.address(),
        cluster: routes.as_ref().map(Listener::address),
        monitor: monitor.as_ref().map(Listener::address),
        websocket: websockets.as_ref().map(Listener::address),
    };

    let offload = Offload::new(&options);
    let context = Arc::new(new_context(settings, addresses, offload.clone()));
    info!("Starting midge-server {}, speaking NATS {PROTOCOL_VERSION}", env!("CARGO_PKG_VERSION"));
    info!("  Name: {}", context.node.name);
    info!("  ID:   {}", context.node.id);

    let jetstream =
        recovery.map(|it| JetStream::start(it, context.clone(), &options)).transpose()?;
    let jetstream = jetstream.map(Arc::new);

    let peering = peering::settings(&options, &context, addresses)?.zip(routes).map(
        |(settings, listener)| {
            let broker = context.broker.clone();
            Peering::new(
                Cluster::start(settings, listener, broker, &workers, &control, offload.clone()),
                context.clone(),
            )
        },
    );
    if let Some((peering, port)) =
        peering.as_ref().zip(jetstream.as_ref().and_then(|it| it.raft_port()))
    {
        peering.cluster.carry_raft(port);
    }
    match &peering {
        Some(peering) => drop(control.spawn(peering.clone().follow())),
        None => context.opened.cancel(),
    }

    let cluster = peering.as_ref().map(|peering| peering.cluster.clone());
    let current_options = watch::Sender::new(options.clone());
    accounts::start(&current_options, &context, jetstream.as_ref(), cluster.as_deref(), &control)
        .map_err(StartError::Resolver)?;
    let leaves = leaves::new(leaf_settings, &context, addresses, offload.clone());
    leaves::tell(&leaves, &options, addresses, cluster.as_deref());
    let ports = Ports { cluster: port_of(addresses.cluster), monitor: port_of(addresses.monitor) };
    let observer = Observer::new(
        context.clone(),
        cluster,
        leaves.clone(),
        jetstream.clone(),
        options.clone(),
        ports,
    );
    let (monitoring, reloads) = Monitoring::start(observer, monitor, security, offload, &control);

    let mut acceptors = Vec::new();
    if let (Some(listener), Some(websocket)) = (websockets, &options.websocket) {
        let scheme = if websocket.tls.is_some() { "wss" } else { "ws" };
        let address = Address::new(&websocket.listen.host, listener.address().port());
        info!("Listening for websocket clients on {scheme}://{address}");
        acceptors.push(workers.first().spawn(accept(
            listener,
            Entrance::WebSocket,
            context.clone(),
            workers.clone(),
        )));
    }
    info!(
        "Listening for client connections on {}",
        Address::new(&options.host, addresses.client.port())
    );
    acceptors.push(workers.first().spawn(accept(
        clients,
        Entrance::Standard,
        context.clone(),
        workers.clone(),
    )));

    let core = Arc::new(Core {
        options: current_options,
        load: tokio::sync::Mutex::new(load),
        lame_duck: CancellationToken::new(),
        shutdown: CancellationToken::new(),
        stopped,
        addresses,
        context: context.clone(),
        peering,
        leaves,
        jetstream,
        monitoring,
        workers,
        control,
    });
    start_leaves(&core, leaf_port);
    core.control.spawn(housekeeping::run(context, core.jetstream.clone()));
    core.control.spawn(core.clone().serve_reloads(reloads));
    core.control.spawn(core.clone().supervise(acceptors));
    stop_on_failure.disarm();
    info!("Server is ready");
    Ok(core)
}

fn start_leaves(core: &Core, listener: Option<Listener>) {
    let Core { leaves, workers, control, .. } = core;
    if let Some((listener, config)) =
        listener.zip(core.options.borrow().leafnodes.listener.as_ref())
    {
        let address = Address::new(&config.listen.host, listener.address().port());
        info!("Listening for leafnode connections on {address}");
        control.spawn(leaves.clone().listen(listener, workers.clone()));
    }
    if let Some(peering) = &core.peering {
        let (options, cluster) = (core.options.subscribe(), peering.cluster.clone());
        control.spawn(leaves::follow(leaves.clone(), options, core.addresses, cluster));
    }
    leaves.dial(workers, control);
}

pub(super) fn new_context(
    settings: Settings,
    addresses: Addresses,
    offload: Offload,
) -> ClientContext {
    // Tools expect the id to be a public NKey, and its key signs callout requests.
    let key = nkeys::KeyPair::new_server();
    let (options, id) = (&settings.options, key.public_key());
    let node = NodeIdentity {
        name: options.server_name.clone().unwrap_or_else(|| id.clone()),
        id,
        client_port: addresses.client.port(),
        websocket_port: port_of(addresses.websocket),
    };
    let identity = ServerIdentity {
        name: node.name.clone(),
        host: options.host.clone(),
        id: node.id.clone(),
        version: PROTOCOL_VERSION,
        jetstream: options.jetstream.is_some(),
    };
    let broker = Broker::new(identity, Budget::new(max_total_pending(options)));
    broker.configure(options);
    ClientContext::new(node, Arc::new(broker), settings, offload, key)
}

/// 0 for a listener that is off.
fn port_of(address: Option<SocketAddr>) -> u16 {
    address.map_or(0, |address| address.port())
}

fn max_total_pending(options: &Options) -> usize {
    options.max_total_pending.unwrap_or_else(|| transport::usable_memory() / 4)
}

async fn accept(
    mut listener: Listener,
    entrance: Entrance,
    context: Arc<ClientContext>,
    workers: Workers,
) {
    loop {
        let (socket, address) = listener.accept().await;
        let context = context.clone();
        workers.serve(socket, move |socket| {
            client::serve(context, socket, address, entrance == Entrance::WebSocket)
        });
    }
}
