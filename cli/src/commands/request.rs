//! `midge request`: sends a request and prints the replies.

use std::time::Duration;

use anyhow::{Context, bail};
use midge_proto::{Headers, Message, Printable};
use tokio::time::Instant;

use crate::connection::{OwnedMessage, Requester, Target};
use crate::message::{
    self, BodyArgs, ComposeArgs, Envelope, Format, FormatArgs, Label, Printer, Translator,
    Variables,
};
use crate::terminal::status;
use crate::units;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  midge request time.now ''
  midge request images.shrink --file in.png --raw --no-newline > out.png
  midge request roll.call '' --replies 0 --timeout 1s")]
pub(super) struct Args {
    /// The subject to send the request on
    subject: String,
    #[command(flatten)]
    body: BodyArgs,
    #[command(flatten)]
    compose: ComposeArgs,
    /// Wait for this many replies; 0 takes all that come before the timeout
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    replies: u64,
    /// After a reply, wait no longer than this for the next
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    reply_timeout: Option<Duration>,
    /// Take replies until one with an empty body comes
    #[arg(long)]
    wait_for_empty: bool,
    /// Send the request, or each line, this many times
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    #[command(flatten)]
    format: FormatArgs,
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let (envelope, lines) = (Envelope::new(&args.subject, &args.compose)?, args.body.lines()?);
    let mut caller = Caller {
        args: &args,
        envelope,
        timeout: target.timeout(),
        translator: args.format.translator(target.timeout())?,
        printer: Printer::new(&args.format, Format::Raw),
        requester: Requester::connect(&target).await?,
        printed: 0,
    };
    let Some(mut lines) = lines else {
        let mut body = args.body.read(&args.compose, &mut caller.requester.client).await?;
        for number in 1..=args.count {
            caller.call(body.render(Variables::numbered(number))).await?;
        }
        return Ok(());
    };
    while lines.read_more(&mut caller.requester.client).await? {
        while let Some((number, line)) = lines.next_line() {
            for _ in 0..args.count {
                caller.call(line).await.with_context(|| format!("line {number}"))?;
            }
        }
    }
    Ok(())
}

struct Caller<'a> {
    args: &'a Args,
    envelope: Envelope,
    timeout: Duration,
    translator: Option<Translator>,
    printer: Printer,
    requester: Requester,
    printed: u64,
}

impl Caller<'_> {
    /// Sends one request, and prints its replies.
    async fn call(&mut self, body: &[u8]) -> anyhow::Result<()> {
        let (args, timeout) = (self.args, self.timeout);
        let number = self.requester.client.published() + 1;
        self.requester.send(self.envelope.wrap(number, body)?)?;

        let wanted = if args.wait_for_empty { 0 } else { args.replies };
        let start = Instant::now();
        let (mut end, mut received, mut failure) = (start + timeout, 0, None);
        let mut deadline = end;
        while wanted == 0 || received < wanted {
            let Some(reply) = self.requester.reply(deadline).await? else { break };
            received += 1;
            failure = failure.or_else(|| service_error(&reply.borrowed()));
            if args.wait_for_empty && reply.payload.is_empty() {
                break;
            }
            let arrival = Instant::now();
            self.print(reply, arrival - start).await?;
            // The time that printing and translating take is not the service's.
            end += arrival.elapsed();
            deadline = args.reply_timeout.map_or(end, |gap| end.min(Instant::now() + gap));
        }
        if received == 0 {
            bail!("timeout: no reply on {:?} within {timeout:?}", args.subject);
        } else if received < wanted {
            bail!("timeout: only {received} of {wanted} replies came");
        } else if let Some(failure) = failure {
            bail!("the service failed: {failure}");
        }
        Ok(())
    }

    async fn print(&mut self, mut reply: OwnedMessage, round_trip: Duration) -> anyhow::Result<()> {
        if !self.args.format.raw {
            status!("Received with rtt {}", units::latency(round_trip));
            if self.printer.format() == Format::Raw {
                message::header_lines(&reply.borrowed()).iter().for_each(|line| status!("{line}"));
            }
        }
        if let Some(translator) = &self.translator {
            translator.apply(&mut reply).await?;
        }
        self.printed += 1;
        self.printer.print(Label::Message(self.printed), reply.borrowed())?;
        self.printer.flush()
    }
}

fn service_error(reply: &Message<'_>) -> Option<String> {
    let reason = Headers::parse(reply.headers?).ok()?.get(message::SERVICE_ERROR)?;
    Some(Printable::line(reason).to_string())
}
