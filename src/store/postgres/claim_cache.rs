//! Caches a key's snapshot after a claim, so that the outcome can be appended without a read.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::rows::Snapshot;
use crate::model::{FoldedId, Record};
use crate::store::PerProcess;

const MAX_ENTRY_COUNT: usize = 1024;
const MAX_ENTRY_BYTES: usize = 16 << 10;

/// A cache miss costs only one extra round trip.
#[derive(Default)]
pub struct ClaimCache(PerProcess<Mutex<HashMap<Vec<u8>, Snapshot>>>);

impl ClaimCache {
    /// Returns the cached snapshot of `key`, or else an empty snapshot.
    pub fn guess_snapshot(&self, key: &FoldedId) -> Snapshot {
        let cached_snapshot = self.lock().get(key.as_bytes()).cloned();
        cached_snapshot.unwrap_or_else(Snapshot::empty)
    }

    /// Replaces the entry for `key`, or removes it if `snapshot` is `None` or too large.
    pub fn update(&self, key: &FoldedId, snapshot: Option<Snapshot>) {
        let get_size = |record: &Record| record.as_json().as_str().len();
        let is_small = |snapshot: &Snapshot| {
            snapshot.records.iter().map(get_size).sum::<usize>() <= MAX_ENTRY_BYTES
        };
        let mut entries = self.lock();
        entries.remove(key.as_bytes());
        if let Some(snapshot) = snapshot.filter(is_small) {
            // Without eviction, a claim whose outcome another handle records would stay cached
            // forever.
            if entries.len() == MAX_ENTRY_COUNT {
                entries.clear();
            }
            entries.insert(key.as_bytes().into(), snapshot);
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Vec<u8>, Snapshot>> {
        self.0.get().lock().unwrap_or_else(PoisonError::into_inner)
    }
}
