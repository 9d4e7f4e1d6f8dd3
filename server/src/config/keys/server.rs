//! The top-level keys, and how the drafts of all blocks become one [`Options`].

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use super::address::Listen;
use super::interfaces::{Interfaces, Role};
use super::table::{Table, keys, same};
use super::{
    accounts, auth, cluster, jetstream, leafnodes, mappings, operator, tls, warnings, websocket,
};
use crate::config::syntax::{Load, Value};
use crate::config::{ConfigError, GLOBAL_ACCOUNT, LogFormat, Monitor, Options, Result, Tls};
use crate::jwt::{AccountKey, OperatorKey};

const MIN_LAME_DUCK_DURATION: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Draft {
    options: Options,
    listen: Listen,
    http: Listen,
    https: Listen,
    base_path: String,
    authorization: Option<auth::Draft>,
    accounts: Vec<accounts::Draft>,
    operator: operator::Draft,
    no_system_account: bool,
    trace_verbose: bool,
    /// Whether a flag set `trace`, which then overrides the keys that imply it.
    is_trace_settled: bool,
    jetstream: jetstream::Draft,
    store_dir: Option<PathBuf>,
    cluster: cluster::Draft,
    leafnodes: leafnodes::Draft,
    websocket: websocket::Draft,
}

pub(super) const KEYS: Table<Draft> = keys! { |draft, value|
    /// The host that clients connect to, and the default for the other listeners.
    "host net".default("[depends](#which-interface)").fixed(same!(|o| o.host))
        => draft.listen.host = value.host()?;
    /// The client port. On every listener, -1 takes a free port.
    "port".default("4222").fixed(same!(|o| o.port)) => draft.listen.port = value.port()?;
    /// `host:port`, `:port` or a port.
    "listen".fixed(same!(|o| o.listen())) => draft.listen.set(value)?;
    /// The `host` or `host:port` that clients are told in place of the real one.
    "client_advertise" => draft.options.client_advertise = value.advertised()?;
    /// The node's name, without spaces.
    "server_name".default("its id").fixed(same!(|o| o.server_name))
        => draft.options.server_name = value.name()?;
    /// Labels by which system requests select nodes. They are put in lower case.
    "server_tags" => draft.options.tags = tags(value)?;
    /// A block of strings that monitoring shows.
    "server_metadata" => draft.options.metadata = value.strings()?.into_iter().collect();

    /// Client connections at once. 0 or less admits nobody.
    "max_connections max_conn".default("65536")
        => draft.options.max_connections = max_connections(value)?;
    /// Bytes of headers and payload in one message; below 2GB.
    "max_payload".default("1MB") => value.count_into(&mut draft.options.max_payload)?;
    /// Bytes of arguments in one protocol line.
    "max_control_line".default("4096") => value.count_into(&mut draft.options.max_control_line)?;
    /// Bytes queued for one connection before it is cut as a slow consumer.
    "max_pending".default("64MB").fixed(same!(|o| o.max_pending))
        => value.count_into(&mut draft.options.max_pending)?;
    /// Bytes queued for all connections before the largest backlogs are cut.
    "max_total_pending".default("a quarter of memory").extension()
        .fixed(same!(|o| o.max_total_pending))
        => draft.options.max_total_pending = value.limit()?;
    /// Subscriptions of one connection.
    "max_subscriptions max_subs".default("no limit").fixed(same!(|o| o.max_subscriptions))
        => draft.options.max_subscriptions = value.limit()?;
    /// Tokens in the subject of a subscription, up to 255.
    "max_subscription_tokens max_sub_tokens".default("no limit")
        .fixed(same!(|o| o.max_subscription_tokens))
        => draft.options.max_subscription_tokens = value.limit::<u8>()?.map(usize::from);
    /// Turns message headers off.
    "no_header_support".default("false").fixed(same!(|o| o.headers))
        => draft.options.headers = !value.boolean()?;
    /// How long a client may be quiet before it is pinged.
    "ping_interval".default("2m") => value.duration_into(&mut draft.options.ping_interval)?;
    /// Unanswered pings after which a client is closed.
    "ping_max".default("2") => value.count_into(&mut draft.options.ping_max)?;
    /// How long a receiver may take over its backlog.
    "write_deadline".default("10s") => value.duration_into(&mut draft.options.write_deadline)?;
    /// How long lame duck mode may last; at least 30s.
    "lame_duck_duration".default("2m").fixed(same!(|o| o.lame_duck_duration))
        => draft.options.lame_duck_duration = lame_duck_duration(value)?;
    /// How long lame duck mode serves as usual before it closes clients.
    "lame_duck_grace_period".default("10s").fixed(same!(|o| o.lame_duck_grace_period))
        => value.duration_into(&mut draft.options.lame_duck_grace_period)?;
    /// Threads that do I/O.
    "workers".default("7/8 of the cores").extension().fixed(same!(|o| o.workers))
        => draft.options.workers = NonZeroUsize::new(value.count()?).unwrap_or(draft.options.workers);
    /// Poll briefly before sleeping while traffic is brisk, which shortens round trips.
    "poll".default("true").extension().fixed(same!(|o| o.poll))
        => draft.options.poll = value.boolean()?;
    /// Let small writes gather for 40 µs while they cause over 120,000 deliveries a second on one thread, which halves its CPU use.
    "coalesce".default("true").extension().fixed(same!(|o| o.coalesce))
        => draft.options.coalesce = value.boolean()?;
    /// Ask the kernel's scheduler to wake I/O threads promptly.
    "scheduling_hints".default("true").extension().fixed(same!(|o| o.scheduling_hints))
        => draft.options.scheduling_hints = value.boolean()?;

    /// A [block](#authorization): who may connect.
    "authorization".cumulative()
        => draft.authorization = Some(draft.authorization.take().unwrap_or_default().replaced_by(value)?);
    /// The listed user that a client without credentials becomes.
    "no_auth_user" => draft.options.authorization.no_auth_user = value.string()?;
    /// A [block](#tls): TLS for clients.
    "tls" => draft.options.tls = tls::read(value)?;
    /// Let plain clients in beside TLS ones.
    "allow_non_tls".default("false").fixed(same!(|o| o.allow_non_tls))
        => draft.options.allow_non_tls = value.boolean()?;
    /// A block of [accounts](#an-account) by name, or a list of names.
    "accounts" => draft.accounts = accounts::read(value)?;
    /// A block of [mappings](accounts.md#mappings) for the global account.
    "mappings maps" => draft.options.mappings = mappings::read(value, GLOBAL_ACCOUNT)?;
    /// The account that gets events and system requests.
    "system_account system".default("`$SYS`").fixed(same!(|o| o.system_account))
        => draft.options.system_account = value.string()?.or(draft.options.system_account.take());
    /// Turns events and system requests off.
    "no_system_account no_system no_sys_acc".default("false").fixed(same!(|o| o.system_account))
        => draft.no_system_account = value.boolean()?;
    /// `enabled`, or a [block](#jetstream): turns on [streams](streams.md). Its keys say what reloads.
    "jetstream".default("off") => draft.jetstream = jetstream::read(value)?;
    /// The same as `store_dir` in `jetstream`. It does not turn JetStream on.
    "store_dir storedir".fixed(same!(|o| o.jetstream.as_ref().and_then(|it| it.store_dir.as_ref())))
        => draft.store_dir = value.string()?.map(Into::into);
    /// The JWT of a trusted [operator](security.md#operator-mode), the file that holds it, or a list of those.
    "operator operators root roots root_operator root_operators"
        .fixed(same!(|o| o.authorization.operator.as_ref().map(|it| &it.operators)))
        => draft.operator.mode.operators = operator::at_least_one(value, operator::operator)?;
    /// Public operator keys, in place of `operator`.
    "trusted_keys trusted".fixed(same!(|o| o.authorization.operator.as_ref().map(|it| &it.trusted_keys)))
        => draft.operator.mode.trusted_keys = operator::at_least_one(value, operator::public_key::<OperatorKey>)?;
    /// Where account JWTs come from: `MEMORY`, `URL("http://…")` or a [block](#resolver).
    "resolver account_resolver accounts_resolver"
        .fixed(same!(|o| o.authorization.operator.as_ref().map(|it| &it.resolver)))
        => draft.operator.resolver = Some(operator::resolver(value)?);
    /// A block of account JWTs by public key, which the resolver starts with.
    "resolver_preload" => draft.operator.mode.preload = operator::preload(value)?;
    /// A [block](#tls) for an `https` URL: its `ca_file`, and any certificate to show.
    "resolver_tls".fixed(same!(|o| o.authorization.operator.as_ref().map(|it| &it.resolver)))
        => draft.operator.tls = Some(tls::read_for_client(value)?);
    /// The keys of the only accounts whose users may log in, beside the system account's.
    "resolver_pinned_accounts".default("any") => draft.operator.mode.pinned_accounts =
        operator::at_least_one(value, operator::public_key::<AccountKey>)?.into_iter().collect();
    /// A bearer user JWT for clients that bring none, usually to send them to a callout.
    "default_sentinel" => draft.operator.mode.default_sentinel = value.secret()?;
    /// A [block](#cluster): routes to other nodes. Its keys say what reloads.
    "cluster" => draft.cluster = value.read(cluster::KEYS)?;
    /// A [block](#leafnodes): [leaf links](leafnodes.md) to and from other clusters. Its keys say what reloads.
    "leafnodes leaf" => draft.leafnodes = value.read(leafnodes::KEYS)?;
    /// A block that names, for an account without JetStream, the [domain](leafnodes.md#jetstream) that its requests go to.
    "default_js_domain" => draft.options.default_js_domains = value.strings()?.into_iter().collect();
    /// A [block](#websocket): the WebSocket listener. Its keys say what reloads.
    "websocket ws".fixed(same!(|o| o.websocket.as_ref().map(websocket::fixed_part)))
        => draft.websocket = value.read(websocket::KEYS)?;

    /// The port of HTTP monitoring.
    "http_port monitor_port".default("off").fixed(same!(|o| monitor(o, false).map(|m| m.listen.port)))
        => draft.http.port = value.port()?;
    /// The `host:port` of HTTP monitoring.
    "http".fixed(same!(|o| monitor(o, false).map(|m| &m.listen))) => draft.http.set(value)?;
    /// The port of HTTPS monitoring, which uses the certificate of `tls`.
    "https_port".default("off").fixed(same!(|o| monitor(o, true).map(|m| m.listen.port)))
        => draft.https.port = value.port()?;
    /// The `host:port` of HTTPS monitoring.
    "https".fixed(same!(|o| monitor(o, true).map(|m| &m.listen))) => draft.https.set(value)?;
    /// A prefix for every monitoring path.
    "http_base_path".fixed(same!(|o| o.monitor.as_ref().map(|m| &m.base_path)))
        => draft.base_path = base_path(value)?;
    /// Closed connections that monitoring remembers.
    "max_closed_clients".default("10000").fixed(same!(|o| o.max_closed_clients))
        => value.count_into(&mut draft.options.max_closed_clients)?;

    /// Log what helps in finding faults.
    "debug".default("false") => draft.options.logging.debug = value.boolean()?;
    /// Log the operations that clients and peers send, and the messages that they are sent.
    "trace".default("false") => {
        draft.options.logging.trace = value.boolean()?;
        draft.is_trace_settled = value.span.is_flag();
    };
    /// Turns `trace` on.
    "trace_verbose".default("false") => draft.trace_verbose = value.boolean()?;
    /// Turns `trace` on, and has it show the headers of messages but not their payloads.
    "trace_headers".default("false") => draft.options.logging.trace_headers = value.boolean()?;
    /// Bytes of a message that a trace shows.
    "max_traced_msg_len".default("no limit")
        => draft.options.logging.max_traced_msg_len = value.limit()?;
    /// Put the time on each line.
    "logtime".default("true") => draft.options.logging.time = value.boolean()?;
    /// Give that time in UTC.
    "logtime_utc".default("false") => draft.options.logging.utc = value.boolean()?;
    /// `text` or `json`.
    "log_format".default("text").extension() => draft.options.logging.format =
        value.choice(&[("text", LogFormat::Text), ("json", LogFormat::Json)])?;
    /// The file to log to.
    "log_file logfile".default("stderr") => draft.options.logging.file = value.output_path()?;
    /// The size at which the log file is renamed `<name>.<time>` and a new one begun.
    "logfile_size_limit log_size_limit".default("no limit")
        => draft.options.logging.size_limit = value.limit()?;
    /// Log files to keep, the current one included.
    "logfile_max_num log_max_num".default("no limit")
        => draft.options.logging.max_files = value.limit()?;
    /// Log to the local syslog daemon, unless there is a log file.
    "syslog".default("false") => draft.options.logging.syslog = value.boolean()?;
    /// Log to the syslog daemon at a `udp://`, `tcp://` or `unix://` URL, unless there is a log file.
    "remote_syslog" => draft.options.logging.remote_syslog =
        value.string()?.map(|_| value.url(&["udp", "tcp", "unix"], "udp://host:514")).transpose()?;
    /// The file to write the process id to.
    "pid_file pidfile" => draft.options.pid_file = value.output_path()?;
    /// The folder for a file that lists the listeners' URLs.
    "ports_file_dir" => draft.options.ports_file_dir = value.string()?.map(Into::into);

    /// There is no cache of matches.
    "disable_sublist_cache no_sublist_cache".meaningless();
    /// A stuck receiver never stalls a publisher, and a connected one never misses a message.
    "no_fast_producer_stall write_timeout".meaningless();
    /// Failed dials are logged at a fixed, falling rate.
    "connect_error_reports reconnect_error_reports".meaningless();
    /// These concern the insides of nats-server.
    "prof_port prof_block_rate feature_flags".meaningless();

    /// gateways.
    "gateway".lacking();
    /// MQTT.
    "mqtt".lacking();
    /// OCSP stapling.
    "ocsp ocsp_cache".lacking();
    /// the PROXY protocol.
    "proxy_protocol".lacking();
    /// trusted proxies.
    "proxies".lacking_guard();
};

