//! One line of the log, and its two formats. A message never spans two lines.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use midge_proto::Printable;
use tracing::Level;

use crate::config::{LogFormat, Logging};

pub(super) struct Line {
    pub time: Timestamp,
    pub severity: Severity,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    Fatal,
    Error,
    Warning,
    Info,
    Debug,
    Trace,
}

impl From<Level> for Severity {
    fn from(level: Level) -> Self {
        match level {
            Level::ERROR => Self::Error,
            Level::WARN => Self::Warning,
            Level::INFO => Self::Info,
            Level::DEBUG => Self::Debug,
            Level::TRACE => Self::Trace,
        }
    }
}

impl Severity {
    /// The severity's name in text, its name in JSON, and its number in syslog.
    pub fn names(self) -> (&'static str, &'static str, u8) {
        match self {
            Self::Fatal => ("FTL", "fatal", 2),
            Self::Error => ("ERR", "error", 3),
            Self::Warning => ("WRN", "warn", 4),
            Self::Info => ("INF", "info", 5),
            Self::Debug => ("DBG", "debug", 7),
            Self::Trace => ("TRC", "trace", 7),
        }
    }
}

impl Line {
    pub fn now(severity: Severity, message: String) -> Self {
        Self { time: Timestamp::now(), severity, message }
    }

    /// The bytes of memory that the line holds.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.message.capacity()
    }

    /// The whole line, with its line end.
    pub fn format(&self, settings: &Logging, pid: u32) -> String {
        let (tag, level, _) = self.severity.names();
        let zone = || if settings.utc { TimeZone::UTC } else { TimeZone::system() };
        let time = |pattern| self.time.to_zoned_datetime(zone()).strftime(pattern).to_string();
        match settings.format {
            LogFormat::Text => {
                let time =
                    if settings.time { time("%Y/%m/%d %H:%M:%S%.6f ") } else { String::new() };
                format!("[{pid}] {time}[{tag}] {}\n", Printable::line(&self.message))
            }
            LogFormat::Json => {
                let mut object =
                    serde_json::json!({ "pid": pid, "level": level, "msg": self.message });
                if settings.time {
                    object["time"] = time("%Y-%m-%dT%H:%M:%S%.6f%:z").into();
                }
                format!("{object}\n")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format(message: &str, settings: Logging) -> String {
        let time = "2027-01-02T10:10:05.5762Z".parse().unwrap();
        Line { time, severity: Severity::Info, message: message.into() }
            .format(&Logging { utc: true, ..settings }, 7)
    }

    #[test]
    fn text_lines_are_those_of_nats_server() {
        assert_eq!(
            format("ready", Logging::default()),
            "[7] 2027/01/02 10:10:05.576200 [INF] ready\n"
        );
        assert_eq!(
            format("ready", Logging { time: false, ..Logging::default() }),
            "[7] [INF] ready\n"
        );
    }

    #[test]
    fn a_message_cannot_forge_a_line_or_drive_a_terminal() {
        let line =
            format("a\r\n[1] [INF] é\u{1b}[2J", Logging { time: false, ..Logging::default() });
        assert_eq!(line, "[7] [INF] a\\x0d\\x0a[1] [INF] é\\x1b[2J\n");
    }

    #[test]
    fn a_json_line_is_one_object_that_keeps_the_message() {
        let line = format("a\n\"b\"", Logging { format: LogFormat::Json, ..Logging::default() });
        assert_eq!(line.lines().count(), 1);
        let expected = serde_json::json!({
            "time": "2027-01-02T10:10:05.576200+00:00", "pid": 7, "level": "info", "msg": "a\n\"b\"",
        });
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap(), expected);
    }
}
