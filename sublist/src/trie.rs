//! The index of filters that have a wildcard: one node per token.
//!
//! Nodes live in a slab and name each other by slot, so nothing recurses, not even `Drop`.
//! For each filter the trie keeps one slot, which means nothing here.

use std::ops::ControlFlow;

use midge_proto::{Filter, are_equal};
use smallvec::SmallVec;

use crate::slab::{Slab, Slot};
use crate::table::Table;
use crate::text::Text;

/// Comparing this many tokens costs about as much as hashing one.
const FEW: usize = 4;

/// The working state of one walk.
#[derive(Debug, Clone, Default)]
pub(crate) struct Walk {
    /// Branches yet to take: a node, and how much of the subject leads to it.
    forks: SmallVec<[(Slot, usize); 16]>,
    pub nodes_visited: usize,
}

/// Where a filter ends.
#[derive(Clone, Copy)]
pub(crate) enum Leaf {
    /// At this node.
    Exact(Slot),
    /// In a `>` after this node.
    Tail(Slot),
}

enum Children {
    Few(SmallVec<[Slot; FEW]>),
    Many(Box<Table>),
}

struct Node {
    token: Text,
    parent: Option<Slot>,
    /// The children other than `*`. A `*` in a subject therefore never matches twice.
    children: Children,
    star: Option<Slot>,
    exact: Option<Slot>,
    tail: Option<Slot>,
}

impl Node {
    fn new(token: &[u8], parent: Option<Slot>) -> Self {
        let children = Children::Few(SmallVec::new());
        Self { token: token.into(), parent, children, star: None, exact: None, tail: None }
    }

    #[inline]
    fn is_leaf(&self) -> bool {
        self.star.is_none() && matches!(&self.children, Children::Few(few) if few.is_empty())
    }

    fn is_unused(&self) -> bool {
        self.is_leaf() && self.exact.is_none() && self.tail.is_none()
    }
}

#[derive(Default)]
pub(crate) struct Trie {
    nodes: Slab<Node>,
    root: Option<Slot>,
}

impl Trie {
    /// Finds or builds the path of `filter`. The caller must leave the leaf set.
    pub fn leaf(&mut self, filter: Filter<&[u8]>) -> Leaf {
        let mut at = *self.root.get_or_insert_with(|| self.nodes.insert(Node::new(b"", None)));
        for token in filter.tokens() {
            let child = match token {
                b">" => return Leaf::Tail(at),
                b"*" => self.nodes[at].star,
                _ => self.child(&self.nodes[at], token),
            };
            at = child.unwrap_or_else(|| self.add_child(at, token));
        }
        Leaf::Exact(at)
    }

    pub fn get(&self, leaf: Leaf) -> Option<Slot> {
        match leaf {
            Leaf::Exact(node) => self.nodes[node].exact,
            Leaf::Tail(node) => self.nodes[node].tail,
        }
    }

    /// Clearing a leaf frees the nodes that only it needed.
    pub fn set(&mut self, leaf: Leaf, value: Option<Slot>) {
        let (Leaf::Exact(mut at) | Leaf::Tail(mut at)) = leaf;
        match leaf {
            Leaf::Exact(_) => self.nodes[at].exact = value,
            Leaf::Tail(_) => self.nodes[at].tail = value,
        }
        while self.nodes[at].is_unused() {
            let node = self.nodes.remove(at);
            let Some(parent) = node.parent else { return self.root = None };
            self.forget_child(parent, at, node.token.as_ref());
            at = parent;
        }
    }

    /// Visits the value of each filter that matches `subject`, once.
    #[inline]
    pub fn walk(
        &self,
        subject: &[u8],
        Walk { forks, nodes_visited }: &mut Walk,
        mut visit: impl FnMut(Slot) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut next = self.root.filter(|_| !has_empty_token(subject)).map(|root| (root, 0));
        while let Some((at, start)) = next.or_else(|| forks.pop()) {
            *nodes_visited += 1;
            let node = &self.nodes[at];
            // The last token has no dot after it, which puts `start` beyond the end.
            let Some(rest) = subject.get(start..) else {
                if let Some(exact) = node.exact {
                    visit(exact)?;
                }
                next = None;
                continue;
            };
            if let Some(tail) = node.tail {
                visit(tail)?;
            }
            if node.is_leaf() {
                next = None;
                continue;
            }
            let len = token_len(rest);
            let end = start + len + 1;
            let child = self.child(node, &rest[..len]);
            if let (Some(_), Some(star)) = (child, node.star) {
                forks.push((star, end));
            }
            next = child.or(node.star).map(|child| (child, end));
        }
        ControlFlow::Continue(())
    }

