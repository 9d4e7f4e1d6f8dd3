//! The numbers and byte strings that records are made of.

use crate::{Error, Result};

/// Appends an unsigned LEB128 number.
#[inline]
pub fn put(out: &mut impl Extend<u8>, mut number: u64) {
    while number >= 0x80 {
        out.extend([number as u8 | 0x80]);
        number >>= 7;
    }
    out.extend([number as u8]);
}

pub fn put_all(out: &mut Vec<u8>, numbers: impl IntoIterator<Item = u64>) {
    numbers.into_iter().for_each(|number| put(out, number));
}

/// Appends a byte string after its length.
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Takes an unsigned LEB128 number from the front of `bytes`.
#[inline]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// The `N` bytes at `offset`, for `from_le_bytes`.
#[inline]
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    bytes[offset..offset + N].try_into().expect("the range has N bytes")
}

/// A CRC-32 that continues from `seed`.
#[inline]
pub fn checksum(seed: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize()
}

pub fn malformed() -> Error {
    Error::Corrupt("a checkpoint is malformed".into())
}

/// Reads the body of a catalog record.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T> {
        take(&mut self.0).and_then(|number| number.try_into().ok()).ok_or_else(malformed)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len: usize = self.number()?;
        self.0.split_off(..len).ok_or_else(malformed)
    }

    /// Reads a count, and then that many items.
    pub fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<C> {
        (0..self.number::<u64>()?).map(|_| item(self)).collect()
    }
}
