//! The command line: a module per command, and how an outcome becomes an exit code.

mod bench;
mod cluster;
mod publish;
mod reply;
mod request;
mod rtt;
mod subscribe;
mod top;

use std::io;
use std::process::ExitCode;

use clap::builder::styling::AnsiColor;
use clap::{CommandFactory, Parser, Subcommand};
use midge_proto::Printable;

use crate::interrupt::{self, Interrupted};
use crate::settings::ConnectionArgs;
use crate::terminal::{self, Palette, StdoutClosed, status};

/// Publish, subscribe, benchmark and inspect any NATS server
#[derive(Parser)]
#[command(
    name = "midge",
    version,
    propagate_version = true,
    max_term_width = 100,
    after_help = "Examples:
  midge sub 'orders.>'
  midge pub orders.new '{\"id\": 17}'
  midge request time.now '' --server tls://nats.example.com --creds me.creds

Every command has its own examples: midge pub --help"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Publish messages
    #[command(visible_alias = "publish")]
    Pub(publish::Args),
    /// Print the messages on some subjects
    #[command(visible_alias = "subscribe")]
    Sub(subscribe::Args),
    /// Send a request and print the replies
    #[command(visible_alias = "req")]
    Request(request::Args),
    /// Answer requests
    Reply(reply::Args),
    /// Time the round trip to each server
    Rtt(rtt::Args),
    /// Measure throughput and latency, and check that nothing is lost
    Bench(bench::Args),
    /// Watch a node and its connections
    Top(top::Args),
    /// List the nodes of a cluster, and check that each has a route to every other
    Cluster(cluster::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(midge completions bash)")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

/// Runs the `midge` command with the arguments of this process.
pub fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }
    let label = Palette::of(&io::stderr()).paint(AnsiColor::Red.on_default().bold(), "error:");
    status!("{label} {}", Printable::line(&format!("{error:#}")));
    if error.is::<Interrupted>() { interrupt::EXIT_CODE.into() } else { ExitCode::FAILURE }
}

fn run(Cli { command, connection }: Cli) -> anyhow::Result<()> {
    // One thread starts fastest, and one connection needs no more.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Pub(args) => publish::run(args, connection.resolve()?).await,
            Command::Sub(args) => subscribe::run(args, connection.resolve()?).await,
            Command::Request(args) => request::run(args, connection.resolve()?).await,
            Command::Reply(args) => reply::run(args, connection.resolve()?).await,
            Command::Rtt(args) => rtt::run(args, connection.resolve()?).await,
            Command::Bench(args) => bench::run(args, connection.resolve()?).await,
            Command::Top(args) => top::run(args, connection.resolve()?).await,
            Command::Cluster(args) => cluster::run(args, connection.resolve()?).await,
            Command::Completions { shell } => print_completions(shell),
        }
    });
    // A name lookup that timed out may still be running.
    runtime.shutdown_background();
    outcome
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "midge", &mut script);
    terminal::output(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }
}
