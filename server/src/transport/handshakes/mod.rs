//! From a listening socket to a stream that carries the protocol.

pub(super) mod charging;
pub(super) mod dialling;
pub(super) mod endpoint;
pub(super) mod established;
pub(super) mod failure_log;
pub(super) mod listener;
