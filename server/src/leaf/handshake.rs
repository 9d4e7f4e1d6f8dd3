//! What each end of a new link says, and whether the two then have a link. No I/O.
//!
//! The acceptor greets with INFO, the dialler answers with CONNECT, and the acceptor confirms with
//! a second INFO that lists the dialler's permissions.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use midge_proto::{Connect, Info, ProtocolError, SubjectRules, Word};
use tokio_util::sync::CancellationToken;

use super::compression::LinkCompression;
use super::context::{Context, Neighbourhood};
use super::dialect::LeafDialect;
use super::hangup::Hangup;
use super::login;
use super::peer::{LeafPeer, PeerServer};
use super::session::Session;
use super::settings::Settings;
use crate::auth::{Identity, LinkEnd, LinkRights, Permissions};
use crate::broker::{Client, Direction, LeafTerms, Link, LinkKind};
use crate::config::{
    self, AccountLimits, LeafRemote, LeafUrl, Rule, Rules, parse_version, resolve_leaf_hashes,
};
use crate::link::{LineLimit, TRACING_PROTO};

/// A name that is longer would crowd subjects out of the lines that routes carry it in.
const MAX_CLUSTER_NAME: usize = 1024;

/// A connection that is about to become a link, under one set of settings.
pub(super) struct Handshake {
    pub context: Arc<Context>,
    pub client: Arc<Client>,
    pub settings: Arc<Settings>,
    pub neighbourhood: Arc<Neighbourhood>,
    pub compression: LinkCompression,
}

/// What the peer has said of itself, in its CONNECT or its INFO.
struct Claims<'a> {
    server: PeerServer,
    takes_headers: bool,
    proto: i64,
    is_midge: bool,
    max_payload: Option<usize>,
    domain: Option<&'a str>,
}

/// What this end has decided.
struct Grant<'a> {
    account: &'a str,
    dial: Option<CancellationToken>,
    is_hub: bool,
    is_isolated: bool,
    user: Option<Arc<Permissions>>,
    deny_lists: Option<Permissions>,
    /// Those that JWTs set.
    limits: AccountLimits,
}

/// The acceptor's INFO, without the parts that only a handshake has.
pub(super) fn hub_info(
    context: &Context,
    settings: &Settings,
    near: &Neighbourhood,
    client: &Client,
) -> Info {
    let (options, port) = (&settings.options, settings.port.as_ref());
    let address = port.map(|it| it.config.advertise.as_ref().unwrap_or(&it.config.listen));
    let endpoint = port.filter(|_| !client.is_websocket).map(|port| &port.endpoint);
    Info {
        proto: TRACING_PROTO,
        host: address.map(|it| it.host.clone()).unwrap_or_default(),
        port: address.map_or(0, |it| it.port_or(context.node.port)),
        headers: options.headers,
        max_payload: options.max_payload,
        client_id: Some(client.id),
        auth_required: true,
        tls_required: endpoint.is_some_and(|it| it.tls_required()),
        tls_verify: endpoint.is_some_and(|it| it.tls_verify()),
        jetstream: options.jetstream.is_some(),
        domain: settings.domain().map(String::from),
        cluster: near.cluster.clone(),
        info_on_connect: true,
        leafnode_urls: near.leaf_urls.clone(),
        ws_connect_urls: near.websocket_urls.clone(),
        ..context.node.clone()
    }
}

impl Handshake {
    pub fn new(context: Arc<Context>, client: Arc<Client>) -> Self {
        let (settings, neighbourhood) =
            (context.settings.load_full(), context.neighbourhood.load_full());
        Self { context, client, settings, neighbourhood, compression: LinkCompression::default() }
    }

    pub fn info(&self) -> Info {
        hub_info(&self.context, &self.settings, &self.neighbourhood, &self.client)
    }

    /// The acceptor's checks that need no login.
    pub fn screen(&self, connect: &Connect) -> Result<(), Hangup> {
        if connect.lang.as_ref().is_some_and(|lang| !lang.is_empty()) {
            return Err(Hangup::ClientOnLeafPort);
        }
        check_cluster_name(connect.cluster.as_deref())
    }

