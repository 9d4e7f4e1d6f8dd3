//! What has happened to the stream's messages since the consumers' runtime last looked.
//!
//! The machine writes this and the runtime empties it. It is neither stored nor replicated.

/// Room for this many messages is kept between turns.
const KEPT: usize = 4096;

/// A message is stored before it is removed, so reading `stored` first gives the right counts.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    /// In rising order.
    pub stored: MessageList,
    pub removed: MessageList,
    /// Messages were removed that `removed` does not list.
    pub is_purged: bool,
}

impl Changes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.stored.seqs.is_empty() && self.removed.seqs.is_empty() && !self.is_purged
    }

    pub fn clear(&mut self) {
        self.stored.clear();
        self.removed.clear();
        self.is_purged = false;
    }
}

#[derive(Debug, Default)]
pub(crate) struct MessageList {
    pub seqs: Vec<u64>,
    subjects: Vec<u8>,
    subject_ends: Vec<usize>,
}

impl MessageList {
    /// Only filtered consumers need the subject. Give it for all messages of a list, or for none.
    #[inline]
    pub fn push(&mut self, seq: u64, subject: Option<&[u8]>) {
        self.seqs.push(seq);
        if let Some(subject) = subject {
            self.subjects.extend_from_slice(subject);
            self.subject_ends.push(self.subjects.len());
        }
    }

    pub fn with_subjects(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut start = 0;
        self.seqs
            .iter()
            .zip(&self.subject_ends)
            .map(move |(&seq, &end)| (seq, &self.subjects[std::mem::replace(&mut start, end)..end]))
    }

    fn clear(&mut self) {
        if self.seqs.len() <= KEPT && self.seqs.capacity() > 16 * KEPT {
            *self = Self::default();
        }
        self.seqs.clear();
        self.subjects.clear();
        self.subject_ends.clear();
    }
}
