//! The model of `crate::isolation`, over accounts that come from JWTs and change under traffic.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::mint::{Account, Operator};
use super::site::{login, request_json};
use crate::fixture::{Wire, node};
use crate::isolation::{
    ACCOUNTS, Flow, Rules, SUBJECTS, any_flows, any_user, appearances, check_deliveries, delivery,
    subscribe,
};

const PUBLISHERS: usize = 4;

/// The token of account number `own`.
fn token(own: usize, accounts: &[Account], flows: &[Flow]) -> String {
    let imports = flows.iter().filter(|flow| flow.ends().0 == own).map(|flow| {
        let (exporter, local) = (&accounts[flow.ends().1].id, flow.local_subject());
        json!({"account": exporter, "type": flow.kind(), "subject": flow.filter, "local_subject": local})
    });
    let exports = ["stream", "service"].map(|kind| json!({"subject": ">", "type": kind}));
    accounts[own].jwt(json!({"exports": exports, "imports": imports.collect::<Value>()}))
}

/// Runs `work` while each of `publishers` sends `<account>:<subject>` on every subject.
fn under_traffic(publishers: &mut [Wire], work: impl FnOnce()) {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_done, started) = (&AtomicBool::new(false), &Barrier::new(publishers.len() + 1));
    thread::scope(|scope| {
        for (number, wire) in publishers.iter_mut().enumerate() {
            scope.spawn(move || {
                started.wait();
                for _ in (0..200).take_while(|&round| round == 0 || !is_done.load(Relaxed)) {
                    SUBJECTS
                        .iter()
                        .for_each(|it| wire.publish(it, &format!("{}:{it}", number % ACCOUNTS)));
                    wire.flush();
                }
            });
        }
        let _stop = StopOnDrop(is_done);
        started.wait();
        work();
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 25,
        rng_seed: RngSeed::Fixed(21),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_message_reaches_only_the_users_that_the_old_or_the_new_tokens_allow(
        users in vec(any_user(), 3..7),
        versions in vec(any_flows(), 3),
    ) {
        let operator = Operator::new();
        let accounts = [(); ACCOUNTS].map(|()| operator.account());
        let tokens = |flows: &[Flow]| (0..ACCOUNTS).map(|own| token(own, &accounts, flows)).collect::<Vec<_>>();
        let node = node(&operator.config("MEMORY", &tokens(&versions[0])));
        let lists = |Rules { allow, deny }: &Rules| json!({"allow": allow, "deny": deny});
        let mut wires: Vec<_> = users.iter().map(|user| {
            let claims = json!({"pub": lists(&user.publish), "sub": lists(&user.subscribe)});
            accounts[user.account].user(claims).try_login(node.addresses().client).unwrap()
        }).collect();
        subscribe(&users, &mut wires);
        check_deliveries(&users, &mut wires, &versions[0])?;

        let mut admin = login(&node, &operator.system);
        let mut publishers: Vec<_> = (0..PUBLISHERS).map(|n| login(&node, &accounts[n % ACCOUNTS])).collect();
        for pair in versions.windows(2) {
            under_traffic(&mut publishers, || {
                for (account, token) in accounts.iter().zip(tokens(&pair[1])) {
                    let subject = format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.UPDATE", account.id);
                    assert_eq!(request_json(&mut admin, &subject, &token)["data"]["message"], "jwt updated");
                }
            });
            let either = pair.concat();
            for (user, wire) in users.iter().zip(&mut wires) {
                for line in wire.flush().iter().filter_map(|frame| delivery(frame)) {
                    let [subject, _, account, published] = line.split([' ', ':']).collect::<Vec<_>>()[..] else { panic!("{line}") };
                    let places = appearances(account.parse().unwrap(), published, &either);
                    prop_assert!(places.contains(&(user.account, subject.into())) && user.subscribe.permits(subject), "{} reached {:?}", line, user);
                }
            }
            check_deliveries(&users, &mut wires, &pair[1])?;
        }
    }
}
