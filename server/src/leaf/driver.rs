//! The I/O that both ends of a link share: reading a handshake, and feeding an open session.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use midge_proto::{Control, Info, Leaf, LeafOp, Limits, Parser, Side};

use super::hangup::Hangup;
use super::session::Session;
use crate::transport::{CloseReason, Connection, Consumed, Event, Pace};

/// How long a parting `-ERR` may take to get out.
pub(super) const PARTING_TIMEOUT: Duration = Duration::from_secs(1);

/// What only the accepting or only the dialling end does while a link is open.
pub(super) trait End {
    /// The peer has sent another INFO.
    fn informed(&mut self, info: &Info);

    /// The node's settings or its cluster may have changed.
    fn catch_up(
        &mut self,
        session: &Session,
        connection: &mut Connection,
    ) -> impl Future<Output = Result<(), Hangup>> + Send;
}

/// Reads operations until `judge` makes something of one. It is given `None` for any operation but
/// a [`Control`]. No payload is buffered for a peer that is still in its handshake.
pub(super) async fn read_handshake<T>(
    connection: &mut Connection,
    (deadline, on_timeout): (Instant, Hangup),
    mut judge: impl FnMut(Option<Control<'_>>) -> Result<Option<T>, Hangup>,
) -> Result<T, Hangup> {
    let mut parser = Parser::<Leaf>::new(Limits { max_payload: 0, ..Leaf::LIMITS });
    loop {
        let read = |input: &Bytes| match parser.parse(input) {
            Ok(None) => {
                (Consumed::All { used: 0, next_frame_len: parser.frame_len() }, None, Ok(None))
            }
            Ok(Some((LeafOp::Control(control), used))) => {
                (Consumed::Part { used }, None, judge(Some(control)))
            }
            _ => (Consumed::Part { used: input.len() }, None, judge(None)),
        };
        match connection.next(deadline, Pace::Never, read).await {
            Event::Read(Ok(None)) | Event::Notified => {}
            Event::Read(Ok(Some(outcome))) => return Ok(outcome),
            Event::Read(Err(why)) => return Err(why),
            Event::Timer { .. } => return Err(on_timeout),
            Event::Closed(reason) => return Err(Hangup::Transport(reason)),
        }
    }
}

/// Runs a link until it ends, and returns why it did.
pub(super) async fn run(mut link: Box<(Session, Connection, impl End)>) -> Hangup {
    let (session, connection, end) = &mut *link;
    // Even after a panic the link's interest must be removed.
    let reason = AssertUnwindSafe(pump(session, connection, end)).catch_unwind().await;
    // Boxed, so that an idle link's task has no room to spare.
    Box::pin(async move {
        let ((session, connection, _), reason) = (*link, reason.unwrap_or(CloseReason::Panic));
        let write_deadline = session.settings.output_limits().write_deadline;
        let why = session.end(Instant::now(), reason).await;
        let is_orderly = reason == CloseReason::Shutdown || why == Hangup::Reconfigured;
        connection.close(reason, if is_orderly { write_deadline } else { PARTING_TIMEOUT }).await;
        why
    })
    .await
}

async fn pump(
    session: &mut Session,
    connection: &mut Connection,
    end: &mut impl End,
) -> CloseReason {
    // The node may have changed during the handshake.
    let mut is_notified = true;
    loop {
        if std::mem::take(&mut is_notified) {
            Box::pin(async {
                if let Err(why) = end.catch_up(session, connection).await {
                    session.peer.hang_up(why);
                }
                session.catch_up().await;
            })
            .await;
        }
        while session.is_busy() {
            session.wake(Instant::now());
            tokio::task::yield_now().await;
        }
        // After a write error the connection would still be read, and its timer fire for ever.
        if let Some(why) = session.peer.hangup.get() {
            return why.close_reason();
        }
        let deadline = session.deadline();
        let read = |input: &Bytes| {
            let (consumed, unflushed, info) = session.read(Instant::now(), input);
            (consumed, Some(unflushed), info)
        };
        // Unlike a route, a link waits for its receivers. Its peer is not trusted to pause by itself.
        match connection.next(deadline, Pace::ByReceivers, read).await {
            Event::Read(info) => info.iter().for_each(|info| end.informed(info)),
            Event::Timer { was_busy } => {
                if was_busy {
                    session.note_life();
                }
                session.wake(Instant::now());
            }
            Event::Notified => is_notified = true,
            Event::Closed(reason) => return reason,
        }
    }
}
