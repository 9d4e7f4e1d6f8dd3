//! Bodies: from an argument, a file or stdin. The last two are sent byte for byte.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use tokio::sync::mpsc;

use super::{ComposeArgs, Template};
use crate::connection::{Client, PublishError};

const CHUNK_SIZE: usize = 128 << 10;
const CHUNKS_AHEAD: usize = 4;

/// Where the body comes from.
#[derive(clap::Args)]
pub(crate) struct BodyArgs {
    /// The body; without it, stdin is read unless it is a terminal
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// Read the body from a file
    #[arg(short, long, conflicts_with = "body")]
    file: Option<PathBuf>,
    /// Read stdin even if it is a terminal
    #[arg(long, conflicts_with_all = ["body", "file"])]
    force_stdin: bool,
    /// Send each line of stdin or of the file as a message, as it comes
    #[arg(short, long, conflicts_with = "body")]
    lines: bool,
    /// The official command's flag for this: `newline` means --lines
    #[arg(long, value_name = "WHEN", value_parser = ["eof", "newline"], conflicts_with = "lines")]
    send_on: Option<String>,
}

impl BodyArgs {
    /// The input's lines, if each is to be a message.
    pub(crate) fn lines(&self) -> anyhow::Result<Option<Lines>> {
        if self.body.is_some() || !(self.lines || self.send_on.as_deref() == Some("newline")) {
            return Ok(None);
        }
        Ok(Some(Lines { input: self.open()?, buffer: Vec::new(), start: 0, searched: 0, taken: 0 }))
    }

    /// The file if one is named, else stdin.
    fn open(&self) -> anyhow::Result<Input> {
        let Some(path) = &self.file else { return Input::spawn(io::stdin(), "stdin".to_owned()) };
        let name = path.display().to_string();
        Input::spawn(File::open(path).with_context(|| format!("cannot read {name}"))?, name)
    }

    /// The whole body. Input is read no further than the server's limit.
    pub(crate) async fn read(
        &self,
        args: &ComposeArgs,
        client: &mut Client,
    ) -> anyhow::Result<Template> {
        if let Some(body) = &self.body {
            return Ok(args.template(body.as_encoded_bytes()));
        }
        let mut body = Vec::new();
        if self.file.is_some() || self.force_stdin || !io::stdin().is_terminal() {
            let (mut input, limit) = (self.open()?, client.info().max_payload);
            while let Some(chunk) = client.during(input.next_chunk()).await?? {
                body.extend_from_slice(&chunk);
                ensure!(body.len() <= limit, PublishError::TooLarge { limit });
            }
        }
        Ok(Template::literal(body))
    }
}

/// The lines of a file or of stdin, without their LF or CRLF.
pub(crate) struct Lines {
    input: Input,
    buffer: Vec<u8>,
    /// Where the next line starts in `buffer`.
    start: usize,
    /// No line feed lies between `start` and this position.
    searched: usize,
    taken: u64,
}

impl Lines {
    /// The next line that has been read whole, and its number. After `None`, call `read_more`.
    #[inline]
    pub(crate) fn next_line(&mut self) -> Option<(u64, &[u8])> {
        let from = std::mem::replace(&mut self.searched, self.buffer.len());
        let end = from + memchr::memchr(b'\n', &self.buffer[from..])?;
        let line = &self.buffer[self.start..end];
        (self.start, self.searched) = (end + 1, end + 1);
        self.taken += 1;
        Some((self.taken, line.strip_suffix(b"\r").unwrap_or(line)))
    }

    /// Waits for more input while keeping `client` alive. Returns `false` at the end.
    pub(crate) async fn read_more(&mut self, client: &mut Client) -> anyhow::Result<bool> {
        self.buffer.drain(..self.start);
        self.searched -= std::mem::take(&mut self.start);
        // A line without an end must not fill memory.
        let limit = client.info().max_payload;
        if self.buffer.strip_suffix(b"\r").unwrap_or(&self.buffer).len() > limit {
            return Err(PublishError::TooLarge { limit })
                .context(format!("line {}", self.taken + 1));
        }
        match client.during(self.input.next_chunk()).await?? {
            Some(chunk) => self.buffer.extend_from_slice(&chunk),
            None if self.buffer.is_empty() => return Ok(false),
            None => self.buffer.push(b'\n'),
        }
        Ok(true)
    }
}

/// A file or stdin, read ahead by a thread: tokio's own stdin would hold up the exit.
struct Input {
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    name: String,
}

impl Input {
    fn spawn(mut source: impl Read + Send + 'static, name: String) -> anyhow::Result<Self> {
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; CHUNK_SIZE];
            loop {
                let chunk = match source.read(&mut buffer) {
                    Ok(0) => break,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|len| buffer[..len].to_vec()),
                };
                if sender.blocking_send(chunk).is_err() {
                    break;
                }
            }
        })?;
        Ok(Self { chunks, name })
    }

    /// Whatever one read returned, or `None` at the end.
    async fn next_chunk(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        self.chunks.recv().await.transpose().with_context(|| format!("cannot read {}", self.name))
    }
}
