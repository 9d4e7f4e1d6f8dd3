//! Signals: receiving them, and sending them for `--signal`.

use std::io::{self, Write};

use futures::future::select_all;
use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::signal::unix::{self, SignalKind};

use super::program::program_name;
use super::reload_socket;

/// What a signal tells the server to do.
#[derive(Debug, Clone, Copy)]
pub enum Action {
    Reload,
    Reopen,
    LameDuck,
    Terminate,
    Quit,
}

/// The name for `--signal`, the signal, and its meaning unless it cannot be caught.
/// Signals that arrive together are handled in this order, so that `ldm` precedes `term`.
const SIGNALS: [(&str, Signal, Option<Action>); 6] = [
    ("ldm", Signal::USR2, Some(Action::LameDuck)),
    ("term", Signal::TERM, Some(Action::Terminate)),
    ("quit", Signal::INT, Some(Action::Quit)),
    ("reopen", Signal::USR1, Some(Action::Reopen)),
    ("reload", Signal::HUP, Some(Action::Reload)),
    ("stop", Signal::KILL, None),
];

/// The signals that this process receives.
pub struct Signals(Vec<(unix::Signal, Action)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let listen = |signal: Signal| unix::signal(SignalKind::from_raw(signal.as_raw()));
        let caught = SIGNALS.into_iter().filter_map(|(_, signal, action)| Some((signal, action?)));
        caught
            .map(|(signal, action)| Ok((listen(signal)?, action)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Action {
        let (_, index, _) =
            select_all(self.0.iter_mut().map(|(signal, _)| Box::pin(signal.recv()))).await;
        self.0[index].1
    }
}

/// Carries out `NAME`, `NAME=PID` or `NAME=PIDFILE`.
pub fn send(request: &str) -> Result<(), String> {
    let (name, target) =
        request.split_once('=').map_or((request, None), |(name, target)| (name, Some(target)));
    let Some((_, signal, _)) = SIGNALS.into_iter().find(|(known, ..)| *known == name) else {
        return Err(format!(
            "unknown signal {name:?}; there are {}",
            SIGNALS.map(|(name, ..)| name).join(", ")
        ));
    };
    let pid = target.map_or_else(only_server, pid_of)?;
    if signal == Signal::HUP { reload(pid) } else { kill(pid, signal) }
}

fn reload(pid: Pid) -> Result<(), String> {
    match reload_socket::request(pid) {
        Ok(Some(outcome)) => {
            outcome.map_err(|reason| format!("process {pid} refused the reload: {reason}"))
        }
        Ok(None) => kill(pid, Signal::HUP).inspect(|()| {
            // The signal has been sent, so a closed stderr is no reason to fail.
            _ = writeln!(
                io::stderr(),
                "warning: only the log of process {pid} tells if it reloads"
            );
        }),
        Err(error) => Err(format!("process {pid} did not say whether it reloaded: {error}")),
    }
}

fn kill(pid: Pid, signal: Signal) -> Result<(), String> {
    kill_process(pid, signal).map_err(|error| format!("cannot signal process {pid}: {error}"))
}

fn pid_of(target: &str) -> Result<Pid, String> {
    let number = match target.parse() {
        Ok(number) => Some(number),
        Err(_) => {
            let text = std::fs::read_to_string(target)
                .map_err(|error| format!("cannot read the pid file {target:?}: {error}"))?;
            text.trim().parse().ok()
        }
    };
    // 0 and negative numbers would signal whole groups of processes.
    let pid = number.filter(|number| *number > 0).and_then(Pid::from_raw);
    pid.ok_or_else(|| format!("{target:?} gives no process id"))
}

/// Finds the only other process that runs under this program's name.
fn only_server() -> Result<Pid, String> {
    let name = program_name();
    let mut system = System::new().map_err(|error| format!("cannot list processes: {error}"))?;
    system.refresh_processes_specifics(
        ProcessesToUpdate::All,
        true,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let pids = system.processes_by_exact_name(name.as_ref()).map(|process| process.pid().as_u32());
    match pids.filter(|pid| *pid != std::process::id()).collect::<Vec<_>>()[..] {
        [pid] => pid_of(&pid.to_string()),
        [] => Err(format!("no {name} is running")),
        ref several => Err(format!("{name} runs as each of {several:?}; choose one with NAME=PID")),
    }
}
