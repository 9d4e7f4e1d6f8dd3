//! Keeps the servers on one core and the load on another. Only Linux can.

use anyhow::Result;

/// Who runs where.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cores {
    Pinned { servers: usize, load: usize },
    Unpinned,
}

impl Cores {
    /// The first two cores that this process may use.
    pub(crate) fn pinned() -> Result<Self> {
        match os::allowed()?[..] {
            [servers, load, ..] => Ok(Self::Pinned { servers, load }),
            _ => anyhow::bail!("pinning needs Linux and two cores: pass --unpinned"),
        }
    }

    /// Moves this thread to the load's core until the guard is dropped.
    pub(crate) fn enter(self) -> Result<Entered> {
        let Self::Pinned { load, .. } = self else { return Ok(Entered(None)) };
        let before = os::allowed()?;
        os::allow(&[load])?;
        Ok(Entered(Some(before)))
    }

    /// Runs `spawn` on the servers' core, which the process or thread that it starts inherits.
    /// A runtime therefore sizes itself for one core from its first instruction.
    pub(crate) fn spawn_server<T>(self, spawn: impl FnOnce() -> T) -> Result<T> {
        let swapped = match self {
            Self::Pinned { servers, load } => Self::Pinned { servers: load, load: servers },
            Self::Unpinned => self,
        };
        let _entered = swapped.enter()?;
        Ok(spawn())
    }
}

/// Holds the cores to go back to.
pub(crate) struct Entered(Option<Vec<usize>>);

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(cores) = &self.0 {
            os::allow(cores).expect("these cores were allowed before");
        }
    }
}

pub(crate) use os::lower_thread_priority;

#[cfg(target_os = "linux")]
mod os {
    use std::io;

    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    pub(super) fn allowed() -> io::Result<Vec<usize>> {
        let set = sched_getaffinity(None)?;
        Ok((0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect())
    }

    pub(super) fn allow(cores: &[usize]) -> io::Result<()> {
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        Ok(sched_setaffinity(None, &set)?)
    }

    /// Lets every other thread on this core go first.
    pub(crate) fn lower_thread_priority() -> io::Result<()> {
        Ok(rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use std::io;

    pub(super) fn allowed() -> io::Result<Vec<usize>> {
        Ok(Vec::new())
    }

    pub(super) fn allow(_: &[usize]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Priorities belong to whole processes here, so this does nothing.
    pub(crate) fn lower_thread_priority() -> io::Result<()> {
        Ok(())
    }
}
