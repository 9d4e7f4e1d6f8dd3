//! The command line. A flag is only a name for keys of the config file, whose tables read it.
//!
//! nats-server's flags follow Go: one dash or two, no bundling, and `=false` to turn one off.
//! They are respelt in the usual way before clap sees them.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, value_parser};

use super::source::Override;
use super::{Source, keys};

/// What the command line asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    /// Run a node.
    Run(Source),
    /// Check the configuration and exit.
    Check(Source),
    /// Signal a running server, as `NAME`, `NAME=PID` or `NAME=PIDFILE` says.
    Signal(String),
    /// Print the version.
    Version,
    /// Print this text.
    Help(String),
}

/// The names, the name of the value (none for a switch), the keys that it sets, and the help.
/// Names and keys are separated by spaces.
struct Flag(&'static str, &'static str, &'static str, &'static str);

#[rustfmt::skip]
const FLAGS: &[(&str, &[Flag])] = &[
    ("Server", &[
        Flag("addr a net", "HOST", "host", "Host to listen on [default: $MIDGE_HOST, else 0.0.0.0 if a login is required, else loopback]"),
        Flag("port p", "PORT", "port", "Client port; -1 takes a free one [default: 4222]"),
        Flag("name n server_name", "NAME", "server_name", "Name of this node"),
        Flag("http_port m", "PORT", "http_port", "Port for HTTP monitoring"),
        Flag("https_port ms", "PORT", "https_port", "Port for HTTPS monitoring"),
        Flag("config c", "FILE", "", "Config file; flags override it"),
        Flag("check t", "", "", "Check the configuration and exit"),
        Flag("ignore_unsupported", "", "", "Start without the features that midge lacks, such as leaf nodes"),
        Flag("signal sl", "NAME[=PID|PIDFILE]", "", "Signal a running server: reload, reopen, ldm, term, quit or stop"),
        Flag("pid P", "FILE", "pid_file", "File to write the process id to"),
        Flag("ports_file_dir", "DIR", "ports_file_dir", "Folder for a file that lists the listeners' URLs"),
        Flag("client_advertise", "HOST[:PORT]", "client_advertise", "Address that clients are told"),
        Flag("max_payload", "SIZE", "max_payload", "Largest message [default: 1MB]"),
        Flag("workers", "COUNT", "workers", "Threads that do I/O [default: 7/8 of the cores]"),
        Flag("poll", "", "poll", "Poll briefly before sleeping; on unless --poll=false"),
    ]),
    ("Logs", &[
        Flag("log l", "FILE", "log_file", "Log to this file instead of stderr"),
        Flag("log_size_limit", "SIZE", "logfile_size_limit", "Size at which a new log file is begun"),
        Flag("log_format", "FORMAT", "log_format", "text or json [default: text]"),
        Flag("logtime T", "", "logtime", "Put the time on each line; on unless -T=false"),
        Flag("logtime_utc", "", "logtime_utc", "Give that time in UTC"),
        Flag("debug D", "", "debug", "Log what helps in finding faults"),
        Flag("trace V VV", "", "trace", "Log every protocol operation"),
        Flag("DV DVV", "", "debug trace", "Both of those"),
        Flag("max_traced_msg_len", "BYTES", "max_traced_msg_len", "How much of a message a trace shows"),
        Flag("syslog s", "", "syslog", "Log to the local syslog daemon"),
        Flag("remote_syslog r", "URL", "remote_syslog", "Log to a syslog daemon, such as udp://localhost:514"),
    ]),
    ("Security", &[
        Flag("user", "NAME", "authorization.user", "User name that clients must give"),
        Flag("pass", "PASSWORD", "authorization.password", "That user's password"),
        Flag("auth", "TOKEN", "authorization.token", "Token that clients must give"),
        Flag("tlscert", "FILE", "tls.cert_file", "Certificate of this node"),
        Flag("tlskey", "FILE", "tls.key_file", "Its private key"),
        Flag("tlscacert", "FILE", "tls.ca_file", "Authorities for clients' certificates"),
        Flag("tlsverify", "", "tls.verify", "Clients must show a certificate"),
        Flag("tls", "", "tls", "Require TLS; each flag above implies it"),
    ]),
    ("Cluster", &[
        Flag("cluster cluster_listen", "URL", "cluster.listen", "Route listener, as nats://[user:password@]host:port"),
        Flag("routes", "URL,…", "cluster.routes", "Peers to dial"),
        Flag("cluster_name", "NAME", "cluster.name", "Name of the cluster"),
        Flag("cluster_advertise", "HOST[:PORT]", "cluster.advertise", "Address that peers are told"),
        Flag("no_advertise", "", "cluster.no_advertise", "Tell clients of no other node"),
        Flag("cluster_dialect", "DIALECT", "cluster.dialect", "auto, or gnatsd to speak its route protocol only [default: auto]"),
    ]),
    ("JetStream", &[
        Flag("jetstream js", "", "jetstream.enabled", "Serve streams, key-value stores and object stores"),
        Flag("store_dir sd", "DIR", "store_dir", "Folder for their data [default: midge/NAME in the user's data folder]"),
    ]),
    ("For compatibility", &[
        Flag("connect_retries", "COUNT", "cluster.connect_retries", "No effect"),
        Flag("profile", "PORT", "prof_port", "No effect"),
    ]),
    ("Help", &[
        Flag("help h help_tls", "", "", "Print this help"),
        Flag("help_config", "", "", "Print every key of the config file"),
        Flag("version v", "", "", "Print the version"),
    ]),
];