    /// Confirms the link of a dialler that has logged in as `identity`.
    pub fn accept(
        self,
        now: Instant,
        connect: &Connect,
        identity: &Identity,
        limits: AccountLimits,
    ) -> Result<Session, Hangup> {
        let server = PeerServer {
            id: connect.server_id.as_deref().unwrap_or_default().into(),
            name: text(&connect.name).or(text(&connect.server_id)).unwrap_or_default(),
            cluster: text(&connect.cluster),
            account: text(&connect.remote_account),
            urls: Box::default(),
        };
        if server.cluster.is_some()
            && server.cluster.as_deref() == self.neighbourhood.cluster.as_deref()
        {
            return Err(Hangup::SameCluster);
        }
        let account = &*identity.account;
        let [export, import] =
            identity.permissions.as_ref().map(|it| it.describe()).unwrap_or_default();
        let listed = |rules| Some(rules).filter(|it| *it != SubjectRules::default());
        let confirmation = Info {
            connect_info: true,
            remote_account: Some(account.into()),
            max_payload: self
                .settings
                .premises(account, None)
                .max_payload
                .min(limits.max_payload.unwrap_or(usize::MAX)),
            export: listed(export),
            import: listed(import),
            ..self.info()
        };
        let version = connect.version.as_deref().and_then(parse_version);
        let oldest = self.settings.port.as_ref().and_then(|port| port.config.min_version);
        if let Some(oldest) = oldest.filter(|&oldest| version < Some(oldest)) {
            self.client.outbox.send(&confirmation);
            return Err(Hangup::TooOld(oldest));
        }

        let accounts = [server.account.as_deref().unwrap_or_default(), account];
        let grant = Grant {
            account,
            dial: None,
            limits,
            is_hub: !connect.is_hub,
            is_isolated: connect.isolate,
            user: identity.permissions.clone(),
            deny_lists: deny_lists(&[], &connect.deny_pub, accounts)?,
        };
        let claims = Claims {
            server,
            takes_headers: connect.headers == Some(true),
            proto: connect.protocol.unwrap_or_default(),
            is_midge: connect.midge_version.is_some(),
            max_payload: connect.max_payload,
            domain: connect.domain.as_deref(),
        };
        let mut profile = self.client.profile.lock();
        (profile.user, profile.version) = (identity.user.clone(), text(&connect.version));
        drop(profile);
        self.open(now, claims, grant, Some(&confirmation))
    }

    /// The dialler's answer to `greeting`, but for a signature.
    pub fn connect(
        &self,
        remote: &LeafRemote,
        url: &LeafUrl,
        greeting: &Info,
    ) -> Result<Connect, Hangup> {
        let is_leaf_port = greeting.info_on_connect || !greeting.leafnode_urls.is_empty();
        if !is_leaf_port || greeting.client_id.is_none_or(|id| id == 0) {
            return Err(Hangup::WrongPort);
        }
        check_cluster_name(greeting.cluster.as_deref())?;
        let (node, options) = (&self.context.node, &self.settings.options);
        let mut connect = Connect {
            version: Some(node.version.clone()),
            midge_version: node.midge_version.clone(),
            server_id: Some(node.server_id.clone()),
            name: Some(node.server_name.clone()),
            cluster: self.neighbourhood.cluster.clone().or(options.server_name.clone()),
            headers: Some(options.headers),
            protocol: Some(TRACING_PROTO.into()),
            max_payload: Some(self.settings.premises(&remote.account, None).max_payload),
            remote_account: Some(remote.account.clone()),
            deny_pub: remote.deny_imports.clone(),
            is_hub: remote.is_hub,
            isolate: remote.request_isolation,
            jetstream: options.jetstream.is_some(),
            domain: self.settings.domain().map(String::from),
            ..Connect::default()
        };
        url.credentials.iter().for_each(|login| login::present(&mut connect, login));
        Ok(connect)
    }

    /// Opens the dialler's end, on the hub's confirmation.
    pub fn confirmed(
        self,
        now: Instant,
        remote: &LeafRemote,
        dial: CancellationToken,
        info: &Info,
    ) -> Result<Session, Hangup> {
        check_cluster_name(info.cluster.as_deref())?;
        let server = PeerServer {
            id: info.server_id.as_str().into(),
            name: if info.server_name.is_empty() { &info.server_id } else { &info.server_name }
                .as_str()
                .into(),
            cluster: text(&info.cluster),
            account: text(&info.remote_account),
            urls: info.leafnode_urls.as_slice().into(),
        };
        let accounts = [&*remote.account, server.account.as_deref().unwrap_or_default()];
        let [export, import] =
            [&info.export, &info.import].map(|it| it.clone().unwrap_or_default());
        let user = config::Permissions {
            publish: rules(&export)?,
            subscribe: rules(&import)?,
            responses: None,
        };
        let grant = Grant {
            account: &remote.account,
            dial: Some(dial),
            limits: AccountLimits::default(),
            is_hub: remote.is_hub,
            is_isolated: remote.isolate,
            user: compile(&user).map(Arc::new),
            deny_lists: deny_lists(&remote.deny_exports, &remote.deny_imports, accounts)?,
        };
        let claims = Claims {
            server,
            takes_headers: info.headers,
            proto: info.proto.into(),
            is_midge: info.midge_version.is_some(),
            max_payload: Some(info.max_payload).filter(|&limit| limit > 0),
            domain: info.domain.as_deref(),
        };
        self.open(now, claims, grant, None)
    }

