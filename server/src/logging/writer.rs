//! The thread that writes the log. No other thread touches the destination or blocks on it.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender};

use super::file::LogFile;
use super::line::{Line, Severity};
use super::syslog::Syslog;
use crate::config::Logging;

pub(super) const MAX_QUEUED_BYTES: usize = 4 << 20;

/// The size of the queued lines, and the number of dropped lines that are still to be reported.
#[derive(Default)]
pub(super) struct Backlog {
    pub bytes: AtomicUsize,
    pub dropped_lines: AtomicU64,
}

pub(super) enum Job {
    Write(Line),
    Configure(Box<Logging>),
    Reopen,
    /// The sender is dropped once all earlier jobs are done.
    Flush(Sender<()>),
}

pub(super) enum Output {
    Stream(Box<dyn Write + Send>),
    File(LogFile),
    Syslog(Syslog),
}

impl Output {
    pub fn open(settings: &Logging) -> io::Result<Self> {
        Ok(match settings {
            Logging { file: Some(path), .. } => Self::File(LogFile::open(path)?),
            Logging { remote_syslog: Some(url), .. } => Self::Syslog(Syslog::remote(url)?),
            Logging { syslog: true, .. } => Self::Syslog(Syslog::local()?),
            _ => Self::Stream(Box::new(io::stderr())),
        })
    }
}

pub(super) struct Writer {
    output: Output,
    settings: Logging,
    backlog: Arc<Backlog>,
    pid: u32,
}

impl Writer {
    pub fn new(output: Output, settings: Logging, backlog: Arc<Backlog>) -> Self {
        Self { output, settings, backlog, pid: std::process::id() }
    }

    pub fn run(mut self, queue: &Receiver<Job>) {
        for job in queue {
            match job {
                Job::Write(line) => {
                    self.write(&line);
                    // Dropped lines are reported once the queue has drained, not after every line.
                    if self.backlog.bytes.fetch_sub(line.size(), Relaxed) <= MAX_QUEUED_BYTES / 2 {
                        self.report_dropped();
                    }
                }
                Job::Configure(settings) => self.configure(*settings),
                Job::Reopen if self.settings.file.is_none() => {
                    self.say(Severity::Info, "File log re-open ignored, not a file logger".into());
                }
                Job::Reopen => {
                    if self.open(&self.settings.clone()) {
                        self.say(Severity::Info, "File log re-opened".into());
                    }
                }
                Job::Flush(done) => drop(done),
            }
        }
    }

    fn configure(&mut self, settings: Logging) {
        let old = &self.settings;
        let stays = (&old.file, old.syslog, &old.remote_syslog)
            == (&settings.file, settings.syslog, &settings.remote_syslog);
        if stays || self.open(&settings) {
            self.settings = settings;
        }
    }

    fn open(&mut self, settings: &Logging) -> bool {
        let opened = Output::open(settings).map(|output| self.output = output);
        opened
            .map_err(|error| {
                self.say(Severity::Error, format!("The log stays where it is: {error}"));
            })
            .is_ok()
    }

    fn report_dropped(&mut self) {
        let count = self.backlog.dropped_lines.swap(0, Relaxed);
        if count > 0 {
            let notice = Line::now(
                Severity::Warning,
                format!("{count} log lines were dropped, as they could not be written in time"),
            );
            if self.try_write(&notice).is_err() {
                self.backlog.dropped_lines.fetch_add(count, Relaxed);
            }
        }
    }

    fn say(&mut self, severity: Severity, message: String) {
        self.write(&Line::now(severity, message));
    }

    fn write(&mut self, line: &Line) {
        if self.try_write(line).is_err() {
            self.backlog.dropped_lines.fetch_add(1, Relaxed);
        }
        if line.severity == Severity::Fatal && !matches!(self.output, Output::Stream(_)) {
            // Whoever started the process should see the reason too. A failure loses nothing.
            let _ = io::stderr().write_all(line.format(&self.settings, self.pid).as_bytes());
        }
    }

    fn try_write(&mut self, line: &Line) -> io::Result<()> {
        let Self { output, settings, pid, .. } = self;
        match output {
            Output::Stream(stream) => stream.write_all(line.format(settings, *pid).as_bytes()),
            Output::File(file) => file.append(&line.format(settings, *pid), settings),
            Output::Syslog(syslog) => syslog.send(line, *pid),
        }
    }
}
