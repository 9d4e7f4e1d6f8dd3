//! The log of the binary: `tracing` events in, lines in nats-server's format out.
//!
//! Logging never waits. Events go through a queue, bounded in bytes, to one thread that writes
//! them; while that thread is stuck on a pipe or a disk, further events are counted and dropped.

mod file;
mod line;
mod syslog;
mod throttle;
mod writer;

use std::fmt::{self, Write as _};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use arc_swap::ArcSwap;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::config::Logging;
use line::{Line, Severity};
pub(crate) use throttle::Throttle;
use writer::{Backlog, Job, MAX_QUEUED_BYTES, Output, Writer};

const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// A `tracing` subscriber, and the handle to its settings. Clones share one log.
#[derive(Clone)]
pub struct Logger {
    jobs: Sender<Job>,
    backlog: Arc<Backlog>,
    settings: Arc<ArcSwap<Logging>>,
}

impl Logger {
    /// Opens the log's destination and starts the thread that writes to it.
    pub fn start(settings: &Logging) -> io::Result<Self> {
        Self::writing_to(Output::open(settings)?, settings)
    }

    fn writing_to(output: Output, settings: &Logging) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let backlog = Arc::new(Backlog::default());
        let writer = Writer::new(output, settings.clone(), backlog.clone());
        std::thread::Builder::new().name("log".into()).spawn(move || writer.run(&queue))?;
        Ok(Self { jobs, backlog, settings: Arc::new(ArcSwap::from_pointee(settings.clone())) })
    }

    /// Applies new settings. If the new destination cannot be opened, the old one stays in use.
    pub fn configure(&self, settings: &Logging) {
        self.settings.store(Arc::new(settings.clone()));
        tracing::callsite::rebuild_interest_cache();
        // Sent even if the settings are the same, to retry a destination that failed to open.
        self.send(Job::Configure(Box::new(settings.clone())));
    }

    /// Opens the log file by its name again, after something like logrotate has moved it.
    pub fn reopen(&self) {
        self.send(Job::Reopen);
    }

    /// Logs why the process is about to fail, on stderr as well as in any other destination.
    pub fn fatal(&self, message: impl fmt::Display) {
        self.log(Line::now(Severity::Fatal, message.to_string()));
    }

    /// Waits until all that was logged has been written, but for a second at most.
    pub fn flush(&self) {
        let (done, written) = mpsc::channel();
        self.send(Job::Flush(done));
        // A reader that has stopped reading must not keep the process from exiting.
        let _ = written.recv_timeout(FLUSH_LIMIT);
    }

    fn log(&self, line: Line) {
        if self.backlog.bytes.load(Relaxed) > MAX_QUEUED_BYTES {
            self.backlog.dropped_lines.fetch_add(1, Relaxed);
        } else {
            self.backlog.bytes.fetch_add(line.size(), Relaxed);
            self.send(Job::Write(line));
        }
    }

    fn send(&self, job: Job) {
        // The writer outlives every sender; had it panicked, there would be nowhere to say so.
        let _ = self.jobs.send(job);
    }
}

/// Spans are not logged, so they are all disabled.
impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let settings = self.settings.load();
        // openraft logs each step of each group. What an operator needs of that, midge says itself.
        !metadata.is_span()
            && !metadata.target().starts_with("openraft")
            && match *metadata.level() {
                Level::TRACE => settings.trace,
                Level::DEBUG => settings.debug,
                _ => true,
            }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(match **self.settings.load() {
            Logging { trace: true, .. } => LevelFilter::TRACE,
            Logging { debug: true, .. } => LevelFilter::DEBUG,
            _ => LevelFilter::INFO,
        })
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = Message(String::new());
        event.record(&mut message);
        self.log(Line::now(Severity::from(*event.metadata().level()), message.0));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// An event's message, followed by its other fields as `name=value`.
struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        // Writing to a `String` cannot fail.
        let _ = match field.name() {
            "message" => write!(self.0, "{value:?}"),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    fn piped(settings: &Logging) -> (Logger, impl Iterator<Item = String> + use<>) {
        let (reader, writer) = io::pipe().unwrap();
        let logger = Logger::writing_to(Output::Stream(Box::new(writer)), settings).unwrap();
        (logger, BufReader::new(reader).lines().map(Result::unwrap))
    }

    #[test]
    fn a_pipe_that_nobody_reads_costs_lines_and_every_one_is_accounted_for() {
        const LINES: usize = 20_000;
        let (logger, lines) = piped(&Logging::default());
        for _ in 0..LINES {
            logger.log(Line::now(Severity::Info, "x".repeat(1000)));
        }
        assert!(logger.backlog.bytes.load(Relaxed) < MAX_QUEUED_BYTES + 2000);
        drop(logger);

        let (mut written, mut dropped) = (0, 0);
        for line in lines {
            match line.split_once("[WRN] ") {
                Some((_, notice)) => {
                    dropped += notice.split(' ').next().unwrap().parse::<usize>().unwrap();
                }
                None => written += 1,
            }
        }
        assert!(dropped > 0);
        assert_eq!(written + dropped, LINES);
    }

    #[test]
    fn debug_and_trace_are_separate_and_follow_the_settings() {
        let settings = Logging { time: false, trace: true, ..Logging::default() };
        let (logger, lines) = piped(&settings);
        let log_all = |round: u8| {
            tracing::debug!("debug {round}");
            tracing::trace!(round, "trace");
        };
        // With a second subscriber, tracing asks each one rather than the calling thread's only.
        let _other = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
        tracing::subscriber::with_default(logger.clone(), || {
            assert!(tracing::enabled!(Level::TRACE) && !tracing::enabled!(Level::DEBUG));
            log_all(1);
            logger.configure(&Logging { debug: true, trace: false, ..settings.clone() });
            log_all(2);
        });
        let texts: Vec<_> =
            lines.take(2).map(|line| line.split_once(' ').unwrap().1.to_owned()).collect();
        assert_eq!(texts, ["[TRC] trace round=1", "[DBG] debug 2"]);
    }
}
