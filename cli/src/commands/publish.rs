//! `midge pub`: success means that the server has accepted every message.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, bail};
use midge_proto::{Message, Subject};

use crate::connection::{Client, ClientError, Target};
use crate::interrupt::{Interrupt, Interrupted};
use crate::message::{self, BodyArgs, ComposeArgs, Envelope, Lines, Template, Variables};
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
    #[command(flatten)]
    compose: ComposeArgs,
    /// The subject that answers should go to
    #[arg(long, value_name = "SUBJECT")]
    reply: Option<String>,
    /// Send the message, or each line, this many times
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Wait this long between messages
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    sleep: Option<Duration>,
    /// Wait up to this much longer, at random
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    jitter: Option<Duration>,
    /// Do not report what was published
    #[arg(short, long)]
    quiet: bool,
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let envelope = Envelope::new(&args.subject, &args.compose)?;
    let reply =
        args.reply.as_ref().map(|reply| message::parse_subject(reply.as_bytes())).transpose()?;
    let lines = args.body.lines()?;
    let mut client = Client::connect(&target).await?;
    if lines.is_some() || args.count > 1 {
        client.keep_reconnecting();
    }

    let (sleep, jitter) = (args.sleep.unwrap_or_default(), args.jitter.unwrap_or_default());
    let pause = (!(sleep + jitter).is_zero()).then(|| sleep..=sleep + jitter);
    let mut publisher = Publisher { client, envelope, reply, pause, bytes: 0 };
    let interrupt = Interrupt::catch()?;
    let sending = async {
        if let Some(lines) = lines {
            return publisher.send_lines(lines, args.count).await;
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
    /// The shortest and the longest wait between two messages.
    pause: Option<RangeInclusive<Duration>>,
    bytes: u64,
}

impl Publisher<'_> {
    async fn send_copies(&mut self, mut body: Template, count: u64) -> anyhow::Result<()> {
        for number in 1..=count {
            if self.must_wait() {
                self.wait().await?;
            }
            self.send(body.render(Variables::numbered(number)))?;
        }
        Ok(())
    }

    async fn send_lines(&mut self, mut lines: Lines, count: u64) -> anyhow::Result<()> {
        while lines.read_more(&mut self.client).await? {
            while let Some((number, line)) = lines.next_line() {
                for _ in 0..count {
                    if self.must_wait() {
                        self.wait().await?;
                    }
                    self.send(line).with_context(|| format!("line {number}"))?;
                }
            }
            self.client.flush().await?;
        }
        Ok(())
    }

    /// Whether a pause or a full batch comes before the next message.
    #[inline]
    fn must_wait(&self) -> bool {
        self.client.backlog() >= BATCH_SIZE || (self.pause.is_some() && self.client.published() > 0)
    }

    /// Sends what is queued, and then pauses if that was asked for.
    async fn wait(&mut self) -> Result<(), ClientError> {
        self.client.flush().await?;
        if let Some(pause) = self.pause.clone() {
            self.client.during(tokio::time::sleep(rand::random_range(pause))).await?;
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
