//! Runs the binary in a scratch home, with none of the developer's settings.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::eventually;

/// The binary with the words of `line` as arguments. More can be added with [`Midge::arg`].
pub fn midge(line: &str) -> Midge {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_midge"));
    command.args(line.split_whitespace()).current_dir(&home);
    command.env_clear().env("HOME", home.path()).env("PATH", std::env::var_os("PATH").unwrap());
    // The default of 5 s is too short for a very busy test machine.
    command.env("NATS_TIMEOUT", "20s");
    let file = |name| File::create(home.path().join(name)).unwrap();
    command.stdin(Stdio::piped()).stdout(file("stdout")).stderr(file("stderr"));
    Midge { command, home }
}

pub struct Midge {
    command: Command,
    home: TempDir,
}

impl Midge {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Puts a file into the home directory, which is also the working directory.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn piped(mut self) -> Self {
        self.command.stdout(Stdio::piped());
        self
    }

    pub fn spawn(mut self) -> Running {
        Running { child: self.command.spawn().unwrap(), home: self.home }
    }

    /// Starts `sub` or `reply`, and waits until it says that it is subscribed.
    #[track_caller]
    pub fn listen(self) -> Running {
        let running = self.spawn();
        running.await_stderr("ing on ");
        running
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().finish()
    }

    #[track_caller]
    pub fn run_with_input(self, input: impl AsRef<[u8]>) -> Outcome {
        let mut running = self.spawn();
        running.feed(input);
        running.finish()
    }
}

pub struct Running {
    child: Child,
    home: TempDir,
}

impl Running {
    pub fn feed(&mut self, input: impl AsRef<[u8]>) {
        // The command may rightly exit before it has read everything.
        let _ = self.child.stdin.as_mut().unwrap().write_all(input.as_ref());
    }

    pub fn take_stdout(&mut self) -> ChildStdout {
        self.child.stdout.take().unwrap()
    }

    pub fn interrupt(&self) {
        let kill = format!("kill -INT {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    #[track_caller]
    pub fn await_stdout(&self, wanted: &str) {
        self.await_text("stdout", wanted);
    }

    #[track_caller]
    pub fn await_stderr(&self, wanted: &str) {
        self.await_text("stderr", wanted);
    }

    /// Closes stdin, and waits for the exit.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        self.exit()
    }

    /// Waits for the exit, with stdin left open.
    #[track_caller]
    pub fn exit(mut self) -> Outcome {
        let status =
            eventually(|| self.child.try_wait().unwrap().ok_or_else(|| self.text("stderr")));
        Outcome { code: status.code(), stdout: self.read("stdout"), stderr: self.text("stderr") }
    }

    #[track_caller]
    fn await_text(&self, stream: &str, wanted: &str) {
        eventually(|| match self.text(stream) {
            text if text.contains(wanted) => Ok(()),
            text => Err(format!("no {wanted:?} in {text:?}; stderr: {:?}", self.text("stderr"))),
        });
    }

    fn read(&self, stream: &str) -> Vec<u8> {
        fs::read(self.home.path().join(stream)).unwrap()
    }

    fn text(&self, stream: &str) -> String {
        String::from_utf8_lossy(&self.read(stream)).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Checks that the whole output is one line on stderr, which names `cause`.
    #[track_caller]
    pub fn fails_with(self, cause: &str) -> Self {
        assert_eq!((self.stderr.lines().count(), self.text()), (1, ""), "{}", self.stderr);
        self.ends_with_error(cause)
    }

    /// Like [`Outcome::fails_with`], after other output.
    #[track_caller]
    pub fn ends_with_error(self, cause: &str) -> Self {
        let line = self.stderr.lines().last().unwrap_or_default();
        assert!(line.starts_with("error: ") && line.contains(cause), "{}", self.stderr);
        assert_eq!(self.code, Some(1));
        self
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
