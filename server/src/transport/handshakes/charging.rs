//! Makes a handshake count towards `max_total_pending`.

use std::sync::Arc;

use tokio::net::TcpStream;

use crate::transport::buffered::BufferedSocket;
use crate::transport::handshake_error::HandshakeError;
use crate::transport::handshake_memory::HandshakeMemory;
use crate::transport::output::budget::Budget;

/// Runs `handshake` on `socket`, and gives it up if the budget needs its memory.
pub(crate) async fn charge_handshake<T, F: Future<Output = Result<T, HandshakeError>>>(
    budget: &Arc<Budget>,
    socket: TcpStream,
    handshake: impl FnOnce(BufferedSocket) -> F,
) -> Result<T, HandshakeError> {
    let memory = HandshakeMemory::new(budget.clone());
    let socket = BufferedSocket::from(socket).charging(&memory);
    tokio::select! {
        biased;
        outcome = handshake(socket) => outcome,
        () = memory.evicted() => Err(HandshakeError::Evicted),
    }
}
