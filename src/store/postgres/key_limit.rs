//! Limits the concurrent calls for one key, so that calls that wait for a locked row cannot exhaust
//! the connection pool.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::client::{Deadline, Failure};
use crate::model::FoldedId;

const MAX_CALLS_PER_KEY: usize = 2;

#[derive(Default)]
pub struct KeyLimit {
    /// One entry for each outstanding permit.
    keys: Mutex<Vec<FoldedId>>,
    key_released: Condvar,
}

pub struct Permit<'a> {
    limit: &'a KeyLimit,
    key: &'a FoldedId,
}

impl KeyLimit {
    pub fn acquire<'a>(
        &'a self,
        key: &'a FoldedId,
        deadline: &Deadline,
    ) -> Result<Permit<'a>, Failure> {
        let has_capacity = |keys: &Vec<FoldedId>| count_permits(keys, key) < MAX_CALLS_PER_KEY;
        let mut keys = deadline.lock_when(&self.keys, &self.key_released, has_capacity)?;
        keys.push(key.clone());
        Ok(Permit { limit: self, key })
    }

    fn lock(&self) -> MutexGuard<'_, Vec<FoldedId>> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut keys = self.limit.lock();
        if count_permits(&keys, self.key) == MAX_CALLS_PER_KEY {
            self.limit.key_released.notify_all();
        }
        if let Some(index) = keys.iter().position(|other| other == self.key) {
            keys.swap_remove(index);
        }
    }
}

fn count_permits(keys: &[FoldedId], key: &FoldedId) -> usize {
    keys.iter().filter(|other| *other == key).count()
}
