//! What the servers and the generator use during a round.

use std::process;
use std::time::{Duration, Instant};

use super::deployment::Deployment;
use super::figure::{Figure, Sample};
use crate::usage;

/// The readings at the start.
pub(super) struct Meter {
    server_cpu: Option<f64>,
    generator_cpu: Option<f64>,
    machine_cpu: Option<f64>,
    time: Instant,
}

impl Meter {
    pub(super) fn start(deployment: &Deployment) -> Self {
        let server_cpu = deployment.total(usage::cpu_seconds);
        // With an embedded server, this process is both.
        let generator_cpu = server_cpu.and(usage::cpu_seconds(process::id()));
        Self {
            server_cpu,
            generator_cpu,
            machine_cpu: usage::machine_cpu_seconds(),
            time: Instant::now(),
        }
    }

    pub(super) fn finish(self, deployment: &Deployment, operations: u64) -> Sample {
        let elapsed = self.time.elapsed();
        self.finish_after(deployment, operations, elapsed)
    }

    /// For operations that were timed more closely than by the meter.
    pub(super) fn finish_after(
        self,
        deployment: &Deployment,
        operations: u64,
        elapsed: Duration,
    ) -> Sample {
        let end = Self::start(deployment);
        let used = |before: Option<f64>, after: Option<f64>| Some((after? - before?).max(0.0));
        let server = used(self.server_cpu, end.server_cpu);
        let generator = used(self.generator_cpu, end.generator_cpu);
        let ours = server.zip(generator).map(|(server, generator)| server + generator);
        let others = used(ours, used(self.machine_cpu, end.machine_cpu));
        let (wall, elapsed) = ((end.time - self.time).as_secs_f64(), elapsed.as_secs_f64());
        let operations = Some(operations as f64).filter(|&count| count > 0.0);
        let figures = [
            (Figure::Rate, operations.map(|count| count / elapsed)),
            (Figure::TimeEach, operations.map(|count| elapsed / count)),
            (Figure::CpuEach, server.zip(operations).map(|(cpu, count)| cpu / count)),
            (Figure::ServerBusy, server.map(|cpu| cpu / wall)),
            (Figure::GeneratorBusy, generator.map(|cpu| cpu / wall)),
            (Figure::OthersBusy, others.map(|cpu| cpu / wall)),
            (Figure::PeakMemory, deployment.total(usage::peak_memory)),
        ];
        figures.into_iter().filter_map(|(figure, value)| Some((figure, value?))).collect()
    }
}
