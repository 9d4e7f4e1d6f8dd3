//! The process's use of memory and CPU.

use std::time::{Duration, Instant};

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// A reading is reused for this long, however many requests arrive.
const MAX_AGE: Duration = Duration::from_millis(100);

/// CPU time comes in ticks of 10 ms, so a shorter span would give a wild percentage.
const MIN_CPU_SPAN: Duration = Duration::from_millis(900);

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    /// Resident bytes.
    pub memory: u64,
    pub cpu_time: Duration,
    /// Percent of one core, since the reading before.
    pub cpu: f64,
}

#[derive(Default)]
pub(super) struct ProcessMeter {
    system: Option<System>,
    usage: Usage,
    read_at: Option<Instant>,
    /// The start of the span that the next percentage will cover, and the CPU time by then.
    span: Option<(Instant, Duration)>,
}

impl ProcessMeter {
    pub(super) fn usage(&mut self) -> Usage {
        let now = Instant::now();
        if self.read_at.is_none_or(|read_at| now - read_at >= MAX_AGE) {
            self.read_at = Some(now);
            self.refresh(now);
        }
        self.usage
    }

    /// Takes a new reading. The old one stays if that fails, as when descriptors run out.
    fn refresh(&mut self, now: Instant) -> Option<()> {
        let system = match &mut self.system {
            Some(system) => system,
            none => none.insert(System::new().ok()?),
        };
        let pid = Pid::from_u32(std::process::id());
        let kind = ProcessRefreshKind::nothing().without_tasks().with_memory().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, kind);
        let process = system.process(pid)?;
        let cpu_time = Duration::from_millis(process.accumulated_cpu_time());
        self.usage = Usage { memory: process.memory(), cpu_time, ..self.usage };

        let (since, cpu_before) = *self.span.get_or_insert((now, cpu_time));
        if now - since >= MIN_CPU_SPAN {
            let share = cpu_time.saturating_sub(cpu_before).div_duration_f64(now - since);
            self.usage.cpu = (share * 1000.0).round() / 10.0;
            self.span = Some((now, cpu_time));
        }
        Some(())
    }
}
