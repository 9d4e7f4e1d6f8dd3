//! The `cluster` block.

use std::time::Duration;

use super::address::Listen;
use super::interfaces::{Interfaces, Role};
use super::table::{Table, keys, same};
use super::{auth, permissions, tls};
use crate::config::options::is_loopback;
use crate::config::syntax::{Span, Value};
use crate::config::{Cluster, ConfigError, Credentials, Dialect, Options, Result};

#[derive(Default)]
pub(super) struct Draft {
    cluster: Cluster,
    listen: Listen,
    url_credentials: Option<Credentials>,
    authorization: auth::Draft,
    permissions: Option<Value>,
    routes: Option<Span>,
    /// A `tls://` URL among the routes or in `listen`.
    tls_url: Option<Span>,
    ping_max: Option<u32>,
}

pub(super) const KEYS: Table<Draft> = keys! { |draft, value|
    /// The cluster's name, the same on every node.
    "name".default("made up") => draft.cluster.name = value.name()?;
    /// The host of the route listener.
    "host net".default("[depends](#which-interface)").fixed(same!(|o| cluster(o).map(|c| &c.listen.host)))
        => draft.listen.host = value.host()?;
    /// Its port. Without one the node is in no cluster.
    "port".default("off").fixed(same!(|o| cluster(o).map(|c| c.listen.port)))
        => draft.listen.port = value.port()?;
    /// `host:port`, `:port` or a port.
    "listen".fixed(same!(|o| cluster(o).map(|c| &c.listen))) => {
        draft.url_credentials = value.listen_url(&mut draft.listen)?;
        draft.note_tls_url(value);
    };
    /// The peers to dial, as `nats://user:password@host:port`. The list may include this node.
    "routes" => {
        draft.cluster.routes = value.each(Value::routes)?.concat();
        draft.routes = Some(value.span.clone());
        value.items().iter().for_each(|urls| draft.note_tls_url(urls));
    };
    /// The `host` or `host:port` that peers are told in place of the real one.
    "advertise cluster_advertise" => draft.cluster.advertise = value.advertised()?;
    /// Tell clients of no other node, and other nodes' clients not of this one.
    "no_advertise".default("false") => draft.cluster.no_advertise = value.boolean()?;
    /// A [block](#authorization): the `user`, `password` and `timeout` for routes.
    "authorization".cumulative() => draft.authorization = draft.authorization.replaced_by(value)?;
    /// A [block](#tls): mutual TLS for routes.
    "tls" => draft.cluster.tls = tls::read(value)?;
    /// A [block](#permissions) with `import` and `export`: the subjects that may cross routes.
    "permissions".default("everything") => draft.permissions = Some(value.clone());
    /// How often routes are pinged.
    "ping_interval".default("1s") => value.duration_into(&mut draft.cluster.ping_interval)?;
    /// Unanswered pings after which a route is dropped.
    "ping_max".default("15s worth, at least 2") => draft.ping_max = value.limit()?;
    /// How long a peer may take over its backlog.
    "write_deadline".default("the node's") => draft.cluster.write_deadline = value.duration()?;
    /// `gnatsd` speaks the route protocol of gnatsd 1.x only; `auto` speaks whichever each peer does.
    "dialect".default("auto").extension().fixed(same!(|o| cluster(o).map(|c| c.dialect)))
        => draft.cluster.dialect = value.choice(&[("auto", Dialect::Auto), ("gnatsd", Dialect::Gnatsd)])?;
    /// A lost peer is redialled, with back-off, while it may be alive.
    "connect_retries connect_backoff".meaningless();
    /// Each peer has one uncompressed route, which nats-server falls back to by itself.
    "pool_size accounts compression".meaningless();
    /// A route is cut only when it passes `max_pending` or `write_deadline`.
    "write_timeout".meaningless();
};

fn cluster(options: &Options) -> Option<&Cluster> {
    options.cluster.as_ref()
}

