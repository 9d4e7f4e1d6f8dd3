//! Ctrl-C and `SIGTERM`: the first asks a command to drain, the second ends the process.

use std::io;

use futures::{Stream, StreamExt, stream};
use tokio_util::sync::CancellationToken;

/// What shells report for a process that Ctrl-C ended.
pub(crate) const EXIT_CODE: u8 = 130;

/// A command was stopped before it had done all that it was asked to.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub(crate) struct Interrupted;

pub(crate) struct Interrupt(CancellationToken);

impl Interrupt {
    /// Takes the signals over from their default action.
    pub(crate) fn catch() -> io::Result<Self> {
        // On a thread of its own, the second signal works even while stdout blocks the command.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut signals = {
            let _context = runtime.enter();
            signals()?
        };
        let token = CancellationToken::new();
        let interrupt = Self(token.clone());
        std::thread::Builder::new().spawn(move || {
            runtime.block_on(signals.next());
            token.cancel();
            runtime.block_on(signals.next());
            std::process::exit(EXIT_CODE.into());
        })?;
        Ok(interrupt)
    }

    /// Returns once a signal has come, and at once ever after.
    pub(crate) async fn wait(&self) {
        self.0.cancelled().await;
    }
}

fn signals() -> io::Result<impl Stream<Item = ()> + Unpin> {
    use tokio::signal::unix::{SignalKind, signal};
    let listen = |kind| signal(kind).map(|mut each| stream::poll_fn(move |cx| each.poll_recv(cx)));
    Ok(stream::select(listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?))
}
