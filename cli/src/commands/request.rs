//! `midge request`: sends a request and prints the replies.

use std::time::Duration;

use anyhow::bail;
use midge_proto::{Headers, Message};
use tokio::time::Instant;

use crate::connection::{Requester, Target};
use crate::message::{
    self, BodyArgs, ComposeArgs, Envelope, Format, FormatArgs, Printer, Variables,
};
use crate::terminal::{Inert, status};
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
    /// Send the request this many times
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    #[command(flatten)]
    format: FormatArgs,
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let mut envelope = Envelope::new(&args.subject, &args.compose)?;
    let mut printer = Printer::new(&args.format, Format::Raw);
    let mut requester = Requester::connect(&target).await?;
    let mut body = args.body.read(&args.compose, &mut requester.client).await?;
    for number in 1..=args.count {
        requester.send(envelope.wrap(number, body.render(Variables::numbered(number)))?)?;
        print_replies(&args, target.timeout(), &mut requester, &mut printer).await?;
    }
    Ok(())
}

async fn print_replies(
    args: &Args,
    timeout: Duration,
    requester: &mut Requester,
    printer: &mut Printer,
) -> anyhow::Result<()> {
    let start = Instant::now();
    let (mut deadline, mut received, mut failure) = (start + timeout, 0, None);
    while args.replies == 0 || received < args.replies {
        let Some(reply) = requester.reply(deadline).await? else { break };
        let reply = reply.borrowed();
        if !args.format.raw {
            status!("Received with rtt {}", units::latency(start.elapsed()));
            if printer.format() == Format::Raw {
                message::header_lines(&reply).iter().for_each(|line| status!("{line}"));
            }
        }
        printer.print(reply)?;
        printer.flush()?;
        received += 1;
        failure = failure.or_else(|| service_error(&reply));
        if let Some(gap) = args.reply_timeout {
            deadline = (start + timeout).min(Instant::now() + gap);
        }
    }
    if received == 0 {
        bail!("timeout: no reply on {:?} within {timeout:?}", args.subject);
    } else if received < args.replies {
        bail!("timeout: only {received} of {} replies came", args.replies);
    } else if let Some(failure) = failure {
        bail!("the service failed: {failure}");
    }
    Ok(())
}

fn service_error(reply: &Message<'_>) -> Option<String> {
    let reason = Headers::parse(reply.headers?).ok()?.get(message::SERVICE_ERROR)?;
    Some(Inert::line(reason).to_string())
}
