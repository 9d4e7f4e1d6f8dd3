//! `--translate`: passes each body through a program before it is printed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::Context;
use midge_proto::Printable;
use tokio::process::Command;

use crate::connection::OwnedMessage;
use crate::subprocess::{CannotStart, Runner};
use crate::terminal::status;

/// Bounds the memory that a program which never stops printing can take.
const LONGEST_OUTPUT: usize = 256 << 20;

pub(crate) struct Translator {
    /// The program and its arguments. No shell is involved, so a subject stays one argument.
    words: Vec<String>,
    runner: Runner,
}

impl Translator {
    pub(super) fn new(command: &str, time_limit: Duration) -> anyhow::Result<Self> {
        // `{{Stream}}` is empty, as it is officially for a message from no stream.
        let command = ["{{ Subject }}", "{{.Subject}}", "{{ .Subject }}"]
            .iter()
            .fold(command.replace("{{Stream}}", ""), |text, form| {
                text.replace(form, "{{Subject}}")
            });
        let words = shlex::split(&command).filter(|words| !words.is_empty());
        let words = words.context("--translate needs a command, with its quotes closed")?;
        Ok(Self { words, runner: Runner::new(time_limit) })
    }

    /// Replaces the body. One that the program fails on is reported and kept, so none is lost.
    pub(crate) async fn apply(&self, message: &mut OwnedMessage) -> anyhow::Result<()> {
        let mut command = Command::new(&self.words[0]);
        for word in &self.words[1..] {
            let parts: Vec<_> = word.split("{{Subject}}").map(str::as_bytes).collect();
            command.arg(OsStr::from_bytes(&parts.join(message.subject.as_bytes())));
        }
        match self.runner.run(command, &message.payload, LONGEST_OUTPUT).await {
            Ok(output) => message.payload = output,
            Err(error) if is_missing(&error) => return Err(error.context("--translate")),
            Err(error) => {
                let reason = format!("{error:#}");
                status!("Not translated on \"{}\": {}", message.subject, Printable::line(&reason));
            }
        }
        Ok(())
    }
}

/// Whether no message will ever be translated. Other failures to start may be one subject's fault.
fn is_missing(error: &anyhow::Error) -> bool {
    use std::io::ErrorKind::{NotFound, PermissionDenied};
    matches!(error.downcast_ref(), Some(CannotStart(cause)) if matches!(cause.kind(), NotFound | PermissionDenied))
}
