//! The decision table. The rule numbers are those of the table in `docs/commands.md`.

use super::history::{Histories, History};
use super::reason::Reason;
use crate::model::{Attempt, Envelope, OperationId, PayloadHash, Record, Status};

/// Returns the first rule that matches `envelope`.
pub(super) fn match_rule<'a>(envelope: &Envelope, histories: &'a Histories) -> MatchedRule<'a> {
    // Rule 1.
    if envelope.declared_hash != envelope.hash {
        return MatchedRule::InvalidPayloadHash;
    }
    // Rule 1a.
    if let Some((history, action)) = histories.get(&envelope.id).zip(envelope.action.as_ref()) {
        let other_action = history
            .effective_records()
            .filter_map(|record| record.action.as_deref())
            .find(|&recorded_action| !action.matches_stored(recorded_action));
        if let Some(other_action) = other_action {
            return MatchedRule::OtherAction(other_action);
        }
    }
    match_rule_for_hash(&envelope.id, &envelope.hash, histories)
}

/// Applies the rules from 2 onwards, which need no envelope.
pub(super) fn match_rule_for_hash<'a>(
    id: &OperationId,
    hash: &PayloadHash,
    histories: &'a Histories,
) -> MatchedRule<'a> {
    let history = histories.get(id);
    if let Some(history) = history {
        // Rule 2.
        if let Some(success) = history.find_success(hash) {
            return MatchedRule::AlreadySucceeded(success);
        }
        // Rule 3.
        if let Some(conflict) = history
            .effective_records()
            .find(|record| record.hash != *hash)
        {
            return MatchedRule::PayloadConflict(conflict, history);
        }
        // Rules 4 and 5. Only a released operation continues to rule 6.
        if !history.state.is_released() {
            return match history.last_record.status() {
                Status::Started => MatchedRule::NoOutcome(history),
                _ => MatchedRule::OutcomeUnknown(history),
            };
        }
    }
    // Rule 6. Ids that differ only in case can name two operations, as base64 ids do, so they block
    // only with the same payload. Any other difference, such as a trailing newline, always blocks.
    let is_same_operation = |record: &&Record| {
        record.hash == *hash || !record.id.as_str().eq_ignore_ascii_case(id.as_str())
    };
    if let Some(record) = histories
        .find_similar_histories(id)
        .flat_map(History::effective_records)
        .find(is_same_operation)
    {
        return MatchedRule::SimilarOperationId(&record.id);
    }
    // Rules 7, 8 and 9.
    match (history, id.find_invisible_character()) {
        (None, Some((position, character))) => MatchedRule::InvisibleCharacter(position, character),
        (Some(history), _) => MatchedRule::NotApplied(history.state.current_attempt),
        (None, None) => MatchedRule::NewOperation,
    }
}

/// A [`Reason`], with the data that made its rule match.
#[derive(Clone, Copy, Debug)]
pub(super) enum MatchedRule<'a> {
    InvalidPayloadHash,
    OtherAction(&'a str),
    AlreadySucceeded(&'a Record),
    PayloadConflict(&'a Record, &'a History),
    NoOutcome(&'a History),
    OutcomeUnknown(&'a History),
    SimilarOperationId(&'a OperationId),
    InvisibleCharacter(usize, char),
    NotApplied(Attempt),
    NewOperation,
}

impl MatchedRule<'_> {
    pub fn to_reason(self) -> Reason {
        match self {
            Self::InvalidPayloadHash => Reason::InvalidPayloadHash,
            Self::OtherAction(_) => Reason::OtherAction,
            Self::AlreadySucceeded(_) => Reason::AlreadySucceeded,
            Self::PayloadConflict(..) => Reason::PayloadConflict,
            Self::NoOutcome(..) => Reason::NoOutcome,
            Self::OutcomeUnknown(..) => Reason::OutcomeUnknown,
            Self::SimilarOperationId(_) => Reason::SimilarOperationId,
            Self::InvisibleCharacter(..) => Reason::InvisibleCharacters,
            Self::NotApplied(_) => Reason::NotApplied,
            Self::NewOperation => Reason::NewOperation,
        }
    }
}
