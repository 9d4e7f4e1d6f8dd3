//! `--trace`: the bytes of the protocol on stderr, escaped, a line at a time.

use std::io::Write;

use midge_proto::{Connect, Encode, Printable, Secret};
use tokio_util::io::{InspectReader, InspectWriter};

use super::Stream;

pub(super) fn received(bytes: &[u8]) {
    print("<<<", bytes);
}

pub(super) fn sent(bytes: &[u8]) {
    print(">>>", bytes);
}

pub(super) fn sent_connect(mut connect: Connect) {
    for secret in [&mut connect.pass, &mut connect.auth_token, &mut connect.sig, &mut connect.jwt] {
        *secret = secret.as_ref().map(|_| Secret::from("[REDACTED]"));
    }
    sent(&connect.to_vec());
}

/// Traces everything from here on. The handshake traces itself, since it carries secrets.
pub(super) fn wrap(stream: Stream) -> Stream {
    Box::new(InspectWriter::new(InspectReader::new(stream, received), sent))
}

fn print(arrow: &str, bytes: &[u8]) {
    let text: String = bytes
        .split_inclusive(|&byte| byte == b'\n')
        .map(|line| {
            format!("{arrow} {}\n", Printable::line(line.strip_suffix(b"\r\n").unwrap_or(line)))
        })
        .collect();
    let _ = std::io::stderr().write_all(text.as_bytes());
}
