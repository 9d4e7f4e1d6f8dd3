//! Bodies: from an argument, a file or stdin. The last two are sent byte for byte.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::Context;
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
}

impl BodyArgs {
    /// The file if one is named, else stdin.
    pub(crate) fn open(&self) -> anyhow::Result<Input> {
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
                anyhow::ensure!(body.len() <= limit, PublishError::TooLarge { limit });
            }
        }
        Ok(Template::literal(body))
    }
}

/// A file or stdin, read ahead by a thread: tokio's own stdin would hold up the exit.
pub(crate) struct Input {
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
    pub(crate) async fn next_chunk(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        self.chunks.recv().await.transpose().with_context(|| format!("cannot read {}", self.name))
    }
}
