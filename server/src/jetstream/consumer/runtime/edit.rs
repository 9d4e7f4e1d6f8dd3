//! A creation, update or deletion that has passed its checks and has yet to take effect.

use std::sync::Arc;

use crate::jetstream::consumer::config::ConsumerConfig;
use crate::jetstream::consumer::state::{CommandBuf, Consumer};
use crate::jetstream::request::Request;

pub(super) struct Edit {
    pub id: u64,
    /// The new config, or for a deletion the last one.
    pub config: Arc<ConsumerConfig>,
    pub kind: EditKind,
    /// `None` if the server itself deletes an inactive consumer.
    pub request: Option<Request>,
}

pub(super) enum EditKind {
    Create(Box<Consumer>),
    Update,
    /// An update of `pause_until`, which has a reply of its own.
    Pause,
    Delete,
}

impl Edit {
    pub fn write(&self, command: &mut CommandBuf) {
        match &self.kind {
            EditKind::Create(consumer) => command.create(consumer),
            EditKind::Update | EditKind::Pause => command.update(self.id, &self.config),
            EditKind::Delete => command.delete(self.id),
        }
    }
}
