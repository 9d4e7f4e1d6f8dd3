//! How other threads reach a stream: a queue of jobs, and its latest summary.

use std::sync::{Arc, mpsc};
use std::task::Waker;

use parking_lot::Mutex;

use super::consumer::{ConsumerCall, ConsumerInfo};
use super::group_view::GroupView;
use super::info::Summary;
use super::request::Request;
use super::stream_config::StreamConfig;

/// An API call that the stream itself answers.
pub(crate) enum Call {
    /// A create request for a stream that exists. Configs here are complete.
    Create(Box<StreamConfig>),
    Update(Box<StreamConfig>),
    Info,
    Purge,
    GetMessage,
    DeleteMessage,
    Consumer(Box<ConsumerCall>),
}

pub(crate) enum Job {
    Call(Call, Request),
    /// Deletes the stream, for a request or because its whole account is purged.
    Delete(Option<Request>),
    /// Describes the consumers, for monitoring.
    ListConsumers(mpsc::Sender<Vec<ConsumerInfo>>),
    HasConsumer(String, mpsc::Sender<bool>),
}

impl Job {
    /// The request that must be answered if the job cannot run.
    pub fn into_request(self) -> Option<Request> {
        match self {
            Self::Call(_, request) => Some(request),
            Self::Delete(request) => request,
            Self::ListConsumers(_) | Self::HasConsumer(..) => None,
        }
    }
}

pub(crate) struct StreamHandle {
    /// `None` once the stream has ended.
    jobs: Mutex<Option<Vec<Job>>>,
    pub summary: Mutex<Summary>,
    pub waker: Waker,
    /// Set on a clustered node.
    pub group: Option<Arc<GroupView>>,
}

impl StreamHandle {
    pub fn new(waker: Waker) -> Self {
        Self { jobs: Mutex::new(Some(Vec::new())), summary: Mutex::default(), waker, group: None }
    }

    /// Queues a job, or gives it back if the stream has ended.
    pub fn send(&self, job: Job) -> Option<Job> {
        match &mut *self.jobs.lock() {
            Some(jobs) => jobs.push(job),
            None => return Some(job),
        }
        self.waker.wake_by_ref();
        None
    }

    pub fn take_jobs(&self) -> Vec<Job> {
        self.jobs.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Refuses all later jobs, and returns those that were waiting.
    pub fn close(&self) -> Vec<Job> {
        self.jobs.lock().take().unwrap_or_default()
    }
}
