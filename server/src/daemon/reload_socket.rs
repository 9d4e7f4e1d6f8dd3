//! The socket over which `--signal reload` asks for a reload and learns its outcome.
//!
//! A signal cannot carry an answer. So the server listens on an abstract Unix socket that is named
//! after its process id, and needs no writable folder. Any local process can use such a name, so
//! each side checks the other's credentials. The exchange is three lines: `ready` from the server,
//! `reload` from the command, and `ok` or the reason for the refusal.

use std::io;
use std::time::Duration;

use rustix::process::{Pid, geteuid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tracing::debug;

const READY: &[u8] = b"ready\n";
const RELOAD: &[u8] = b"reload\n";
const OK: &str = "ok";

/// How long the command waits for the server. A reload waits for every client's session.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// `Err` holds the reason why a reload changed nothing.
pub type Outcome = Result<(), String>;

/// The leading NUL makes the name abstract. Only Linux accepts it.
fn socket_name(pid: Pid) -> String {
    format!("\0midge-server/{pid}/reload")
}

/// Returns the requests that arrive. Where the socket cannot be made, none ever does.
pub fn listen() -> mpsc::Receiver<oneshot::Sender<Outcome>> {
    let (requests, receiver) = mpsc::channel(1);
    match UnixListener::bind(socket_name(rustix::process::getpid())) {
        Ok(listener) => drop(tokio::spawn(accept(listener, requests))),
        Err(error) => debug!("`--signal reload` will not learn the outcome of a reload: {error}"),
    }
    receiver
}

async fn accept(listener: UnixListener, requests: mpsc::Sender<oneshot::Sender<Outcome>>) {
    // The same users who may send the process a signal.
    let may_reload = |uid| uid == 0 || uid == geteuid().as_raw();
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| may_reload(peer.uid())) => {
                tokio::spawn(answer(stream, requests.clone()));
            }
            Ok(_) => {}
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
}

async fn answer(
    mut stream: UnixStream,
    requests: mpsc::Sender<oneshot::Sender<Outcome>>,
) -> Option<()> {
    stream.write_all(READY).await.ok()?;
    expect(&mut stream, RELOAD).await?;
    let (reply, outcome) = oneshot::channel();
    requests.send(reply).await.ok()?;
    let line = outcome.await.ok()?.err().unwrap_or_else(|| OK.into());
    stream.write_all(format!("{line}\n").as_bytes()).await.ok()
}

async fn expect(stream: &mut UnixStream, line: &[u8]) -> Option<()> {
    let mut received = vec![0; line.len()];
    stream.read_exact(&mut received).await.ok()?;
    (received == line).then_some(())
}

/// Has process `pid` reload. Returns `None`, with nothing done, if it has no socket for this user.
pub fn request(pid: Pid) -> io::Result<Option<Outcome>> {
    let exchange = async {
        let Some(mut stream) = connect(pid).await else { return Ok(None) };
        stream.write_all(RELOAD).await?;
        let mut line = String::new();
        stream.read_to_string(&mut line).await?;
        match line.trim_end() {
            "" => Err(io::Error::other("it has stopped")),
            OK => Ok(Some(Ok(()))),
            reason => Ok(Some(Err(reason.into()))),
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { timeout(ANSWER_TIMEOUT, exchange).await? })
}

async fn connect(pid: Pid) -> Option<UnixStream> {
    let mut stream = UnixStream::connect(socket_name(pid)).await.ok()?;
    stream.peer_cred().ok()?.pid().filter(|&owner| owner == pid.as_raw_nonzero().get())?;
    expect(&mut stream, READY).await?;
    Some(stream)
}
