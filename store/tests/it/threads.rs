//! The store with its own threads, on the real file system.

use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use midge_store::{Log, Options, Recovered, Store};

use crate::support::{payload, small};

struct Notify(mpsc::Sender<()>);

impl Wake for Notify {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

/// Gives a way to wait for a condition on `log` that tries it again only when the log is woken.
fn watch(log: &Log) -> impl Fn(&dyn Fn() -> bool) + use<> {
    let (sender, woken) = mpsc::channel();
    log.set_waker(Waker::from(Arc::new(Notify(sender))));
    move |condition| {
        while !condition() {
            woken.recv_timeout(Duration::from_secs(60)).expect("the log is woken");
        }
    }
}

fn write(store: &Store, count: u64, flushes_itself: bool) {
    let (mut log, mut messages) = store.create_log();
    let wait_until = watch(&log);
    for seq in 1..=count {
        wait_until(&|| !log.is_congested());
        log.append(0, &payload(seq)).unwrap();
        if seq % 50 != 0 {
            continue;
        }
        if flushes_itself {
            log.flush().unwrap();
        } else {
            log.start_flush();
        }
        wait_until(&|| log.committed() == seq);
        for seq in seq - 49..=seq {
            messages.append(seq, 0, b"s", b"", &payload(seq)).unwrap();
            let old = seq.div_ceil(2);
            assert_eq!(messages.get(old).unwrap().unwrap().payload(), payload(old));
        }
        if log.checkpoint_due(&messages, false) {
            log.checkpoint(&mut messages, seq, b"").unwrap();
        }
    }
    wait_until(&|| !log.checkpoint_pending());
}

#[test]
fn writers_on_many_threads_are_woken_and_lose_nothing() {
    const COUNT: u64 = 1000;
    for sync_interval in [None, Some(Duration::from_millis(5))] {
        let (folder, options) =
            (tempfile::tempdir().unwrap(), Options { sync_interval, ..small() });
        let (store, _) = Store::open(&folder, options.clone()).unwrap();
        thread::scope(|scope| {
            for writer in 0..6 {
                let store = &store;
                scope.spawn(move || write(store, COUNT, writer % 2 == 0));
            }
        });
        store.close().unwrap();

        let (_store, logs) = Store::open(&folder, options).unwrap();
        assert_eq!(logs.len(), 6);
        for Recovered { log, messages, applied, damaged, .. } in logs {
            assert_eq!(
                (messages.state().messages, log.last_index(), damaged),
                (applied, COUNT, false)
            );
            for seq in 1..=applied {
                assert_eq!(messages.get(seq).unwrap().unwrap().payload(), payload(seq));
            }
            for index in applied + 1..=COUNT {
                assert_eq!(log.read(index).unwrap().data, payload(index));
            }
        }
    }
}
