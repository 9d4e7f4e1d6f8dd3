//! The pieces that commands and checkpoints are made of: LEB128 numbers, and byte strings that
//! follow their length. `docs/store-format.md` describes the formats built from them.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Stored bytes that this version of midge cannot read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a stored command or checkpoint is malformed, or was written by a later version")]
pub(crate) struct Malformed;

/// Appends what [`Reader`] reads.
pub(crate) trait Put {
    fn put_varint(&mut self, number: u64);
    fn put_signed(&mut self, number: i64);
    fn put_bytes(&mut self, bytes: &[u8]);
    /// For configs, which gain fields from one release to the next.
    fn put_json(&mut self, value: &impl Serialize);
}

impl Put for Vec<u8> {
    #[inline]
    fn put_varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    #[inline]
    fn put_signed(&mut self, number: i64) {
        self.put_varint(((number << 1) ^ (number >> 63)) as u64);
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_varint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn put_json(&mut self, value: &impl Serialize) {
        self.put_bytes(&super::json::to_vec(value));
    }
}

/// Takes values from the front of stored bytes.
#[derive(Debug, Clone)]
pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// All that has not been read.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    #[inline]
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Malformed)
    }

    #[inline]
    pub fn signed(&mut self) -> Result<i64, Malformed> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = usize::try_from(self.varint()?).map_err(|_| Malformed)?;
        self.0.split_off(..length).ok_or(Malformed)
    }

    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed)
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T, Malformed> {
        serde_json::from_slice(self.bytes()?).map_err(|_| Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_and_a_cut_anywhere_is_noticed() {
        let mut stored = Vec::new();
        stored.put_varint(u64::MAX);
        stored.put_signed(i64::MIN);
        stored.put_signed(300);
        stored.put_bytes(b"text");
        let read = |bytes| -> Result<_, Malformed> {
            let mut reader = Reader::new(bytes);
            Ok((reader.varint()?, reader.signed()?, reader.signed()?, reader.bytes()?))
        };
        assert_eq!(read(&stored), Ok((u64::MAX, i64::MIN, 300, &b"text"[..])));
        assert!((0..stored.len()).all(|length| read(&stored[..length]).is_err()));
    }
}
