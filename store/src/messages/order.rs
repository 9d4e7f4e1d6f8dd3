//! Subject ids in the order of their text, for finding those under a prefix.
//!
//! New subjects are sorted in by the searches that need them, a bounded number each time. So
//! appends, restarts and logs that nobody searches by wildcard pay nothing for the order.

const MAX_CHUNK: usize = 512;
const SORTED_PER_SEARCH: usize = 16 << 10;

#[derive(Default)]
pub struct Order {
    /// None is empty.
    chunks: Vec<Vec<u32>>,
    unsorted: Vec<u32>,
}

impl Order {
    #[inline]
    pub fn push(&mut self, id: u32) {
        self.unsorted.push(id);
    }

    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        self.unsorted.retain(|&id| keep(id));
        self.chunks.iter_mut().for_each(|chunk| chunk.retain(|&id| keep(id)));
        self.chunks.retain(|chunk| !chunk.is_empty());
    }

    pub fn sort_some<'a>(&mut self, text: impl Fn(u32) -> &'a [u8]) {
        if self.unsorted.is_empty() {
            return;
        }
        let mut batch =
            self.unsorted.split_off(self.unsorted.len().saturating_sub(SORTED_PER_SEARCH));
        if self.unsorted.is_empty() {
            self.unsorted.shrink_to(MAX_CHUNK);
        }
        batch.sort_unstable_by_key(|&id| text(id));
        for id in batch {
            let (index, slot) = self.seek(text(id), &text);
            let Some(chunk) = self.chunks.get_mut(index) else {
                self.chunks.push(vec![id]);
                continue;
            };
            chunk.insert(slot, id);
            if chunk.len() == MAX_CHUNK {
                let upper = chunk.split_off(MAX_CHUNK / 2);
                self.chunks.insert(index + 1, upper);
            }
        }
    }

    /// The chunk and slot where `wanted` is or belongs.
    fn seek<'a>(&self, wanted: &[u8], text: impl Fn(u32) -> &'a [u8]) -> (usize, usize) {
        let index = self.chunks.partition_point(|chunk| text(chunk[0]) < wanted).saturating_sub(1);
        let slot = |chunk: &Vec<u32>| chunk.partition_point(|&id| text(id) < wanted);
        (index, self.chunks.get(index).map_or(0, slot))
    }

    /// Every id whose text starts with `prefix`, and those that are not sorted in yet.
    pub fn candidates<'a>(
        &self,
        prefix: &[u8],
        text: impl Fn(u32) -> &'a [u8],
    ) -> impl Iterator<Item = u32> {
        let (index, slot) = self.seek(prefix, &text);
        let sorted = self.chunks[index..].iter().flatten().skip(slot);
        sorted.take_while(move |&&id| text(id).starts_with(prefix)).chain(&self.unsorted).copied()
    }
}
