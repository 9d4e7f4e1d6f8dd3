//! The process around a node: its log, its files, and the signals that it obeys.

mod files;
mod program;
mod reload_socket;
mod signals;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;

use midge_server::Node;
use midge_server::config::{Options, Source};
use midge_server::logging::Logger;
use tracing::{debug, error, info, warn};

use files::PortsFile;
pub use program::program_name;
pub use signals::send as send_signal;
use signals::{Action, Signals};

/// Runs a node until it stops.
pub fn run(source: Source, options: Options) -> ExitCode {
    let logger = match Logger::start(&options.logging) {
        Ok(logger) => logger,
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    };
    let outcome = serve(source, options, &logger);
    if let Err(error) = &outcome {
        logger.fatal(error);
    }
    logger.flush();
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve(source: Source, options: Options, logger: &Logger) -> Result<(), Box<dyn Error>> {
    tracing::subscriber::set_global_default(logger.clone())?;
    // The default panic hook writes to stderr itself, where a full pipe would hold up a worker.
    std::panic::set_hook(Box::new(|panic| error!("{panic}")));
    if let Some((path, digest)) = source.path().zip(options.config_digest.as_ref()) {
        info!("Using configuration file: {} ({digest})", path.display());
    }
    options.warnings.iter().for_each(|warning| warn!("{warning}"));
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(limit) => debug!("Up to {limit} files may be open"),
        Err(error) => warn!("Cannot raise the limit on open files: {error}"),
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(supervise(source, options, logger))
}

async fn supervise(
    source: Source,
    options: Options,
    logger: &Logger,
) -> Result<(), Box<dyn Error>> {
    // Handlers come first, or a signal sent on seeing the node ready could kill the process.
    let mut signals = Signals::listen()?;
    let mut reload_requests = reload_socket::listen();
    let initial = options.clone();
    let node = files::with_pid_file(&options.clone(), || {
        midge_server::start_reloadable(options, move || source.reload(&initial))
    })?;
    let mut changes = node.watch_options();
    let options = changes.borrow_and_update().clone();
    let ports_file = PortsFile::write(&options, &node.addresses());
    let mut outputs = Outputs { logger, options, ports_file };
    loop {
        tokio::select! {
            () = node.stopped() => return Ok(()),
            action = signals.next() => match action {
                Action::Reload => drop(node.reload().await),
                Action::Reopen => logger.reopen(),
                Action::LameDuck => node.lame_duck(),
                // Kubernetes sends SIGTERM right after the hook that began lame duck mode.
                Action::Terminate if node.is_lame_duck() => info!("SIGTERM is ignored in lame duck mode"),
                Action::Terminate | Action::Quit => break,
            },
            Some(reply) = reload_requests.recv() => {
                let outcome = node.reload().await.map_err(|error| error.to_string());
                // The command must not return before the new log level and files are in place.
                outputs.update(&node);
                _ = reply.send(outcome);
            }
            Ok(()) = changes.changed() => outputs.update(&node),
        }
    }
    node.shutdown().await;
    Ok(())
}

/// The log and the files, which follow the node's options.
struct Outputs<'a> {
    logger: &'a Logger,
    options: Arc<Options>,
    ports_file: Option<PortsFile>,
}

impl Outputs<'_> {
    /// Applies the node's options, if it has reloaded since the last call.
    fn update(&mut self, node: &Node) {
        let old = std::mem::replace(&mut self.options, node.options());
        let options = &self.options;
        if Arc::ptr_eq(&old, options) {
            return;
        }
        self.logger.configure(&options.logging);
        let new_warnings = options.warnings.iter().filter(|it| !old.warnings.contains(it));
        new_warnings.for_each(|warning| warn!("{warning}"));
        if options.pid_file != old.pid_file
            && let Err(error) = files::write_pid(options)
        {
            error!("{error}");
        }
        if options.ports_file_dir != old.ports_file_dir {
            // The old file goes first, as the new path may lead to the same place.
            self.ports_file = None;
            self.ports_file = PortsFile::write(options, &node.addresses());
        }
    }
}
