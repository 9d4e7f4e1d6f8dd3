//! The machine's limit: a relay that only copies bytes between two sockets, and never sleeps.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use midge_cli::load::{ReadBuffer, SendBuffer};
use serde::Serialize;

use super::settings::Settings;
use super::shapes::SIZE;
use crate::median::median;

const BLOCK: usize = 256 * 1024;
const WINDOW: usize = 8 * BLOCK;

/// Medians over the rounds.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Limits {
    /// Bytes a second, one way.
    pub(super) bandwidth: f64,
    /// Seconds from a caller through the relay to a responder, and back.
    pub(super) round_trip: f64,
}

pub(super) fn measure(settings: Settings) -> Result<Limits> {
    let ((mut near, left), (mut far, right)) = (socket_pair()?, socket_pair()?);
    let relay = settings.cores.spawn_server(|| thread::spawn(move || relay(left, right)))?;
    let (mut bandwidths, mut round_trips) = (Vec::new(), Vec::new());
    for _ in 0..settings.rounds {
        bandwidths.push(bandwidth(&mut near, &mut far, settings.time)?);
        round_trips.push(round_trip(&mut near, &mut far, settings.time)?);
    }
    drop((near, far));
    // It ends with the error that closing its sockets causes.
    let _ = relay.join();
    let (bandwidth, round_trip) =
        median(bandwidths).zip(median(round_trips)).context("no rounds")?;
    Ok(Limits { bandwidth, round_trip })
}

fn socket_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let pair = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    for socket in [&pair.0, &pair.1] {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
    }
    Ok(pair)
}

/// The bytes that a read or write moved, which are none if it would have blocked.
fn moved(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        other => other,
    }
}

fn write_all(mut socket: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[moved(socket.write(bytes))?..];
    }
    Ok(())
}

fn relay(left: TcpStream, right: TcpStream) -> io::Result<()> {
    let mut buffer = ReadBuffer::new(WINDOW / 2);
    let buffer = buffer.room();
    loop {
        for (mut from, to) in [(&left, &right), (&right, &left)] {
            let len = moved(from.read(buffer))?;
            write_all(to, &buffer[..len])?;
        }
    }
}

fn bandwidth(near: &mut TcpStream, far: &mut TcpStream, time: Duration) -> io::Result<f64> {
    let (block, mut buffer) = (SendBuffer::new(vec![b'x'; BLOCK])?, ReadBuffer::new(BLOCK));
    let (started, mut sent, mut received) = (Instant::now(), 0, 0);
    loop {
        if started.elapsed() >= time {
            if sent == received {
                return Ok(received as f64 / started.elapsed().as_secs_f64());
            }
        } else if sent - received < WINDOW {
            sent += moved(block.write_to(&*near, 0..BLOCK))?;
        }
        received += moved(far.read(buffer.room()))?;
    }
}

fn round_trip(near: &mut TcpStream, far: &mut TcpStream, time: Duration) -> io::Result<f64> {
    let (started, mut trips, mut message) = (Instant::now(), 0, [b'x'; SIZE]);
    while trips == 0 || started.elapsed() < time {
        for (from, mut to) in [(&*near, &*far), (&*far, &*near)] {
            write_all(from, &message)?;
            let mut len = 0;
            while len < SIZE {
                len += moved(to.read(&mut message[len..]))?;
            }
        }
        trips += 1;
    }
    Ok(started.elapsed().as_secs_f64() / f64::from(trips))
}
