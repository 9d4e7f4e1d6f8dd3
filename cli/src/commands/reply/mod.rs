//! `midge reply`: a service that answers with a fixed body, an echo or a command's output.

mod program;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::pin::pin;
use std::time::Duration;

use anyhow::anyhow;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use midge_proto::{HeadersBuf, Message, Printable, Subject};
use tokio_util::sync::CancellationToken;

use crate::connection::{Client, ClientError, OwnedMessage, Target};
use crate::interrupt::Interrupt;
use crate::message::{self, ComposeArgs, HeaderTemplate, Template, Variables};
use crate::subprocess::Runner;
use crate::terminal::status;
use crate::units;

/// With this many requests waiting for the command, further ones are left with the server.
const MOST_WAITING: usize = 256;

/// How long a command may run, unless `--command-timeout` says otherwise.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// How long commands may hold up an exit, unless `--command-timeout` says that they take longer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  midge reply greet 'hello, {{Request}}'
  midge reply mirror --echo
  midge reply shout --command 'tr a-z A-Z'
  midge reply 'whoami.*' --command 'echo \"$NATS_REQUEST_SUBJECT\"'")]
pub(super) struct Args {
    /// The subject to answer on; wildcards work
    subject: String,
    /// The body of every reply; without it, and without --command, requests are echoed
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// Answer with the request's own body and headers
    #[arg(long, conflicts_with_all = ["body", "command"])]
    echo: bool,
    /// Answer with the output of this shell command. It gets the request on stdin, and in
    /// NATS_REQUEST_SUBJECT and NATS_REQUEST_BODY
    #[arg(long, conflicts_with = "body")]
    command: Option<String>,
    /// How many copies of the command may run at once
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Kill a command that takes longer than this, and answer with an error [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    command_timeout: Option<Duration>,
    /// Delay each reply by a random time up to this
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    sleep: Option<Duration>,
    #[command(flatten)]
    compose: ComposeArgs,
    /// The queue group to join; the default is the official CLI's
    #[arg(short, long, value_name = "GROUP", default_value = "NATS-RPLY-22")]
    queue: String,
    /// Exit after this many requests
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Do not report each request
    #[arg(long)]
    quiet: bool,
}

/// A message that has a reply subject.
struct Request {
    number: u64,
    reply: Subject,
    message: OwnedMessage,
}

impl Request {
    fn variables(&self) -> Variables<'_> {
        Variables { count: self.number, request: &self.message.payload }
    }
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let (filter, queue) =
        (message::parse_filter(&args.subject)?, message::parse_queue(&args.queue)?);
    let command = args.command.as_deref().map(program::check).transpose()?;
    let body = args.body.map(|body| args.compose.template(body.as_encoded_bytes()));
    let headers = args.compose.headers()?;
    let mut client = Client::connect(&target).await?;
    client.keep_reconnecting();
    let mut greeting = Some(format!("Listening on \"{filter}\" in group \"{queue}\""));
    client.subscribe(&[filter], Some(&queue), args.count);

    let interrupt = Interrupt::catch()?;
    let mut drain_timeout = pin!(async {
        interrupt.wait().await;
        tokio::time::sleep(args.command_timeout.unwrap_or(DRAIN_TIMEOUT)).await;
    });
    let runner = Runner::new(args.command_timeout.unwrap_or(COMMAND_TIMEOUT));
    let jobs = Jobs { command, sleep: args.sleep, runner, cancel: CancellationToken::new() };
    let mut service = Service { client, body, headers, received: 0, is_quiet: args.quiet };
    let (mut waiting, mut running) = (VecDeque::new(), FuturesUnordered::new());
    loop {
        while let Some(request) = service.next_request()? {
            match command.is_some() || args.sleep.is_some() {
                true => waiting.push_back(request),
                false => service.answer(&request, Ok(None)),
            }
        }
        while running.len() < args.jobs.into()
            && let Some(request) = waiting.pop_front()
        {
            running.push(jobs.run(request, service.client.info().max_payload));
        }
        if let Some(greeting) = greeting.take_if(|_| service.client.is_confirmed()) {
            status!("{greeting}");
        }
        if service.client.is_finished() && running.is_empty() {
            return Ok(service.client.confirm().await?);
        }
        let reads = waiting.len() < MOST_WAITING || service.client.backlog() > 0;
        tokio::select! {
            () = interrupt.wait(), if !service.client.is_draining() => service.client.drain(),
            () = &mut drain_timeout, if !jobs.cancel.is_cancelled() => jobs.cancel.cancel(),
            Some((request, output)) = running.next() => service.answer(&request, output),
            exchanged = service.client.exchange(), if reads => exchanged?,
        }
    }
}

