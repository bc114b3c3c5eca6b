//! The `message` of each answer. It names no command, because every integration shows it.

use super::repeat::RepeatBlocker;
use super::table::MatchedRule;
use crate::model::{Attempt, Author, Record, Status};
use crate::text::quote::Quoted;

const RECONCILE_STEP: &str = "check the provider for the effect, and resolve the operation";

pub fn describe_decision(rule: MatchedRule) -> String {
    match rule {
        MatchedRule::InvalidPayloadHash => {
            "Do not run the action: the envelope's payload_hash is not the hash of its payload. \
             Restore the field that changed, or seal the payload again."
                .into()
        }
        MatchedRule::OtherAction(action) => format!(
            "Do not run the action: the id belongs to another action, {0}. Give each action its \
             own id. If this is the same action under a new name, set its `action` to {0}.",
            Quoted(action)
        ),
        MatchedRule::AlreadySucceeded(record) if record.is_redacted() => {
            "Do not run the action again: it has succeeded. Its receipt was redacted.".into()
        }
        MatchedRule::AlreadySucceeded(_) => {
            "Do not run the action again: it has succeeded. Use the stored receipt.".into()
        }
        MatchedRule::PayloadConflict(record, _) if record.hash.is_lost() => {
            "Do not run the action: a record of the operation was lost, so its payload is unknown. \
             If the action took effect, record the success with its payload. Otherwise resolve \
             the operation as not-applied."
                .into()
        }
        MatchedRule::PayloadConflict(record, _) => format!(
            "Do not run the action: attempt {} {} with a different payload. Retry with the \
             original payload, or ask an operator to check the operation's history.",
            record.attempt(),
            match record.status() {
                Status::Succeeded => "succeeded",
                _ => "is in doubt",
            }
        ),
        MatchedRule::NoOutcome(history) => format!(
            "Do not run the action: attempt {} has no outcome. If its worker is running, retry \
             later. Once the worker has exited, {RECONCILE_STEP}.",
            history.state.current_attempt
        ),
        MatchedRule::OutcomeUnknown(history) => format!(
            "Do not run the action: {}, so attempt {} may have taken effect. Once none of its \
             processes is running, {RECONCILE_STEP}.",
            describe_last_record(&history.last_record, history.state.current_attempt),
            history.state.current_attempt
        ),
        MatchedRule::SimilarOperationId(recorded_id) => format!(
            "Do not run the action: the journal has it as {recorded_id}, which differs only in \
             case, white space or Unicode form. Retry with that id."
        ),
        MatchedRule::InvisibleCharacter(position, character) => format!(
            "Do not run the action: character {position} of the id is U+{:04X}, which is \
             invisible, so the id may duplicate another. Remove the character where the id is \
             built, and retry.",
            u32::from(character)
        ),
        MatchedRule::NotApplied(_) | MatchedRule::NewOperation => {
            "The action may run, but nothing was reserved. Claim the operation, so that a \
             concurrent call cannot run it too."
                .into()
        }
    }
}

pub fn describe_granted_claim(attempt: Attempt) -> String {
    format!("Run the action once, then record the outcome of attempt {attempt}.")
}

pub fn describe_blocked_repeat(blocker: RepeatBlocker) -> String {
    format!(
        "Do not run the action: a repeat is due, but {blocker}. An operator must check the \
         operation's history, and overrule the last run."
    )
}

/// Explains why `last_record` leaves the operation in doubt.
fn describe_last_record(last_record: &Record, current_attempt: Attempt) -> String {
    let (metadata, raw_status) = (&last_record.metadata, last_record.get_raw_status());
    let status = Quoted(&raw_status);
    match metadata.status {
        _ if metadata.is_vetoed_success => {
            "the last record states a success but has a failure indicator".into()
        }
        _ if metadata.author == Author::Overrun => {
            "the action was still running after its deadline".into()
        }
        Status::NotApplied if !metadata.has_explicit_attempt => {
            format!("the last status, {status}, names no attempt")
        }
        _ if metadata.attempt < current_attempt => format!(
            "the last status, {status}, is that of attempt {}, and came late or is out of order",
            metadata.attempt
        ),
        Status::NotApplied => format!(
            "the last status, {status}, does not account for every earlier record, as after a merge"
        ),
        _ if Status::from_word(&raw_status) == Status::NotApplied => {
            format!("the last status, {status}, is contradicted by another field of its record")
        }
        _ => format!("the last status is {status}"),
    }
}
