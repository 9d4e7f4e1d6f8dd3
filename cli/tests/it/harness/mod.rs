//! Servers to test against, and the binary under test.

mod mock;
mod process;
mod server;

use std::time::{Duration, Instant};

pub use mock::{ClosedPort, Mock};
pub use process::{Midge, Outcome, midge};
pub use server::Server;

pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls `attempt` until it succeeds. If that takes too long, its last error fails the test.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(state) => assert!(Instant::now() < deadline, "gave up waiting: {state}"),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
