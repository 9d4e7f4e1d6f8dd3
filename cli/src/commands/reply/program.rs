//! Runs `--command` for one request. Nothing of the request ever enters the command line.

use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::connection::{OwnedMessage, PublishError};

/// Systems refuse to start a program with a much larger environment.
const LONGEST_VARIABLE: usize = 64 << 10;

/// Refuses the placeholders with which the official CLI pastes requests into the command line.
pub(super) fn check(command: &str) -> anyhow::Result<&str> {
    for (inside, _) in command.split("{{").skip(1).filter_map(|rest| rest.split_once("}}")) {
        if inside.trim().trim_start_matches('.') == "Request" || inside.trim().parse::<u8>().is_ok()
        {
            bail!(
                "{{{{{inside}}}}} is not filled in --command: \
                 read stdin, \"$NATS_REQUEST_BODY\" or \"$NATS_REQUEST_SUBJECT\""
            );
        }
    }
    Ok(command)
}

/// Returns the output of a command that succeeded, if it has at most `limit` bytes.
pub(super) async fn run(
    command: &str,
    request: &OwnedMessage,
    limit: usize,
) -> anyhow::Result<Vec<u8>> {
    let mut shell = shell(command);
    set_variable(&mut shell, "NATS_REQUEST_SUBJECT", request.subject.as_bytes());
    set_variable(&mut shell, "NATS_REQUEST_BODY", &request.payload);
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = shell.spawn().context("cannot start the command")?;
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");

    let feed = async move {
        // A command is free to ignore its input.
        let _ = stdin.write_all(&request.payload).await;
        Ok(())
    };
    let collect = async {
        let mut output = Vec::new();
        stdout.take((limit as u64).saturating_add(1)).read_to_end(&mut output).await?;
        ensure!(output.len() <= limit, PublishError::TooLarge { limit });
        Ok(output)
    };
    let ((), output) = tokio::try_join!(feed, collect)?;
    let status = child.wait().await?;
    ensure!(status.success(), "the command ended with {status}");
    Ok(output)
}

/// Leaves the variable unset if `value` is not short text, which is all that one can hold.
fn set_variable(shell: &mut Command, name: &str, value: &[u8]) {
    match str::from_utf8(value) {
        Ok(text) if text.len() <= LONGEST_VARIABLE && !text.contains('\0') => shell.env(name, text),
        _ => shell.env_remove(name),
    };
}

fn shell(command: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]);
    // Out of reach of the terminal's Ctrl-C, the command can finish while we drain.
    shell.process_group(0);
    shell
}
