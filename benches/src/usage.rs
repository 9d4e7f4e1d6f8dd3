//! What a process has used, as `/proc` tells it. Without `/proc` every answer is `None`.

use std::fs;

/// Seconds on a CPU, over the live threads. Unlike `stat`, `schedstat` counts nanoseconds.
pub(crate) fn cpu_seconds(pid: u32) -> Option<f64> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let nanoseconds = threads.filter_map(|thread| {
        let stats = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        stats.split(' ').next()?.parse::<f64>().ok()
    });
    nanoseconds.reduce(|a, b| a + b).map(|sum| sum / 1e9)
}

/// Seconds that the machine's cores have been busy, or were taken away by its host.
pub(crate) fn machine_cpu_seconds() -> Option<f64> {
    const IDLE: [usize; 2] = [3, 4];
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let times = stat.split_whitespace().skip(1).take(8).enumerate();
    let busy = times.filter(|(column, _)| !IDLE.contains(column));
    busy.map(|(_, hundredths)| Some(hundredths.parse::<f64>().ok()? / 100.0)).sum()
}

/// Resident bytes.
pub(crate) fn memory(pid: u32) -> Option<f64> {
    status_bytes(pid, "VmRSS:")
}

/// The most resident bytes so far.
pub(crate) fn peak_memory(pid: u32) -> Option<f64> {
    status_bytes(pid, "VmHWM:")
}

/// Open files and sockets.
pub(crate) fn descriptors(pid: u32) -> Option<f64> {
    Some(fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count() as f64)
}

fn status_bytes(pid: u32, key: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0)
}
