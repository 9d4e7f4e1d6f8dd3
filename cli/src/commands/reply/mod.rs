//! `midge reply`: a service that answers with a fixed body, an echo or a command's output.

mod program;

use std::collections::VecDeque;
use std::ffi::OsString;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use midge_proto::{HeadersBuf, Message, Subject};

use crate::connection::{Client, ClientError, OwnedMessage, Target};
use crate::interrupt::Interrupt;
use crate::message::{self, ComposeArgs, HeaderTemplate, Variables};
use crate::terminal::{Inert, status};

/// With this many requests waiting for the command, further ones are left with the server.
const MOST_WAITING: usize = 256;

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
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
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
    let mut body = args.body.map(|body| args.compose.template(body.as_encoded_bytes()));
    let headers = args.compose.headers()?;
    let mut client = Client::connect(&target).await?;
    client.keep_reconnecting();
    let mut greeting = Some(format!("Listening on \"{filter}\" in group \"{queue}\""));
    client.subscribe(&[filter], Some(&queue), args.count);

    let interrupt = Interrupt::catch()?;
    let mut service = Service { client, headers, received: 0, is_quiet: args.quiet };
    let (mut waiting, mut running) = (VecDeque::new(), FuturesUnordered::new());
    loop {
        while let Some(request) = service.next_request()? {
            match (command, &mut body) {
                (Some(command), _) => waiting.push_back((command, request)),
                (None, Some(body)) => {
                    service.answer(&request, None, Ok(body.render(request.variables())));
                }
                (None, None) => {
                    let OwnedMessage { headers, payload, .. } = &request.message;
                    service.answer(&request, headers.as_deref(), Ok(payload));
                }
            }
        }
        let limit = service.client.info().max_payload;
        while running.len() < args.jobs.into()
            && let Some((command, request)) = waiting.pop_front()
        {
            running.push(
                async move { (program::run(command, &request.message, limit).await, request) },
            );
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
            Some((output, request)) = running.next() => match output {
                Ok(output) => service.answer(&request, None, Ok(&output)),
                Err(error) => service.answer(&request, None, Err(error)),
            },
            exchanged = service.client.exchange(), if reads => exchanged?,
        }
    }
}

struct Service {
    client: Client,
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
    fn answer(&mut self, request: &Request, echoed: Option<&[u8]>, body: anyhow::Result<&[u8]>) {
        let empty = Message::new(request.reply.borrowed(), b"");
        let sent = body.and_then(|payload| {
            let headers = self.headers.render(request.variables())?.or(echoed);
            Ok(self.client.publish(Message { headers, payload, ..empty })?)
        });
        let Err(error) = sent else { return };
        let reason = Inert::line(&format!("{error:#}")).to_string();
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
