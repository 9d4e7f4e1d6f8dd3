//! Copies one replica's messages to another while the source goes on changing.
//!
//! A message never changes and sequences only rise, so the source just sends whatever follows the
//! last sequence that the target has. The chunk that reaches the end also tells which sequences are
//! left at that moment, and the target removes the others. A replica that has been away therefore
//! fetches only what is new.

use midge_store::{MessageLog, Selector};

use crate::jetstream::codec::{Malformed, Put, Reader};

/// A chunk ends with the message that takes it past this size.
const CHUNK_SIZE: usize = if cfg!(test) { 256 } else { 2 << 20 };

#[derive(Debug, thiserror::Error)]
pub(super) enum CopyError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Store(#[from] midge_store::Error),
    #[error("the copy does not have the source's messages")]
    Mismatch,
}

/// The messages after `last_seq` that fit a chunk, and whether they are all.
pub(super) fn export(log: &MessageLog, mut last_seq: u64) -> Result<(Vec<u8>, bool), CopyError> {
    let (mut out, all) = (Vec::new(), Selector::all());
    while out.len() < CHUNK_SIZE {
        let Some(message) = log.next(&all, last_seq.saturating_add(1))? else {
            return Ok((out, true));
        };
        last_seq = message.seq();
        out.put_varint(last_seq);
        out.put_varint(message.time());
        for part in [message.subject(), message.headers(), message.payload()] {
            out.put_bytes(part);
        }
    }
    Ok((out, false))
}

pub(super) fn import(log: &mut MessageLog, chunk: &[u8]) -> Result<(), CopyError> {
    let (mut chunk, last_seq) = (Reader::new(chunk), log.state().last_seq);
    while !chunk.is_empty() {
        let (seq, time) = (chunk.varint()?, chunk.varint()?);
        let (subject, headers, payload) = (chunk.bytes()?, chunk.bytes()?, chunk.bytes()?);
        if seq > last_seq {
            log.append(seq, time, subject, headers, payload)?;
        }
    }
    Ok(())
}

/// The log's totals, and the ranges of sequences that have no message.
pub(super) fn outline(log: &MessageLog) -> Result<Vec<u8>, CopyError> {
    let (state, mut out) = (log.state(), Vec::new());
    for number in [state.first_seq, state.last_seq, state.last_time, state.messages, state.bytes] {
        out.put_varint(number);
    }
    let mut previous = 0;
    for hole in log.deleted()? {
        out.put_varint(hole.start() - previous);
        out.put_varint(hole.end() - hole.start());
        previous = *hole.end();
    }
    Ok(out)
}

/// Removes what the source no longer has, and checks the result against the source's totals.
pub(super) fn trim_to(log: &mut MessageLog, outline: &[u8]) -> Result<(), CopyError> {
    let (mut outline, all) = (Reader::new(outline), Selector::all());
    let (first_seq, last_seq, last_time) =
        (outline.varint()?, outline.varint()?, outline.varint()?);
    let (messages, bytes) = (outline.varint()?, outline.varint()?);
    log.purge(&all, first_seq, u64::MAX, |_| ())?;
    let mut end = 0_u64;
    while !outline.is_empty() {
        let mut from = end.checked_add(outline.varint()?).ok_or(Malformed)?;
        end = from.checked_add(outline.varint()?).ok_or(Malformed)?;
        while let Some(seq) = log.next_meta(&all, from)?.map(|it| it.seq).filter(|&it| it <= end) {
            log.remove(seq)?;
            from = seq + 1;
        }
    }
    log.skip_to(last_seq, last_time);
    let state = log.state();
    let is_same = (state.last_seq, state.messages, state.bytes) == (last_seq, messages, bytes);
    if is_same { Ok(()) } else { Err(CopyError::Mismatch) }
}
