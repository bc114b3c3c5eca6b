//! The writes that a journal's handle keeps in memory, because they failed or are not yet due.
//! `guard/retry_queue.rs` performs them.

use std::collections::VecDeque;
use std::process;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Instant, SystemTime};

use crate::model::{Attempt, Envelope, Outcome};

/// Once the queued receipts reach this size, further outcomes are queued without their receipts.
const MAX_RECEIPT_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct PendingWrites(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    /// A write stays queued while it is retried, so that a concurrent flush cannot miss it.
    writes: VecDeque<Arc<PendingWrite>>,
    receipt_bytes: usize,
    /// The process that runs the retry thread. A fork copies the writes, but not that thread.
    retry_pid: Option<u32>,
}

#[derive(Debug)]
pub struct PendingWrite {
    pub envelope: Envelope,
    pub write: DeferredWrite,
}

#[derive(Debug)]
pub enum DeferredWrite {
    Outcome(Attempt, Outcome),
    /// A claim that may have been stored, and whose action never started.
    Claim {
        /// The `Worker::token` that identifies the claim.
        token: String,
        /// The time of the first retry that did not find the claim.
        absent_since: OnceLock<Instant>,
    },
    /// The overrun of a running attempt. The guard removes this write when the action ends.
    Overrun {
        attempt: Attempt,
        due_at: SystemTime,
    },
}

impl DeferredWrite {
    fn count_receipt_bytes(&self) -> usize {
        match self {
            Self::Outcome(_, outcome) => outcome.receipt().map_or(0, |json| json.as_str().len()),
            Self::Claim { .. } | Self::Overrun { .. } => 0,
        }
    }
}

impl PendingWrites {
    /// Queues `write`. If no retry thread is running, calls `start_thread`, which returns whether it
    /// succeeded. After a failure, the next push calls `start_thread` again.
    pub fn push(
        &self,
        envelope: &Envelope,
        mut write: DeferredWrite,
        start_thread: impl FnOnce() -> bool,
    ) -> Arc<PendingWrite> {
        let mut queue = self.lock_queue();
        if queue.receipt_bytes + write.count_receipt_bytes() > MAX_RECEIPT_BYTES
            && let DeferredWrite::Outcome(_, outcome) = &mut write
        {
            *outcome = outcome.without_receipt();
        }
        queue.receipt_bytes += write.count_receipt_bytes();
        let envelope = envelope.without_payload();
        let pending = Arc::new(PendingWrite { envelope, write });
        queue.writes.push_back(Arc::clone(&pending));
        if queue.retry_pid.is_none() && start_thread() {
            queue.retry_pid = Some(process::id());
        }
        pending
    }

    pub fn has_retry_thread(&self) -> bool {
        self.lock_queue().retry_pid.is_some()
    }

    /// The queued writes, in the order in which to retry them.
    pub fn to_vec(&self) -> Vec<Arc<PendingWrite>> {
        self.lock_queue().writes.iter().cloned().collect()
    }

    pub fn count_outcomes(&self) -> usize {
        let is_outcome =
            |pending: &&Arc<PendingWrite>| matches!(pending.write, DeferredWrite::Outcome(..));
        self.lock_queue().writes.iter().filter(is_outcome).count()
    }

    pub fn remove(&self, pending: &Arc<PendingWrite>) {
        let mut queue = self.lock_queue();
        if queue.take_write(pending).is_some() {
            queue.receipt_bytes -= pending.write.count_receipt_bytes();
        }
    }

    pub fn move_to_back(&self, pending: &Arc<PendingWrite>) {
        let mut queue = self.lock_queue();
        let removed_write = queue.take_write(pending);
        queue.writes.extend(removed_write);
    }

    /// Returns true, and unregisters the retry thread, if the queue is empty. Both happen under
    /// one lock, so that a concurrent push starts a new thread.
    pub fn unregister_thread_if_empty(&self) -> bool {
        let mut queue = self.lock_queue();
        if queue.writes.is_empty() {
            queue.retry_pid = None;
        }
        queue.writes.is_empty()
    }

    /// A forked child discards its copy of the queue, because the parent stores those writes.
    fn lock_queue(&self) -> MutexGuard<'_, Queue> {
        let mut queue = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if queue.retry_pid.is_some_and(|pid| pid != process::id()) {
            *queue = Queue::default();
        }
        queue
    }
}

impl Queue {
    fn take_write(&mut self, pending: &Arc<PendingWrite>) -> Option<Arc<PendingWrite>> {
        let index = self
            .writes
            .iter()
            .position(|queued| Arc::ptr_eq(queued, pending))?;
        self.writes.remove(index)
    }
}
