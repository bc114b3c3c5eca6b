//! Decides an operator's overrule, which cancels or replaces an operation's successes.

use super::history::Histories;
use super::observation::Observation;
use super::refusal::Refusal;
use super::release::check_release;
use super::report::{RecordFields, Report, WriteDecision};
use crate::model::Status;

pub fn decide_overrule<'a>(
    report: &Report,
    histories: &'a Histories,
    observations: &[Observation],
) -> Result<WriteDecision<'a>, Refusal> {
    let (id, outcome) = (report.reporter.operation_id(), report.outcome);
    let is_release = outcome.status() == Status::NotApplied;
    let history = histories.get(id).ok_or(Refusal::OperationNotFound)?;
    let named_attempt = report.attempt.ok_or(Refusal::AttemptRequired)?;
    let attempt = history.state.ensure_current(named_attempt)?;
    let Some(first_success) = history.successes.first() else {
        // Repeating an overrule that has released the operation is not an error.
        if is_release && history.state.is_released() && history.last_record.metadata.is_overrule {
            return Ok(WriteDecision::AlreadyStored(&history.last_record));
        }
        return Err(Refusal::NothingToOverrule);
    };
    if is_release {
        check_release(report, report.attempt, histories, observations)?;
    }

    // If there are several successes, the report's receipt selects one. The default is the success
    // that a retry would get.
    let receipt = outcome.receipt();
    let selected_success = receipt.and_then(|receipt| {
        history
            .successes
            .iter()
            .find(|success| success.has_receipt(receipt))
    });
    let default_success = history
        .find_success(&first_success.hash)
        .unwrap_or(first_success);
    let success = selected_success.unwrap_or(default_success);
    let keeps_receipt = outcome.is_success() && receipt.is_none();
    Ok(WriteDecision::Store(RecordFields {
        records_seen: Some(history.state.record_count),
        is_overrule: true,
        receipt_source: keeps_receipt.then_some(success).or(selected_success),
        ..RecordFields::new(&success.hash, attempt, success.action.as_deref())
    }))
}
