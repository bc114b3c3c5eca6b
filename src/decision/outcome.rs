//! The outcome table: whether a report is stored, is already in the journal, or is refused.
//!
//! The rules keep two invariants, which the searches in `tests/internal` check:
//!
//! - A `not-applied` is stored only after [`check_release`], because it lets the action run again.
//! - A worker's success is evidence of an effect. It is stored even if it is late or a duplicate,
//!   unless the journal already has that same effect.

use super::attribution::{determine_author, identify_payload_and_attempt, select_attempt};
use super::history::{Histories, History};
use super::observation::Observation;
use super::overrule::decide_overrule;
use super::refusal::Refusal;
use super::release::{check_release, may_still_be_running};
use super::report::{RecordFields, Report, Reporter, WriteDecision};
use crate::json::JsonRef;
use crate::model::{Attempt, Record, Status, Success};

/// Decides what `report` stores. `observations` has the worker of each claim since the last
/// release, and may be empty for a success.
pub fn decide_outcome<'a>(
    report: &Report<'a>,
    histories: &'a Histories,
    observations: &[Observation],
) -> Result<WriteDecision<'a>, Refusal> {
    let mut decision = if report.is_overrule {
        decide_overrule(report, histories, observations)?
    } else {
        match_outcome_rule(report, histories, observations)?
    };
    if let WriteDecision::Store(fields) = &mut decision {
        if report.keeps_result {
            let history = histories.get(report.reporter.operation_id());
            let result = history.and_then(|history| history.unconfirmed_result.as_ref());
            fields.receipt_source = Some(result.ok_or(Refusal::NoStoredResult)?);
        }
        fields.author = determine_author(report, histories);
        fields.lived_on = report.outcome.status() == Status::Unknown
            && may_still_be_running(report, fields.attempt, observations);
    }
    Ok(decision)
}

/// Decides a report that is not an overrule.
fn match_outcome_rule<'a>(
    report: &Report<'a>,
    histories: &'a Histories,
    observations: &[Observation],
) -> Result<WriteDecision<'a>, Refusal> {
    let (reporter, status) = (report.reporter, report.outcome.status());
    let history = histories.get(reporter.operation_id());
    let state = histories.get_state(reporter.operation_id());

    let (hash, named_attempt) = identify_payload_and_attempt(report, histories)?;
    let attempt = match status {
        Status::NotApplied => check_release(report, named_attempt, histories, observations)?,
        _ => select_attempt(report, named_attempt, state)?,
    };
    let action = reporter
        .action_name()
        .or_else(|| history?.get_action(attempt));
    let fields = RecordFields {
        // With `records_seen`, a reader can detect a merge that put unseen records before a release.
        records_seen: (status == Status::NotApplied).then_some(state.record_count),
        is_decline: report.outcome.is_declined(),
        ..RecordFields::new(hash, attempt, action)
    };

    let Some(history) = history else {
        return Ok(WriteDecision::Store(fields));
    };
    match (status, history.successes.first()) {
        (Status::Succeeded, _) if reporter.is_external_observer() => {
            decide_observed_success(report, history, fields)
        }
        (Status::Succeeded, _) => Ok(decide_worker_success(report, history, fields)),
        // After a success, an `unknown` is useful only to show that a worker has reported.
        (Status::Unknown, Some(success)) if !state.has_unreported_claim(attempt) => {
            Ok(WriteDecision::AlreadyStored(success))
        }
        (Status::NotApplied, None) if is_redundant_release(report, history, attempt) => {
            Ok(WriteDecision::AlreadyStored(&history.last_record))
        }
        _ => Ok(WriteDecision::Store(fields)),
    }
}

/// Whether the operation is already released, and the release in `report` would change nothing.
fn is_redundant_release(report: &Report, history: &History, attempt: Attempt) -> bool {
    let changes_key =
        report.outcome.is_declined() && !history.key_generations.is_overruled(attempt);
    let dismisses_retry =
        matches!(report.reporter, Reporter::Operator(_)) && history.state.is_unfinished();
    // The report of an expired attempt is stored, so that no overrun can follow it.
    let is_late_report =
        matches!(report.reporter, Reporter::Guard(_)) && history.expired_attempts.contains(attempt);
    history.state.is_released() && !changes_key && !dismisses_retry && !is_late_report
}