fn flags() -> impl Iterator<Item = &'static Flag> {
    FLAGS.iter().flat_map(|(_, flags)| *flags)
}

impl Flag {
    fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.0.split(' ')
    }

    fn name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    fn is_switch(&self) -> bool {
        self.1.is_empty()
    }

    fn arg(&self) -> Arg {
        let Self(_, value, _, help) = *self;
        let short = self.names().find_map(|name| name.parse::<char>().ok());
        let aliases = self.names().skip(1).filter(|name| name.len() > 1);
        let arg = Arg::new(self.name())
            .long(self.name())
            .short(short)
            .visible_aliases(aliases)
            .help(help);
        match self.name() {
            "config" => arg.value_name(value).value_parser(value_parser!(PathBuf)),
            _ if self.is_switch() => {
                arg.action(ArgAction::SetTrue).value_parser(BoolishValueParser::new())
            }
            _ => arg.value_name(value),
        }
    }

    /// The value for the flag's keys, if the flag was given.
    fn value(&self, matches: &ArgMatches) -> Option<String> {
        if self.is_switch() {
            matches.get_one::<bool>(self.name()).map(bool::to_string)
        } else {
            matches.get_one(self.name()).cloned()
        }
    }
}

/// The parser. For help, switches are shown without the `=false` that they all accept.
fn parser(for_help: bool) -> clap::Command {
    let args = FLAGS.iter().flat_map(|(heading, flags)| {
        flags.iter().map(move |flag| {
            let arg = flag.arg().help_heading(*heading);
            // Some launchers pass nothing but a config file.
            let arg = if flag.name() == "ignore_unsupported" {
                arg.env("MIDGE_IGNORE_UNSUPPORTED")
            } else {
                arg
            };
            if for_help { arg } else { arg.action(ArgAction::Set) }
        })
    });
    clap::Command::new("midge-server")
        .about("A NATS message server. It takes the flags and config files of nats-server.")
        .after_help("Every flag takes one dash or two. A switch is turned off with =false.")
        .override_usage("midge-server [FLAGS]")
        .disable_help_flag(true)
        .args_override_self(true)
        .args(args)
}

/// Writes every flag as `--name=value`. Errors repeat no value, since it may be a secret.
fn respell(mut args: impl Iterator<Item = OsString>) -> Result<Vec<OsString>, clap::Error> {
    let mut respelt = Vec::new();
    let refuse = |kind, reason: String| parser(false).error(kind, reason);
    while let Some(arg) = args.next() {
        let arg = arg
            .into_string()
            .map_err(|_| refuse(ErrorKind::InvalidUtf8, "a flag is not UTF-8".into()))?;
        let Some(bare) = arg
            .strip_prefix("--")
            .or(arg.strip_prefix('-'))
            .or(["version", "help"].into_iter().find(|word| *word == arg))
        else {
            let reason = format!(
                "what follows {} flags is no flag; a switch is set as --flag=false, and a value with spaces needs quotes",
                respelt.len()
            );
            return Err(refuse(ErrorKind::UnknownArgument, reason));
        };
        let (name, value) =
            bare.split_once('=').map_or((bare, None), |(name, value)| (name, Some(value)));
        let Some(flag) =
            flags().find(|flag| flag.names().any(|known| known == name.replace('-', "_")))
        else {
            // clap refuses it, and suggests another.
            respelt.push(format!("--{name}").into());
            break;
        };
        let value = match value {
            Some(value) => value.into(),
            None if flag.is_switch() => "true".into(),
            None => args
                .next()
                .ok_or_else(|| refuse(ErrorKind::InvalidValue, format!("{arg} needs a value")))?,
        };
        respelt.push(OsString::from_iter([format!("--{}=", flag.name()).into(), value]));
    }
    Ok(respelt)
}

impl Command {
    /// Parses the arguments that follow the program's name.
    pub fn parse(args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, clap::Error> {
        let args = respell(args.into_iter().map(Into::into))?;
        let matches = parser(false).no_binary_name(true).try_get_matches_from(args)?;
        let is_on = |name| matches.get_one(name) == Some(&true);
        let overrides =
            flags().flat_map(|flag| flag.2.split_whitespace().map(move |key| (flag, key)));
        let overrides = overrides.filter_map(|(flag, key)| {
            Some(Override { flag: flag.name(), key, value: flag.value(&matches)?.into() })
        });
        let source = Source {
            path: matches.get_one("config").cloned(),
            overrides: overrides.collect(),
            ignore_unsupported: is_on("ignore_unsupported"),
        };
        Ok(match matches.get_one::<String>("signal") {
            _ if is_on("help") => Self::Help(parser(true).render_help().to_string()),
            _ if is_on("help_config") => Self::Help(keys::reference()),
            _ if is_on("version") => Self::Version,
            Some(signal) => Self::Signal(signal.clone()),
            None if is_on("check") => Self::Check(source),
            None => Self::Run(source),
        })
    }
}
