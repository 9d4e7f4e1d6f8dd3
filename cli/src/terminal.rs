//! Text for people: status lines on stderr, data on stdout, colour and tables.

use std::fmt;
use std::io::{self, IsTerminal, Write};

use clap::builder::styling::Style;
use ratatui::text::Span;

/// Prints a line on stderr. Unlike `eprintln!` it survives a closed stderr.
macro_rules! status {
    ($($format:tt)*) => { $crate::terminal::print_status(format_args!($($format)*)) };
}
pub(crate) use status;

pub(crate) fn print_status(line: fmt::Arguments<'_>) {
    // One write, so that the lines of two processes do not mix.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Whoever read stdout has gone, as `head` does. It ends a command, but is no failure.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub(crate) struct StdoutClosed;

/// Writes data to stdout, and flushes it.
pub(crate) fn output(data: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(data.as_ref()).and_then(|()| stdout.flush()).map_err(|error| {
        match error.kind() {
            io::ErrorKind::BrokenPipe => StdoutClosed.into(),
            _ => anyhow::Error::new(error).context("cannot write to stdout"),
        }
    })
}

/// Waits until stdout is a pipe without a reader, so that `sub | head -1` needs no second message.
pub(crate) async fn stdout_closed() {
    #[cfg(unix)]
    {
        use std::os::fd::AsFd;
        use tokio::net::unix::pipe::Sender;
        // "Unchecked" leaves stdout in blocking mode. A file cannot be watched, and need not be.
        let copy = io::stdout().as_fd().try_clone_to_owned();
        if let Ok(stdout) = copy.and_then(Sender::from_owned_fd_unchecked)
            && stdout.ready(tokio::io::Interest::ERROR).await.is_ok()
        {
            return;
        }
    }
    std::future::pending::<()>().await;
}

/// Colours text, or leaves it plain, as suits the stream that it goes to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Palette {
    pub(crate) has_colour: bool,
}

impl Palette {
    pub(crate) fn of(stream: &impl IsTerminal) -> Self {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { has_colour: stream.is_terminal() && !is_refused }
    }

    pub(crate) fn paint(self, style: Style, text: impl fmt::Display) -> impl fmt::Display {
        let style = if self.has_colour { style } else { Style::new() };
        fmt::from_fn(move |f| write!(f, "{style}{text}{style:#}"))
    }
}

/// The width of each column of `rows`, in terminal cells.
pub(crate) fn column_widths<const N: usize>(rows: &[[String; N]]) -> [usize; N] {
    std::array::from_fn(|column| rows.iter().map(|row| width(&row[column])).max().unwrap_or(0))
}

/// Lays `rows` out in left-aligned columns.
pub(crate) fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths = column_widths(rows);
    let pad = |(cell, full): (&String, usize)| cell.clone() + &" ".repeat(full + 2 - width(cell));
    let line = |row: &[String; N]| row.iter().zip(widths).map(pad).collect::<String>();
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

fn width(text: &str) -> usize {
    Span::raw(text).width()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_cells_not_bytes() {
        let rows = [["日本", "a"], ["x", "b"]].map(|row| row.map(String::from));
        assert_eq!(table(&rows), "日本  a\nx     b\n");
    }
}
