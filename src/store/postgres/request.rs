//! A request to append one record.

use super::fitness::Fitness;
use super::redact::REDACTION_LOCK_ID;
use super::rows::{RowVersion, SYNC_CONDITION};
use crate::json::Json;
use crate::model::FoldedId;

const APPEND_QUERY: &str =
    "select reply.* from idempotency_check.append($1, $2, $3, $4, $5, $6, $7) reply";

/// The server appends `text` only if `last_version` and `fitness` are still current.
pub struct AppendRequest {
    pub key: FoldedId,
    pub token: i64,
    pub last_version: RowVersion,
    pub fitness: Fitness,
    pub text: Json,
    /// Whether the key has an unfinished operation after this record.
    pub is_unfinished: bool,
    /// An overrule may copy an earlier record's receipt, so it must not overlap a redaction.
    pub is_overrule: bool,
}

impl AppendRequest {
    /// Builds the query. The server evaluates the `where` conditions before it calls `append`.
    pub fn build_statement(&self, must_sync: bool) -> String {
        let lock_condition =
            || format!("(select pg_advisory_xact_lock_shared({REDACTION_LOCK_ID})) is not null");
        match (self.is_overrule, must_sync) {
            (false, false) => APPEND_QUERY.into(),
            (false, true) => format!("{APPEND_QUERY} where {SYNC_CONDITION}"),
            (true, false) => format!("{APPEND_QUERY} where {}", lock_condition()),
            (true, true) => format!(
                "{APPEND_QUERY} where {} and {SYNC_CONDITION}",
                lock_condition()
            ),
        }
    }
}
