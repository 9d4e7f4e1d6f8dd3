//! The queue names that servers keep for themselves.
//!
//! An importing account's queue group is listed in the exporter's account under a scoped name,
//! `_sys_.<importer>.<name>`, so that it does not share work with the exporter's group of that name.

use midge_proto::Word;

/// The group that servers join themselves.
const SERVERS: &[u8] = b"_sys_";

const SCOPE_PREFIX: &[u8] = b"_sys_.";

/// Starts a name that is no group, but a note from one midge node to another about a message.
pub(crate) const MARK_PREFIX: &[u8] = b"_sys_:";

/// Whether clients are refused this name.
pub(crate) fn is_reserved(name: Word<&[u8]>) -> bool {
    name.as_bytes() == SERVERS || is_midge_only(name)
}

/// Whether the name has a meaning that only midge nodes know.
pub(crate) fn is_midge_only(name: Word<&[u8]>) -> bool {
    is_scoped(name.as_bytes()) || name.as_bytes().starts_with(MARK_PREFIX)
}

pub(crate) fn is_scoped(name: &[u8]) -> bool {
    name.starts_with(SCOPE_PREFIX)
}

pub(crate) fn scoped(importer: Word<&[u8]>, name: Word<&[u8]>) -> Word {
    let parts = [SCOPE_PREFIX, importer.as_bytes(), b".", name.as_bytes()];
    Word::new(parts.concat().into()).expect("joined words have no blanks")
}

/// The name that the group's members chose.
pub(crate) fn unscoped(name: Word<&[u8]>) -> Word<&[u8]> {
    let chosen = name.into_bytes().strip_prefix(SCOPE_PREFIX).and_then(|scoped| {
        let dot = memchr::memchr(b'.', scoped)?;
        Word::new(&scoped[dot + 1..]).ok()
    });
    chosen.unwrap_or(name)
}
