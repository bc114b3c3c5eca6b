//! Builds the record that a repair stores for an operation that may have lost a record.

use std::time::SystemTime;

use super::history::Histories;
use super::repeat::REPEAT_AFTER_FIELD;
use crate::error::{Error, Result};
use crate::model::stored_text::PLACEHOLDER_NOTE;
use crate::model::{Attempt, Fragment, NewRecord, OperationId, PayloadHash, Record, Status};

/// The result of a repair for one operation.
pub struct Placeholder {
    /// The `unknown` to store instead of the lost records, if one is needed.
    pub record: Option<Record>,
    /// The operation has a success, so the repair does not leave it in doubt.
    pub has_succeeded: bool,
}

/// `fragment` is what remains of the truncated record, which may belong to another operation.
/// `records` are the intact records of `id`.
pub fn build_placeholder(
    id: &OperationId,
    fragment: &Fragment,
    records: &[Record],
    now: SystemTime,
) -> Result<Placeholder> {
    let histories = Histories::from(records.iter().cloned());
    let history = histories.get(id);
    let build_unknown = |hash: &PayloadHash, attempt| {
        NewRecord::new(id, hash, Status::Unknown, attempt, now)
            .finish(|object| object.with_value("note", PLACEHOLDER_NOTE))
            .map_err(Error::in_file(id))
    };
    if let Some(history) = history
        && let Some(success) = history.successes.first()
    {
        // The lost records may include a repeat, so the placeholder restarts the `repeat_after`
        // interval.
        let is_repeatable = history
            .get_current_claim()
            .is_some_and(|claim| claim.get_string_field(REPEAT_AFTER_FIELD).is_some());
        let record = is_repeatable.then(|| build_unknown(&success.hash, success.attempt()));
        return Ok(Placeholder {
            record: record.transpose()?,
            has_succeeded: true,
        });
    }

    // The lost record may be a claim. The placeholder takes a new attempt number, so that a late
    // `not-applied` of the previous attempt cannot release that claim.
    let next_attempt = history
        .map_or(Ok(Attempt::FIRST), |history| {
            history.state.current_attempt.next()
        })
        .map_err(Error::in_file(id))?;
    let fragment = Some(fragment).filter(|fragment| fragment.id.as_ref() == Some(id));
    let attempt = fragment
        .and_then(|fragment| fragment.attempt)
        .map_or(next_attempt, |lost_attempt| lost_attempt.max(next_attempt));
    let hash = fragment
        .and_then(|fragment| fragment.hash.as_ref())
        .or(history.map(|history| &history.last_record.hash));
    let record = build_unknown(hash.unwrap_or(&PayloadHash::lost_placeholder()), attempt)?;
    Ok(Placeholder {
        record: Some(record),
        has_succeeded: false,
    })
}
