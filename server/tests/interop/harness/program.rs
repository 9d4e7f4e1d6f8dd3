//! Runs programs that are not servers, and reads what they print.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;
use std::{env, iter};

use super::Node;
use crate::fixture::eventually;

/// Generous, since a browser may have to start on a busy machine.
const SILENCE: Duration = Duration::from_secs(90);

/// A file or folder beside these tests.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop").join(path)
}

pub fn interpreter(program: &str, script: &str) -> Command {
    let mut command = Command::new(program);
    command.arg(source(script)).env("PYTHONUNBUFFERED", "1");
    command
}

/// Builds the Go program in this folder below `go`.
pub fn go_program(folder: &str) -> Command {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("go-{folder}"));
    let mut build = Command::new("go");
    build.current_dir(source("go").join(folder)).args(["build", "-o"]).arg(&program);
    assert!(build.status().unwrap().success());
    Command::new(program)
}

/// The official CLI, with no settings but the node's address and an empty `home`.
pub fn nats_cli(node: &Node, home: &Path, line: &str) -> Command {
    let mut command = Command::new("nats");
    command.env_clear().env("PATH", env::var_os("PATH").unwrap());
    command.env("HOME", home).env("NATS_TIMEOUT", "20s");
    command.env("NATS_URL", format!("nats://{}", node.client));
    command.args(line.split(' '));
    command
}

/// All that a successful run prints.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    Transcript::of_process(command).finish()
}

/// The lines that a running program prints. A process ends when this is dropped.
pub struct Transcript {
    lines: Receiver<String>,
    process: Option<Child>,
}

impl Transcript {
    pub fn of_process(command: &mut Command) -> Self {
        let process = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut process = process.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let stdout = BufReader::new(process.stdout.take().unwrap());
        let mut transcript = Self::of_thread(|lines| {
            stdout.lines().map_while(Result::ok).for_each(move |line| _ = lines.send(line));
        });
        transcript.process = Some(process);
        transcript
    }

    pub fn of_thread(program: impl FnOnce(Sender<String>) + Send + 'static) -> Self {
        let (sender, lines) = mpsc::channel();
        thread::spawn(|| program(sender));
        Self { lines, process: None }
    }

    /// The next line, or `None` if the program has ended.
    #[track_caller]
    pub fn line(&self) -> Option<String> {
        let line = self.lines.recv_timeout(SILENCE);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "the program has gone silent");
        line.ok()
    }

    #[track_caller]
    pub fn expect(&self, line: &str) {
        assert_eq!(self.line().as_deref(), Some(line));
    }

    /// Waits for a successful end, and returns the lines not yet read.
    #[track_caller]
    pub fn finish(mut self) -> String {
        let rest = iter::from_fn(|| self.line()).collect::<Vec<_>>().join("\n");
        if let Some(process) = &mut self.process {
            let status = eventually("the program's exit", || process.try_wait().unwrap());
            assert!(status.success(), "{status} after printing:\n{rest}");
        }
        rest
    }
}

impl Drop for Transcript {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            // These fail only if the process is gone already.
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
