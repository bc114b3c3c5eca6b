//! Mutual exclusion between `fork` and the holders of file locks.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError};

/// Each [`ForkBlocker`] holds a read lock, and a [`ForkPause`] holds the write lock.
static FORK_LOCK: RwLock<()> = RwLock::new(());

/// While this guard exists, no thread of this process holds a journal's file lock.
#[must_use = "hold it until the fork is over"]
pub struct ForkPause {
    _guard: RwLockWriteGuard<'static, ()>,
}

/// Waits until no thread holds a journal's file lock, and blocks new locks until the guard is
/// dropped. Call it before a `fork` without `exec`, and drop the guard in both processes.
///
/// A child inherits the locks that are held during the fork. If the parent were killed before it
/// released such a lock, the journal would stay locked until the child exits.
pub fn pause_for_fork() -> ForkPause {
    let _guard = FORK_LOCK.write().unwrap_or_else(PoisonError::into_inner);
    ForkPause { _guard }
}

/// While this guard exists, [`pause_for_fork`] blocks.
pub struct ForkBlocker {
    _guard: RwLockReadGuard<'static, ()>,
}

impl ForkBlocker {
    /// Returns `None` if a fork is in progress or waiting to start.
    pub fn try_new() -> Option<Self> {
        let _guard = match FORK_LOCK.try_read() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(Self { _guard })
    }
}
