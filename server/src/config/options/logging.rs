//! What is logged, and where.

use std::path::PathBuf;

/// The log's level, format and destination.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Logging {
    /// Whether to log what helps in finding faults.
    pub debug: bool,
    /// Whether to log every protocol operation.
    pub trace: bool,
    /// Whether traces show the headers of messages and leave out their payloads.
    pub trace_headers: bool,
    /// Bytes of a message that a trace shows.
    pub max_traced_msg_len: Option<usize>,
    /// Whether lines have a time.
    pub time: bool,
    /// Whether that time is in UTC rather than local.
    pub utc: bool,
    /// How lines are written.
    pub format: LogFormat,
    /// The file to log to in place of stderr.
    pub file: Option<PathBuf>,
    /// The size at which the file is rotated.
    pub size_limit: Option<u64>,
    /// Files to keep, the current one included.
    pub max_files: Option<usize>,
    /// Whether to log to the local syslog daemon in place of stderr.
    pub syslog: bool,
    /// The URL of a syslog daemon to log to in place of stderr.
    pub remote_syslog: Option<url::Url>,
}

impl Default for Logging {
    fn default() -> Self {
        Self {
            debug: false,
            trace: false,
            trace_headers: false,
            max_traced_msg_len: None,
            time: true,
            utc: false,
            format: LogFormat::Text,
            file: None,
            size_limit: None,
            max_files: None,
            syslog: false,
            remote_syslog: None,
        }
    }
}

/// How a log line is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    /// `[pid] date time [INF] text`, as nats-server writes it.
    Text,
    /// One JSON object.
    Json,
}