impl Draft {
    fn note_tls_url(&mut self, urls: &Value) {
        let is_tls = |url: &str| url.trim().to_ascii_lowercase().starts_with("tls://");
        if urls.text().is_ok_and(|urls| urls.split(',').any(is_tls)) {
            self.tls_url = Some(urls.span.clone());
        }
    }

    pub fn finish(
        self,
        options: &mut Options,
        interfaces: &Interfaces<'_>,
        running: Option<&Options>,
    ) -> Result<()> {
        let Self { mut cluster, authorization, .. } = self;
        let (None, credentials) = authorization.login_only()? else {
            return Err(ConfigError::new("routes take a user and a password, not a token"));
        };
        cluster.credentials = self.url_credentials.or(credentials);
        let timeout = authorization.timeout.or(auth::default_timeout(cluster.tls.as_ref()));
        cluster.auth_timeout = timeout.unwrap_or(cluster.auth_timeout);
        if let (Some(_), Some(inner)) = (&self.permissions, &authorization.permissions) {
            let error = inner.span.error("the cluster's own `permissions` would replace these");
            return Err(error.advise("merge them into the cluster's own"));
        }
        // Early releases of nats-server had the permissions inside `authorization`.
        if let Some(value) = self.permissions.or(authorization.permissions) {
            cluster.permissions = permissions::read_for_routes(&value)?;
        }
        cluster.ping_max = self.ping_max.unwrap_or_else(|| default_ping_max(cluster.ping_interval));
        if let Some(tls) = &mut cluster.tls {
            tls.verify = true;
        } else if let Some(url) = self.tls_url {
            let error = url.error("`tls://` encrypts nothing without the cluster's `tls` block");
            return Err(error.advise("add that block, or write `nats://` for a plain route"));
        }

        let requires_login = cluster.credentials.is_some() || cluster.tls.is_some();
        let names_host = self.listen.host.is_some();
        let bound = running.and_then(|it| it.cluster.as_ref()).map(|it| &it.listen);
        let binding = interfaces.bind(Role::Route, self.listen, requires_login, bound)?;
        match self.routes.filter(|_| binding.is_none() && !cluster.routes.is_empty()) {
            Some(flag) if flag.is_flag() => {
                return Err(flag
                    .error("routes need a route listener")
                    .advise("add --cluster nats://host:6222"));
            }
            Some(routes) => routes.warn("the cluster has no port, so these routes are not dialled"),
            None => {}
        }
        let Some(binding) = binding else { return Ok(()) };
        cluster.listen = binding.address;
        if !names_host {
            check_reachable(&cluster)?;
        }
        (options.cluster, options.local_only.cluster) = (Some(cluster), binding.is_local_only);
        Ok(())
    }
}

/// Refuses a loopback listener whose peers are elsewhere. Such nodes would each run alone.
fn check_reachable(cluster: &Cluster) -> Result<()> {
    let routes = cluster.routes.iter().map(|route| ("routes", &route.address));
    let mut addresses =
        routes.chain(cluster.advertise.iter().map(|address| ("advertise", address)));
    // Dialling a wildcard address reaches this machine.
    match addresses.find(|(_, address)| !is_loopback(&address.host) && !address.is_wildcard()) {
        Some((key, address)) if is_loopback(&cluster.listen.host) => {
            let reason = format!(
                "`{key}` names {}, but the route listener would be on {}, where no other machine \
                 can reach it",
                address.host, cluster.listen.host
            );
            Err(ConfigError::new(reason).advise(
                "write `host: 0.0.0.0` in the `cluster` block, or give routes a password or TLS",
            ))
        }
        _ => Ok(()),
    }
}

/// Drops a silent peer after the default time, whatever the ping interval.
pub(super) fn default_ping_max(interval: Duration) -> u32 {
    let defaults = Cluster::default();
    let patience = defaults.ping_interval * defaults.ping_max;
    (patience.div_duration_f64(interval).ceil() as u32).max(2)
}
