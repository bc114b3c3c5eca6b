//! The runtime's guard. Its steps run on the calling thread or, for an async call, on the pool.

use idempotency_check::Step;
use idempotency_check::runtime::{PendingStep, SequencedGuard};
use pyo3::prelude::*;

use crate::completion_queue::{CompletionQueue, JobId};
use crate::errors::to_journal_error;
use crate::handle::Handle;
use crate::interpreter::run_without_gil;
use crate::values::{ClaimOptions, Envelope, Lookup, Outcome, Stored, to_unix_seconds};

pub const RUN: u8 = 0;
pub const LOOK_UP: u8 = 1;
pub const PAUSE: u8 = 2;
pub const STOP: u8 = 3;

/// Wraps a [`SequencedGuard`], whose documentation says when each method may be called.
///
/// Each `start_*` method starts a step. It returns the job id that `completions` receives when the
/// step completes, or `None` if there is nothing left to wait for.
#[pyclass]
pub struct Guard {
    #[pyo3(get)]
    operation_id: String,
    guard: SequencedGuard,
    /// If false, the guard never claims, and only looks up an in-doubt attempt.
    may_run: bool,
    /// `None` makes each step block the calling thread.
    completions: Option<CompletionQueue>,
}

#[pymethods]
impl Guard {
    #[new]
    fn new(
        handle: &Handle,
        envelope: &Envelope,
        options: &ClaimOptions,
        may_run: bool,
        completions: Option<&CompletionQueue>,
    ) -> Self {
        Self {
            operation_id: envelope.0.id().as_str().into(),
            guard: SequencedGuard::new(&handle.0, envelope.0.clone(), options.0.clone()),
            may_run,
            completions: completions.cloned(),
        }
    }

    fn start_decision(&mut self, py: Python) -> PyResult<Option<JobId>> {
        let step = if self.may_run {
            self.guard.queue_claim()
        } else {
            self.guard.queue_check()
        };
        self.start_step(py, step)
    }

    fn start_finish(&mut self, py: Python, outcome: &Outcome) -> PyResult<Option<JobId>> {
        let step = self.guard.queue_finish(outcome.0.clone());
        self.start_step(py, step)
    }

    fn start_settle(&mut self, py: Python, lookup: &Lookup) -> PyResult<Option<JobId>> {
        let step = self.guard.queue_settle(lookup.0.clone());
        self.start_step(py, step)
    }

    /// With `blocking`, the step runs on the calling thread even in an async call.
    fn start_abandon(
        &mut self,
        py: Python,
        outcome: &Outcome,
        blocking: bool,
    ) -> PyResult<Option<JobId>> {
        let Some(step) = self.guard.queue_abandon(outcome.0.clone()) else {
            return Ok(None);
        };
        if blocking {
            self.completions = None;
        }
        self.start_step(py, step)
    }

    fn is_idle(&self) -> bool {
        self.guard.is_idle()
    }

    /// Raises `JournalError` instead of returning `RUN` after the deadline.
    fn get_next_step(&self) -> PyResult<u8> {
        let step = self.guard.get_next_step().map_err(to_journal_error)?;
        Ok(match step {
            Step::Run => RUN,
            Step::LookUp => LOOK_UP,
            Step::Pause(_) => PAUSE,
            Step::Stop => STOP,
        })
    }

    fn get_pause_seconds(&self) -> f64 {
        match self.guard.get_next_step() {
            Ok(Step::Pause(pause)) => pause.as_secs_f64(),
            _ => 0.0,
        }
    }

    /// Raises `JournalError` if the last write of an outcome failed.
    fn take_stored(&self) -> PyResult<Option<Stored>> {
        let stored = self.guard.take_stored().transpose();
        Ok(stored.map_err(to_journal_error)?.map(Stored))
    }

    fn needs_outcome(&self) -> bool {
        self.guard.needs_outcome()
    }

    fn mark_returned(&self) {
        self.guard.mark_returned();
    }

    /// Returns the operation id, the attempt number and the idempotency key.
    fn get_attempt(&self) -> Option<(&str, u64, Option<String>)> {
        self.guard.read_answer(|answer| {
            let key = answer.key.as_ref().map(|key| key.as_str().into());
            Some((self.operation_id.as_str(), answer.attempt?.get(), key))
        })
    }

    /// Returns the attempt's deadline as a Unix time.
    fn get_deadline(&self) -> Option<f64> {
        let deadline = self.guard.read_answer(|answer| answer.deadline);
        deadline.map(to_unix_seconds)
    }

    fn get_action_name(&self) -> Option<String> {
        self.guard.get_action_name()
    }

    fn get_answer_json(&self) -> Option<String> {
        self.guard
            .read_answer(|answer| Some(answer.to_json().to_string()))
    }

    /// If the operation has succeeded, returns its receipt and whether that is the complete result.
    fn get_stored_result(&self) -> Option<(Option<String>, bool)> {
        let result = self.guard.get_stored_result()?;
        Some((result.receipt, result.is_complete))
    }

    fn get_advice(&self) -> String {
        self.guard.get_advice()
    }
}

impl Guard {
    fn start_step(&self, py: Python, step: PendingStep) -> PyResult<Option<JobId>> {
        let Some(completions) = self.completions.clone() else {
            return run_blocking(py, || step.run());
        };
        let job_id = completions.allocate_job_id();
        match step.spawn(move || completions.mark_completed(job_id)) {
            Ok(()) => Ok(Some(job_id)),
            Err(job) => run_blocking(py, job),
        }
    }
}

fn run_blocking(py: Python, job: impl FnOnce() + Send) -> PyResult<Option<JobId>> {
    run_without_gil(py, || {
        job();
        Ok(None)
    })
}
