//! The broker's promises about locks, mailboxes and memory, checked without sockets.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use futures::FutureExt;
use midge_proto::{Message, Subject, Word};

use super::*;
use crate::config::{self, StreamImport, Transform};
use crate::transport::Budget;

/// An endpoint inside the node, which stands in for any subscriber.
struct Member {
    mailbox: Arc<Mailbox>,
    attachment: Attachment,
}

fn subject(text: &str) -> Subject<&[u8]> {
    Subject::parse(text).unwrap()
}

fn word(text: &str) -> Word<&[u8]> {
    Word::parse(text).unwrap()
}

fn broker_with(accounts: &[&str]) -> Broker {
    let broker = Broker::new(ServerIdentity::default(), Budget::new(usize::MAX));
    accounts.iter().for_each(|name| import(&broker, name, &[]));
    broker
}

/// Makes `account` import these filters from the account `A`, and no others.
fn import(broker: &Broker, account: &str, filters: &[&str]) {
    let stream = |filter: &&str| StreamImport {
        from: "A".into(),
        transform: Transform::new(filter, filter).unwrap(),
        allow_trace: false,
    };
    let stream_imports = filters.iter().map(stream).collect();
    let config = &config::Account { stream_imports, ..config::Account::new(account) };
    broker.upsert_account(AccountSpec { config, system_account: None });
}

impl Member {
    fn join(broker: &Broker, account: &str) -> Self {
        let mailbox = broker.mailbox(MailboxOwner::System, usize::MAX);
        let endpoint = Endpoint::Internal(mailbox.clone());
        let attachment =
            broker.attach(&broker.account(account).unwrap(), endpoint, Principal::node());
        Self { mailbox, attachment }
    }

    fn subscribe(&self, broker: &Broker, filter: &str, sid: &str) {
        let spec = SubSpec { subject: subject(filter), queue: None, sid: word(sid) };
        broker.run(|batch| batch.subscribe(&self.attachment, spec)).unwrap();
    }

    fn publish(&self, broker: &Broker, to: &str) -> bool {
        let message = Message::new(subject(to), b"x");
        broker.run(|batch| batch.publish(&self.attachment, &message)).unwrap().is_taken
    }

    /// The subjects of the messages that have arrived, and `changed` for each change of interest.
    fn mail(&self) -> Vec<String> {
        let inbound = self.mailbox.take().now_or_never();
        let describe = |mail| match mail {
            Mail::Message { message, .. } => message.subject.to_string(),
            Mail::InterestChanged { .. } => "changed".into(),
        };
        inbound.iter().flat_map(Inbound::iter).map(describe).collect()
    }
}

#[test]
fn a_mailbox_gets_every_part_of_a_message_of_any_size() {
    let broker = broker_with(&["A"]);
    let (sender, receiver) = (Member::join(&broker, "A"), Member::join(&broker, "A"));
    receiver.subscribe(&broker, "in.>", "7");
    for size in [0, 1, 300, 20_000, 2 << 20] {
        let payload = bytes::Bytes::from(vec![b'\n'; size]);
        let (reply, headers) = (Some(subject("back")), Some(&b"NATS/1.0\r\nA: b\r\n\r\n"[..]));
        let message = Message { reply, headers, ..Message::new(subject("in.x"), &payload) };
        let mut batch = broker.batch(payload.clone(), None);
        batch.publish(&sender.attachment, &message).unwrap();
        batch.finish().flush();
        let inbound = receiver.mailbox.take().now_or_never().unwrap();
        let expected = Mail::Message { sid: b"7", message, client: None, is_local: true };
        assert!(inbound.iter().eq([expected]), "{size} bytes");
    }
}

#[test]
fn a_delivery_is_routed_by_one_subject_and_shown_under_another() {
    let broker = broker_with(&["A"]);
    let (sender, receiver) = (Member::join(&broker, "A"), Member::join(&broker, "A"));
    receiver.subscribe(&broker, "inbox", "1");
    receiver.subscribe(&broker, "$JS.API.>", "2");
    let stored = Message::new(subject("orders.new"), b"");
    let deliver =
        |to| broker.run(|batch| batch.deliver_as(&sender.attachment, subject(to), &stored));
    assert!(deliver("inbox").is_taken);
    assert!(!deliver("orders.new").is_taken && !deliver("$JS.API.STREAM.DELETE.S").is_taken);
    assert_eq!(receiver.mail(), ["orders.new"]);
}

