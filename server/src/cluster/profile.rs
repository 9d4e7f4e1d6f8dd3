//! This node as its peers see it, and the settings that its routes run under.

use std::sync::Arc;

use midge_proto::{Connect, Info, SubjectRules};

use super::membership::{ClusterName, Dial, Source};
use super::peer::{DialectKind, DialectSet, ListenerUrls, route_url};
use crate::auth::is_hashed;
use crate::config::{self, Address, Credentials, Options, Rule, Rules};
use crate::link::TRACING_PROTO;
use crate::transport::{OutputLimits, RouteTls, TlsError};

/// What the options say about routes. A reload replaces it whole.
pub struct Settings {
    pub(super) cluster: config::Cluster,
    pub(super) tls: Option<RouteTls>,
    pub(super) limits: OutputLimits,
    /// The route INFO, but for the fields that [`Profile`] adds.
    info: Info,
}

impl Settings {
    /// `node` has the INFO fields that clients and peers share, and `port` is the bound route port.
    pub fn new(
        options: &Options,
        cluster: &config::Cluster,
        node: &Info,
        port: u16,
        urls: ListenerUrls,
    ) -> Result<Self, TlsError> {
        let bound = |address: &Address| Address::new(&address.host, address.port_or(port));
        let advertised = cluster.advertise.as_ref().map(bound);
        let ip = advertised.as_ref().map(route_url);
        let Address { host, port } = advertised.unwrap_or_else(|| bound(&cluster.listen));
        let leafnode_urls = urls.leaf.clone();
        let urls = if cluster.no_advertise { ListenerUrls::default() } else { urls };
        let (proto, dialects) = match cluster.dialect {
            config::Dialect::Auto => (TRACING_PROTO, &[DialectKind::Gnatsd, DialectKind::Nats][..]),
            config::Dialect::Gnatsd => (1, &[DialectKind::Gnatsd][..]),
        };
        // Pooling and compression are left out, so peers use neither. The leaf node fields make a
        // peer announce its leaves' interest apart from its own clients'.
        let speaks_nats = cluster.dialect == config::Dialect::Auto;
        let info = Info {
            proto,
            route_dialects: dialects.iter().map(|&dialect| dialect as u8).collect(),
            host,
            port,
            ip,
            headers: options.headers && speaks_nats,
            jetstream: options.jetstream.is_some(),
            lnoc: speaks_nats,
            lnocu: speaks_nats,
            ln: speaks_nats,
            max_payload: options.max_payload,
            auth_required: cluster.credentials.is_some(),
            tls_required: cluster.tls.is_some(),
            tls_verify: cluster.tls.is_some(),
            connect_urls: urls.tcp,
            ws_connect_urls: urls.websocket,
            leafnode_urls,
            import: subject_rules(&cluster.permissions.import),
            export: subject_rules(&cluster.permissions.export),
            ..node.clone()
        };
        let write_deadline = cluster.write_deadline.unwrap_or(options.write_deadline);
        let limits = OutputLimits { max_pending: options.max_pending, write_deadline };
        Ok(Self { cluster: cluster.clone(), tls: RouteTls::new(cluster)?, limits, info })
    }

    pub(super) fn server_id(&self) -> &str {
        &self.info.server_id
    }

    pub(super) fn dialects(&self) -> DialectSet {
        DialectSet::of(&self.info)
    }

    pub(super) fn endpoints(&self) -> Vec<Address> {
        self.cluster.routes.iter().map(|route| route.address.clone()).collect()
    }

    /// Whether cluster names are sent and checked. gnatsd has none.
    pub(super) fn uses_names(&self) -> bool {
        self.cluster.dialect != config::Dialect::Gnatsd
    }

    /// The names that a dialled peer's certificate may have in place of the dialled host.
    ///
    /// Gossip mostly gives bare addresses. A peer with a certificate of its own may list that
    /// address, while nodes that share one have the names of the configured routes in it.
    pub(super) fn certificate_aliases(&self, dial: &Dial) -> Vec<String> {
        let is_name = |host: &&String| host.parse::<std::net::IpAddr>().is_err();
        if dial.source == Source::Configured || is_name(&&dial.endpoint.host) {
            return Vec::new();
        }
        let hosts = self.cluster.routes.iter().map(|route| &route.address.host);
        hosts.filter(is_name).cloned().collect()
    }

    /// A configured route presents the credentials in its URL, and any other the cluster's own.
    fn credentials_for(&self, dial: &Dial) -> Option<&Credentials> {
        match dial.source {
            Source::Discovered { wants_login } => self.own_credentials().filter(|_| wants_login),
            Source::Configured => {
                let mut routes = self.cluster.routes.iter();
                routes.find(|route| dial.endpoint == route.address)?.credentials.as_ref()
            }
        }
    }

    /// A bcrypt hash cannot be presented, so the password in a configured route's URL is used.
    fn own_credentials(&self) -> Option<&Credentials> {
        let own = self.cluster.credentials.as_ref()?;
        let mut in_urls = self.cluster.routes.iter().filter_map(|route| route.credentials.as_ref());
        in_urls.find(|other| is_hashed(&own.password) && other.user == own.user).or(Some(own))
    }
}

/// The settings, and what has happened to the node since it started.
#[derive(Clone)]
pub struct Profile {
    pub settings: Arc<Settings>,
    pub name: ClusterName,
    pub is_leaving: bool,
}

impl Profile {
    /// The greeting, which is sent again whenever it changes.
    pub fn info(&self) -> Info {
        let (cluster, cluster_dynamic) = self.name_fields();
        Info { cluster, cluster_dynamic, ldm: self.is_leaving, ..self.settings.info.clone() }
    }

    pub fn connect(&self, dial: &Dial) -> Connect {
        let (cluster, cluster_dynamic) = self.name_fields();
        let credentials = self.settings.credentials_for(dial);
        let info = &self.settings.info;
        Connect {
            echo: Some(true),
            verbose: Some(false),
            pedantic: Some(false),
            headers: Some(info.headers),
            tls_required: info.tls_required,
            // gnatsd takes an INFO with any other id for gossip.
            name: Some(info.server_id.clone()),
            user: credentials.map(|credentials| credentials.user.clone()),
            pass: credentials.map(|credentials| credentials.password.clone()),
            cluster,
            cluster_dynamic,
            lnoc: info.lnoc,
            ..Connect::default()
        }
    }

    /// What clients are offered: the peers' listeners, and this node's unless it is leaving.
    pub fn client_urls(&self, peers: &ListenerUrls) -> ListenerUrls {
        let Settings { info, cluster, .. } = &*self.settings;
        let (tcp, websocket) = (info.connect_urls.clone(), info.ws_connect_urls.clone());
        match (cluster.no_advertise, self.is_leaving) {
            (true, _) => ListenerUrls::default(),
            (false, true) => peers.clone(),
            (false, false) => ListenerUrls { tcp, websocket, leaf: Vec::new() }.followed_by(peers),
        }
    }

    fn name_fields(&self) -> (Option<String>, bool) {
        let name = Some(&self.name).filter(|_| self.settings.uses_names());
        (name.map(|name| name.text.clone()), name.is_some_and(|name| name.is_dynamic))
    }
}

fn subject_rules(rules: &Rules) -> Option<SubjectRules> {
    let texts = |rules: &[Rule]| {
        rules.iter().map(|rule| String::from_utf8_lossy(rule.subject.as_bytes()).into()).collect()
    };
    (*rules != Rules::default())
        .then(|| SubjectRules { allow: texts(&rules.allow), deny: texts(&rules.deny) })
}
