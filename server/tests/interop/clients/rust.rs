//! The client program for async-nats. It runs on a thread of the driver.

use std::sync::mpsc::Sender;
use std::time::Duration;

use async_nats::service::ServiceExt;
use async_nats::{
    Client, ConnectError, ConnectErrorKind, ConnectOptions, Error, Event, HeaderMap,
    RequestErrorKind, Subscriber,
};
use futures::{StreamExt, stream};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{sleep, timeout};

use crate::fixture::PATIENCE;

fn options(password: &str, authority: &str) -> ConnectOptions {
    ConnectOptions::with_user_and_password("app".into(), password.into())
        .add_root_certificates(authority.into())
        .verify_discovered_servers_by_ip()
        .connection_timeout(PATIENCE)
}

#[tokio::main(flavor = "current_thread")]
pub async fn run([near_url, far_url, authority]: [String; 3], lines: Sender<String>) {
    let say = |line: &str| _ = lines.send(line.to_owned());
    let refusal = options("wrong", &authority).connect(&near_url).await.err();
    if refusal.as_ref().map(ConnectError::kind) == Some(ConnectErrorKind::AuthorizationViolation) {
        say("wrong password: refused");
    }

    let (sender, mut events) = unbounded_channel();
    let near = options("secret", &authority).max_reconnects(20).event_callback(move |event| {
        let _ = sender.send(event);
        async {}
    });
    let near = near.connect(near_url).await.unwrap();
    let far = options("secret", &authority).connect(far_url).await.unwrap();
    try_features(&near, &far, say).await.unwrap();

    serve_echo(&near, "echo").await.unwrap();
    say("ready");
    let mut was_disconnected = false;
    while let Some(event) = events.recv().await {
        match event {
            Event::Disconnected => was_disconnected = true,
            Event::Connected if was_disconnected => {
                say(&format!("reconnected: {}", near.server_info().server_name));
            }
            Event::LameDuckMode => say("lame duck"),
            Event::Closed => return,
            _ => {}
        }
    }
}

async fn try_features(near: &Client, far: &Client, say: impl Fn(&str)) -> Result<(), Error> {
    let mut greetings = far.subscribe("greet.*").await?;
    let first = far.queue_subscribe("jobs", "workers".into()).await?;
    let second = far.queue_subscribe("jobs", "workers".into()).await?;
    let mut backlog = far.subscribe("backlog").await?;
    let service = far.service_builder().start("calc", "1.0.0").await?;
    let mut doubling = service.endpoint("double").await?;
    tokio::spawn(async move {
        while let Some(request) = doubling.next().await {
            let number: u32 = str::from_utf8(&request.message.payload).unwrap().parse().unwrap();
            request.respond(Ok((2 * number).to_string().into())).await.unwrap();
        }
    });
    serve_echo(far, "far").await?;
    // Once the last subscription is known across the route, all are.
    let answer = request_until_served(near, "far").await;

    let mut headers = HeaderMap::new();
    headers.append("Tag", "one");
    headers.append("Tag", "two");
    near.publish_with_headers("greet.world", headers, "hello".into()).await?;
    let message = greetings.next().await.ok_or("no greeting")?;
    say(&format!("message: {} {}", message.subject, str::from_utf8(&message.payload)?));
    let headers = message.headers.ok_or("no headers")?;
    let tags: Vec<_> = headers.get_all("Tag").map(ToString::to_string).collect();
    say(&format!("headers: {}", tags.join(",")));

    say(&format!("request: {answer}"));
    let unserved = near.request("nobody", "".into()).await;
    if unserved.is_err_and(|error| error.kind() == RequestErrorKind::NoResponders) {
        say("request to nobody: no responders");
    }

    for subject in ["jobs", "backlog"].repeat(100) {
        near.publish(subject, "".into()).await?;
    }
    // The answer proves that all of them have reached the far client.
    near.request("far", "".into()).await?;
    let shares: Vec<_> = stream::iter([first, second]).then(drain).collect().await;
    let busy = shares.iter().filter(|&&share| share > 0).count();
    say(&format!("queue group: {} messages, {busy} busy members", shares.iter().sum::<usize>()));

    let found = near.request("$SRV.PING", "".into()).await?;
    let found: async_nats::service::PingResponse = serde_json::from_slice(&found.payload)?;
    let doubled = near.request("double", "21".into()).await?.payload;
    say(&format!("service: {} answers {}", found.name, str::from_utf8(&doubled)?));

    far.drain().await?;
    say(&format!("drain: {} messages", backlog.by_ref().count().await));
    Ok(())
}

async fn drain(mut subscriber: Subscriber) -> usize {
    subscriber.drain().await.unwrap();
    subscriber.count().await
}

async fn serve_echo(client: &Client, subject: &'static str) -> Result<(), Error> {
    let (client, mut requests) = (client.clone(), client.subscribe(subject).await?);
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            client.publish(request.reply.unwrap(), request.payload).await.unwrap();
        }
    });
    Ok(())
}

async fn request_until_served(client: &Client, subject: &'static str) -> String {
    loop {
        match client.request(subject, "ping".into()).await {
            Ok(answer) => return String::from_utf8_lossy(&answer.payload).into_owned(),
            Err(_) => sleep(Duration::from_millis(10)).await,
        }
    }
}

/// The driver's proof that the client under test has subscribed again.
#[tokio::main(flavor = "current_thread")]
pub async fn await_echo(url: &str, authority: &str) {
    let client = options("secret", authority).connect(url).await.unwrap();
    let answer = timeout(PATIENCE, request_until_served(&client, "echo")).await;
    assert_eq!(answer.as_deref(), Ok("ping"));
}
