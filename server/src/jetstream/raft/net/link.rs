//! One Raft connection: its output, and the requests that await their replies.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use super::framing::{ConnectionError, FrameReader, VERSION, write_frame};
use super::wire::{Availability, Frame, Hello, Reply, Request};
use crate::jetstream::raft::ids::{GroupId, Lineage};

const PING_INTERVAL: Duration = Duration::from_millis(500);
/// A peer is given up after this many of this node's pings without input. Counting pings and not
/// time keeps a node that was itself held up from blaming its peers.
const MAX_SILENT_PINGS: u32 = 6;
/// A larger output buffer is freed once the link is idle.
const KEPT_CAPACITY: usize = 64 << 10;

pub(in crate::jetstream::raft) struct Link {
    /// Tells this connection from earlier and later ones to the same peer.
    pub serial: u64,
    state: Mutex<State>,
    has_output: Notify,
}

struct State {
    output: Vec<u8>,
    calls: BTreeMap<u64, oneshot::Sender<Reply>>,
    last_call: u64,
    last_heard: Instant,
    silent_pings: u32,
    is_closed: bool,
}

impl Link {
    pub(super) fn new(serial: u64, hello: Hello) -> Self {
        let mut output = VERSION.to_be_bytes().to_vec();
        write_frame(&Frame::Hello(hello), &mut output);
        let state = State {
            output,
            calls: BTreeMap::new(),
            last_call: 0,
            last_heard: Instant::now(),
            silent_pings: 0,
            is_closed: false,
        };
        Self { serial, state: Mutex::new(state), has_output: Notify::new() }
    }

    /// Queues a frame. Its senders bound how much they have outstanding.
    pub fn send(&self, frame: &Frame) {
        let mut state = self.state.lock();
        if !state.is_closed {
            write_frame(frame, &mut state.output);
        }
        drop(state);
        self.has_output.notify_one();
    }

    /// Sends a request at once. If the connection ends first, the reply is a refusal.
    pub fn call(
        &self,
        group: GroupId,
        lineage: Option<Lineage>,
        request: Request,
    ) -> impl Future<Output = Reply> + use<> {
        let (sender, reply) = oneshot::channel();
        let mut state = self.state.lock();
        state.last_call += 1;
        let number = state.last_call;
        if !state.is_closed {
            state.calls.insert(number, sender);
        }
        drop(state);
        self.send(&Frame::Request(number, group, lineage, request));
        reply.map(|reply| reply.unwrap_or(Reply::Refused))
    }

    pub(super) fn last_heard(&self) -> Instant {
        self.state.lock().last_heard
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        (state.is_closed, state.output) = (true, Vec::new());
        state.calls.clear();
        self.has_output.notify_one();
    }

    /// Moves bytes until the connection ends, and passes every frame but replies to `receive`.
    pub async fn run(
        &self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
        availability: impl Fn() -> Availability,
        receive: impl FnMut(Frame) -> Result<(), ConnectionError>,
    ) -> ConnectionError {
        let Err(error) = tokio::select! {
            biased;
            ended = self.write(writer) => ended,
            ended = self.read(reader, receive) => ended,
            ended = self.ping(availability) => ended,
        };
        self.close();
        error
    }

    async fn read(
        &self,
        mut reader: impl AsyncRead + Unpin,
        mut receive: impl FnMut(Frame) -> Result<(), ConnectionError>,
    ) -> Ended {
        let mut frames = FrameReader::default();
        while reader.read_buf(frames.buffer()).await? > 0 {
            {
                let mut state = self.state.lock();
                (state.last_heard, state.silent_pings) = (Instant::now(), 0);
            }
            while let Some(frame) = frames.next_frame()? {
                if let Frame::Reply(number, reply) = frame {
                    let caller = self.state.lock().calls.remove(&number);
                    _ = caller.ok_or(ConnectionError::Malformed)?.send(reply);
                } else {
                    receive(frame)?;
                }
            }
        }
        Err(ConnectionError::Closed)
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> Ended {
        let mut output = Vec::new();
        loop {
            {
                let mut state = self.state.lock();
                if state.is_closed {
                    return Err(ConnectionError::Dropped);
                }
                std::mem::swap(&mut state.output, &mut output);
            }
            writer.write_all(&output).await?;
            writer.flush().await?;
            output.clear();
            self.has_output.notified().await;
        }
    }

    async fn ping(&self, availability: impl Fn() -> Availability) -> Ended {
        loop {
            sleep(PING_INTERVAL).await;
            {
                let mut state = self.state.lock();
                state.silent_pings += 1;
                if state.silent_pings > MAX_SILENT_PINGS {
                    return Err(ConnectionError::Silent);
                }
                state.output.shrink_to(KEPT_CAPACITY);
            }
            self.send(&Frame::Ping(availability()));
        }
    }
}

type Ended = Result<std::convert::Infallible, ConnectionError>;
