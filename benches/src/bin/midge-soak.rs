//! Keeps a five-node cluster under traffic and faults, and checks what it delivers.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    midge_benches::exit_code(midge_benches::soak::run(&Parser::parse()))
}
