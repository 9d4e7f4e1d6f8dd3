//! Signals: receiving them, and sending them for `--signal`.

use std::io;

use futures::future::select_all;
use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::signal::unix::{self, SignalKind};

/// What a signal tells the server to do.
#[derive(Debug, Clone, Copy)]
pub enum Order {
    Reload,
    Reopen,
    LameDuck,
    Terminate,
    Quit,
}

/// The name for `--signal`, the signal, and its meaning unless it cannot be caught.
/// Of signals that arrive together the first here is obeyed first, so `ldm` precedes `term`.
const SIGNALS: [(&str, Signal, Option<Order>); 6] = [
    ("ldm", Signal::USR2, Some(Order::LameDuck)),
    ("term", Signal::TERM, Some(Order::Terminate)),
    ("quit", Signal::INT, Some(Order::Quit)),
    ("reopen", Signal::USR1, Some(Order::Reopen)),
    ("reload", Signal::HUP, Some(Order::Reload)),
    ("stop", Signal::KILL, None),
];

/// The signals that this process receives.
pub struct Orders(Vec<(unix::Signal, Order)>);

impl Orders {
    pub fn listen() -> io::Result<Self> {
        let listen = |signal: Signal| unix::signal(SignalKind::from_raw(signal.as_raw()));
        let caught = SIGNALS.into_iter().filter_map(|(_, signal, order)| Some((signal, order?)));
        caught
            .map(|(signal, order)| Ok((listen(signal)?, order)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Order {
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

/// The one other process that runs under this program's name.
fn only_server() -> Result<Pid, String> {
    let name = super::program_name();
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
