//! The files of a directory journal. The mapping from an id to its shard is part of the stored
//! format, and must never change.

use std::path::Path;

use sha2::{Digest, Sha256};

use crate::model::FoldedId;

/// How many shards to sync concurrently. Concurrent syncs share the file system's journal commits.
pub const SYNC_THREAD_COUNT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard(u16);

impl Shard {
    const BITS: u32 = 10;

    pub fn all() -> impl Iterator<Item = Self> {
        (0..1 << Self::BITS).map(Self)
    }

    /// Hashes the folded id, so that similar ids share a file and its lock.
    pub fn from_id(id: &FoldedId) -> Self {
        let digest = Sha256::digest(id.as_bytes());
        Self(u16::from_be_bytes([digest[0], digest[1]]) >> (u16::BITS - Self::BITS))
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn file_name(self) -> String {
        format!("{:03x}.jsonl", self.0)
    }

    /// Whether `path` is a shard of a directory journal.
    pub fn is_shard_path(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let number = u16::from_str_radix(name.get(..3).unwrap_or_default(), 16).ok();
        // One of the last two shards is enough evidence, because the other may be lost. A low
        // number such as `001.jsonl` could be an independent journal.
        let has_sibling = |sibling| sibling != name && path.with_file_name(sibling).exists();
        number.is_some_and(|number| Self(number).file_name() == name)
            && (has_sibling("3fe.jsonl") || has_sibling("3ff.jsonl"))
    }
}
