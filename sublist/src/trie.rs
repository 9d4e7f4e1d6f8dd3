//! The index of filters that have a wildcard: one node per token.
//!
//! Nodes live in a slab and name each other by slot, so nothing recurses, not even `Drop`.
//! For each filter the trie keeps one slot, which only the caller interprets.

use std::ops::ControlFlow;

use midge_proto::Filter;
use smallvec::SmallVec;

use crate::slab::{Slab, Slot};
use crate::table::{Table, TextHasher};
use crate::text::Text;
use crate::tokens::Tokens;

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

/// Most nodes have one child at most, which then needs no allocation and no hashing.
enum Children {
    None,
    One(Slot),
    /// Stays until it is empty, so that churn beside one child does not allocate each time.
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
        let children = Children::None;
        Self { token: token.into(), parent, children, star: None, exact: None, tail: None }
    }

    #[inline]
    fn is_leaf(&self) -> bool {
        self.star.is_none() && matches!(self.children, Children::None)
    }

    fn is_unused(&self) -> bool {
        self.is_leaf() && self.exact.is_none() && self.tail.is_none()
    }
}

#[derive(Default)]
pub(crate) struct Trie {
    nodes: Slab<Node>,
    root: Option<Slot>,
    hasher: TextHasher,
}

impl Trie {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    /// Finds or builds the path of `filter`. The caller must leave the leaf set.
    pub fn leaf(&mut self, filter: Filter<&[u8]>) -> Leaf {
        let mut at = *self.root.get_or_insert_with(|| self.nodes.insert(Node::new(b"", None)));
        for token in filter.tokens() {
            let child = match token {
                b">" => return Leaf::Tail(at),
                b"*" => self.nodes[at].star,
                _ => self.child(&self.nodes[at], token).map(|(child, _)| child),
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
    #[inline(always)]
    pub fn walk(
        &self,
        subject: &[u8],
        Walk { forks, nodes_visited }: &mut Walk,
        mut visit: impl FnMut(Slot) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Some(root) = self.root else { return ControlFlow::Continue(()) };
        let Some(tokens) = Tokens::new(subject) else { return ControlFlow::Continue(()) };
        let (mut node, mut start) = (&self.nodes[root], 0);
        loop {
            *nodes_visited += 1;
            let has_token = tokens.has_token_at(start);
            if let Some(value) = if has_token { node.tail } else { node.exact } {
                visit(value)?;
            }
            if has_token && !node.is_leaf() {
                let token = tokens.at(start);
                start += token.len() + 1;
                if let Some((_, child)) = self.child(node, token) {
                    if let Some(star) = node.star {
                        forks.push((star, start));
                    }
                    node = child;
                    continue;
                } else if let Some(star) = node.star {
                    node = &self.nodes[star];
                    continue;
                }
            }
            let Some((fork, fork_start)) = forks.pop() else { return ControlFlow::Continue(()) };
            (node, start) = (&self.nodes[fork], fork_start);
        }
    }

    #[inline(always)]
    fn child(&self, node: &Node, token: &[u8]) -> Option<(Slot, &Node)> {
        match &node.children {
            Children::None => None,
            Children::One(child) => self.node_if_named(*child, token),
            Children::Many(table) => table.find_map(
                self.hasher.hash(token),
                #[inline(always)]
                |child| self.node_if_named(child, token),
            ),
        }
    }

    #[inline(always)]
    fn node_if_named(&self, slot: Slot, token: &[u8]) -> Option<(Slot, &Node)> {
        let node = &self.nodes[slot];
        (node.token.as_ref() == token).then_some((slot, node))
    }

    fn add_child(&mut self, parent: Slot, token: &[u8]) -> Slot {
        let child = self.nodes.insert(Node::new(token, Some(parent)));
        let node = &mut self.nodes[parent];
        match &mut node.children {
            _ if token == b"*" => node.star = Some(child),
            Children::None => node.children = Children::One(child),
            Children::One(first) => {
                let mut table = Box::<Table>::default();
                for child in [*first, child] {
                    table.insert(self.hasher.hash(self.nodes[child].token.as_ref()), child);
                }
                self.nodes[parent].children = Children::Many(table);
            }
            Children::Many(table) => table.insert(self.hasher.hash(token), child),
        }
        child
    }

    fn forget_child(&mut self, parent: Slot, child: Slot, token: &[u8]) {
        let node = &mut self.nodes[parent];
        match &mut node.children {
            _ if token == b"*" => node.star = None,
            Children::Many(table) if table.len() > 1 => {
                table.remove(self.hasher.hash(token), child);
            }
            children => *children = Children::None,
        }
    }
}
