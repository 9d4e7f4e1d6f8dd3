//! The `midge-server` command. It behaves the same when it is installed as `nats-server`.

mod daemon;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use midge_server::config::{Command, Source};

fn main() -> ExitCode {
    let outcome = match Command::parse(std::env::args_os().skip(1)) {
        Ok(Command::Run(source)) => match source.load() {
            Ok(options) => return daemon::run(source, options),
            Err(error) => Err(error.report()),
        },
        Ok(Command::Check(source)) => check(&source),
        Ok(Command::Signal(request)) => {
            daemon::send_signal(&request).map_err(|error| format!("error: {error}"))
        }
        Ok(Command::Version) => print(io::stdout(), version()),
        Ok(Command::Help(text)) => print(io::stdout(), text.trim_end()),
        Err(error) => Err(error.to_string()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(report) => {
            // If stderr is closed too, the exit status is all that is left.
            let _ = print(io::stderr(), report.trim_end());
            ExitCode::FAILURE
        }
    }
}

fn check(source: &Source) -> Result<(), String> {
    let options = source.load().map_err(|error| error.report())?;
    midge_server::check(&options).map_err(|error| format!("error: {error}"))?;
    for warning in &options.warnings {
        print(io::stderr(), format!("warning: {warning}"))?;
    }
    let verdict = match source.path().zip(options.config_digest) {
        Some((path, digest)) => {
            format!("configuration file {} is valid ({digest})", path.display())
        }
        None => "the configuration is valid; no file was named with -c".into(),
    };
    print(io::stderr(), format!("{}: {verdict}", daemon::program_name()))
}

/// Launchers take the first `v` and three numbers for the version of nats-server.
fn version() -> String {
    let compatible = format!("nats-server: v{}", midge_server::PROTOCOL_VERSION);
    match daemon::program_name().as_str() {
        "nats-server" => compatible,
        _ => format!("midge-server {} (compatible with {compatible})", env!("CARGO_PKG_VERSION")),
    }
}

/// Unlike `println!`, it does not panic on a closed pipe.
fn print(mut stream: impl Write, text: impl Display) -> Result<(), String> {
    match writeln!(stream, "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(format!("error: {error}")),
        _ => Ok(()),
    }
}
