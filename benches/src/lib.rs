//! Real server processes under load: the side-by-side harness and the soak test.
//!
//! Both treat a server as a black box with nats-server's flags, and keep to loopback.

pub mod compare;
mod cores;
mod median;
mod names;
mod node;
pub mod soak;
mod usage;

use std::process::ExitCode;

use anyhow::Result;

/// Prints a failure as one line.
pub fn exit_code(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// Runs `task` on this thread alone.
fn block_on<T>(task: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(task)
}

/// Like [`block_on`], but a signal to stop drops the task, and with it the servers it started.
fn block_on_until_signal<T>(task: impl Future<Output = Result<T>>) -> Result<T> {
    use tokio::signal::unix::{SignalKind, signal};
    block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            biased;
            result = task => result,
            _ = interrupt.recv() => anyhow::bail!("interrupted"),
            _ = terminate.recv() => anyhow::bail!("terminated"),
        }
    })
}
