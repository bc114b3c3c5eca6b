//! Detects a journal that was restored or recreated. No operation ever removes a record, so a
//! record count that decreases proves data loss.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::model::OperationId;

/// Remembers the highest record count that a handle has read for each operation.
#[derive(Default)]
pub struct RollbackDetector {
    /// Keyed by a hash of the id to save memory. A collision can cause a false refusal, but never
    /// a wrong `execute`.
    record_counts: Mutex<HashMap<u64, u64>>,
    hasher: RandomState,
    is_rolled_back: AtomicBool,
}

impl RollbackDetector {
    /// Call this before reading the store. Afterwards, the count may include a record that another
    /// thread appended after the read, which would look like a rollback.
    pub fn get_known_count(&self, id: &OperationId) -> u64 {
        let id_hash = self.hasher.hash_one(id);
        self.lock_counts().get(&id_hash).copied().unwrap_or(0)
    }

    /// Registers a read that found `record_count` records. `known_count` is the result of
    /// [`Self::get_known_count`] before that read.
    pub fn update_count(&self, id: &OperationId, known_count: u64, record_count: u64) {
        if record_count < known_count {
            self.is_rolled_back.store(true, Relaxed);
        } else if record_count > known_count {
            let mut counts = self.lock_counts();
            let count = counts.entry(self.hasher.hash_one(id)).or_default();
            *count = record_count.max(*count);
        }
    }

    pub fn is_rolled_back(&self) -> bool {
        self.is_rolled_back.load(Relaxed)
    }

    fn lock_counts(&self) -> MutexGuard<'_, HashMap<u64, u64>> {
        self.record_counts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
