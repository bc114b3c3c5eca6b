//! A guard whose steps run in order on any thread, so that its caller can be cancelled at any time.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::journal_handle::JournalHandle;
use super::lazy_journal::LazyJournal;
use super::progress::{OpenFn, Progress, StepRequest};
use super::sync::lock_ignoring_poison;
use crate::decision::{Answer, Decision};
use crate::error::Result;
use crate::guard::lookup::Lookup;
use crate::guard::pool::Job;
use crate::guard::steps::{Guard, Step};
use crate::journal::{ClaimOptions, Stored};
use crate::model::{Envelope, Outcome, ReceiptForm};

/// A [`Guard`] for one call of a guarded function.
///
/// Each `queue_*` method returns a [`PendingStep`]. Steps run in the order in which they were
/// queued, even if no task awaits them any more. So a cancelled call can queue its outcome while
/// its claim is still in flight.
///
/// Call the other methods between steps. Those that are documented as non-blocking may be called
/// at any time.
pub struct SequencedGuard {
    shared: Arc<Shared>,
    queued_count: u64,
}

/// A queued step. The later steps of its guard block until this one has run.
#[must_use = "call `run` or `spawn`"]
pub struct PendingStep {
    shared: Arc<Shared>,
    sequence_number: u64,
    request: StepRequest,
}

/// The result of an operation that has already succeeded.
pub struct StoredResult {
    /// The receipt as JSON text, if the record has one.
    pub receipt: Option<String>,
    /// False if the receipt holds only a part of the result.
    pub is_complete: bool,
}

struct Shared {
    journal: Arc<LazyJournal>,
    /// A step holds this lock while it runs.
    state: Mutex<State>,
    step_completed: Condvar,
}

struct State {
    progress: Progress,
    completed_count: u64,
    /// A step has had to wait on `step_completed`. That is rare, and notifying is a system call.
    has_waiter: bool,
}

impl SequencedGuard {
    /// Does no I/O. The first step opens the journal if necessary.
    pub fn new(handle: &JournalHandle, envelope: Envelope, options: ClaimOptions) -> Self {
        let state = State {
            progress: Progress::new(envelope, options),
            completed_count: 0,
            has_waiter: false,
        };
        let shared = Shared {
            journal: Arc::clone(handle.get_lazy_journal()),
            state: Mutex::new(state),
            step_completed: Condvar::new(),
        };
        Self {
            shared: Arc::new(shared),
            queued_count: 0,
        }
    }

    /// Queues [`Guard::claim`]. Its result goes to [`Self::get_next_step`].
    pub fn queue_claim(&mut self) -> PendingStep {
        self.queue_step(StepRequest::Claim)
    }

    /// Queues [`Guard::check`]. Its result goes to [`Self::get_next_step`].
    pub fn queue_check(&mut self) -> PendingStep {
        self.queue_step(StepRequest::Check)
    }

    /// Queues [`Guard::settle`]. Its result goes to [`Self::take_stored`].
    pub fn queue_settle(&mut self, lookup: Lookup) -> PendingStep {
        self.queue_step(StepRequest::Settle(lookup))
    }

    /// Queues [`Guard::finish`]. Its result goes to [`Self::take_stored`].
    pub fn queue_finish(&mut self, outcome: Outcome) -> PendingStep {
        self.queue_step(StepRequest::Finish(outcome))
    }

    /// For an exception or a cancellation: queues a step that stores `outcome` only if the earlier
    /// steps leave a claim without one. Returns `None` if no step is needed. Non-blocking.
    pub fn queue_abandon(&mut self, outcome: Outcome) -> Option<PendingStep> {
        let has_no_open_claim = self
            .try_lock_idle()
            .is_some_and(|state| !state.progress.needs_outcome);
        // A forked child has no claim, and a step that was in flight completes only in its parent.
        if has_no_open_claim || !self.shared.journal.process.is_current() {
            return None;
        }
        Some(self.queue_step(StepRequest::Abandon(outcome)))
    }

    /// Whether every queued step has completed. Non-blocking.
    pub fn is_idle(&self) -> bool {
        self.try_lock_idle().is_some()
    }

    /// Returns the result of the last claim or check. [`Step::Run`] becomes an error once the deadline
    /// has passed, so call this immediately before the function, and [`Self::queue_abandon`] on an error.
    pub fn get_next_step(&self) -> Result<Step> {
        let progress = &self.lock_state().progress;
        if let Some(guard) = &progress.guard {
            guard.ensure_before_deadline()?;
        }
        progress.next_step.clone()
    }

    /// Takes the result of the last write of an outcome. Returns `None` if there was no write, or
    /// if a step is in flight. Non-blocking.
    pub fn take_stored(&self) -> Option<Result<Stored>> {
        self.try_lock_idle()?.progress.stored.take()
    }

    /// Whether the claim was granted, and no step has tried to store its outcome.
    pub fn needs_outcome(&self) -> bool {
        self.lock_state().progress.needs_outcome
    }

