//! The values of one set, as a slice, each beside the slot of its key.

use std::{mem, slice};

use crate::slab::Slot;

pub(crate) enum Members<T> {
    /// Most sets have one member, which then needs no allocation and no further cache miss.
    One {
        value: T,
        key: Slot,
    },
    Many {
        values: Vec<T>,
        keys: Vec<Slot>,
    },
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self::Many { values: Vec::new(), keys: Vec::new() }
    }
}

impl<T> Members<T> {
    #[inline]
    pub fn values(&self) -> &[T] {
        match self {
            Self::One { value, .. } => slice::from_ref(value),
            Self::Many { values, .. } => values,
        }
    }

    pub fn values_mut(&mut self) -> &mut [T] {
        match self {
            Self::One { value, .. } => slice::from_mut(value),
            Self::Many { values, .. } => values,
        }
    }

    pub fn key_at(&self, position: usize) -> Option<Slot> {
        match self {
            Self::One { key, .. } => (position == 0).then_some(*key),
            Self::Many { keys, .. } => keys.get(position).copied(),
        }
    }

    pub fn push(&mut self, key: Slot, value: T) {
        *self = match mem::take(self) {
            Self::Many { values, .. } if values.is_empty() => Self::One { value, key },
            Self::One { value: first, key: first_key } => {
                Self::Many { values: vec![first, value], keys: vec![first_key, key] }
            }
            Self::Many { mut values, mut keys } => {
                values.push(value);
                keys.push(key);
                Self::Many { values, keys }
            }
        };
    }

    /// Takes out a member, and moves the last one into its place.
    pub fn swap_remove(&mut self, position: usize) -> T {
        let (mut values, mut keys) = match mem::take(self) {
            Self::One { value, .. } => return value,
            Self::Many { values, keys } => (values, keys),
        };
        keys.swap_remove(position);
        let removed = values.swap_remove(position);
        if let [key] = keys[..] {
            *self = Self::One { value: values.swap_remove(0), key };
        } else {
            if 4 * values.len() <= values.capacity() {
                values.shrink_to(2 * values.len());
                keys.shrink_to(2 * keys.len());
            }
            *self = Self::Many { values, keys };
        }
        removed
    }
}