/// Decides a success that an operator or a lookup found at the provider.
fn decide_observed_success<'a>(
    report: &Report,
    history: &'a History,
    fields: RecordFields<'a>,
) -> Result<WriteDecision<'a>, Refusal> {
    if let Some(first_success) = history.successes.first() {
        return Ok(add_missing_receipt(report, history, first_success));
    }
    if fields.hash.is_lost() {
        return Err(Refusal::PayloadHashLost);
    }
    if matches!(report.reporter, Reporter::Lookup(_)) {
        // After a merge, the lookup cannot show which of the payloads had the effect.
        if history
            .effective_records()
            .any(|record| record.hash != *fields.hash)
        {
            return Err(Refusal::MultiplePayloads);
        }
        // A slow lookup must not restore a success that was overruled while the lookup ran.
        if history.last_cancelled_attempt >= Some(fields.attempt) {
            return Err(Refusal::StaleAttempt(fields.attempt));
        }
    }
    Ok(WriteDecision::Store(fields))
}

/// An observer of an operation that has succeeded sees the effect of the stored success, and not a
/// second effect. So the report is stored only to add a receipt, if no success has ever had one.
fn add_missing_receipt<'a>(
    report: &Report,
    history: &'a History,
    first_success: &'a Record,
) -> WriteDecision<'a> {
    let Some(receipt) = report.outcome.receipt().and_then(JsonRef::non_null) else {
        return WriteDecision::AlreadyStored(first_success);
    };
    let has_same_receipt = |success: &&Record| success.has_receipt(receipt);
    let had_any_receipt = |success: &&Record| success.receipt().is_some() || success.is_redacted();
    let matching_success = history.successes.iter().find(has_same_receipt);
    match matching_success.or_else(|| history.successes.iter().find(had_any_receipt)) {
        Some(success) => WriteDecision::AlreadyStored(success),
        None => WriteDecision::Store(RecordFields::from_record(first_success)),
    }
}

/// Decides a success that the attempt's worker, guard or hook reports.
fn decide_worker_success<'a>(
    report: &Report,
    history: &'a History,
    fields: RecordFields<'a>,
) -> WriteDecision<'a> {
    let successes = &history.successes;
    if is_stored_by_lookup(history, &fields) {
        return WriteDecision::AlreadyStored(successes.first().unwrap_or(&history.last_record));
    }
    // The usual case returns here, before the receipt is fingerprinted.
    if successes.is_empty() {
        return WriteDecision::Store(fields);
    }
    let build_success = |receipt| Success::new(fields.attempt, fields.hash.clone(), receipt);
    let (reported, without_receipt) =
        (build_success(report.outcome.receipt()), build_success(None));
    // A redacted success matches any receipt, so that a repeated report cannot restore erased data.
    let covers_report = |record: &&Record| {
        Success::from_record(record).covers(if record.is_redacted() {
            &without_receipt
        } else {
            &reported
        })
    };
    if let Some(success) = successes.iter().find(covers_report) {
        return WriteDecision::AlreadyStored(success);
    }
    let differs_from_report =
        |record: &Record| Success::from_record(record).conflicts_with(&reported);
    WriteDecision::Store(RecordFields {
        is_duplicate: successes.iter().any(differs_from_report),
        ..fields
    })
}

/// Whether a lookup has already stored the effect that a worker now reports as `success`. That is
/// certain only if the attempt has one claim; after a merge, two workers may share an attempt.
fn is_stored_by_lookup(history: &History, success: &RecordFields) -> bool {
    history.has_lookup_success(success.attempt)
        && history
            .get_claimed_hashes(success.attempt)
            .eq([success.hash])
        && !history.state.requires_manual_resolution()
}
