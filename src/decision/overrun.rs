//! Decides whether to store that an action is still running after its deadline.

use std::time::Duration;

use super::history::Histories;
use super::report::RecordFields;
use super::termination::TerminationEvidence;
use crate::model::{Attempt, Author, OperationId};

/// An action that is still running this long after its deadline has overrun.
pub const OVERRUN_DELAY: Duration = Duration::from_secs(10);

/// Returns the `unknown` that prevents a release while `attempt` is running. Returns `None` if
/// the worker has reported, because no later report would then end the overrun.
pub fn decide_overrun<'a>(
    id: &OperationId,
    attempt: Attempt,
    histories: &'a Histories,
) -> Option<RecordFields<'a>> {
    let history = histories.get(id)?;
    let is_current = attempt == history.state.current_attempt
        && history.state.has_unreported_claim(attempt)
        && history.termination == TerminationEvidence::Unreported;
    // The guard was cut off from the journal until after a lookup's release.
    let expired_attempts = &history.expired_attempts;
    let is_expired = expired_attempts.contains(attempt) && !expired_attempts.has_overrun(attempt);
    let is_needed = (is_current || is_expired) && history.successes.is_empty();
    let hash = history.get_claimed_hashes(attempt).next()?;
    is_needed.then(|| RecordFields {
        author: Author::Overrun,
        ..RecordFields::new(hash, attempt, history.get_action(attempt))
    })
}
