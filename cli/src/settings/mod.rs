//! Where to connect and as whom: flags, over `NATS_*` variables, over a saved context.

mod context;
mod reference;

use std::path::PathBuf;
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
    /// Shake hands for TLS after the greeting, whatever the context says
    #[arg(long, global = true, overrides_with = "tls_first")]
    no_tlsfirst: bool,
    #[command(flatten)]
    _unused: UnusedArgs,
}

// Flags that the official command takes everywhere, and that have no effect on these commands.
#[derive(clap::Args)]
struct UnusedArgs {
    #[arg(long, global = true, hide = true)]
    colors: Option<String>,
    #[arg(long, global = true, hide = true)]
    js_api_prefix: Option<String>,
    #[arg(long, global = true, hide = true)]
    js_event_prefix: Option<String>,
    #[arg(long, global = true, hide = true)]
    js_domain: Option<String>,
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
    /// A user JWT, or a file with one [env: NATS_JWT]
    #[arg(long = "jwt", global = true, value_name = "JWT")]
    user_jwt: Option<String>,
    /// The JWT's seed, or a file with it [env: NATS_SEED]
    #[arg(long = "seed", global = true, value_name = "SEED")]
    user_seed: Option<String>,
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
    #[arg(long, global = true, hide = true)]
    socks_proxy: Option<String>,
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
            user_seed: variable("NATS_SEED"),
            ..Self::default()
        }
    }

    /// The identity that this source names, if any. Its password or seed may be another's.
    fn credentials(
        &self,
        password: Option<&str>,
        seed: Option<&str>,
    ) -> anyhow::Result<Option<Credentials>> {
        Ok(Some(if let Some(creds) = set(&self.creds) {
            let (text, source) = reference::content(creds)?;
            Credentials::from_creds(&text, &source)?
        } else if let Some(jwt) = set(&self.user_jwt) {
            let (text, source) = jwt_or_seed(jwt)?;
            let jwt = Credentials::find_jwt(&text, &source)?;
            match seed.or(set(&self.nkey)).map(jwt_or_seed).transpose()? {
                Some((text, source)) => Credentials::from_seed(&text, &source, Some(jwt))?,
                None => Credentials::Jwt(jwt),
            }
        } else if let Some(nkey) = set(&self.nkey) {
            let (text, source) = reference::content(nkey)?;
            Credentials::from_seed(&text, &source, None)?
        } else if let (Some(user), Some(password)) = (set(&self.user), password) {
            let password = reference::secret(password).context("cannot read the password")?;
            Credentials::Password { user: user.to_owned(), password: password.into() }
        } else if set(&self.nsc).is_some() {
            bail!("an nsc reference is not supported: give --creds");
        } else if let Some(token) = set(&self.token).or(set(&self.user)) {
            Credentials::Token(reference::secret(token).context("cannot read the token")?.into())
        } else {
            return Ok(None);
        }))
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
            if let Some(credentials) =
                layer.credentials(password, self.first(|layer| &layer.user_seed))?
            {
                return Ok(Some(credentials));
            }
        }
        if set(&flags.password).is_some() {
            bail!("--password needs --user");
        } else if set(&flags.user_seed).is_some() {
            bail!("--seed needs --jwt; for a seed alone, give --nkey");
        }
        Ok(None)
    }

    fn tls(&self, may_go_first: bool) -> anyhow::Result<TlsOptions> {
        let identity = match (self.first(|layer| &layer.cert), self.first(|layer| &layer.key)) {
            (Some(cert), Some(key)) => Some((reference::path(cert)?, reference::path(key)?)),
            (None, None) => None,
            _ => bail!("--tlscert and --tlskey must be given together"),
        };
        let handshake_first = may_go_first && self.0.iter().any(|layer| layer.tls_first);
        Ok(TlsOptions {
            ca_file: self.first(|layer| &layer.ca).map(reference::path).transpose()?,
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
            tls: layers.tls(!self.no_tlsfirst)?,
            trace: self.trace,
            ..ConnectOptions::default()
        };
        if let Some(timeout) = self.timeout {
            options.timeout = timeout;
        } else if let Some(text) = variable("NATS_TIMEOUT") {
            let timeout = units::parse_duration(&text).map_err(anyhow::Error::msg);
            options.timeout = timeout.context("invalid NATS_TIMEOUT")?;
        }
        let urls = layers.first(|layer| &layer.url).unwrap_or(DEFAULT_SERVER);
        let urls = urls.trim_matches(|c: char| c == ',' || c.is_whitespace()).split(',');
        let servers = urls.map(str::parse).collect::<Result<_, _>>();
        Ok(Target {
            servers: servers.context("invalid server URL")?,
            dialer: Dialer::new(options),
            inbox_prefix: layers.first(|layer| &layer.inbox_prefix).unwrap_or("_INBOX").to_owned(),
        })
    }
}

/// As [`reference::content`], but a JWT or a seed may also stand for itself.
fn jwt_or_seed(value: &str) -> anyhow::Result<(String, PathBuf)> {
    let is_jwt = value.starts_with("ey") && value.split('.').count() == 3;
    let is_seed = value.len() > 40 && value.trim().bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_jwt || is_seed {
        return Ok((value.to_owned(), "the given JWT or seed".into()));
    }
    reference::content(value)
}

fn set(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
