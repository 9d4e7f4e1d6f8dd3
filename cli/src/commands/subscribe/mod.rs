//! `midge sub`: prints messages until it is told to stop.

mod dump;
mod report;
mod selection;

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures::future::OptionFuture;
use midge_proto::{Filter, Message, Word};
use tokio::time::{Instant, sleep_until};

use crate::connection::{Client, OwnedMessage, Target};
use crate::interrupt::Interrupt;
use crate::message::{self, Clock, Format, FormatArgs, Label, Printer, Translator};
use crate::terminal::{self, status};
use crate::units;
use dump::Dump;
use report::{Graph, Report};
use selection::{ReplyMatcher, Selection};

/// The time between two reports, or two lines of the graph.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  midge sub 'orders.>' 'payments.*'
  midge sub jobs --queue workers --raw
  midge sub '>' --json | jq -r .subject
  midge sub 'time.*' --match-replies --timestamp")]
pub(super) struct Args {
    /// The subjects to subscribe to; `*` stands for one token and `>` for the rest
    #[arg(required_unless_present = "inbox")]
    subjects: Vec<String>,
    /// Subscribe to a new, unique inbox
    #[arg(short, long)]
    inbox: bool,
    /// Share the messages with the other members of this queue group
    #[arg(long, value_name = "GROUP")]
    queue: Option<String>,
    /// Leave out the messages on these subjects; may be repeated
    #[arg(short = 'I', long, value_name = "SUBJECT", value_delimiter = ',')]
    ignore_subject: Vec<String>,
    /// Also show the replies to the requests that arrive
    #[arg(long)]
    match_replies: bool,
    /// Exit after this many messages
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Exit after this long without a message
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    format: FormatArgs,
    /// Leave headers and bodies out
    #[arg(long)]
    subjects_only: bool,
    /// Show when each message arrived
    #[arg(short, long, conflicts_with = "delta_time")]
    timestamp: bool,
    /// Show how long after the start each message arrived
    #[arg(short, long)]
    delta_time: bool,
    /// Write each message to a JSON file in this folder; with `-`, to stdout, ending in a NUL
    #[arg(long, value_name = "FOLDER", group = "output")]
    dump: Option<PathBuf>,
    /// Count messages and bytes by subject, in place of printing them
    #[arg(long, group = "output")]
    report_subjects: bool,
    /// The same, by subscription
    #[arg(long, group = "output")]
    report_subscriptions: bool,
    /// How many rows a report has
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    report_top: usize,
    /// Chart the rate of messages, in place of printing them
    #[arg(long, group = "output")]
    graph: bool,
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let parse = |subjects: &[String]| -> anyhow::Result<Vec<_>> {
        subjects.iter().map(|subject| message::parse_filter(subject)).collect()
    };
    let (mut filters, ignored) = (parse(&args.subjects)?, parse(&args.ignore_subject)?);
    if args.inbox {
        filters.push(message::parse_filter(&target.new_inbox())?);
    }
    let queue = args.queue.as_deref().map(message::parse_queue).transpose()?;
    let translator = args.format.translator(target.timeout())?;
    let mut client = Client::connect(&target).await?;
    client.keep_reconnecting();

    // The server can count for us only if every message that it sends is one to count.
    let quota = args.count.filter(|_| ignored.is_empty() && !args.match_replies);
    let mut selection = Selection { ignored, replies: None, limit: args.count, shown: 0 };
    if args.match_replies {
        let inboxes = message::parse_filter(&format!("{}.>", target.inbox_prefix))?;
        let sid = client.subscribe(std::slice::from_ref(&inboxes), None, None).remove(0);
        selection.replies = Some(ReplyMatcher::new(inboxes, sid));
    }
    let sids = client.subscribe(&filters, queue.as_ref(), quota);
    let subjects: Vec<_> = filters.iter().map(ToString::to_string).collect();
    let group = queue.map(|queue| format!(" in group {queue}")).unwrap_or_default();
    let greeting = format!("Subscribing on {}{group}", subjects.join(", "));

    let output = Output::new(&args, sids.into_iter().zip(filters).collect())?;
    let mut subscriber = Subscriber { client, selection, translator, output };
    let outcome = subscriber.listen(greeting, args.wait, target.timeout()).await;
    outcome.and(subscriber.output.summarise())
}