#[test]
fn a_watch_reports_exact_interest_also_through_an_import() {
    let broker = broker_with(&["A"]);
    import(&broker, "B", &["push.*"]);
    let (watcher, importer) = (Member::join(&broker, "A"), Member::join(&broker, "B"));
    let has_interest = || {
        broker.run(|batch| batch.has_exact_interest(&watcher.attachment, subject("push.1"), None))
    };
    broker.run(|batch| batch.watch_interest(&watcher.attachment, subject("push.1"), word("w")));

    importer.subscribe(&broker, "push.*", "wide");
    assert!(!has_interest() && watcher.mail().is_empty());
    importer.subscribe(&broker, "push.1", "exact");
    assert!(has_interest() && watcher.mail() == ["changed"]);
    broker.detach(importer.attachment);
    assert!(!has_interest() && watcher.mail() == ["changed"]);
}

#[test]
fn a_change_of_imports_leaves_the_shadows_of_the_others_alone() {
    let broker = broker_with(&["A"]);
    import(&broker, "B", &["kept", "dropped"]);
    let (exporter, importer) = (Member::join(&broker, "A"), Member::join(&broker, "B"));
    importer.subscribe(&broker, ">", "1");
    import(&broker, "B", &["added", "kept"]);

    assert_eq!(
        ["kept", "dropped", "added"].map(|to| exporter.publish(&broker, to)),
        [true, false, true]
    );
    assert_eq!(importer.mail(), ["kept", "added"]);
    let account = broker.account("A").unwrap();
    assert_eq!((account.subscriptions(), account.subscriptions_removed()), (2, 1));
}

#[test]
fn no_shadow_outlives_its_subscription_or_import_whatever_the_threads_do() {
    let broker = broker_with(&["A", "B"]);
    thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                let (importer, exporter) = (Member::join(&broker, "B"), Member::join(&broker, "A"));
                for sid in (0..300).map(|number| number.to_string()) {
                    importer.subscribe(&broker, "a.*", &sid);
                    broker
                        .run(|batch| batch.unsubscribe(&importer.attachment, word(&sid), Some(2)));
                    exporter.publish(&broker, "a.x");
                }
                broker.detach(importer.attachment);
            });
        }
        for round in 0..100 {
            import(&broker, "B", &["a.x", "a.>", "*.x"][round % 3..]);
        }
    });
    assert_eq!(broker.inspect().subscriptions(), 0);
}

#[test]
fn costly_matching_fills_a_batch_that_delivers_nothing() {
    let broker = broker_with(&["A"]);
    let (publisher, subscriber) = (Member::join(&broker, "A"), Member::join(&broker, "A"));
    for bits in 0..1 << 10 {
        let tokens: Vec<_> =
            (0..10).map(|bit| if bits >> bit & 1 == 0 { "a" } else { "*" }).collect();
        subscriber.subscribe(&broker, &format!("{}.z", tokens.join(".")), &bits.to_string());
    }
    let subjects = ["x", "y"].map(|last| format!("{}{last}", "a.".repeat(10)));
    let published = broker.run(|batch| {
        let is_room_left = |to: &&String| {
            batch.publish(&publisher.attachment, &Message::new(subject(to), b"")).unwrap();
            !batch.is_full()
        };
        subjects.iter().cycle().take(1000).take_while(is_room_left).count()
    });
    assert!(published < 50, "{published} messages fitted");
}

#[test]
fn a_removed_account_is_forgotten_once_its_endpoints_have_left() {
    let broker = broker_with(&["A"]);
    let member = Member::join(&broker, "A");
    member.subscribe(&broker, "a", "1");
    let account = member.attachment.account().clone();
    let tables = Arc::downgrade(&account.tables);
    broker.remove_account("A");
    assert!(broker.account("A").is_none() && !account.is_configured.load(Relaxed));
    drop(account);

    broker.tidy();
    assert!(tables.upgrade().is_some());
    broker.detach(member.attachment);
    broker.tidy();
    assert!(tables.upgrade().is_none());
    assert_eq!(broker.inspect().subscriptions_removed(), 1);
}
