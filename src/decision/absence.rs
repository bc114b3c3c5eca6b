//! Decides whether a lookup that finds no effect may release the operation.
//!
//! The condition numbers are those of "When an absence counts" in `docs/lookups.md`.

use std::time::{Duration, SystemTime};

use super::history::Histories;
use super::observation::Observation;
use super::refusal::Refusal;
use super::release::check_release;
use super::report::{RecordFields, Report, Reporter};
use super::termination::TerminationEvidence;
use crate::model::{
    Author, MAX_CLOCK_SKEW, OperationId, Outcome, Record, add_saturating, format_time,
};

/// The result of a lookup that found no effect at the provider.
#[derive(Clone, Copy, Debug)]
pub struct Absence {
    /// The longest time that a request may need to reach the provider and appear in the lookup.
    pub delay: Duration,
    pub lookup_started_at: SystemTime,
    /// The number of records that the operation had at `lookup_started_at`.
    pub records_seen: u64,
    /// The claim's time comes from another host's clock.
    pub is_from_another_host: bool,
    /// The provider has finally refused the attempt's key, so the release must change the key.
    pub is_decline: bool,
}

/// The reason why an absence does not release the operation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReleaseBlocker {
    #[error("the claim has no idempotency key, so only an operator can release it")]
    MissingKey,
    #[error("the worker has not reported, and is not known to have exited")]
    WorkerUnreported,
    #[error("the action was still running after its deadline, and its worker has not reported")]
    Overrun,
    #[error(
        "a process of the attempt was still running when its outcome was stored, so only an operator can release it"
    )]
    SurvivingProcess,
    #[error("a request may still be in flight; retry at {}", format_time(*.0))]
    TooEarly(SystemTime),
    #[error("the last record has no readable time, so only an operator can release it")]
    UnreadableTime,
    #[error("a record was stored during the lookup; retry")]
    HistoryChanged,
    #[error("the operation has overlapping attempts, so only an operator can release it")]
    OverlappingAttempts,
    #[error(
        "the unknown outcome is redacted or is not the worker's own, so only an operator can release it"
    )]
    UnattributableOutcome,
    /// The caller stores an `unknown` for the worker, which starts the delay of condition 3.
    #[error("the worker exited without a report")]
    WorkerDied,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// Returns the release to store, if all five conditions hold and [`check_release`] allows it.
pub fn decide_absence<'a>(
    id: &OperationId,
    absence: &Absence,
    histories: &'a Histories,
    observations: &[Observation],
) -> Result<RecordFields<'a>, ReleaseBlocker> {
    // Condition 4: no record was stored during the lookup.
    let history = histories.get(id).ok_or(ReleaseBlocker::HistoryChanged)?;
    if history.state.record_count != absence.records_seen || !history.state.is_in_doubt() {
        return Err(ReleaseBlocker::HistoryChanged);
    }
    // Condition 1: the claim has an idempotency key.
    let claim = history
        .get_current_claim()
        .ok_or(ReleaseBlocker::MissingKey)?;
    claim.key().ok_or(ReleaseBlocker::MissingKey)?;
    // Condition 5: only one execution is in doubt.
    if history.state.requires_manual_resolution() {
        return Err(ReleaseBlocker::OverlappingAttempts);
    }
    // Condition 2: the worker has reported `unknown`, or its deadline bounds its requests.
    let is_dead_guard = observations.last().is_some_and(Observation::is_dead_guard);
    let expiry_time = match history.termination {
        _ if history.expired_attempts.has_any_overrun() => return Err(ReleaseBlocker::Overrun),
        TerminationEvidence::Reported => None,
        TerminationEvidence::Unreported | TerminationEvidence::Overrun if is_dead_guard => {
            return Err(ReleaseBlocker::WorkerDied);
        }
        TerminationEvidence::Unreported => {
            let expiry_time = absence.compute_expiry_time(claim);
            Some(expiry_time.ok_or(ReleaseBlocker::WorkerUnreported)?)
        }
        TerminationEvidence::Overrun => return Err(ReleaseBlocker::Overrun),
        TerminationEvidence::SurvivingProcess => return Err(ReleaseBlocker::SurvivingProcess),
        TerminationEvidence::Unattributable => return Err(ReleaseBlocker::UnattributableOutcome),
    };
    // The deadline replaces missing evidence of the worker's exit, as an operator's confirmation does.
    let release = Outcome::not_applied("");
    let report = Report {
        is_worker_exit_confirmed: expiry_time.is_some(),
        ..Report::new(Reporter::Lookup(id), &release, Some(claim.attempt()))
    };
    check_release(&report, report.attempt, histories, observations)?;
    // Condition 3 is last, so that `TooEarly` means that a later lookup can succeed. `delay` must
    // have elapsed since the claim too, in case the clock was set back after the claim.
    let last_record = &history.last_record;
    let absence_after_last_record = Absence {
        // The late report of an earlier attempt can come from any host.
        is_from_another_host: absence.is_from_another_host
            || last_record.attempt() != claim.attempt(),
        ..*absence
    };
    let earliest_start = absence_after_last_record
        .compute_earliest_start(last_record)?
        .max(absence.compute_earliest_start(claim)?)
        .max(expiry_time.unwrap_or(SystemTime::UNIX_EPOCH));
    if absence.lookup_started_at < earliest_start {
        return Err(ReleaseBlocker::from_earliest_start(earliest_start));
    }
    Ok(RecordFields {
        records_seen: Some(history.state.record_count),
        author: Author::Lookup,
        is_decline: absence.is_decline,
        ..RecordFields::from_record(claim)
    })
}

impl Absence {
    /// Returns the earliest `lookup_started_at` that satisfies condition 3 with respect to `record`.
    pub fn compute_earliest_start(&self, record: &Record) -> Result<SystemTime, ReleaseBlocker> {
        let clock_skew = MAX_CLOCK_SKEW * u32::from(self.is_from_another_host);
        let write_time = record
            .get_max_write_time()
            .ok_or(ReleaseBlocker::UnreadableTime)?;
        Ok(add_saturating(
            write_time,
            self.delay.saturating_add(clock_skew),
        ))
    }

    /// Returns the earliest `lookup_started_at` that can release `claim` without a report. Only a
    /// guard's deadline counts, because only a guard enforces it and stores an overrun.
    fn compute_expiry_time(&self, claim: &Record) -> Option<SystemTime> {
        let deadline = claim.metadata.deadline?;
        let margin = self.delay.saturating_add(MAX_CLOCK_SKEW);
        claim
            .worker()?
            .is_guard
            .then(|| add_saturating(deadline, margin))
    }
}

impl ReleaseBlocker {
    /// Rounds `earliest_start` up to a whole second, because callers get it with that precision.
    pub fn from_earliest_start(earliest_start: SystemTime) -> Self {
        let since_epoch = earliest_start
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let seconds = since_epoch.as_secs() + u64::from(since_epoch.subsec_nanos() > 0);
        Self::TooEarly(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
    }

    pub fn get_retry_time(&self) -> Option<SystemTime> {
        match self {
            Self::TooEarly(time) => Some(*time),
            _ => None,
        }
    }
}