    fn open(
        self,
        now: Instant,
        claims: Claims<'_>,
        grant: Grant<'_>,
        confirmation: Option<&Info>,
    ) -> Result<Session, Hangup> {
        let Self { context, client, settings, neighbourhood, compression } = self;
        let account =
            context.broker.account(grant.account).ok_or(ProtocolError::AuthorizationViolation)?;
        let premises = settings.premises(grant.account, neighbourhood.cluster.as_deref());
        let end = if grant.dial.is_some() { LinkEnd::Dialler } else { LinkEnd::Acceptor };
        let boundary = settings.boundary(grant.account, claims.domain);
        let (name, max_payload) = (&*claims.server.name, claims.max_payload.unwrap_or(usize::MAX));
        let terms = LeafTerms {
            direction: if grant.is_hub { Direction::Down } else { Direction::Up },
            origin: claims
                .server
                .cluster
                .as_deref()
                .and_then(|it| Some(Word::parse(it).ok()?.to_storage())),
            is_isolated: grant.is_isolated || premises.isolates_all,
            client_id: client.id,
            rights: LinkRights::new(end, grant.user, grant.deny_lists, boundary),
            max_payload,
            oversized: 0.into(),
        };
        let takes_headers = claims.takes_headers && settings.options.headers;
        let dialect = Arc::new(LeafDialect {
            takes_headers,
            reads_marks: claims.is_midge,
            supports_tracing: takes_headers && claims.proto >= TRACING_PROTO.into(),
            max_payload,
            limit: LineLimit::new(name),
        });
        let kind = LinkKind::Leaf(Box::new(terms));
        let link =
            Link::new(context.link_id(&client), kind, name.into(), client.outbox.clone(), dialect);
        let mut profile = client.profile.lock();
        (profile.name, profile.account) = (Some(name.into()), Some(grant.account.into()));
        drop(profile);

        compression.lift_pre_auth_limit();
        let limit = settings
            .limits(grant.account)
            .stricter(grant.limits)
            .max_leafnodes
            .filter(|_| grant.dial.is_none());
        let (link, server, dial, hangup) =
            (Arc::new(link), claims.server, grant.dial, OnceLock::new());
        let peer = Arc::new(LeafPeer { client, link, account, server, dial, compression, hangup });
        if let Some(replaced) = context.add(&peer, limit)? {
            // The old link's messages must not be delivered after the new one's.
            drop(replaced.link.reading.lock());
        }
        confirmation.into_iter().for_each(|info| peer.client.outbox.send(info));
        Ok(Session::start(now, context, peer, (settings, premises), grant.limits))
    }
}

fn text(field: &Option<String>) -> Option<Box<str>> {
    field.as_deref().filter(|text| !text.is_empty()).map(Box::from)
}

/// The name becomes a word in the frames of routes, where `_` stands for none.
fn check_cluster_name(name: Option<&str>) -> Result<(), Hangup> {
    match name.unwrap_or_default() {
        "_" => Err(Hangup::ReservedCluster),
        name if name.contains(|c: char| c.is_whitespace() || c.is_control()) => {
            Err(Hangup::BlankInCluster)
        }
        name if name.len() > MAX_CLUSTER_NAME => Err(ProtocolError::ControlLineTooLong.into()),
        _ => Ok(()),
    }
}

/// The dialler's deny lists as permissions. `accounts` are its name for the account, and the hub's.
fn deny_lists(
    exports: &[String],
    imports: &[String],
    [own, hubs]: [&str; 2],
) -> Result<Option<Permissions>, Hangup> {
    let denying = |subjects: &[String]| {
        let deny = subjects.iter().map(|text| resolve_leaf_hashes(text, own, hubs)).collect();
        rules(&SubjectRules { allow: Vec::new(), deny })
    };
    let (publish, subscribe) = (denying(exports)?, denying(imports)?);
    Ok(compile(&config::Permissions { publish, subscribe, responses: None }))
}

/// `None` if nothing is restricted.
fn compile(permissions: &config::Permissions) -> Option<Permissions> {
    (*permissions != config::Permissions::default()).then(|| Permissions::new(permissions))
}

fn rules(listed: &SubjectRules) -> Result<Rules, Hangup> {
    let rule = |text: &String| {
        let mut words = text.split_ascii_whitespace().map(str::parse);
        Some(Rule { subject: words.next()?.ok()?, queue: words.next().transpose().ok()? })
    };
    let list = |texts: &[String]| texts.iter().map(rule).collect::<Option<_>>();
    let (allow, deny) = (list(&listed.allow).zip(list(&listed.deny)))
        .ok_or_else(|| Hangup::failed("the peer's permissions have an invalid subject"))?;
    Ok(Rules { allow, deny })
}