    /// Calls [`Guard::returned`], after which no outcome can release the attempt.
    pub fn mark_returned(&self) {
        if let Some(guard) = &mut self.lock_state().progress.guard {
            guard.returned();
        }
    }

    /// Applies `read` to the answer of the last claim or check, which saves cloning that answer.
    pub fn read_answer<T>(&self, read: impl FnOnce(&Answer) -> Option<T>) -> Option<T> {
        read(self.lock_state().progress.guard.as_ref()?.answer()?)
    }

    /// Returns the action name as a claim stores it, or `None` until a step has opened the journal.
    pub fn get_action_name(&self) -> Option<String> {
        let progress = &self.lock_state().progress;
        let envelope = progress.guard.as_ref()?.envelope();
        envelope.action_name().map(String::from)
    }

    /// Returns `None` unless the last decision was `reuse-receipt`.
    pub fn get_stored_result(&self) -> Option<StoredResult> {
        self.read_answer(|answer| {
            let has_succeeded = answer.decision == Decision::ReuseReceipt;
            let record = answer.record.as_ref().filter(|_| has_succeeded)?;
            let receipt = record.as_json().field("receipt");
            Some(StoredResult {
                receipt: receipt.map(|receipt| receipt.to_string()),
                is_complete: record.receipt_form() != ReceiptForm::Partial,
            })
        })
    }

    /// Returns [`Guard::advice`] with the code of a failed claim, or a safe default while a step is in
    /// flight. Non-blocking.
    pub fn get_advice(&self) -> String {
        let Some(state) = self.try_lock_idle() else {
            return Guard::MAY_HAVE_RUN.into();
        };
        let advice = match &state.progress.guard {
            Some(guard) => guard.advice(),
            None => Guard::NOT_CLEARED.into(),
        };
        match &state.progress.next_step {
            Ok(_) => advice,
            Err(error) => format!("{advice} Error code: {}.", error.code()),
        }
    }

    fn queue_step(&mut self, request: StepRequest) -> PendingStep {
        let sequence_number = self.queued_count;
        self.queued_count += 1;
        PendingStep {
            shared: Arc::clone(&self.shared),
            sequence_number,
            request,
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        lock_ignoring_poison(&self.shared.state)
    }

    /// Returns `None` while a step is queued or running.
    fn try_lock_idle(&self) -> Option<MutexGuard<'_, State>> {
        let state = self.shared.state.try_lock().ok()?;
        (state.completed_count == self.queued_count).then_some(state)
    }
}

impl PendingStep {
    /// Runs the step on the calling thread, which may block on the journal.
    pub fn run(self) {
        self.run_in_sequence(LazyJournal::open);
    }

    /// Runs the step on the thread pool, and then calls `on_complete` on the same thread.
    ///
    /// If the pool is unavailable, returns the step as a job. The caller must then run that job
    /// itself, and must not wait for `on_complete`.
    pub fn spawn(self, on_complete: impl FnOnce() + Send + 'static) -> Result<(), Job> {
        let process = self.shared.journal.process;
        // A forked child must neither use its parent's pool nor wake its parent's event loop.
        if !process.is_current() {
            return Err(Box::new(|| self.run()));
        }
        process.pool.submit(Box::new(|| {
            self.run_in_sequence(LazyJournal::open_single_flight);
            on_complete();
        }))
    }

    fn run_in_sequence(self, open: OpenFn) {
        let shared = &self.shared;
        let mut state = lock_ignoring_poison(&shared.state);
        while state.completed_count < self.sequence_number {
            state.has_waiter = true;
            state = shared
                .step_completed
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
        state.progress.run_step(self.request, &shared.journal, open);
        state.completed_count += 1;
        if state.has_waiter {
            shared.step_completed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::journal::Journal;
    use crate::model::Status;
    use crate::store::Options;

    #[test]
    fn an_abandon_that_starts_first_waits_for_the_claim_and_then_releases_it() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal.jsonl");
        Journal::init(&path, &Options::default()).unwrap();
        let handle = JournalHandle::new(path, Options::default()).unwrap();
        let envelope = Envelope::seal("pay".parse().unwrap(), "{}").unwrap();
        let mut guard = SequencedGuard::new(&handle, envelope, ClaimOptions::default());
        let release = Outcome::not_applied("cancelled");

        let claim = guard.queue_claim();
        let abandon = guard.queue_abandon(release.clone()).unwrap();
        let (sender, completion) = mpsc::channel();
        assert!(abandon.spawn(move || sender.send(()).unwrap()).is_ok());
        assert!(!guard.is_idle());
        assert_eq!(guard.get_advice(), Guard::MAY_HAVE_RUN);

        claim.run();
        completion.recv().unwrap();
        let stored = guard.take_stored().unwrap().unwrap();
        assert_eq!(stored.record.status(), Status::NotApplied);
        assert!(guard.queue_abandon(release).is_none());
    }
}
