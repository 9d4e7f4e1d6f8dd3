//! Measures midge-server beside nats-server.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    midge_benches::exit_code(midge_benches::compare::run(&Parser::parse()))
}
