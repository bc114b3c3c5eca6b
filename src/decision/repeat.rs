//! Decides whether a success has expired under `repeat_after`, so that its action may run again.

use std::time::{Duration, SystemTime};

use super::history::{Histories, History};
use super::report::RecordFields;
use super::table::{MatchedRule, match_rule};
use crate::model::{Author, Envelope, MAX_CLOCK_SKEW, Record, Status, Success, add_saturating};

/// The field in which a claim stores its `repeat_after` option.
pub const REPEAT_AFTER_FIELD: &str = "repeat_after";

/// The result for a repeat that is due.
pub enum RepeatDecision<'a> {
    /// Store this overrule, which releases the operation.
    Release(RecordFields<'a>),
    /// The repeat cannot run, and the stored success must not be replayed as its result.
    Blocked {
        blocker: RepeatBlocker,
        /// The `unknown` that makes the operation unfinished, unless the journal has one.
        record_to_store: Option<RecordFields<'a>>,
    },
}

/// The reason why a repeat cannot run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RepeatBlocker {
    #[error("the last run has conflicting successes, so it may have had two effects")]
    Duplicate,
    #[error("another attempt overlaps the last run, and may have had an effect")]
    UnresolvedAttempt,
    #[error("the last run is dated over five minutes in the future, so its age is unknown")]
    FutureTime,
}

/// Returns `None` unless the operation has a success, and that success is at least `min_age` old or
/// is dated in the future.
pub fn decide_repeat<'a>(
    envelope: &Envelope,
    min_age: Duration,
    now: SystemTime,
    histories: &'a Histories,
) -> Option<RepeatDecision<'a>> {
    let (MatchedRule::AlreadySucceeded(_) | MatchedRule::PayloadConflict(..)) =
        match_rule(envelope, histories)
    else {
        return None;
    };
    let history = histories.get(&envelope.id)?;
    let first_success = history.successes.first()?;

    // Rule 1a of the decision table skips an envelope without an action name. Such a caller may get
    // a named action's receipt, but must not release that action.
    let is_other_action = envelope.action.is_none()
        && history
            .effective_records()
            .any(|record| record.action.is_some());
    let is_expired = |record: &Record| {
        let expiry_time = record
            .get_max_write_time()
            .and_then(|time| time.checked_add(min_age));
        expiry_time.is_some_and(|expiry_time| expiry_time <= now)
    };
    let is_in_future = |record: &Record| {
        let max_time = add_saturating(now, MAX_CLOCK_SKEW);
        record.time().is_some_and(|time| time > max_time)
    };
    // The last record must have expired too, because it may be the placeholder of a lost repeat.
    let dated_records = || history.successes.iter().chain([&history.last_record]);
    let is_due = dated_records().all(|record| is_expired(record) || is_in_future(record));
    if is_other_action || !is_due {
        return None;
    }

    let fields = RecordFields {
        author: Author::Repeat,
        attempt: history.state.current_attempt,
        ..RecordFields::from_record(first_success)
    };
    let successes = Vec::from_iter(history.successes.iter().map(Success::from_record));
    let blocker = if Success::has_conflict(&successes) {
        RepeatBlocker::Duplicate
    } else if has_unresolved_attempt(history, first_success) {
        RepeatBlocker::UnresolvedAttempt
    } else if dated_records().any(is_in_future) {
        RepeatBlocker::FutureTime
    } else {
        return Some(RepeatDecision::Release(RecordFields {
            records_seen: Some(history.state.record_count),
            is_overrule: true,
            ..fields
        }));
    };
    Some(RepeatDecision::Blocked {
        blocker,
        record_to_store: (!history.state.is_repeat_blocked).then_some(fields),
    })
}

/// Whether `success` masks another attempt that may be in flight. That happens if the success
/// arrived after a later claim, or if a merge added another worker's claim.
fn has_unresolved_attempt(history: &History, success: &Record) -> bool {
    let current_attempt = history.state.current_attempt;
    let has_later_attempt = success.attempt() != current_attempt
        && history.last_released_attempt != Some(current_attempt);
    let is_confirmed_by_operator = history.last_record.status() == Status::Succeeded
        && history.last_record.metadata.author == Author::Operator;
    has_later_attempt || (history.state.requires_manual_resolution() && !is_confirmed_by_operator)
}
