//! Locking that survives a panic, since a binding catches panics and its process continues.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub fn lock_ignoring_poison<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
