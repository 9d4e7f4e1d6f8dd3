//! The frames of a Raft connection.

/// Any bytes decode alike however they are cut into reads, and what decodes can be written again.
pub fn raft(input: &[u8]) {
    midge_server::testing::raft_frames(input);
}