/// What a request's command printed, or `None` if there is no command.
type Output = anyhow::Result<Option<Vec<u8>>>;

/// The steps before a reply that take time: the delay and the command.
struct Jobs<'a> {
    command: Option<&'a str>,
    sleep: Option<Duration>,
    runner: Runner,
    /// Ends every job at once, for an exit.
    cancel: CancellationToken,
}

impl Jobs<'_> {
    async fn run(&self, request: Request, limit: usize) -> (Request, Output) {
        if let Some(longest) = self.sleep {
            let delay = tokio::time::sleep(rand::random_range(Duration::ZERO..=longest));
            self.cancel.run_until_cancelled(delay).await;
        }
        let Some(command) = self.command else { return (request, Ok(None)) };
        let shell = program::shell(command, &request.message);
        let running = self.runner.run(shell, &request.message.payload, limit);
        let output = self.cancel.run_until_cancelled(running).await;
        let output = output.unwrap_or_else(|| Err(anyhow!("the service was stopped")));
        (request, output.map(Some))
    }
}

struct Service {
    client: Client,
    /// The body of replies that no command makes. Without one, requests are echoed.
    body: Option<Template>,
    headers: HeaderTemplate,
    received: u64,
    is_quiet: bool,
}

impl Service {
    fn next_request(&mut self) -> anyhow::Result<Option<Request>> {
        loop {
            let message = match self.client.next_message() {
                Ok(Some(message)) => message,
                Ok(None) => return Ok(None),
                // Senders choose the reply subject, and must not be able to end the service by it.
                Err(ClientError::MessageRefused(reason)) if self.received > 0 => {
                    status!("A reply was refused: {reason}");
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            self.received += 1;
            if !self.is_quiet {
                let remark = if message.reply.is_none() { " without a reply subject" } else { "" };
                status!("[#{}] Received on \"{}\"{remark}", self.received, message.subject);
            }
            if let Some(reply) = message.reply {
                let (number, reply) = (self.received, reply.to_storage());
                return Ok(Some(Request { number, reply, message: message.into() }));
            }
        }
    }

    /// One request's failure must not end the service: its sender is told instead.
    fn answer(&mut self, request: &Request, output: Output) {
        let empty = Message::new(request.reply.borrowed(), b"");
        let sent = output.and_then(|output| {
            let (payload, echoed) = match (&output, &mut self.body) {
                (Some(output), _) => (&**output, None),
                (None, Some(body)) => (body.render(request.variables()), None),
                (None, None) => (&*request.message.payload, request.message.headers.as_deref()),
            };
            let headers = self.headers.render(request.variables())?.or(echoed);
            Ok(self.client.publish(Message { headers, payload, ..empty })?)
        });
        let Err(error) = sent else { return };
        let reason = Printable::line(&format!("{error:#}")).to_string();
        status!("[#{}] Failed: {reason}", request.number);
        let mut headers = HeadersBuf::default();
        for (name, value) in
            [(message::SERVICE_ERROR, &*reason), ("Nats-Service-Error-Code", "500")]
        {
            headers.push(name, value).expect("the reason was escaped to one line");
        }
        // Where even this cannot be sent, the sender times out.
        let _ = self.client.publish(Message { headers: Some(headers.as_bytes()), ..empty });
    }
}
