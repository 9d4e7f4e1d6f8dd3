//! The steps by which a consumer's progress changes, and their stored form.

use crate::jetstream::codec::{Malformed, Put, Reader};
use crate::jetstream::time::Timestamp;

/// A run of `count` messages starts at `seq` and has no gaps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    /// First deliveries, which are now awaited.
    Delivered {
        seq: u64,
        count: u16,
        time: Timestamp,
    },
    /// The cursor moves forward to `seq`, after this many deliveries that need no ack.
    Moved {
        seq: u64,
        deliveries: u64,
    },
    Redelivered {
        seq: u64,
        time: Timestamp,
    },
    /// Acknowledged, terminated or gone from the stream.
    Settled {
        seq: u64,
        count: u16,
    },
    /// A worker reported progress, so the wait starts again.
    Extended {
        seq: u64,
        time: Timestamp,
    },
    /// A NAK makes the message due at `time`.
    Delayed {
        seq: u64,
        time: Timestamp,
    },
    /// Its last delivery failed.
    GivenUp {
        seq: u64,
    },
    /// The stream has lost its tail, and will give the sequences after `seq` to other messages.
    Rewound {
        seq: u64,
    },
}

const DELIVERED: u8 = 1;
const MOVED: u8 = 2;
const REDELIVERED: u8 = 3;
const SETTLED: u8 = 4;
const EXTENDED: u8 = 5;
const DELAYED: u8 = 6;
const GIVEN_UP: u8 = 7;
const REWOUND: u8 = 8;

impl Op {
    /// Whether it advances the cursor or takes a consumer sequence.
    pub fn is_delivery(&self) -> bool {
        matches!(self, Self::Delivered { .. } | Self::Moved { .. } | Self::Redelivered { .. })
    }
}

/// Steps in order, with neighbours merged into runs.
#[derive(Debug, Default)]
pub(crate) struct OpBuf(Vec<Op>);

impl OpBuf {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, op: Op) {
        let continues = |first: u64, count: u16, seq: u64, more: u16| {
            first + u64::from(count) == seq && count.checked_add(more).is_some()
        };
        match (self.0.last_mut(), op) {
            (
                Some(Op::Delivered { seq: first, count, time: then }),
                Op::Delivered { seq, count: more, time },
            ) if *then == time && continues(*first, *count, seq, more) => *count += more,
            (Some(Op::Settled { seq: first, count }), Op::Settled { seq, count: more })
                if continues(*first, *count, seq, more) =>
            {
                *count += more;
            }
            (Some(Op::Moved { seq: last, deliveries }), Op::Moved { seq, deliveries: more }) => {
                (*last, *deliveries) = (seq, *deliveries + more);
            }
            _ => self.0.push(op),
        }
    }

    /// Writes the steps and forgets them. Sequences and times are differences from the step before.
    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        out.put_varint(self.0.len() as u64);
        let (mut last_seq, mut last_time) = (0, 0);
        for op in self.0.drain(..) {
            let (tag, seq, number, time) = match op {
                Op::Delivered { seq, count, time } => {
                    (DELIVERED, seq, Some(count.into()), Some(time))
                }
                Op::Moved { seq, deliveries } => (MOVED, seq, Some(deliveries), None),
                Op::Redelivered { seq, time } => (REDELIVERED, seq, None, Some(time)),
                Op::Settled { seq, count } => (SETTLED, seq, Some(count.into()), None),
                Op::Extended { seq, time } => (EXTENDED, seq, None, Some(time)),
                Op::Delayed { seq, time } => (DELAYED, seq, None, Some(time)),
                Op::GivenUp { seq } => (GIVEN_UP, seq, None, None),
                Op::Rewound { seq } => (REWOUND, seq, None, None),
            };
            out.push(tag);
            out.put_signed(seq.wrapping_sub(last_seq) as i64);
            last_seq = seq;
            if let Some(number) = number {
                out.put_varint(number);
            }
            if let Some(Timestamp(time)) = time {
                out.put_signed(time.wrapping_sub(last_time));
                last_time = time;
            }
        }
    }
}

/// Reads what [`OpBuf::drain_into`] wrote.
pub(super) fn read_ops(stored: &mut Reader<'_>, mut each: impl FnMut(Op)) -> Result<(), Malformed> {
    let (mut seq, mut last_time) = (0u64, 0i64);
    let count = |stored: &mut Reader<'_>| u16::try_from(stored.varint()?).map_err(|_| Malformed);
    let mut time = |stored: &mut Reader<'_>| {
        last_time = last_time.wrapping_add(stored.signed()?);
        Ok(Timestamp(last_time))
    };
    for _ in 0..stored.varint()? {
        let tag = stored.byte()?;
        seq = seq.wrapping_add_signed(stored.signed()?);
        each(match tag {
            DELIVERED => Op::Delivered { seq, count: count(stored)?, time: time(stored)? },
            MOVED => Op::Moved { seq, deliveries: stored.varint()? },
            REDELIVERED => Op::Redelivered { seq, time: time(stored)? },
            SETTLED => Op::Settled { seq, count: count(stored)? },
            EXTENDED => Op::Extended { seq, time: time(stored)? },
            DELAYED => Op::Delayed { seq, time: time(stored)? },
            GIVEN_UP => Op::GivenUp { seq },
            REWOUND => Op::Rewound { seq },
            _ => return Err(Malformed),
        });
    }
    Ok(())
}
