//! `record` stores the outcome of a worker without a guard, and `resolve` stores an operator's finding.

use super::handle::Journal;
use super::report::Stored;
use crate::decision::{Refusal, Report, Reporter};
use crate::error::{Error, Result};
use crate::model::{Attempt, Author, Envelope, OperationId, Outcome, Status};

/// Identifies the attempt whose outcome a worker stores.
#[derive(Clone, Copy, Debug)]
pub enum AttemptRef<'a> {
    /// The envelope and the attempt. The attempt defaults to the current one, except for a release.
    Envelope(&'a Envelope, Option<Attempt>),
    /// The operation's id and the attempt that the claim returned.
    Id(&'a OperationId, Attempt),
    /// The envelope and the id of the claimed tool call. A call without an id is matched by its
    /// payload. The outcome of a call without a claim is stored too, because the call has run.
    Call(&'a Envelope, Option<&'a str>),
}

/// The options of [`Journal::resolve`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ResolveOptions {
    /// The attempt that the operator checked. A release and an overrule must name the current one.
    pub attempt: Option<Attempt>,
    /// The operator's name. The default is `SUDO_USER`, or else the login name.
    pub by: Option<String>,
    /// Cancels the operation's successes, which stay in its history. With `not-applied`, the action
    /// can run again. With `succeeded`, the new success replaces them and by default keeps the receipt.
    pub overrule: bool,
    /// For a release: confirms that a worker of unknown liveness has exited.
    pub worker_ended: bool,
    /// For a release: the provider has declined the attempt's key, so the next attempt gets a new
    /// one. The operation may already be released.
    pub new_key: bool,
    /// For a success: uses the result that was stored with the `unknown` as the receipt.
    pub keep_result: bool,
}

impl Journal {
    /// Stores the outcome of an attempt that was claimed with [`Self::claim`].
    pub fn record(&self, attempt: AttemptRef, outcome: &Outcome) -> Result<Stored> {
        let (reporter, attempt) = match attempt {
            AttemptRef::Envelope(envelope, attempt) => (Reporter::Worker(envelope), attempt),
            AttemptRef::Id(id, attempt) => (Reporter::WorkerById(id), Some(attempt)),
            AttemptRef::Call(envelope, call_id) => {
                let report = Report::new(Reporter::Hook(envelope, call_id), outcome, None);
                return self.store_run_outcome(report);
            }
        };
        self.store_report(Report::new(reporter, outcome, attempt))
    }

    /// Whether the tool call has a claim. The parameters are those of [`AttemptRef::Call`].
    pub fn is_claimed(&self, envelope: &Envelope, call_id: Option<&str>) -> Result<bool> {
        let (histories, _) = self.read_histories(&envelope.id)?;
        Ok(histories.find_tool_call_claim(envelope, call_id).is_some())
    }

    /// Stores an operator's finding at the provider. `outcome` must be a success or a release, with
    /// a note that states the evidence.
    pub fn resolve(
        &self,
        id: &OperationId,
        outcome: &Outcome,
        options: &ResolveOptions,
    ) -> Result<Stored> {
        let has_note = outcome.note().is_some_and(|note| !note.trim().is_empty());
        if outcome.status() == Status::Unknown || !has_note {
            return Err(self.build_refusal_error(id, Refusal::FindingRequired));
        }
        if let Some(message) = options.find_conflict(outcome) {
            return Err(Error::invalid_input("invalid-resolve-options", message));
        }
        let decline = options.new_key.then(|| outcome.clone().into_decline());
        let outcome = decline.as_ref().unwrap_or(outcome);
        self.store_report(Report {
            operator_name: options.by.as_deref(),
            is_overrule: options.overrule,
            is_worker_exit_confirmed: options.worker_ended,
            keeps_result: options.keep_result,
            ..Report::new(Reporter::Operator(id), outcome, options.attempt)
        })
    }
}

impl ResolveOptions {
    /// Returns an error message if the options contradict each other or `outcome`.
    fn find_conflict(&self, outcome: &Outcome) -> Option<&'static str> {
        let author = self.by.as_deref().map(Author::from_name);
        let is_success_without_receipt = outcome.is_success() && outcome.receipt().is_none();
        if author.is_some_and(|author| author != Author::Operator) {
            Some(
                "`by` names an operator, and cannot be lookup, hook, repeat-after, rate-limit or overrun",
            )
        } else if self.overrule && self.attempt.is_none() {
            Some("an overrule requires the current attempt number")
        } else if self.worker_ended && outcome.is_success() {
            Some("`worker_ended` applies only to not-applied")
        } else if self.new_key && outcome.is_success() {
            Some("`new_key` applies only to not-applied")
        } else if self.keep_result && (self.overrule || !is_success_without_receipt) {
            Some("`keep_result` applies only to succeeded, without a receipt or an overrule")
        } else {
            None
        }
    }
}
