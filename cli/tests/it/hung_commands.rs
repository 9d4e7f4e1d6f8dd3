//! A `reply --command` that hangs holds up nobody, and leaves no process behind.

use std::io::Read;
use std::process::Command;
use std::sync::mpsc;

use crate::harness::{Midge, PATIENCE, Server};

/// `hang` never ends, and `detach` ends but leaves a process. Both have a grandchild.
const COMMAND: &str = r#"case $NATS_REQUEST_BODY in
    hang) sh -c 'trap "" TERM; echo hanging >&2; sleep 600' & wait;;
    detach) sleep 600 >/dev/null & ;;
    esac; echo done"#;

/// The service, and a check that waits until every process of its commands has closed a FIFO.
fn service(server: &Server, flags: &str) -> (Midge, impl FnOnce() + use<>) {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let command =
        format!("[ $NATS_REQUEST_BODY = quick ] || exec 3>'{}'; {COMMAND}", fifo.display());
    let (closed, is_closed) = mpsc::channel();
    std::thread::spawn(move || {
        std::fs::File::open(fifo).unwrap().read_to_end(&mut Vec::new()).unwrap();
        drop(folder);
        closed.send(())
    });
    let await_no_process = move || is_closed.recv_timeout(PATIENCE).expect("a process is left");
    (server.midge(&format!("reply a {flags} --command")).arg(command), await_no_process)
}

#[test]
fn later_requests_are_served_and_ctrl_c_ends_the_hung_command() {
    let server = Server::start("");
    let (service, await_no_process) = service(&server, "");
    let service = service.listen();
    let hung = server.midge("request a hang").spawn();
    service.await_stderr("hanging");
    assert_eq!(server.midge("request a quick").run().succeeds().text(), "done\n");
    service.interrupt();
    hung.exit().ends_with_error("the service was stopped");
    service.exit().succeeds();
    await_no_process();
}

#[test]
fn a_command_is_killed_at_its_time_limit() {
    let server = Server::start("");
    let (service, await_no_process) = service(&server, "--jobs 1 --command-timeout 3s");
    let _service = service.listen();
    server.midge("request a hang").run().ends_with_error("killed after 3s");
    await_no_process();
    assert_eq!(server.midge("request a quick").run().succeeds().text(), "done\n");
}

#[test]
fn nothing_is_left_even_if_the_service_is_killed() {
    let server = Server::start("");
    let (service, await_no_process) = service(&server, "");
    let service = service.listen();
    let _hung = server.midge("request a hang").spawn();
    service.await_stderr("hanging");
    assert_eq!(server.midge("request a detach").run().succeeds().text(), "done\n");
    drop(service);
    await_no_process();
}
