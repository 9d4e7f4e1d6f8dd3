//! Storage with stable indices, whose size follows its contents down as well as up.
//!
//! A plain slab doubles as it grows, and one survivor at a high index pins all of it. This one
//! grows a page at a time, and packs a page that is mostly holes into a smaller allocation.
//! The page directory, under one byte per slot, ends at the last page that holds a value.

use std::collections::BTreeSet;
use std::mem;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

const PAGE_SLOTS: usize = u64::BITS as usize;

/// A directory this small is not worth shrinking.
const MIN_PAGES: usize = 4;

/// A place in a [`Slab`]. `Option<Slot>` is four bytes too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Slot(NonZeroU32);

impl Slot {
    fn new(page: usize, offset: u32) -> Self {
        let number = u32::try_from(page * PAGE_SLOTS + offset as usize + 1).ok();
        Self(number.and_then(NonZeroU32::new).expect("fewer than 2^32 entries"))
    }

    #[inline]
    fn page_and_offset(self) -> (usize, u32) {
        let index = self.0.get() - 1;
        (index as usize / PAGE_SLOTS, index % u64::BITS)
    }
}

struct Page<V> {
    /// One cell for each bit of `stored`, in order.
    cells: Vec<Option<V>>,
    stored: u64,
    /// The stored cells that hold a value.
    live: u64,
    /// Grows with each value that is put here. The page retires rather than let this wrap.
    serial: u32,
}

impl<V> Page<V> {
    fn has_room(&self) -> bool {
        self.live != u64::MAX && self.serial != u32::MAX
    }

    /// Where in `cells` an offset is, or would go.
    fn position(&self, offset: u32) -> usize {
        (self.stored & ((1 << offset) - 1)).count_ones() as usize
    }

    /// Where in `cells` an offset is. If it has no cell, that is beyond the end.
    #[inline]
    fn find(&self, offset: u32) -> usize {
        // Most pages have no gaps. As a branch, this lets the cell be read before `stored` is.
        if self.stored & self.stored.wrapping_add(1) == 0 {
            offset as usize
        } else {
            self.find_among_gaps(offset)
        }
    }

    #[cold]
    fn find_among_gaps(&self, offset: u32) -> usize {
        if self.stored & (1 << offset) != 0 { self.position(offset) } else { PAGE_SLOTS }
    }

    /// Moves to a new allocation: shrinking in place would leave survivors all over the heap.
    fn pack(&mut self) {
        let mut packed = Vec::with_capacity(self.live.count_ones() as usize);
        packed.extend(self.cells.drain(..).filter(Option::is_some));
        self.cells = packed;
        self.stored = self.live;
    }
}

pub(crate) struct Slab<V> {
    pages: Vec<Page<V>>,
    /// The pages that have room. The lowest is filled first, so that the highest can empty.
    open: BTreeSet<u32>,
    /// The allocation of the page that emptied last, so that churn allocates nothing.
    spare: Vec<Option<V>>,
    /// Where the serial numbers of a new page start: above those of every page that was dropped.
    first_serial: u32,
    len: usize,
}

impl<V> Default for Slab<V> {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            open: BTreeSet::new(),
            spare: Vec::new(),
            first_serial: 0,
            len: 0,
        }
    }
}

