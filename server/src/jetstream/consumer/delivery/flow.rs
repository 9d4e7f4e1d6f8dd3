//! A push consumer's flow control: it stops when too many bytes are unconfirmed.

use rand::distr::{Alphanumeric, SampleString};

const FIRST_WINDOW: u64 = 2 << 20;
/// Clients drop messages once about 64 MiB wait for the application.
const LARGEST_WINDOW: u64 = 16 << 20;

#[derive(Debug)]
pub(super) struct FlowControl {
    window: u64,
    unconfirmed: u64,
    open: Option<FlowRequest>,
}

#[derive(Debug)]
struct FlowRequest {
    reply: String,
    /// The bytes before it, which its answer confirms.
    covers: u64,
}

impl Default for FlowControl {
    fn default() -> Self {
        Self { window: FIRST_WINDOW, unconfirmed: 0, open: None }
    }
}

impl FlowControl {
    #[inline]
    pub fn sent(&mut self, bytes: u64) {
        self.unconfirmed += bytes;
    }

    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.unconfirmed >= self.window
    }

    /// Opens a request if it is time for one, and returns its reply subject.
    #[inline]
    pub fn ask(&mut self, prefix: &str) -> Option<&str> {
        if self.open.is_some() || self.unconfirmed < self.window / 2 {
            return None;
        }
        let mut reply = prefix.to_owned();
        Alphanumeric.append_string(&mut rand::rng(), &mut reply, 8);
        Some(&self.open.insert(FlowRequest { reply, covers: self.unconfirmed }).reply)
    }

    /// The reply subject of the request that has not been answered.
    pub fn open_request(&self) -> Option<&str> {
        self.open.as_ref().map(|request| request.reply.as_str())
    }

    pub fn answered(&mut self, subject: &[u8]) {
        if let Some(request) = self.open.take_if(|request| request.reply.as_bytes() == subject) {
            self.unconfirmed -= request.covers;
            self.window = (2 * self.window).min(LARGEST_WINDOW);
        }
    }
}