fn monitor(options: &Options, https: bool) -> Option<&Monitor> {
    options.monitor.as_ref().filter(|monitor| monitor.https == https)
}

fn tags(value: &Value) -> Result<Vec<String>> {
    let mut tags = value.each(|tag| Ok(tag.text()?.trim().to_lowercase()))?;
    let mut seen = std::collections::HashSet::new();
    tags.retain(|tag| !tag.is_empty() && seen.insert(tag.clone()));
    Ok(tags)
}

fn max_connections(value: &Value) -> Result<usize> {
    Ok(value.limit()?.unwrap_or_else(|| {
        value.span.warn("max_connections is not above 0, so every client will be refused");
        0
    }))
}

fn lame_duck_duration(value: &Value) -> Result<Duration> {
    let duration = value.duration()?.unwrap_or(Options::default().lame_duck_duration);
    if duration < MIN_LAME_DUCK_DURATION {
        Err(value.expected("at least 30s"))
    } else {
        Ok(duration)
    }
}

fn base_path(value: &Value) -> Result<String> {
    let path = value.text()?;
    Ok(path.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect())
}

impl Draft {
    pub fn finish(self, load: &Load, running: Option<&Options>) -> Result<Options> {
        let Self { mut options, mut listen, authorization, accounts, .. } = self;
        if self.no_system_account {
            options.system_account = None;
        }
        let logging = &mut options.logging;
        logging.trace |= !self.is_trace_settled && (self.trace_verbose || logging.trace_headers);
        let has_authorization = authorization.is_some();
        accounts::finish(accounts, &mut options)?;
        self.operator.finish(&mut options)?;
        authorization.unwrap_or_default().finish(&mut options)?;
        options.authorization.allow_anonymous = !has_authorization && admits_anonymous(&options);

        let interfaces = Interfaces::new(listen.host.clone(), load)?;
        let needs_certificate =
            !options.allow_non_tls && options.tls.as_ref().is_some_and(Tls::requires_certificate);
        let requires_login = needs_certificate || options.authorization.requires_login();
        listen.port.get_or_insert(options.port);
        let bound = running.map(Options::listen);
        if let Some(binding) =
            interfaces.bind(Role::Client, listen, requires_login, bound.as_ref())?
        {
            (options.host, options.port) = (binding.address.host, binding.address.port);
            options.local_only.client = binding.is_local_only;
        }
        self.cluster
            .finish(&mut options, &interfaces, running)
            .map_err(|error| error.in_key("cluster"))?;
        self.jetstream.finish(self.store_dir, &mut options)?;
        self.leafnodes
            .finish(&mut options, &interfaces, running)
            .map_err(|error| error.in_key("leafnodes"))?;
        self.websocket.finish(&mut options, &interfaces, running)?;

        let https = self.https.port.is_some();
        if https && self.http.port.is_some() {
            let error =
                ConfigError::new("monitoring is either HTTP or HTTPS, and both have a port");
            return Err(error.in_key("https_port"));
        }
        let bound = running.and_then(|o| o.monitor.as_ref()).map(|monitor| &monitor.listen);
        let listen = if https { self.https } else { self.http };
        if let Some(binding) = interfaces.bind(Role::Monitoring, listen, false, bound)? {
            options.monitor =
                Some(Monitor { listen: binding.address, https, base_path: self.base_path });
            options.local_only.monitor = binding.is_local_only;
        }
        warnings::warn(&options, load);
        Ok(options)
    }
}

/// Whether only the system account has users. That is the usual way to watch an open node.
fn admits_anonymous(options: &Options) -> bool {
    let system = options.system_account.as_deref().filter(|name| *name != GLOBAL_ACCOUNT);
    let is_only_account = matches!(&options.accounts[..], [only] if Some(&*only.name) == system);
    let authorization = &options.authorization;
    is_only_account && !authorization.users.is_empty() && authorization.no_auth_user.is_none()
}
