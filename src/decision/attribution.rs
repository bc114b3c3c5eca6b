//! Attributes a report to a payload and an attempt, and determines the `by` of its record.

use super::history::{Histories, History};
use super::reason::{Decision, Reason};
use super::refusal::Refusal;
use super::report::{Report, Reporter};
use super::state::{OpenClaim, OperationState};
use super::table::{MatchedRule, match_rule, match_rule_for_hash};
use crate::model::{Attempt, Author, PayloadHash, Status};

/// Returns the payload hash that `report` refers to, and its attempt. The attempt is `None` if
/// neither the report nor the claim of its tool call names one.
pub fn identify_payload_and_attempt<'a>(
    report: &Report<'a>,
    histories: &'a Histories,
) -> Result<(&'a PayloadHash, Option<Attempt>), Refusal> {
    let history = histories.get(report.reporter.operation_id());
    // An `unknown` for an unreported claim skips `check_not_blocked`. Otherwise a worker whose
    // payload is blocked, as after a merge, could never report.
    let mut exempt_hashes = history
        .filter(|_| report.outcome.status() == Status::Unknown)
        .into_iter()
        .flat_map(|history| history.get_unreported_hashes(report.attempt));
    let hash = match report.reporter {
        Reporter::Worker(envelope) => {
            let hash = &envelope.hash;
            let is_exempt = envelope.declared_hash == *hash
                && exempt_hashes.any(|exempt_hash| exempt_hash == hash);
            if !is_exempt {
                check_not_blocked(report, hash, match_rule(envelope, histories), history)?;
            }
            hash
        }
        Reporter::WorkerById(id) => match exempt_hashes.last() {
            Some(hash) => hash,
            None => {
                let hash = find_claimed_hash(history, report.attempt)?;
                let rule = match_rule_for_hash(id, hash, histories);
                check_not_blocked(report, hash, rule, history)?;
                hash
            }
        },
        Reporter::Guard(envelope) => &envelope.hash,
        Reporter::Hook(envelope, call_id) => {
            match histories.find_tool_call_claim(envelope, call_id) {
                // The claim's hash is used, because the call's arguments may have been rewritten
                // since the claim.
                Some(claim) => return Ok((&claim.hash, Some(*claim.attempts.end()))),
                None => &envelope.hash,
            }
        }
        Reporter::Operator(_) | Reporter::Lookup(_) => {
            find_observed_hash(report, history.ok_or(Refusal::OperationNotFound)?)?
        }
    };
    Ok((hash, report.attempt))
}

/// Returns the one hash with which `attempt` was claimed.
fn find_claimed_hash(
    history: Option<&History>,
    attempt: Option<Attempt>,
) -> Result<&PayloadHash, Refusal> {
    let attempt = attempt.ok_or(Refusal::AttemptRequired)?;
    let history = history.ok_or(Refusal::OperationNotFound)?;
    let mut hashes = history.get_claimed_hashes(attempt);
    let hash = hashes.next().ok_or(Refusal::UnclaimedAttempt(attempt))?;
    if hashes.all(|other_hash| other_hash == hash) {
        Ok(hash)
    } else {
        Err(Refusal::AmbiguousAttempt(attempt))
    }
}

/// Returns the hash for the report of an operator or a lookup, neither of which has an envelope.
fn find_observed_hash<'a>(
    report: &Report,
    history: &'a History,
) -> Result<&'a PayloadHash, Refusal> {
    // The last record may be a late report of an earlier attempt with another hash, so the highest
    // attempt takes precedence.
    let records = history.effective_records();
    let latest_record = records.max_by_key(|record| record.attempt());
    let hash = &latest_record.unwrap_or(&history.last_record).hash;
    if let Some(attempt) = report.attempt
        && report.outcome.is_success()
        && attempt < history.state.current_attempt
        && history
            .get_claimed_hashes(attempt)
            .any(|claimed_hash| claimed_hash != hash)
    {
        return Err(Refusal::AttemptPayloadDiffers(attempt));
    }
    Ok(hash)
}

/// Refuses a worker's report if `rule` blocks its payload. A late success with a hash that the
/// operation has had is accepted, because refusing it would lose the evidence of an effect.
fn check_not_blocked(
    report: &Report,
    hash: &PayloadHash,
    rule: MatchedRule,
    history: Option<&History>,
) -> Result<(), Refusal> {
    let is_late_success = report.outcome.is_success()
        && history.is_some_and(|history| {
            history.contains_hash(hash) || history.last_record.hash.is_lost()
        });
    match rule.to_reason() {
        Reason::OtherAction | Reason::PayloadConflict | Reason::SimilarOperationId
            if is_late_success =>
        {
            Ok(())
        }
        reason if reason.to_decision() == Decision::Block => {
            Err(Refusal::EnvelopeBlocked(reason.word()))
        }
        _ => Ok(()),
    }
}

/// Returns the attempt under which a `succeeded` or an `unknown` is stored. For a `not-applied`,
/// `check_release` determines the attempt.
pub fn select_attempt(
    report: &Report,
    named_attempt: Option<Attempt>,
    state: &OperationState,
) -> Result<Attempt, Refusal> {
    match (report.reporter, named_attempt) {
        // The guard ran the action, so its outcome counts even if the journal has lost its claim.
        (Reporter::Guard(_), Some(attempt)) => Ok(attempt),
        (Reporter::Lookup(_), Some(attempt)) => state.ensure_current(attempt),
        (_, Some(attempt)) if attempt > state.current_attempt => {
            Err(Refusal::UnclaimedAttempt(attempt))
        }
        // An operator sees that the effect exists, but not which attempt caused it.
        (Reporter::Operator(_), _) if report.outcome.is_success() => Ok(state.current_attempt),
        _ => Ok(named_attempt.unwrap_or(state.current_attempt)),
    }
}

/// Determines the record's `by`.
pub fn determine_author(report: &Report, histories: &Histories) -> Author {
    let is_release = report.outcome.status() == Status::NotApplied;
    let mut claims = histories
        .get_state(report.reporter.operation_id())
        .claims()
        .iter();
    let is_guarded = |claim: &OpenClaim| claim.parse_worker().is_some_and(|worker| worker.is_guard);
    match report.reporter {
        Reporter::Operator(_) => Author::Operator,
        Reporter::Lookup(_) => Author::Lookup,
        // The outcome of a call that ran without a claim must not count as the report of a worker
        // that holds a claim.
        Reporter::Hook(envelope, call_id)
            if histories.find_tool_call_claim(envelope, call_id).is_none() =>
        {
            Author::Hook
        }
        // Only a guard's own release may change the idempotency key of its attempt.
        Reporter::Worker(_) | Reporter::WorkerById(_) if is_release && claims.any(is_guarded) => {
            Author::Operator
        }
        _ if report.outcome.is_rate_limited() => Author::RateLimit,
        _ => Author::Worker,
    }
}
