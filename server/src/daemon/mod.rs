//! The process around a node: its log, its files, and the signals that it obeys.

mod files;
mod signals;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use midge_server::config::{Options, Source};
use midge_server::logging::Logger;
use tracing::{debug, error, info, warn};

use files::PortsFile;
pub use signals::send as send_signal;
use signals::{Order, Orders};

/// The name that the program was started under.
pub fn program_name() -> String {
    let invoked = std::env::args_os().next().unwrap_or_default();
    Path::new(&invoked)
        .file_name()
        .map_or("midge-server".into(), |name| name.to_string_lossy().into())
}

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
    // The usual hook writes to stderr itself, where a full pipe would hold up a worker.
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
    // Before the node starts, or a signal sent on seeing it ready could kill the process.
    let mut orders = Orders::listen()?;
    let initial = options.clone();
    let node = files::with_pid_file(&options.clone(), || {
        midge_server::start_reloadable(options, move || source.reload(&initial))
    })?;
    let mut changes = node.watch_options();
    let mut options = changes.borrow_and_update().clone();
    let mut ports_file = PortsFile::write(&options, &node.addresses());
    loop {
        tokio::select! {
            () = node.stopped() => return Ok(()),
            order = orders.next() => match order {
                Order::Reload => drop(node.reload().await),
                Order::Reopen => logger.reopen(),
                Order::LameDuck => node.lame_duck(),
                // Kubernetes sends this right after the hook that began lame duck mode.
                Order::Terminate if node.is_lame_duck() => info!("SIGTERM is ignored in lame duck mode"),
                Order::Terminate | Order::Quit => break,
            },
            Ok(()) = changes.changed() => {
                let old = std::mem::replace(&mut options, changes.borrow_and_update().clone());
                logger.configure(&options.logging);
                let news = options.warnings.iter().filter(|warning| !old.warnings.contains(warning));
                news.for_each(|warning| warn!("{warning}"));
                if options.pid_file != old.pid_file && let Err(error) = files::write_pid(&options) {
                    error!("{error}");
                }
                if options.ports_file_dir != old.ports_file_dir {
                    // The old file goes first, as the new path may lead to the same place.
                    drop(ports_file);
                    ports_file = PortsFile::write(&options, &node.addresses());
                }
            }
        }
    }
    node.shutdown().await;
    Ok(())
}