    #[inline(always)]
    fn child(&self, node: &Node, token: &[u8]) -> Option<Slot> {
        match &node.children {
            Children::Few(few) => {
                // `find` would not be inlined.
                for &child in few {
                    if self.has_token(child, token) {
                        return Some(child);
                    }
                }
                None
            }
            Children::Many(table) => {
                table.slots.find(table.hash([token]), |child| self.has_token(child, token))
            }
        }
    }

    #[inline(always)]
    fn has_token(&self, node: Slot, token: &[u8]) -> bool {
        are_equal(self.nodes[node].token.as_ref(), token)
    }

    fn add_child(&mut self, parent: Slot, token: &[u8]) -> Slot {
        let child = self.nodes.insert(Node::new(token, Some(parent)));
        let node = &mut self.nodes[parent];
        match &mut node.children {
            _ if token == b"*" => node.star = Some(child),
            Children::Many(table) => table.slots.insert(table.hash([token]), child),
            Children::Few(few) if few.len() < FEW => few.push(child),
            Children::Few(few) => {
                let mut table = Box::<Table>::default();
                for child in few.clone().into_iter().chain([child]) {
                    table.slots.insert(table.hash([self.nodes[child].token.as_ref()]), child);
                }
                self.nodes[parent].children = Children::Many(table);
            }
        }
        child
    }

    fn forget_child(&mut self, parent: Slot, child: Slot, token: &[u8]) {
        let node = &mut self.nodes[parent];
        match &mut node.children {
            _ if token == b"*" => node.star = None,
            Children::Few(few) => few.retain(|other| *other != child),
            Children::Many(table) => {
                table.slots.remove(table.hash([token]), child);
                // Well below the limit, so that churn does not switch back and forth.
                if table.slots.len() <= FEW / 2 {
                    node.children =
                        Children::Few(table.slots.iter().map(|(_, child)| child).collect());
                }
            }
        }
    }
}

const ONES: u64 = u64::MAX / 0xFF;

/// Zero in each byte where `block` has a dot.
#[inline(always)]
fn unlike_dots(block: &[u8; 8]) -> u64 {
    u64::from_le_bytes(*block) ^ (ONES * b'.' as u64)
}

/// Marks the zero bytes of `word`. A borrow can mark a wrong byte, but only after a right one.
#[inline(always)]
fn zero_bytes(word: u64) -> u64 {
    word.wrapping_sub(ONES) & !word & (ONES * 0x80)
}

/// The length of the first token, looking at eight bytes at a time.
#[inline(always)]
fn token_len(text: &[u8]) -> usize {
    let (blocks, rest) = text.as_chunks();
    for (index, block) in blocks.iter().enumerate() {
        let dots = zero_bytes(unlike_dots(block));
        if dots != 0 {
            return 8 * index + dots.trailing_zeros() as usize / 8;
        }
    }
    8 * blocks.len() + rest.iter().position(|&byte| byte == b'.').unwrap_or(rest.len())
}

#[inline]
fn has_empty_token(subject: &[u8]) -> bool {
    /// Whether two of these bytes in a row are dots.
    fn has_doubled_dot(block: &[u8; 8]) -> bool {
        let differences = unlike_dots(block);
        // A byte of this is zero where it and the next are dots. The last has no next.
        zero_bytes(differences | differences >> 8 | 0xFF << 56) != 0
    }
    let doubled = match subject.last_chunk() {
        Some(last) => {
            let (mut found, mut rest) = (has_doubled_dot(last), subject);
            while let Some(block) = rest.first_chunk() {
                (found, rest) = (found | has_doubled_dot(block), &rest[7..]);
            }
            found
        }
        None => subject.windows(2).any(|pair| pair == b".."),
    };
    doubled || subject.starts_with(b".") || subject.ends_with(b".")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_dot_and_an_empty_token_are_found_at_every_position_and_length() {
        for (len, dots) in (1..=17).flat_map(|len| (0..1 << len).map(move |dots| (len, dots))) {
            let subject: Vec<u8> = (0..len).map(|at| b"/."[dots >> at & 1]).collect();
            let expected = subject.split(|&byte| byte == b'.').any(<[u8]>::is_empty);
            assert_eq!(super::has_empty_token(&subject), expected, "{subject:?}");
            let first = subject.split(|&byte| byte == b'.').next().unwrap();
            assert_eq!(super::token_len(&subject), first.len(), "{subject:?}");
        }
    }
}