impl<V> Slab<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Where a live slot's value is. Finding that does not touch the value.
    #[inline]
    pub fn cell(&self, slot: Slot) -> &Option<V> {
        let (page, offset) = slot.page_and_offset();
        &self.pages[page].cells[self.pages[page].find(offset)]
    }

    pub fn insert(&mut self, value: V) -> Slot {
        self.insert_with(|_| value)
    }

    /// Gives `make` a serial number that no other value in the same slot ever has.
    pub fn insert_with(&mut self, make: impl FnOnce(NonZeroU32) -> V) -> Slot {
        let number = self.open.first().map_or(self.pages.len(), |&number| number as usize);
        if number == self.pages.len() {
            self.open.insert(number as u32);
            self.pages.push(Page {
                cells: Vec::new(),
                stored: 0,
                live: 0,
                serial: self.first_serial,
            });
        }
        let page = &mut self.pages[number];
        let offset = page.live.trailing_ones();
        let slot = Slot::new(number, offset);
        let value = Some(make(NonZeroU32::MIN.saturating_add(page.serial)));

        let position = page.position(offset);
        if page.stored & (1 << offset) != 0 {
            page.cells[position] = value;
        } else {
            if page.stored == 0 {
                page.cells = mem::take(&mut self.spare);
            }
            let len = page.cells.len();
            if len == page.cells.capacity() {
                page.cells.reserve_exact((3 * len).clamp(1, PAGE_SLOTS - len));
            }
            page.cells.insert(position, value);
        }
        page.stored |= 1 << offset;
        page.live |= 1 << offset;
        page.serial += 1;
        if !page.has_room() {
            self.open.pop_first();
        }
        self.len += 1;
        slot
    }

    /// Panics if the slot is vacant.
    pub fn remove(&mut self, slot: Slot) -> V {
        let (number, offset) = slot.page_and_offset();
        let page = &mut self.pages[number];
        let position = page.find(offset);
        let value = page.cells.get_mut(position).and_then(Option::take).expect("a live slot");
        let had_room = page.has_room();
        page.live &= !(1 << offset);
        if page.has_room() && !had_room {
            self.open.insert(number as u32);
        }
        if page.live == 0 {
            page.cells.clear();
            page.stored = 0;
            self.spare = mem::take(&mut page.cells);
            self.shrink_directory();
        } else if page.live.count_ones() as usize * 4 < page.cells.capacity() {
            page.pack();
        }
        self.len -= 1;
        value
    }

    /// Drops the empty pages at the end of the directory.
    fn shrink_directory(&mut self) {
        // A page that has used half of its serial numbers stays, or new pages would have too few.
        let is_droppable = |page: &mut Page<V>| page.live == 0 && page.serial < u32::MAX / 2;
        while self.pages.len() > MIN_PAGES
            && let Some(page) = self.pages.pop_if(is_droppable)
        {
            self.first_serial = self.first_serial.max(page.serial);
            self.open.pop_last();
        }
        if self.pages.capacity() > 4 * self.pages.len() {
            self.pages.shrink_to(2 * self.pages.len());
        }
    }

    #[inline(always)]
    pub fn get(&self, slot: Slot) -> Option<&V> {
        let (number, offset) = slot.page_and_offset();
        let page = self.pages.get(number)?;
        page.cells.get(page.find(offset))?.as_ref()
    }

    /// The values at `start` and above, in order, each with the index that follows its own.
    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = (usize, &V)> {
        let pages = self.pages.iter().enumerate().skip(start / PAGE_SLOTS);
        let values = pages.filter(|(_, page)| page.live != 0).flat_map(|(number, page)| {
            let offsets = (0..PAGE_SLOTS).filter(|offset| page.live & (1 << offset) != 0);
            let cursors = offsets.map(move |offset| number * PAGE_SLOTS + offset + 1);
            cursors.zip(page.cells.iter().flatten())
        });
        values.skip_while(move |&(cursor, _)| cursor <= start)
    }
}

impl<V> Index<Slot> for Slab<V> {
    type Output = V;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &V {
        self.get(slot).expect("a live slot")
    }
}

impl<V> IndexMut<Slot> for Slab<V> {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut V {
        let (number, offset) = slot.page_and_offset();
        let page = &mut self.pages[number];
        let position = page.find(offset);
        page.cells.get_mut(position).and_then(Option::as_mut).expect("a live slot")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_retires_before_its_serial_numbers_repeat() {
        let mut slab = Slab::default();
        let first = slab.insert_with(|serial| serial);
        slab.pages[0].serial = u32::MAX - 1;
        let last = slab.insert_with(|serial| serial);
        assert_eq!(slab.remove(last), NonZeroU32::MAX);
        assert_eq!(slab.remove(first), NonZeroU32::MIN);
        assert_eq!(slab.insert_with(|serial| serial).page_and_offset(), (1, 0));
    }
}
