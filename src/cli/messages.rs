//! Messages that several commands print.

use super::streams::print_stderr;
use crate::{Answer, Journal, OperationId, Stored};

/// Returns, for example, "1 record" or "2 records".
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Describes a `payload-conflict` answer, with `payload_name` as the caller's term for the payload.
///
/// Returns `None` for any other answer, and if the recorded hash was lost, because the payloads
/// may then be equal.
pub fn describe_payload_conflict(answer: &Answer, payload_name: &str) -> Option<String> {
    if answer.recorded_hash.as_ref()?.is_lost() {
        return None;
    }
    let attempt = answer.record.as_ref()?.attempt();
    Some(format!(
        "blocked: {payload_name} differs from that of attempt {attempt}. Retry with the original, \
         or check the operation's history."
    ))
}

pub fn warn_if_duplicate(journal: &Journal, id: &OperationId, stored: &Stored) {
    if stored.duplicate {
        print_stderr(format_args!(
            "warning: {journal}: operation {id} has conflicting successes, so the action may have \
             run twice; compare its `history` with the provider's records"
        ));
    }
}
