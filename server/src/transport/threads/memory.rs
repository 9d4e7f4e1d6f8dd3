//! What the process may use, and giving back what it no longer does.

use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// The machine's memory, or the limit of this process's cgroup if that is lower.
pub(crate) fn usable_memory() -> usize {
    let Ok(mut system) = System::new() else { return usize::MAX };
    let pid = Pid::from_u32(std::process::id());
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let bare = ProcessRefreshKind::nothing();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, bare);
    let cgroup = system.process(pid).and_then(|process| process.cgroup_limits());
    let limits =
        cgroup.map(|limits| limits.total_memory).into_iter().chain([system.total_memory()]);
    limits
        .filter(|&bytes| bytes > 0)
        .min()
        .and_then(|bytes| bytes.try_into().ok())
        .unwrap_or(usize::MAX)
}

/// glibc keeps freed pages that lie below any live allocation until it is told to let go.
pub(crate) fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `malloc_trim` takes no pointer, locks each arena itself, and touches free chunks only.
    unsafe {
        libc::malloc_trim(0);
    }
}
