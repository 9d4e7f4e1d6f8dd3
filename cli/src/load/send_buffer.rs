//! Bytes that are sent over and over. Linux hands their pages to a socket without a copy.
//!
//! An ordinary write clears new pages and copies into them, which on large messages is over half
//! of the generator's work, and makes it cost as much as a perfect server.

use std::io;
use std::ops::Range;

use socket2::SockRef;

/// Bytes that never change.
#[derive(Debug)]
pub struct SendBuffer {
    bytes: Vec<u8>,
    #[cfg(target_os = "linux")]
    file: std::fs::File,
}

impl SendBuffer {
    /// The contents.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(target_os = "linux")]
impl SendBuffer {
    /// Keeps `bytes`, also in a file that is only in memory.
    pub fn new(bytes: Vec<u8>) -> io::Result<Self> {
        use rustix::fs::{MemfdFlags, memfd_create};
        let mut file: std::fs::File = memfd_create("send-buffer", MemfdFlags::CLOEXEC)?.into();
        io::Write::write_all(&mut file, &bytes)?;
        Ok(Self { bytes, file })
    }

    /// Like one `write` of a part that is not empty.
    pub fn write_to<'a>(
        &self,
        socket: impl Into<SockRef<'a>>,
        part: Range<usize>,
    ) -> io::Result<usize> {
        socket.into().sendfile(&self.file, part.start, part.len().try_into().ok())
    }
}

#[cfg(not(target_os = "linux"))]
impl SendBuffer {
    /// Keeps `bytes`.
    pub fn new(bytes: Vec<u8>) -> io::Result<Self> {
        Ok(Self { bytes })
    }

    /// Like one `write` of a part that is not empty.
    pub fn write_to<'a>(
        &self,
        socket: impl Into<SockRef<'a>>,
        part: Range<usize>,
    ) -> io::Result<usize> {
        socket.into().send(&self.bytes[part])
    }
}
