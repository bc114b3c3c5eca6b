//! Reconciles an in-doubt attempt with the result of the user's search of the provider.

use std::time::{Duration, SystemTime};

use crate::decision::{
    Absence, Answer, Histories, RecordFields, ReleaseBlocker, Report, Reporter, decide_absence,
};
use crate::error::Result;
use crate::journal::{Journal, Stored, build_record, find_refusal, process, workers};
use crate::model::{Attempt, IdempotencyKey, OperationId, Outcome};
use crate::store::{ReadIntegrity, Write};

/// The result of a search of the provider for an action's effect. The search must be read-only.
#[derive(Clone, Debug)]
pub enum Lookup {
    /// The provider has a result, judged by the action's own criterion. Only a success is stored.
    Found(Outcome),
    /// The provider has no record of the action. The next attempt keeps the key, so report a
    /// request that has failed permanently as `Declined`.
    Absent {
        /// The longest time that a request may need to reach the provider and appear in the search.
        /// The duration must also cover any work that outlives the attempt.
        after: Duration,
    },
    /// The provider has finally refused the request with the attempt's key. This has all the
    /// conditions of `Absent`, and the next attempt gets a new key.
    Declined {
        /// As for `Absent`: another request of the attempt may still be in flight.
        after: Duration,
    },
    /// The search was inconclusive.
    Unknown,
}

/// The state of an operation after a [`Lookup`].
#[derive(Clone, Debug)]
#[must_use]
pub enum Settlement {
    /// The operation has succeeded.
    Succeeded(Stored),
    /// The action may run again.
    Released(Stored),
    /// The operation stays in doubt. The string is a sentence that gives the reason.
    InDoubt(String),
}

/// A snapshot, taken at the start of a lookup, of an in-doubt attempt whose worker is not known to
/// be alive.
#[derive(Clone, Debug)]
pub struct Doubt {
    journal: Journal,
    id: OperationId,
    attempt: Attempt,
    key: Option<IdempotencyKey>,
    records_seen: u64,
    lookup_started_at: SystemTime,
    /// The operation has succeeded, and only a repeat that cannot run puts it in doubt.
    is_repeat_blocked: bool,
}

impl Journal {
    /// Returns the attempt of `id` to look up, or `None` if the operation is not in doubt or its
    /// worker is alive.
    ///
    /// The lookup must see every effect that was visible at `lookup_started_at`. A time in the
    /// future is treated as now.
    pub fn doubt(&self, id: &OperationId, lookup_started_at: SystemTime) -> Result<Option<Doubt>> {
        let (histories, _) = self.read_histories(id)?;
        let is_idle = |state| workers::get_activity(state, self.store().is_local()).is_idle;
        let history = histories
            .get(id)
            .filter(|history| history.state.is_repeat_blocked || is_idle(&history.state));
        Ok(history.map(|history| Doubt {
            journal: self.clone(),
            id: id.clone(),
            attempt: history.state.current_attempt,
            key: history.get_current_key(),
            records_seen: history.state.record_count,
            lookup_started_at: lookup_started_at.min(SystemTime::now()),
            is_repeat_blocked: history.state.is_repeat_blocked,
        }))
    }
}

impl Doubt {
    /// Takes the snapshot for a lookup that starts now. Returns `None` unless
    /// [`Answer::is_idle_in_doubt`] is true.
    pub(super) fn from_answer(journal: &Journal, answer: &Answer) -> Option<Self> {
        let attempt = answer.attempt.filter(|_| answer.is_idle_in_doubt())?;
        Some(Self {
            journal: journal.clone(),
            id: answer.operation_id.clone(),
            attempt,
            key: answer.key.clone(),
            records_seen: answer.records_seen,
            lookup_started_at: SystemTime::now(),
            is_repeat_blocked: false,
        })
    }

    /// The attempt in doubt.
    pub fn attempt(&self) -> Attempt {
        self.attempt
    }

