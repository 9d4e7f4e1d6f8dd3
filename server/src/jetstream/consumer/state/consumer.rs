//! All that is stored about one consumer.

use std::sync::Arc;

use midge_store::{Error, MessageLog, Selector};

use super::op::Op;
use super::progress::Progress;
use super::selection::Selection;
use crate::jetstream::codec::{Malformed, Put, Reader};
use crate::jetstream::consumer::config::{ConsumerConfig, DeliverPolicy};
use crate::jetstream::time::Timestamp;

#[derive(Clone)]
pub(crate) struct Consumer {
    /// Names it in commands, so that none meant for it reaches a successor of the same name.
    pub id: u64,
    pub created: Timestamp,
    pub config: Arc<ConsumerConfig>,
    /// The config's filters.
    pub selector: Selector,
    pub selection: Selection,
    /// The cursor when the filters last changed. Unsettled messages up to it may no longer match.
    pub refiltered_at: u64,
    pub progress: Progress,
}

impl Consumer {
    /// A consumer at the start that its deliver policy gives in `log`.
    pub fn new(
        id: u64,
        created: Timestamp,
        config: Arc<ConsumerConfig>,
        log: &MessageLog,
    ) -> Result<Self, Error> {
        let (state, selector) = (log.state(), config.selector());
        let (first, next) = (state.first_seq, state.last_seq + 1);
        let mut selection = Selection::default();
        let start = match config.deliver_policy {
            DeliverPolicy::All => first,
            DeliverPolicy::New => next,
            DeliverPolicy::Last => log.last_matching(&selector, u64::MAX)?.unwrap_or(next),
            // A mirror sees from the earlier start that its origin has lost messages.
            DeliverPolicy::ByStartSequence if config.direct => {
                config.opt_start_seq.max(first).min(next)
            }
            DeliverPolicy::ByStartSequence => config.opt_start_seq.max(first),
            DeliverPolicy::ByStartTime => {
                let time = config.opt_start_time.unwrap_or_default();
                log.seq_at_time(time.0 as u64)?.unwrap_or(next)
            }
            DeliverPolicy::LastPerSubject => {
                selection = Selection::newest(log, &selector);
                selection.listed_from(0).first().copied().unwrap_or(first)
            }
        };
        let progress = Progress::starting_at(start);
        Ok(Self { id, created, config, selector, selection, refiltered_at: 0, progress })
    }

    /// Takes one step; see [`Progress::apply`].
    #[inline(always)]
    pub fn apply(&mut self, op: Op, on_settled: impl FnMut(u64)) {
        self.progress.apply(op, on_settled);
        if let Op::Rewound { seq } = op {
            self.selection.truncate(seq);
        }
        if (1..=self.progress.cursor()).contains(&self.selection.end()) {
            self.selection = Selection::default();
        }
    }

    /// Replaces the config, and returns whether that changed the filters.
    pub fn reconfigure(&mut self, config: Arc<ConsumerConfig>, log: &MessageLog) -> bool {
        let is_refiltered = config.filter_texts() != self.config.filter_texts();
        self.config = config;
        if is_refiltered {
            self.selector = self.config.selector();
            self.refiltered_at = self.progress.cursor();
            // If the log cannot be read, delivering old revisions too is the lesser harm.
            let selection = self.selection.refiltered(log, &self.selector, self.refiltered_at);
            self.selection = selection.unwrap_or_default();
        }
        is_refiltered
    }

    /// Whether interest retention must keep a message that matches the filters.
    #[inline]
    pub fn needs(&self, seq: u64) -> bool {
        if seq > self.progress.cursor() {
            self.selection.admits(seq)
        } else {
            self.progress.is_unsettled(seq)
        }
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        out.put_varint(self.id);
        out.put_signed(self.created.0);
        out.put_json(&self.config);
        out.put_varint(self.refiltered_at);
        self.selection.save(out);
        self.progress.save(out);
    }

    pub fn load(saved: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (id, created) = (saved.varint()?, Timestamp(saved.signed()?));
        let config: Arc<ConsumerConfig> = saved.json()?;
        let (selector, refiltered_at) = (config.selector(), saved.varint()?);
        let (selection, progress) = (Selection::load(saved)?, Progress::load(saved)?);
        Ok(Self { id, created, config, selector, selection, refiltered_at, progress })
    }
}
