//! Runs the user's commands on messages, and leaves none of their processes behind.

use std::cell::RefCell;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::connection::PublishError;

/// The program does not exist, or the system has no room for it.
#[derive(Debug, thiserror::Error)]
#[error("cannot start the command")]
pub(crate) struct CannotStart(#[source] pub(crate) io::Error);

/// Runs commands, each in a process group that no other is using.
///
/// A command that fails to finish is killed with its whole group. What a finished one leaves in
/// the background lives until this is dropped, or until a later command of its group is killed.
pub(crate) struct Runner {
    time_limit: Duration,
    idle_groups: RefCell<Vec<ProcessGroup>>,
}

impl Runner {
    pub(crate) fn new(time_limit: Duration) -> Self {
        Self { time_limit, idle_groups: RefCell::default() }
    }

    /// The output of a command that succeeds with at most `limit` bytes. Cancelling kills it.
    pub(crate) async fn run(
        &self,
        mut command: Command,
        input: &[u8],
        limit: usize,
    ) -> anyhow::Result<Vec<u8>> {
        let idle = self.idle_groups.borrow_mut().pop();
        let group = idle.map_or_else(ProcessGroup::new, Ok).map_err(CannotStart)?;
        // Outside the terminal's group a command does not get Ctrl-C, and can finish in a drain.
        command.process_group(group.id().as_raw_nonzero().get());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().map_err(CannotStart)?;
        let (mut stdin, stdout) =
            child.stdin.take().zip(child.stdout.take()).expect("both are piped");

        let feed = async move {
            // A command is free to ignore its input.
            let _ = stdin.write_all(input).await;
            drop(stdin);
            std::future::pending().await
        };
        let collect = async {
            let mut output = Vec::new();
            stdout.take((limit as u64).saturating_add(1)).read_to_end(&mut output).await?;
            ensure!(output.len() <= limit, PublishError::TooLarge { limit });
            Ok((output, child.wait().await.context("cannot wait for the command")?))
        };
        let (output, status) = tokio::select! {
            collected = collect => collected,
            never = feed => never,
            () = tokio::time::sleep(self.time_limit) => {
                Err(anyhow!("the command was killed after {:?}", self.time_limit))
            }
        }?;
        self.idle_groups.borrow_mut().push(group);
        ensure!(status.success(), "the command ended with {status}");
        Ok(output)
    }
}

/// A process group, which is killed on drop or when midge dies.
///
/// Its leader is a shell that waits for the end of a pipe from midge, and then kills the group.
/// That covers a second Ctrl-C and `kill -9`, where no destructor runs. The leader also keeps the
/// group's id from being reused.
struct ProcessGroup {
    leader: Child,
}

impl ProcessGroup {
    fn new() -> io::Result<Self> {
        let mut leader = std::process::Command::new("sh");
        leader.args(["-c", "trap '' HUP INT TERM; read -r line; kill -s KILL 0"]).process_group(0);
        leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { leader: leader.spawn()? })
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.leader)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = kill_process_group(self.id(), Signal::KILL);
        let _ = self.leader.wait();
    }
}
