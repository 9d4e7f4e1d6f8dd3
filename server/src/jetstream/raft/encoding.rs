//! How Raft's values are written, on the disk and on the wire alike. Reading checks whatever
//! openraft takes for granted, and allocates only for bytes that are there.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::ids::{GroupId, NodeId, RunId};
use super::types::{self, Command, LogId, Membership, Payload, Position, StoredMembership, Vote};
use crate::jetstream::codec::{Malformed, Put, Reader};

/// The highest term or index. Counting on from it cannot overflow.
const MAX_COUNTER: u64 = 1 << 62;
/// The most nodes in a list.
const MAX_NODES: u64 = 4096;

/// Reads values from one buffer. Byte strings share that buffer.
pub(super) struct Input<'a> {
    buffer: &'a Bytes,
    reader: Reader<'a>,
}

impl<'a> Input<'a> {
    pub fn new(buffer: &'a Bytes) -> Self {
        Self { buffer, reader: Reader::new(buffer) }
    }

    pub fn take<T: Encoded>(&mut self) -> Result<T, Malformed> {
        T::read(self)
    }

    pub fn tag(&mut self) -> Result<u8, Malformed> {
        self.reader.byte()
    }

    /// A term or an index.
    pub fn counter(&mut self) -> Result<u64, Malformed> {
        self.at_most(MAX_COUNTER)
    }

    pub fn at_most(&mut self, limit: u64) -> Result<u64, Malformed> {
        self.reader.varint().ok().filter(|&number| number <= limit).ok_or(Malformed)
    }

    pub fn rest(self) -> &'a [u8] {
        self.reader.rest()
    }
}

pub(super) trait Encoded: Sized {
    fn write(&self, out: &mut Vec<u8>);
    fn read(input: &mut Input<'_>) -> Result<Self, Malformed>;

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out);
        out
    }

    /// The value that fills `buffer` exactly.
    fn from_bytes(buffer: &Bytes) -> Result<Self, Malformed> {
        let mut input = Input::new(buffer);
        let value = input.take()?;
        input.rest().is_empty().then_some(value).ok_or(Malformed)
    }
}

/// Implements [`Encoded`] for a struct, as its fields in order.
macro_rules! encode_struct {
    ($name:ty { $($field:tt),* }) => {
        impl Encoded for $name {
            fn write(&self, out: &mut Vec<u8>) {
                $(self.$field.write(out);)*
            }

            fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
                Ok(Self { $($field: input.take()?),* })
            }
        }
    };
}
pub(super) use encode_struct;

/// Implements [`Encoded`] for an enum, as a tag and then the variant's fields.
macro_rules! encode_enum {
    ($name:ty { $($tag:literal => $variant:ident $(($($field:ident),*))?),* $(,)? }) => {
        impl Encoded for $name {
            fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $(($($field),*))? => {
                        out.push($tag);
                        $($($field.write(out);)*)?
                    })*
                }
            }

            fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
                match input.tag()? {
                    $($tag => {
                        $($(let $field = input.take()?;)*)?
                        Ok(Self::$variant $(($($field),*))?)
                    })*
                    _ => Err(Malformed),
                }
            }
        }
    };
}
pub(super) use encode_enum;

encode_struct!(NodeId { 0 });
encode_struct!(GroupId { 0 });
encode_struct!(RunId { 0 });
encode_struct!(Command { 0 });
encode_struct!(Position { log_id, membership });
encode_enum!(Payload { 0 => Blank, 1 => Normal(command), 2 => Membership(membership) });

impl Encoded for u64 {
    fn write(&self, out: &mut Vec<u8>) {
        out.put_varint(*self);
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        input.reader.varint()
    }
}

impl Encoded for bool {
    fn write(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        Ok(input.at_most(1)? == 1)
    }
}

impl Encoded for Bytes {
    fn write(&self, out: &mut Vec<u8>) {
        out.put_bytes(self);
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        Ok(input.buffer.slice_ref(input.reader.bytes()?))
    }
}

impl Encoded for String {
    fn write(&self, out: &mut Vec<u8>) {
        out.put_bytes(self.as_bytes());
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        input.reader.text().map(Into::into)
    }
}

impl<T: Encoded> Encoded for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        self.is_some().write(out);
        self.iter().for_each(|value| value.write(out));
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        input.take::<bool>()?.then(|| input.take()).transpose()
    }
}

impl Encoded for BTreeSet<NodeId> {
    fn write(&self, out: &mut Vec<u8>) {
        out.put_varint(self.len() as u64);
        self.iter().for_each(|node| node.write(out));
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        let nodes: Self =
            (0..input.at_most(MAX_NODES)?).map(|_| input.take()).collect::<Result<_, _>>()?;
        if nodes.is_empty() { Err(Malformed) } else { Ok(nodes) }
    }
}

impl Encoded for LogId {
    fn write(&self, out: &mut Vec<u8>) {
        out.put_varint(types::term_of(*self));
        out.put_varint(self.index);
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        Ok(types::log_id(input.counter()?, input.counter()?))
    }
}

impl Encoded for Vote {
    fn write(&self, out: &mut Vec<u8>) {
        out.put_varint(self.leader_id.term);
        self.leader_id.voted_for.write(out);
        self.committed.write(out);
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        let vote = Self::new(input.counter()?, input.take()?);
        Ok(Self { committed: input.take()?, ..vote })
    }
}

impl Encoded for Membership {
    fn write(&self, out: &mut Vec<u8>) {
        out.put_varint(self.get_joint_config().len() as u64);
        self.get_joint_config().iter().for_each(|voters| voters.write(out));
        out.put_varint(self.nodes().count() as u64);
        for (node, version) in self.nodes() {
            node.write(out);
            version.write(out);
        }
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        let voter_sets: Vec<BTreeSet<_>> =
            (0..input.at_most(u8::MAX.into())?).map(|_| input.take()).collect::<Result<_, _>>()?;
        let nodes: BTreeMap<NodeId, u64> = (0..input.at_most(MAX_NODES)?)
            .map(|_| Ok((input.take()?, input.take()?)))
            .collect::<Result<_, Malformed>>()?;
        if voter_sets.is_empty() {
            return Err(Malformed);
        }
        Self::new(voter_sets, nodes).map_err(|_| Malformed)
    }
}

impl Encoded for StoredMembership {
    fn write(&self, out: &mut Vec<u8>) {
        self.log_id().write(out);
        self.membership().write(out);
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        Ok(Self::new(input.take()?, input.take()?))
    }
}
