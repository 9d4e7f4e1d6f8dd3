//! Received messages on stdout, gathered so that a whole read costs one write.

use std::io::{self, IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};
use midge_proto::{Headers, Message};

use super::json::{Record, to_json_line};
use crate::terminal::{self, Inert, Palette};

const SUBJECT: Style = AnsiColor::Cyan.on_default().bold();
const DETAIL: Style = Style::new().dimmed();

/// The flags of every command that prints messages.
#[derive(clap::Args)]
pub(crate) struct FormatArgs {
    /// Print bodies only, each ending in a line feed
    #[arg(short, long, conflicts_with_all = ["json", "headers_only"])]
    pub(crate) raw: bool,
    /// With --raw, add no line feed
    #[arg(short, long, requires = "raw")]
    no_newline: bool,
    /// Print one JSON object a line; a body that is not UTF-8 goes in `data_base64`
    #[arg(short, long)]
    json: bool,
    /// Leave bodies out
    #[arg(long)]
    headers_only: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    /// For people: a heading, headers and body, always escaped.
    Full,
    /// Bodies, which are escaped only for a terminal.
    Raw,
    Json,
}

pub(crate) struct Printer {
    format: Format,
    with_payload: bool,
    ends_lines: bool,
    is_terminal: bool,
    palette: Palette,
    count: u64,
    buffer: Vec<u8>,
}

impl Printer {
    /// Prints in `usual` format unless a flag says otherwise.
    pub(crate) fn new(args: &FormatArgs, usual: Format) -> Self {
        let format = match args {
            FormatArgs { json: true, .. } => Format::Json,
            FormatArgs { raw: true, .. } => Format::Raw,
            FormatArgs { headers_only: true, .. } => Format::Full,
            _ => usual,
        };
        Self {
            format,
            with_payload: !args.headers_only,
            ends_lines: !args.no_newline,
            is_terminal: io::stdout().is_terminal(),
            palette: Palette::of(&io::stdout()),
            count: 0,
            buffer: Vec::new(),
        }
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    /// Adds a message to what the next flush writes.
    #[inline]
    pub(crate) fn print(&mut self, message: Message<'_>) -> io::Result<()> {
        self.count += 1;
        match self.format {
            Format::Full => self.print_in_full(message),
            Format::Raw => self.print_body(message.payload, self.is_terminal),
            Format::Json => {
                Ok(to_json_line(&Record::new(message, self.with_payload), &mut self.buffer)?)
            }
        }
    }

    pub(crate) fn flush(&mut self) -> anyhow::Result<()> {
        let written = terminal::output(&self.buffer);
        self.buffer.clear();
        written
    }

    #[inline]
    fn print_body(&mut self, payload: &[u8], escapes: bool) -> io::Result<()> {
        match escapes {
            true => write!(self.buffer, "{}", Inert::block(payload))?,
            false => self.buffer.extend_from_slice(payload),
        }
        if self.ends_lines && !payload.ends_with(b"\n") {
            self.buffer.push(b'\n');
        }
        Ok(())
    }

    fn print_in_full(&mut self, message: Message<'_>) -> io::Result<()> {
        let Self { palette, buffer, count, .. } = self;
        write!(buffer, "[#{count}] Received on \"{}\"", palette.paint(SUBJECT, message.subject))?;
        if let Some(reply) = message.reply {
            write!(buffer, " with reply \"{reply}\"")?;
        }
        writeln!(buffer)?;
        let headers = header_lines(&message);
        for line in &headers {
            writeln!(buffer, "{}", palette.paint(DETAIL, line))?;
        }
        if self.with_payload && !message.payload.is_empty() {
            if !headers.is_empty() {
                writeln!(buffer)?;
            }
            self.print_body(message.payload, true)?;
        }
        writeln!(self.buffer)
    }
}

/// The status and headers of `message`, escaped.
pub(crate) fn header_lines(message: &Message<'_>) -> Vec<String> {
    let Some(block) = message.headers else { return Vec::new() };
    let Ok(headers) = Headers::parse(block) else { return vec![Inert::line(block).to_string()] };
    let description = Inert::line(headers.description());
    let status = headers.status().map(|status| format!("Status: {status} {description}"));
    let field = |(name, value)| format!("{}: {}", Inert::line(name), Inert::line(value));
    status.into_iter().chain(headers.iter().map(field)).collect()
}
