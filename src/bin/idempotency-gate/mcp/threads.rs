//! Helpers for threads and mutexes.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use idempotency_check::{Error, Result};

/// Locks `mutex` even if it is poisoned, so that the other calls can still store their outcomes.
pub fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a detached thread.
pub fn spawn_thread(body: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new()
        .spawn(body)
        .map(drop)
        .map_err(Error::io("start a thread", "the proxy"))
}
