//! A compact map from an id to the byte ranges of its records in a file.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::num::NonZeroU32;
use std::ops::Range;
use std::{io, iter};

use crate::model::FoldedId;

/// A 32-bit hash of a folded id. A collision only causes extra records to be read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct IdHash(u32);

impl IdHash {
    pub fn from_id(id: &FoldedId) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(id.as_bytes());
        Self(hasher.finish() as u32)
    }
}

/// A linked list of records for each [`IdHash`], newest first.
#[derive(Default)]
pub struct Offsets {
    /// The 1-based index in `nodes` of the head of each list.
    head_indexes: HashMap<IdHash, NonZeroU32>,
    nodes: Vec<Node>,
}

struct Node {
    offset: u64,
    length: u32,
    previous: Option<NonZeroU32>,
}

impl Offsets {
    pub fn add(&mut self, id_hash: IdHash, range: Range<u64>) -> io::Result<()> {
        let node_count = u32::try_from(self.nodes.len() + 1).ok();
        let node_number = node_count.and_then(NonZeroU32::new);
        let node_number = node_number.ok_or(io::ErrorKind::OutOfMemory)?;
        self.nodes.push(Node {
            offset: range.start,
            // The record size limit is far below `u32::MAX`.
            length: (range.end - range.start) as u32,
            previous: self.head_indexes.insert(id_hash, node_number),
        });
        Ok(())
    }

    /// Returns the offset and length of each record of `id_hash`, oldest first.
    pub fn get_ranges(&self, id_hash: IdHash) -> impl Iterator<Item = (u64, usize)> {
        let get_node = |node_number: NonZeroU32| self.nodes.get(node_number.get() as usize - 1);
        let head_node = self.head_indexes.get(&id_hash).copied().and_then(get_node);
        let newest_first = Vec::from_iter(iter::successors(head_node, |node| {
            node.previous.and_then(get_node)
        }));
        let oldest_first = newest_first.into_iter().rev();
        oldest_first.map(|node| (node.offset, node.length as usize))
    }
}
