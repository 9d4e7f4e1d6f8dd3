//! `midge pub`: success means that the server has accepted every message.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use midge_proto::{Message, Subject};

use crate::connection::{Client, ClientError, PublishError, Target};
use crate::interrupt::{Interrupt, Interrupted};
use crate::message::{self, BodyArgs, ComposeArgs, Envelope, Input, Template, Variables};
use crate::terminal::status;
use crate::units;

/// Repeated messages are written in batches of about this many bytes.
const BATCH_SIZE: usize = 128 << 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  midge pub greetings hello
  midge pub orders.new -H Priority:high --file order.json
  midge pub ticks 'tick {{Count}}' --count 10 --sleep 1s
  tail -f app.log | midge pub logs.app --lines")]
pub(super) struct Args {
    /// The subject to publish on
    subject: String,
    #[command(flatten)]
    body: BodyArgs,
    /// Send each line of stdin or of the file as a message, as it comes
    #[arg(short, long, conflicts_with_all = ["body", "count"])]
    lines: bool,
    /// The official CLI's way to say --lines
    #[arg(long, hide = true, value_parser = ["eof", "newline"], conflicts_with = "body")]
    send_on: Option<String>,
    #[command(flatten)]
    compose: ComposeArgs,
    /// The subject that answers should go to
    #[arg(long, value_name = "SUBJECT")]
    reply: Option<String>,
    /// Send the message this many times
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Wait this long between messages
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    sleep: Option<Duration>,
    /// Do not report what was published
    #[arg(short, long)]
    quiet: bool,
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let envelope = Envelope::new(&args.subject, &args.compose)?;
    let reply =
        args.reply.as_ref().map(|reply| message::parse_subject(reply.as_bytes())).transpose()?;
    let by_line = args.lines || args.send_on.as_deref() == Some("newline");
    anyhow::ensure!(!by_line || args.count == 1, "--count does not apply to --send-on newline");
    let mut client = Client::connect(&target).await?;
    if by_line || args.count > 1 {
        client.keep_reconnecting();
    }

    let mut publisher = Publisher { client, envelope, reply, pause: args.sleep, bytes: 0 };
    let interrupt = Interrupt::catch()?;
    let sending = async {
        if by_line {
            return publisher.send_lines(args.body.open()?).await;
        }
        let body = args.body.read(&args.compose, &mut publisher.client).await?;
        publisher.send_copies(body, args.count).await
    };
    let sent = tokio::select! {
        sent = sending => sent,
        () = interrupt.wait() => Err(Interrupted.into()),
    };
    if sent.as_ref().is_err_and(|error| error.is::<ClientError>()) {
        return sent;
    }

    // Whatever stopped the input, the messages before it still go out.
    let Publisher { mut client, bytes, .. } = publisher;
    client.confirm().await?;
    let messages = units::counted(client.published(), "message");
    if client.in_doubt() > 0 {
        bail!(
            "{} of {messages} may have been lost with a connection",
            units::grouped(client.in_doubt())
        );
    } else if sent.as_ref().is_err_and(|error| error.is::<Interrupted>()) {
        return sent.context(format!("stopped after {messages}"));
    }
    sent?;
    if !args.quiet {
        let bytes = units::counted(bytes, "byte");
        let what = if client.published() == 1 { bytes } else { format!("{messages} ({bytes})") };
        status!("Published {what} to {:?}", args.subject);
    }
    Ok(())
}

struct Publisher<'a> {
    client: Client,
    envelope: Envelope,
    reply: Option<Subject<&'a [u8]>>,
    pause: Option<Duration>,
    bytes: u64,
}

impl Publisher<'_> {
    async fn send_copies(&mut self, mut body: Template, count: u64) -> anyhow::Result<()> {
        for number in 1..=count {
            if let Some(pause) = self.pause {
                self.rest(pause).await?;
            } else if self.client.backlog() >= BATCH_SIZE {
                self.client.flush().await?;
            }
            self.send(body.render(Variables::numbered(number)))?;
        }
        Ok(())
    }

    async fn send_lines(&mut self, mut input: Input) -> anyhow::Result<()> {
        let mut unfinished = Vec::new();
        while let Some(chunk) = self.client.during(input.next_chunk()).await?? {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &chunk) {
                if let Some(pause) = self.pause {
                    self.rest(pause).await?;
                }
                let mut line = &chunk[start..end];
                if !unfinished.is_empty() {
                    unfinished.extend_from_slice(line);
                    line = &unfinished;
                }
                let line = line.strip_suffix(b"\r").unwrap_or(line);
                self.send(line).with_context(|| self.next_line())?;
                unfinished.clear();
                start = end + 1;
            }
            unfinished.extend_from_slice(&chunk[start..]);
            self.check_unfinished(&unfinished).with_context(|| self.next_line())?;
            self.client.flush().await?;
        }
        if !unfinished.is_empty() {
            if let Some(pause) = self.pause {
                self.rest(pause).await?;
            }
            self.send(&unfinished).with_context(|| self.next_line())?;
        }
        Ok(())
    }

    /// Keeps a line without end from filling memory.
    fn check_unfinished(&self, line: &[u8]) -> anyhow::Result<()> {
        let limit = self.client.info().max_payload;
        ensure!(
            line.strip_suffix(b"\r").unwrap_or(line).len() <= limit,
            PublishError::TooLarge { limit }
        );
        Ok(())
    }

    fn next_line(&self) -> String {
        format!("line {}", self.client.published() + 1)
    }

    /// Sends what is queued and waits, unless the first message is still to come.
    async fn rest(&mut self, pause: Duration) -> Result<(), ClientError> {
        if self.client.published() > 0 {
            self.client.flush().await?;
            self.client.during(tokio::time::sleep(pause)).await?;
        }
        Ok(())
    }

    #[inline]
    fn send(&mut self, payload: &[u8]) -> anyhow::Result<()> {
        let message = self.envelope.wrap(self.client.published() + 1, payload)?;
        self.client.publish(Message { reply: self.reply, ..message })?;
        self.bytes += payload.len() as u64;
        Ok(())
    }
}