    /// The idempotency key that the attempt sent to the provider, if it had one.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        self.key.as_ref()
    }

    /// Whether no lookup can resolve the operation, because a repeat is due and cannot run.
    #[doc(hidden)]
    pub fn is_repeat_blocked(&self) -> bool {
        self.is_repeat_blocked
    }

    /// Stores the outcome that `lookup` proves. [`Lookup::Absent`] releases the operation only if no
    /// request can still be in flight.
    pub fn settle(self, lookup: Lookup) -> Result<Settlement> {
        Ok(self.settle_with_retry_time(lookup)?.0)
    }

    /// Also returns the value for [`Answer::retry_at`].
    pub(super) fn settle_with_retry_time(
        self,
        lookup: Lookup,
    ) -> Result<(Settlement, Option<SystemTime>)> {
        let is_decline = matches!(lookup, Lookup::Declined { .. });
        let settlement = match lookup {
            _ if self.is_repeat_blocked => Settlement::InDoubt(
                "A repeat is due and cannot run, so an operator must overrule the last run.".into(),
            ),
            Lookup::Found(outcome) if outcome.is_success() => self.store_success(outcome)?,
            Lookup::Found(outcome) => Settlement::InDoubt(format!(
                "The lookup found a result that is not a success: {}.",
                outcome.note().unwrap_or("no reason was given")
            )),
            Lookup::Absent { after } | Lookup::Declined { after } => {
                return self.settle_absence(after, is_decline);
            }
            Lookup::Unknown => Settlement::InDoubt("The lookup was inconclusive.".into()),
        };
        Ok((settlement, None))
    }

    fn settle_absence(
        &self,
        delay: Duration,
        is_decline: bool,
    ) -> Result<(Settlement, Option<SystemTime>)> {
        let result = self.journal.append(&self.id, |histories, integrity| {
            self.prepare_absence_write(delay, is_decline, histories, integrity)
        })?;
        let blocker = match result {
            Ok(stored) => return Ok((Settlement::Released(stored), None)),
            Err(blocker) => blocker,
        };
        let finding = if is_decline { "a decline" } else { "no effect" };
        let message = format!("The lookup found {finding}, but {blocker}.");
        Ok((Settlement::InDoubt(message), blocker.get_retry_time()))
    }

    fn store_success(&self, mut outcome: Outcome) -> Result<Settlement> {
        if outcome.note().is_none() {
            outcome = outcome.with_note("the lookup found it");
        }
        let report = Report::new(Reporter::Lookup(&self.id), &outcome, Some(self.attempt));
        let result = self.journal.store_report(report);
        match result.as_ref().err().and_then(find_refusal) {
            Some(refusal) => Ok(Settlement::InDoubt(format!(
                "The lookup found the effect, but {refusal}."
            ))),
            None => result.map(Settlement::Succeeded),
        }
    }

    fn prepare_absence_write(
        &self,
        delay: Duration,
        is_decline: bool,
        histories: &Histories,
        integrity: ReadIntegrity,
    ) -> Result<(Write, Result<Stored, ReleaseBlocker>)> {
        // An absence proves nothing about a later attempt whose claim the journal has lost.
        integrity.ensure_complete()?;
        let is_local = self.journal.store().is_local();
        let claim = histories
            .get(&self.id)
            .and_then(|history| history.get_current_claim());
        let worker = claim.and_then(|claim| claim.worker()).unwrap_or_default();
        let absence = Absence {
            delay,
            lookup_started_at: self.lookup_started_at,
            records_seen: self.records_seen,
            is_from_another_host: !process::is_on_this_host(&worker, is_local),
            is_decline,
        };
        let observations = workers::observe_workers(histories.get_state(&self.id), is_local);
        let decision = decide_absence(&self.id, &absence, histories, &observations);
        match (decision, claim) {
            (Ok(fields), _) => {
                let delay = humantime::format_duration(delay);
                let finding = if is_decline { "a decline" } else { "no trace" };
                let outcome =
                    Outcome::not_applied(format!("the lookup found {finding} after {delay}"));
                let record = build_record(&self.id, &fields, &outcome, None)?;
                let stored = Stored::new(record.clone());
                Ok((Write::Record(record.into()), Ok(stored)))
            }
            // The time of the worker's exit is unknown, so `delay` starts at this `unknown`.
            (Err(ReleaseBlocker::WorkerDied), Some(claim)) => {
                let outcome = Outcome::unknown("its worker ended without a report");
                let fields = RecordFields::from_record(claim);
                let record = build_record(&self.id, &fields, &outcome, None)?;
                let blocker = match absence.compute_earliest_start(&record) {
                    Ok(earliest_start) => ReleaseBlocker::from_earliest_start(earliest_start),
                    Err(blocker) => blocker,
                };
                Ok((Write::Record(record.into()), Err(blocker)))
            }
            (Err(blocker), _) => Ok((Write::Nothing, Err(blocker))),
        }
    }
}
