//! What all the guards of one process share: the thread pool, and the journals to flush at exit.

use std::sync::Mutex;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;
use std::{mem, process};

use once_cell::race::OnceBox;

use super::sync::lock_ignoring_poison;
use crate::guard::pool::ThreadPool;
use crate::journal::Journal;
use crate::store::PerProcess;

/// A step occupies its thread while it waits for a lock or a commit, so the limit is far above the
/// number of cores. Each step may also hold a file descriptor, of which a process often has 1,024.
const MAX_POOL_THREADS: usize = 256;
const INTERRUPT_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Not a `LazyLock`, on which a child would deadlock if it were forked during the initialization.
static PROCESS_STATE: OnceBox<PerProcess<ProcessState>> = OnceBox::new();

pub struct ProcessState {
    pid: u32,
    pub pool: ThreadPool,
    /// The journals in which a guard's write has failed, so that their retry queues may hold writes.
    journals_to_flush: Mutex<Vec<Journal>>,
}

impl Default for ProcessState {
    fn default() -> Self {
        Self {
            pid: process::id(),
            pool: ThreadPool::new(0..=MAX_POOL_THREADS),
            journals_to_flush: Mutex::default(),
        }
    }
}

impl ProcessState {
    pub fn get_current() -> &'static Self {
        PROCESS_STATE.get_or_init(Box::default).get()
    }

    /// False in a forked child, for a reference that was obtained before the fork.
    pub fn is_current(&self) -> bool {
        self.pid == process::id()
    }

    pub fn add_journal_to_flush(&self, journal: Journal) {
        lock_ignoring_poison(&self.journals_to_flush).push(journal);
    }
}

/// Waits for the steps on the thread pool, and then retries the writes that guards could not store.
/// The wait ends early if `is_interrupted` returns true.
///
/// Returns the name of each journal that still has unstored outcomes, with their count.
pub fn flush_before_exit(is_interrupted: fn() -> bool) -> Vec<(String, usize)> {
    let process = ProcessState::get_current();
    if let Some(completion) = process.pool.take_completion_channel() {
        while completion.recv_timeout(INTERRUPT_POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if is_interrupted() {
                break;
            }
        }
    }
    let journals = mem::take(&mut *lock_ignoring_poison(&process.journals_to_flush));
    journals
        .iter()
        .map(|journal| (journal.to_string(), journal.flush()))
        .filter(|(_, unstored_count)| *unstored_count > 0)
        .collect()
}