struct Subscriber {
    client: Client,
    selection: Selection,
    translator: Option<Translator>,
    output: Output,
}

impl Subscriber {
    /// Ends after `wait` without a message. Past `--count`, replies are awaited for `timeout`.
    async fn listen(
        &mut self,
        greeting: String,
        wait: Option<Duration>,
        timeout: Duration,
    ) -> anyhow::Result<()> {
        let interrupt = Interrupt::catch()?;
        let mut stdout_closed = pin!(terminal::stdout_closed());
        let (mut greeting, mut last_message) = (Some(greeting), Instant::now());
        let mut next_summary = self.output.has_summaries().then(|| last_message + REPORT_INTERVAL);
        loop {
            let shown = self.show_arrivals().await;
            // Scripts wait for this line, so it comes only once the subscriptions are in place.
            if let Some(greeting) =
                greeting.take_if(|_| shown.is_ok() && self.client.is_confirmed())
            {
                status!("{greeting}");
            }
            self.output.flush()?;
            if shown? {
                last_message = Instant::now();
            }
            let is_full = self.selection.is_full();
            if self.client.is_finished() || (is_full && !self.selection.awaits_reply()) {
                return Ok(());
            }
            let wait = wait.into_iter().chain(is_full.then_some(timeout)).min();
            let idle = OptionFuture::from(wait.map(|wait| sleep_until(last_message + wait)));
            tokio::select! {
                biased;
                () = interrupt.wait(), if !self.client.is_draining() => self.client.drain(),
                Some(()) = idle, if !self.client.is_draining() => self.client.drain(),
                Some(()) = OptionFuture::from(next_summary.map(sleep_until)) => {
                    self.output.summarise()?;
                    next_summary = Some(Instant::now() + REPORT_INTERVAL);
                }
                exchanged = self.client.exchange() => exchanged?,
                () = &mut stdout_closed => return Ok(()),
            }
        }
    }

    /// Returns whether any was shown.
    async fn show_arrivals(&mut self) -> anyhow::Result<bool> {
        let mut any = false;
        while let Some((sid, message)) = self.client.next_delivery()? {
            let Some(label) = self.selection.label(sid, &message) else { continue };
            any = true;
            if let Some(translator) = &self.translator {
                let mut message = OwnedMessage::from(message);
                translator.apply(&mut message).await?;
                self.output.add(label, sid, message.borrowed())?;
                self.output.flush()?;
            } else {
                self.output.add(label, sid, message)?;
            }
        }
        Ok(any)
    }
}

/// What becomes of the selected messages.
enum Output {
    Print(Printer),
    Dump(Dump),
    Report(Report),
    Graph(Graph),
}

impl Output {
    fn new(args: &Args, subscriptions: Vec<(Word, Filter)>) -> anyhow::Result<Self> {
        Ok(match args {
            Args { dump: Some(path), .. } => Self::Dump(Dump::open(path)?),
            Args { report_subjects: true, .. } => {
                Self::Report(Report::new(vec![], args.report_top))
            }
            Args { report_subscriptions: true, .. } => {
                Self::Report(Report::new(subscriptions, args.report_top))
            }
            Args { graph: true, .. } => Self::Graph(Graph::new()),
            _ => {
                let mut printer = Printer::new(&args.format, Format::Full);
                printer.subjects_only = args.subjects_only;
                printer.clock = (args.timestamp.then_some(Clock::Local))
                    .or_else(|| args.delta_time.then(|| Clock::Since(Instant::now())));
                Self::Print(printer)
            }
        })
    }

    #[inline]
    fn add(&mut self, label: Label, sid: Word<&[u8]>, message: Message<'_>) -> anyhow::Result<()> {
        match self {
            Self::Print(printer) => printer.print(label, message)?,
            Self::Dump(dump) => dump.write(label, message)?,
            Self::Report(report) => report.add(sid, &message),
            Self::Graph(graph) => graph.add(),
        }
        Ok(())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        if let Self::Print(printer) = self { printer.flush() } else { Ok(()) }
    }

    fn has_summaries(&self) -> bool {
        matches!(self, Self::Report(_) | Self::Graph(_))
    }

    fn summarise(&mut self) -> anyhow::Result<()> {
        match self {
            Self::Report(report) => report.print(),
            Self::Graph(graph) => graph.print(),
            Self::Print(_) | Self::Dump(_) => Ok(()),
        }
    }
}
