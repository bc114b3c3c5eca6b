//! Serializes the calls of one handle that write to the same file. The last call in a queue
//! finishes the [`Group`], so a call without contention syncs immediately.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::file_set::FileSet;
use super::fork::ForkBlocker;
use super::group::Group;
use super::index::{Freshness, IndexCache};
use super::journal_file::JournalFile;
use super::lock::{self, MAX_BACKOFF};
use super::shard::Shard;
use crate::error::Result;
use crate::model::FoldedId;
use crate::store::AppendTransaction;

/// Consecutive groups can hold the file lock with no gap in which a reader or another process could
/// acquire it. After this duration, the queue leaves the file unlocked for `MAX_BACKOFF`, so that
/// every waiter polls at least once.
const MAX_STREAK_DURATION: Duration = Duration::from_millis(200);

/// One queue for each file. Each is allocated on first use, because most handles write to few shards.
pub struct WriteQueues(Vec<OnceLock<Box<Queue>>>);

#[derive(Default)]
struct Queue {
    /// The number of threads that wait for `state`. Each will acquire the slot, so an unfinished group
    /// can be left to them.
    waiter_count: AtomicUsize,
    state: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    group: Option<Group>,
    streak: Option<Streak>,
}

/// A sequence of groups with less than `MAX_BACKOFF` between them.
struct Streak {
    start_time: Instant,
    last_unlock_time: Instant,
    /// Whether a call was waiting when one of the groups finished.
    is_contended: bool,
}

impl WriteQueues {
    pub fn new(file_count: usize) -> Self {
        Self((0..file_count).map(|_| OnceLock::new()).collect())
    }

    pub fn append(
        &self,
        files: &FileSet,
        indexes: &IndexCache,
        id: &FoldedId,
        transaction: &mut dyn AppendTransaction,
    ) -> Result<()> {
        let (shard, start) = (files.get_shard_by_folded_id(id), Instant::now());
        let mut freshness = Freshness::Unknown;
        loop {
            // Forks are blocked from before the call joins the queue until after the sync, so that
            // a child inherits an empty queue.
            if let Some(_fork_blocker) = ForkBlocker::try_new() {
                let queue = self.0[shard.map_or(0, Shard::index)].get_or_init(Box::default);
                let mut writer_slot = WriterSlot::acquire(queue, files, indexes, shard);
                if let Some(group) = writer_slot.join_group(id, &mut freshness)? {
                    let commit =
                        group.run_transaction(files, indexes, id, freshness, transaction)?;
                    drop(writer_slot);
                    return commit.map_or(Ok(()), |commit| commit.wait().clone());
                }
            }
            // The wait for another process happens outside the queue, so that each call has its
            // own timeout.
            lock::back_off(start, &files.options).map_err(|error| {
                lock::convert_error(error, files.get_label(shard), &files.options)
            })?;
        }
    }
}

/// Exclusive access to a queue's group. Dropping the slot either leaves the group to a waiting call
/// or finishes it.
struct WriterSlot<'a> {
    files: &'a FileSet,
    indexes: &'a IndexCache,
    shard: Option<Shard>,
    queue: &'a Queue,
    state: MutexGuard<'a, QueueState>,
}

impl<'a> WriterSlot<'a> {
    fn acquire(
        queue: &'a Queue,
        files: &'a FileSet,
        indexes: &'a IndexCache,
        shard: Option<Shard>,
    ) -> Self {
        queue.waiter_count.fetch_add(1, SeqCst);
        let state = queue.state.lock().unwrap_or_else(PoisonError::into_inner);
        queue.waiter_count.fetch_sub(1, SeqCst);
        Self {
            files,
            indexes,
            shard,
            queue,
            state,
        }
    }

    /// Returns the current group if it can admit `id`, and otherwise begins a new group. Returns
    /// `None` if the file lock is not available.
    fn join_group(
        &mut self,
        id: &FoldedId,
        freshness: &mut Freshness,
    ) -> Result<Option<&mut Group>> {
        let can_admit = |group: &Group| group.can_admit(self.files, self.indexes, id);
        if !self.state.group.as_ref().is_some_and(can_admit) {
            self.finish_group();
            self.end_long_streak();
            self.state.group = self.try_lock(id, freshness)?.map(Group::begin);
        }
        Ok(self.state.group.as_mut())
    }

    /// Tries to lock the file for writing. A large unindexed file is first read without the lock,
    /// so that only the records appended meanwhile are read under the lock.
    fn try_lock(
        &self,
        id: &FoldedId,
        freshness: &mut Freshness,
    ) -> Result<Option<JournalFile<'a>>> {
        let try_open = || JournalFile::try_open_for_write(self.files, self.shard);
        match try_open()? {
            Some(mut file)
                if *freshness == Freshness::Unknown && self.indexes.needs_long_scan(&file, id) =>
            {
                self.indexes.unlock_and_read(&mut file, id, &mut drop)?;
                *freshness = Freshness::JustValidated;
                try_open()
            }
            file => Ok(file),
        }
    }

    fn has_waiters(&self) -> bool {
        self.queue.waiter_count.load(SeqCst) > 0
    }

    fn finish_group(&mut self) {
        let Some(group) = self.state.group.take() else {
            return;
        };
        group.finish(self.files, self.indexes);
        let (now, is_contended) = (Instant::now(), self.has_waiters());
        let streak = self.state.streak.get_or_insert(Streak {
            start_time: now,
            last_unlock_time: now,
            is_contended,
        });
        streak.last_unlock_time = now;
        streak.is_contended |= is_contended;
    }

    fn end_long_streak(&mut self) {
        let Some(streak) = &self.state.streak else {
            return;
        };
        let remaining_gap = MAX_BACKOFF.saturating_sub(streak.last_unlock_time.elapsed());
        if remaining_gap.is_zero() || streak.start_time.elapsed() >= MAX_STREAK_DURATION {
            if streak.is_contended {
                thread::sleep(remaining_gap);
            }
            self.state.streak = None;
        }
    }
}

impl Drop for WriterSlot<'_> {
    fn drop(&mut self) {
        let is_open = self.state.group.as_ref().is_some_and(Group::is_open);
        if !(is_open && self.has_waiters()) {
            self.finish_group();
        }
    }
}
