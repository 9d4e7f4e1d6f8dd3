//! `midge sub`: prints messages until it is told to stop.

use std::pin::pin;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::time::{Instant, sleep_until};

use crate::connection::{Client, Target};
use crate::interrupt::Interrupt;
use crate::message::{self, Format, FormatArgs, Printer};
use crate::terminal::{self, status};
use crate::units;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  midge sub 'orders.>' 'payments.*'
  midge sub jobs --queue workers --raw
  midge sub '>' --json | jq -r .subject")]
pub(super) struct Args {
    /// The subjects to subscribe to; `*` stands for one token and `>` for the rest
    #[arg(required = true)]
    subjects: Vec<String>,
    /// Share the messages with the other members of this queue group
    #[arg(long, value_name = "GROUP")]
    queue: Option<String>,
    /// Exit after this many messages
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Exit after this long without a message
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    format: FormatArgs,
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let filters = args.subjects.iter().map(|subject| message::parse_filter(subject));
    let filters = filters.collect::<Result<Vec<_>, _>>()?;
    let queue = args.queue.as_deref().map(message::parse_queue).transpose()?;
    let mut printer = Printer::new(&args.format, Format::Full);
    let mut client = Client::connect(&target).await?;
    client.keep_reconnecting();
    client.subscribe(&filters, queue.as_ref(), args.count);

    let interrupt = Interrupt::catch()?;
    let mut stdout_closed = pin!(terminal::stdout_closed());
    let subjects: Vec<_> = filters.iter().map(ToString::to_string).collect();
    let group = queue.map(|queue| format!(" in group {queue}")).unwrap_or_default();
    let mut greeting = Some(format!("Subscribing on {}{group}", subjects.join(", ")));
    let mut last_message = Instant::now();
    loop {
        let printed = print_arrivals(&mut client, &mut printer);
        // Scripts wait for this line, so it comes only once the subscriptions are in place.
        if let Some(greeting) = greeting.take_if(|_| printed.is_ok() && client.is_confirmed()) {
            status!("{greeting}");
        }
        printer.flush()?;
        if printed? {
            last_message = Instant::now();
        }
        if client.is_finished() {
            return Ok(());
        }
        let idle = OptionFuture::from(args.wait.map(|wait| sleep_until(last_message + wait)));
        tokio::select! {
            biased;
            () = interrupt.wait(), if !client.is_draining() => client.drain(),
            Some(()) = idle, if !client.is_draining() => client.drain(),
            exchanged = client.exchange() => exchanged?,
            () = &mut stdout_closed => return Ok(()),
        }
    }
}

/// Returns whether there were any.
fn print_arrivals(client: &mut Client, printer: &mut Printer) -> anyhow::Result<bool> {
    let mut any = false;
    while let Some(message) = client.next_message()? {
        printer.print(message)?;
        any = true;
    }
    Ok(any)
}
