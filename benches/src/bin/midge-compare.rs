//! Measures midge-server beside nats-server.

use clap::Parser;

fn main() -> anyhow::Result<()> {
    midge_benches::compare::run(&Parser::parse())
}
