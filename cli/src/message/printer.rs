//! Received messages on stdout, gathered so that a whole read costs one write.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use clap::builder::styling::{AnsiColor, Style};
use jiff::ZonedDateTime;
use midge_proto::{Headers, Message, Printable};
use tokio::time::Instant;

use super::json::{Record, to_json_line};
use super::translate::Translator;
use crate::terminal::{self, Palette};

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
    /// Pass each body through this program, and print its output. {{Subject}} is filled in
    #[arg(long, value_name = "COMMAND")]
    translate: Option<String>,
}

impl FormatArgs {
    /// The program of `--translate`, which gets `time_limit` for each message.
    pub(crate) fn translator(&self, time_limit: Duration) -> anyhow::Result<Option<Translator>> {
        self.translate.as_deref().map(|command| Translator::new(command, time_limit)).transpose()
    }
}

/// What a message's heading calls it.
#[derive(Clone, Copy)]
pub(crate) enum Label {
    /// The message's number, from 1.
    Message(u64),
    /// The `nth` reply to the message with the number `request`.
    Reply { request: u64, nth: u64 },
}

/// How to show when a message arrived.
#[derive(Clone, Copy)]
pub(crate) enum Clock {
    Local,
    Since(Instant),
}

impl Clock {
    fn read(self, format: Format) -> String {
        match (self, format) {
            (Self::Local, Format::Json) => jiff::Timestamp::now().to_string(),
            (Self::Local, _) => ZonedDateTime::now().strftime("%b %e %H:%M:%S%.6f").to_string(),
            (Self::Since(start), _) => format!("{:?}", start.elapsed()),
        }
    }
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
    /// Leaves headers and bodies out. The raw format then prints subjects in place of bodies.
    pub(crate) subjects_only: bool,
    pub(crate) clock: Option<Clock>,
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
            subjects_only: false,
            clock: None,
            buffer: Vec::new(),
        }
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    /// Adds a message to what the next flush writes.
    #[inline]
    pub(crate) fn print(&mut self, label: Label, mut message: Message<'_>) -> io::Result<()> {
        let time = self.clock.map(|clock| clock.read(self.format));
        let with_payload = self.with_payload && !self.subjects_only;
        message.headers = message.headers.filter(|_| !self.subjects_only);
        match self.format {
            Format::Full => self.print_in_full(label, time, message, with_payload),
            Format::Raw if self.subjects_only => {
                self.print_body(message.subject.as_bytes(), self.is_terminal)
            }
            Format::Raw => self.print_body(message.payload, self.is_terminal),
            Format::Json => {
                let mut record = Record::new(message, with_payload);
                record.time = time;
                Ok(to_json_line(&record, &mut self.buffer)?)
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
            true => write!(self.buffer, "{}", Printable::block(payload))?,
            false => self.buffer.extend_from_slice(payload),
        }
        if self.ends_lines && !payload.ends_with(b"\n") {
            self.buffer.push(b'\n');
        }
        Ok(())
    }

    fn print_in_full(
        &mut self,
        label: Label,
        time: Option<String>,
        message: Message<'_>,
        with_payload: bool,
    ) -> io::Result<()> {
        let Self { palette, buffer, .. } = self;
        let (number, verb) = match label {
            Label::Message(number) => (number, "Received"),
            Label::Reply { request, .. } => (request, "Matched reply"),
        };
        let time = time.map(|time| format!("@ {time} ")).unwrap_or_default();
        let subject = palette.paint(SUBJECT, message.subject);
        write!(buffer, "[#{number}] {time}{verb} on \"{subject}\"")?;
        if let Some(reply) = message.reply {
            write!(buffer, " with reply \"{reply}\"")?;
        }
        writeln!(buffer)?;
        if self.subjects_only {
            return Ok(());
        }
        let headers = header_lines(&message);
        for line in &headers {
            writeln!(buffer, "{}", palette.paint(DETAIL, line))?;
        }
        if with_payload && !message.payload.is_empty() {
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
    let Ok(headers) = Headers::parse(block) else {
        return vec![Printable::line(block).to_string()];
    };
    let description = Printable::line(headers.description());
    let status = headers.status().map(|status| format!("Status: {status} {description}"));
    let field = |(name, value)| format!("{}: {}", Printable::line(name), Printable::line(value));
    status.into_iter().chain(headers.iter().map(field)).collect()
}
