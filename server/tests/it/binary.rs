//! The `midge-server` process: its flags, signals, log and files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::signal::unix;

use crate::fixture::{PATIENCE, Wire, connect_line, eventually};

const BINARY: &str = env!("CARGO_BIN_EXE_midge-server");

/// Runs a job that ends by itself.
fn run(args: &[impl AsRef<OsStr>]) -> Output {
    Command::new(BINARY).args(args).output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

/// A server that runs as `nats-server` in a folder of its own. Its stderr is a pipe nobody reads.
pub struct Server {
    process: Child,
    folder: TempDir,
}

impl Server {
    pub fn start(config: &str, flags: &[&str], environment: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("conf"), config).unwrap();
        let mut command = Command::new(BINARY);
        command
            .arg0("/usr/bin/nats-server")
            .args("-a 127.0.0.1 -p -1 -c conf -P pid --ports_file_dir .".split(' '));
        command.args(flags).envs(environment.iter().copied()).current_dir(&folder);
        let server = Self { process: command.stderr(Stdio::piped()).spawn().unwrap(), folder };
        eventually("the ports file", || server.ports_file().exists().then_some(()));
        server
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn ports_file(&self) -> PathBuf {
        self.path(&format!("nats-server_{}.ports", self.process.id()))
    }

    pub fn ports(&self) -> Value {
        serde_json::from_slice(&fs::read(self.ports_file()).unwrap()).unwrap()
    }

    fn address(&self) -> String {
        self.ports()["nats"][0].as_str().unwrap().strip_prefix("nats://").unwrap().into()
    }

    fn connect(&self, token: &str) -> Wire {
        let mut client = Wire::open(self.address().parse().unwrap());
        let fields = format!("\"auth_token\":{}", Value::from(token));
        assert_eq!(client.exchange(connect_line(&fields)), [""; 0]);
        client
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// The whole of the log file, once it holds `wanted`.
    #[track_caller]
    pub fn logged(&self, wanted: &str) -> String {
        eventually(wanted, || {
            fs::read_to_string(self.path("log")).ok().filter(|log| log.contains(wanted))
        })
    }

    fn exit_code(&mut self) -> Option<i32> {
        eventually("the exit", || self.process.try_wait().unwrap()).code()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn the_version_is_that_of_nats_server_under_its_name() {
    let output = Command::new(BINARY).arg0("nats-server").arg("-v").output().unwrap();
    assert_eq!(text(&output.stdout), format!("nats-server: v{}\n", midge_server::PROTOCOL_VERSION));
    assert!(text(&run(&["--version"]).stdout).starts_with("midge-server "));
}

#[test]
fn a_check_exits_with_its_verdict() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (config, code, verdict) in
        [("max_payload: 16MB", 0, "is valid (sha256:"), ("cluster {", 1, "Parse error")]
    {
        fs::write(&file, config).unwrap();
        let output = run(&["-t", "-c", file.path().to_str().unwrap()]);
        assert_eq!(output.status.code(), Some(code));
        assert!(text(&output.stderr).contains(verdict) && output.stdout.is_empty());
    }
    assert_eq!(run(&["--prot", "1"]).status.code(), Some(1));
}

#[test]
fn environment_variables_are_values_where_they_can_be_and_else_strings() {
    for secret in [
        "007",
        "two words",
        "a,b;c",
        "it's",
        "\"open",
        "back\\slash",
        "abc;",
        "abc #9",
        "a\\tb",
        "[abc",
    ] {
        let environment =
            [("SECRET", secret), ("LIMIT", "$SIZE"), ("SIZE", "2KB"), ("TAGS", "[a, b]")];
        let config = "authorization { token: $SECRET, timeout: 30 }\nmax_payload: $LIMIT\nserver_tags: $TAGS";
        let server = Server::start(config, &[], &environment);
        assert_eq!(server.connect(secret).infos[0].max_payload, 2048);
    }
}

#[test]
fn an_environment_variable_that_refers_to_itself_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "server_name: $LOOP").unwrap();
    let output = Command::new(BINARY)
        .arg("-t")
        .arg("-c")
        .arg(file.path())
        .env("LOOP", "$LOOP")
        .output()
        .unwrap();
    assert!(text(&output.stderr).contains("more than 32 deep"));
}

#[test]
fn the_files_and_the_log_tell_where_the_server_is_until_it_exits() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start("websocket { port: -1, no_tls: true }", &["-l", "log"], &[]);
        let log = server.logged("[INF] Server is ready\n");
        assert!(
            log.contains(&format!("Listening for client connections on {}\n", server.address()))
        );
        assert!(log.contains(server.ports()["websocket"][0].as_str().unwrap()));
        server.signal(signal);
        assert_eq!(server.exit_code(), Some(0));
        server.logged("Server Exiting..");
        assert!(!server.ports_file().exists());
        assert_eq!(
            fs::read_to_string(server.path("pid")).unwrap(),
            server.process.id().to_string()
        );
    }
}

