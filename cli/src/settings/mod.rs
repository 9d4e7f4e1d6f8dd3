//! Where to connect and as whom: flags, over `NATS_*` variables, over a saved context.

mod context;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use serde::Deserialize;

use crate::connection::{ConnectOptions, Credentials, Dialer, Target, TlsOptions};
use crate::units;

const DEFAULT_SERVER: &str = "127.0.0.1:4222";

/// The flags that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection", next_display_order = 100)]
pub(crate) struct ConnectionArgs {
    #[command(flatten)]
    flags: Layer,
    /// A context saved by the `nats` command, or the path of its file [env: NATS_CONTEXT]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Ignore the selected context
    #[arg(long, global = true, conflicts_with = "context")]
    no_context: bool,
    /// How long to wait for a connection or an answer [default: 5s] [env: NATS_TIMEOUT]
    #[arg(long, global = true, value_name = "DURATION", value_parser = units::parse_duration)]
    timeout: Option<Duration>,
    /// The name to show in the server's monitoring
    #[arg(long, global = true, value_name = "NAME", default_value = "midge")]
    connection_name: String,
    /// Show the raw protocol on stderr
    #[arg(long, global = true)]
    trace: bool,
}

// The settings of one source. Fields are named as in a context's file, where empty means unset.
#[derive(Default, clap::Args, Deserialize)]
#[serde(default)]
struct Layer {
    /// Servers, separated by commas [default: 127.0.0.1:4222] [env: NATS_URL]
    #[arg(short = 's', long = "server", global = true, value_name = "URL")]
    url: Option<String>,
    /// User name; without a password, a token [env: NATS_USER]
    #[arg(long, global = true)]
    user: Option<String>,
    /// Password [env: NATS_PASSWORD]
    #[arg(long, global = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// Token [env: NATS_TOKEN]
    #[arg(long, global = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// A file with an NKey seed [env: NATS_NKEY]
    #[arg(long, global = true, value_name = "FILE")]
    nkey: Option<String>,
    /// A file with a user JWT and its seed [env: NATS_CREDS]
    #[arg(long, global = true, value_name = "FILE")]
    creds: Option<String>,
    /// Authorities to trust in place of the system's [env: NATS_CA]
    #[arg(long = "tlsca", global = true, value_name = "FILE")]
    ca: Option<String>,
    /// Client certificate [env: NATS_CERT]
    #[arg(long = "tlscert", global = true, value_name = "FILE")]
    cert: Option<String>,
    /// The client certificate's key [env: NATS_KEY]
    #[arg(long = "tlskey", global = true, value_name = "FILE")]
    key: Option<String>,
    /// Shake hands for TLS before the server's greeting
    #[arg(long = "tlsfirst", global = true)]
    tls_first: bool,
    /// What the subjects for replies start with [default: _INBOX]
    #[arg(long, global = true, value_name = "PREFIX")]
    inbox_prefix: Option<String>,
    // Read only to be refused: ignoring them would bypass a proxy or connect as somebody else.
    #[arg(skip)]
    socks_proxy: Option<String>,
    #[arg(skip)]
    user_jwt: Option<String>,
    #[arg(skip)]
    nsc: Option<String>,
}

impl Layer {
    fn from_environment() -> Self {
        Self {
            url: variable("NATS_URL"),
            user: variable("NATS_USER"),
            password: variable("NATS_PASSWORD"),
            token: variable("NATS_TOKEN"),
            nkey: variable("NATS_NKEY"),
            creds: variable("NATS_CREDS"),
            ca: variable("NATS_CA"),
            cert: variable("NATS_CERT"),
            key: variable("NATS_KEY"),
            socks_proxy: variable("NATS_SOCKS_PROXY"),
            user_jwt: variable("NATS_JWT"),
            ..Self::default()
        }
    }

    /// The identity that this source names, if it names one.
    fn credentials(&self, password: Option<&str>) -> anyhow::Result<Option<Credentials>> {
        Ok(if let Some(path) = set(&self.creds) {
            Some(Credentials::from_creds_file(Path::new(path))?)
        } else if let Some(path) = set(&self.nkey) {
            Some(Credentials::from_nkey_file(Path::new(path))?)
        } else if let (Some(user), Some(password)) = (set(&self.user), password) {
            Some(Credentials::Password { user: user.to_owned(), password: password.into() })
        } else if set(&self.user_jwt).or(set(&self.nsc)).is_some() {
            bail!("a bare JWT or an nsc reference is not supported: give --creds");
        } else {
            set(&self.token).or(set(&self.user)).map(|token| Credentials::Token(token.into()))
        })
    }
}

/// Flags, environment and context.
struct Layers([Layer; 3]);

impl Layers {
    fn first(&self, field: fn(&Layer) -> &Option<String>) -> Option<&str> {
        self.0.iter().find_map(|layer| set(field(layer)))
    }

    fn credentials(&self) -> anyhow::Result<Option<Credentials>> {
        let [flags, environment, context] = &self.0;
        // A context's password belongs to the context's user alone.
        let password = set(&flags.password).or(set(&environment.password));
        let saved_password = password.or(set(&context.password));
        for (layer, password) in
            [(flags, password), (environment, password), (context, saved_password)]
        {
            if let Some(credentials) = layer.credentials(password)? {
                return Ok(Some(credentials));
            }
        }
        if set(&flags.password).is_some() {
            bail!("--password needs --user");
        }
        Ok(None)
    }

    fn tls(&self) -> anyhow::Result<TlsOptions> {
        let identity = match (self.first(|layer| &layer.cert), self.first(|layer| &layer.key)) {
            (Some(cert), Some(key)) => Some((cert.into(), key.into())),
            (None, None) => None,
            _ => bail!("--tlscert and --tlskey must be given together"),
        };
        let handshake_first = self.0.iter().any(|layer| layer.tls_first);
        Ok(TlsOptions {
            ca_file: self.first(|layer| &layer.ca).map(Into::into),
            identity,
            handshake_first,
        })
    }
}

impl ConnectionArgs {
    /// Merges the three sources, and reads the files that they name.
    pub(crate) fn resolve(self) -> anyhow::Result<Target> {
        let context = match self.no_context {
            true => Layer::default(),
            false => context::load(self.context.or_else(|| variable("NATS_CONTEXT")))?,
        };
        let layers = Layers([self.flags, Layer::from_environment(), context]);
        if layers.first(|layer| &layer.socks_proxy).is_some() {
            bail!("a SOCKS proxy is configured, and midge cannot use one");
        }
        let mut options = ConnectOptions {
            name: self.connection_name,
            credentials: layers.credentials()?,
            tls: layers.tls()?,
            trace: self.trace,
            ..ConnectOptions::default()
        };
        if let Some(timeout) = self.timeout {
            options.timeout = timeout;
        } else if let Some(text) = variable("NATS_TIMEOUT") {
            let timeout = units::parse_duration(&text).map_err(anyhow::Error::msg);
            options.timeout = timeout.context("invalid NATS_TIMEOUT")?;
        }
        let urls = layers.first(|layer| &layer.url).unwrap_or(DEFAULT_SERVER).trim_matches(',');
        let servers = urls.split(',').map(str::parse).collect::<Result<_, _>>();
        Ok(Target {
            servers: servers.context("invalid server URL")?,
            dialer: Dialer::new(options),
            inbox_prefix: layers.first(|layer| &layer.inbox_prefix).unwrap_or("_INBOX").to_owned(),
        })
    }
}

fn set(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
