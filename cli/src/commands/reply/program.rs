//! The shell command of `--command`. Nothing of a request ever enters the command line.

use anyhow::bail;
use tokio::process::Command;

use crate::connection::OwnedMessage;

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

/// The shell that runs `command`, with the request in its environment.
pub(super) fn shell(command: &str, request: &OwnedMessage) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]);
    set_variable(&mut shell, "NATS_REQUEST_SUBJECT", request.subject.as_bytes());
    set_variable(&mut shell, "NATS_REQUEST_BODY", &request.payload);
    shell
}

/// Leaves the variable unset if `value` is not short text, which is all that one can hold.
fn set_variable(shell: &mut Command, name: &str, value: &[u8]) {
    match str::from_utf8(value) {
        Ok(text) if text.len() <= LONGEST_VARIABLE && !text.contains('\0') => shell.env(name, text),
        _ => shell.env_remove(name),
    };
}