#[test]
fn a_second_server_on_the_same_port_fails_and_leaves_the_pid_file_to_the_first() {
    let server = Server::start("", &[], &[]);
    let (address, pid_file) = (server.address(), server.path("pid"));
    let (host, port) = address.split_once(':').unwrap();
    let output = run(&["-a", host, "-p", port, "-P", pid_file.to_str().unwrap()]);
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stderr).contains("[FTL] Error listening on port"));
    assert_eq!(fs::read_to_string(pid_file).unwrap(), server.process.id().to_string());
}

#[test]
fn a_reload_is_all_or_nothing_and_reaches_the_log() {
    let server = Server::start("max_payload: 100", &["-l", "log", "-n", "named"], &[]);
    fs::write(server.path("conf"), "max_payload: 200\nmax_pending: 1MB").unwrap();
    let reload = || run(&["--signal", &format!("reload={}", server.process.id())]);
    let refused = reload();
    assert_eq!(refused.status.code(), Some(1));
    assert!(text(&refused.stderr).contains("refused the reload: `max_pending`"));
    server.logged("Failed to reload server configuration: `max_pending`");
    assert_eq!(server.connect("").infos[0].max_payload, 100);

    fs::write(server.path("conf"), "max_payload: 16MB\ntrace: true\nlog_format: json").unwrap();
    let accepted = reload();
    assert_eq!((accepted.status.code(), text(&accepted.stderr)), (Some(0), ""));
    server.logged("\"msg\":\"max_payload is over 8MB");
    let mut client = server.connect("");
    assert_eq!(client.infos[0].max_payload, 16 << 20);
    client.send("SUB foo 1\r\n");
    server.logged("<<- [SUB foo 1]");
}

#[test]
fn a_hangup_rotates_a_password_in_an_included_file() {
    let secrets = tempfile::NamedTempFile::new().unwrap();
    fs::write(&secrets, "TOKEN: old").unwrap();
    let config =
        format!("include {:?}\nauthorization {{ token: $TOKEN, timeout: 30 }}", secrets.path());
    let server = Server::start(&config, &["-l", "log"], &[]);
    let mut client = server.connect("old");
    fs::write(&secrets, "TOKEN: new").unwrap();
    server.signal(Signal::HUP);
    assert_eq!(client.until_closed(), ["-ERR 'Authorization Violation'"]);
    server.logged("Reloaded");
    server.connect("new");
}

#[tokio::test]
async fn a_process_that_cannot_answer_is_sent_the_reload_signal() {
    let mut hangups = unix::signal(unix::SignalKind::hangup()).unwrap();
    let output = run(&["--signal", &format!("reload={}", std::process::id())]);
    tokio::time::timeout(PATIENCE, hangups.recv()).await.unwrap();
    assert!(output.status.success() && text(&output.stderr).contains("only the log"));
}

#[test]
fn the_log_file_is_reopened_for_logrotate() {
    let server = Server::start("log_file: log", &[], &[]);
    server.logged("Server is ready");
    fs::rename(server.path("log"), server.path("log.1")).unwrap();
    server.signal(Signal::USR1);
    assert!(!server.logged("re-opened").contains("Server is ready"));
}

#[test]
fn lame_duck_mode_outlasts_sigterm_and_ends_with_its_last_client() {
    let mut server = Server::start("lame_duck_grace_period: 100s, log_file: log", &[], &[]);
    let mut client = server.connect("");
    assert!(run(&[format!("-sl=ldm={}", server.path("pid").display())]).status.success());
    eventually("the warning", || {
        client.flush();
        client.infos.iter().any(|info| info.ldm).then_some(())
    });
    server.signal(Signal::TERM);
    server.logged("SIGTERM is ignored");
    client.flush();
    drop(client);
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn a_signal_needs_a_known_name_and_one_process() {
    for (request, reason) in [
        ("restart=x", "unknown signal"),
        ("reopen=0", "no process id"),
        ("reopen=/no/file", "cannot read"),
    ] {
        let output = run(&["--signal", request]);
        assert_eq!(output.status.code(), Some(1));
        assert!(text(&output.stderr).contains(reason));
    }
}

#[test]
fn a_log_pipe_that_is_full_or_closed_stalls_neither_clients_nor_the_exit() {
    for is_closed in [false, true] {
        let mut server = Server::start("", &["-DV"], &[]);
        server.process.stderr.take_if(|_| is_closed);
        let mut client = server.connect("");
        client.send(format!("PUB {} 0\r\n\r\n", "a".repeat(1000)).repeat(2000));
        client.flush();
        server.signal(Signal::TERM);
        assert_eq!(server.exit_code(), Some(0));
    }
}

#[test]
fn a_login_may_not_come_from_an_empty_variable() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("conf");
    for login in [
        "user: ann, password: $PW",
        "user: $PW, password: $PW",
        "users: [{ user: ann, password: $PW }]",
        "user: $PW",
        "token: $PW",
    ] {
        fs::write(&path, format!("authorization {{ {login} }}")).unwrap();
        let output =
            Command::new(BINARY).args(["-t", "-c"]).arg(&path).env("PW", "").output().unwrap();
        assert!(!output.status.success() && text(&output.stderr).contains("is empty"), "{login}");
    }
}
