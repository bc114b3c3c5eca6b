//! Record summaries for listings, and the comparison of successes.

use std::time::SystemTime;

use super::attempt::Attempt;
use super::fields::{RecordMetadata, RecordRef};
use super::hash::PayloadHash;
use super::id::OperationId;
use super::receipt::Fingerprint;
use super::record::Record;
use super::status::Status;
use super::time::parse_time;
use crate::json::{Json, JsonRef};

/// The fields of a record that a listing needs.
pub struct Summary {
    pub id: OperationId,
    pub metadata: RecordMetadata,
    pub at: Option<Json>,
    pub action: Option<Box<str>>,
    pub note: Option<Json>,
    /// The record's identity as a success. This field is set whatever the record's status.
    pub success: Success,
}

impl Summary {
    pub fn from_record_ref(record: &RecordRef) -> Self {
        Self::new(record, record.receipt())
    }

    /// Builds a summary that can detect an in-doubt attempt, but not a duplicate execution.
    /// Skipping the receipt's fingerprint saves most of the cost.
    pub fn without_receipt(record: &RecordRef) -> Self {
        Self::new(record, None)
    }

    /// Returns the record's `at`, if that is a valid timestamp.
    pub fn parse_time(&self) -> Option<SystemTime> {
        let parse_at = || parse_time(self.at.as_ref()?.as_json_ref());
        self.metadata.claimed_at.or_else(parse_at)
    }

    fn new(record: &RecordRef, receipt: Option<JsonRef>) -> Self {
        let metadata = record.to_metadata();
        let receipt = receipt.filter(|_| metadata.status == Status::Succeeded);
        Self {
            id: record.to_operation_id(),
            at: record.at().map(JsonRef::to_json),
            action: record.action(metadata.status).map(Into::into),
            note: record.note().map(JsonRef::to_json),
            success: Success::new(metadata.attempt, record.hash(), receipt),
            metadata,
        }
    }
}

/// The fields that distinguish one success from another.
#[derive(Clone, Debug)]
pub struct Success {
    pub attempt: Attempt,
    pub hash: PayloadHash,
    receipt: Option<Fingerprint>,
}

impl Success {
    pub fn new(attempt: Attempt, hash: PayloadHash, receipt: Option<JsonRef>) -> Self {
        let receipt = receipt.and_then(JsonRef::non_null);
        Self {
            attempt,
            hash,
            receipt: receipt.map(compute_fingerprint),
        }
    }

    pub fn from_record(record: &Record) -> Self {
        Self::new(record.attempt(), record.hash.clone(), record.receipt())
    }

    /// Whether `later` duplicates this success and adds no information.
    pub fn covers(&self, later: &Self) -> bool {
        (self.attempt, &self.hash) == (later.attempt, &later.hash)
            && (later.receipt.is_none() || self.receipt == later.receipt)
    }

    /// Whether the two successes conflict, so the action may have run twice. A missing receipt or a
    /// lost hash is not a conflict.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let receipts = self.receipt.as_ref().zip(other.receipt.as_ref());
        self.attempt != other.attempt
            || (self.hash != other.hash && !self.hash.is_lost() && !other.hash.is_lost())
            || receipts.is_some_and(|(left, right)| left != right)
    }

    /// Whether any two of `successes` conflict, as defined by [`Self::conflicts_with`].
    pub fn has_conflict(successes: &[Self]) -> bool {
        let Some((first, others)) = successes.split_first() else {
            return false;
        };
        let mut merged_success = first.clone();
        others.iter().any(|other| {
            let differs = merged_success.conflicts_with(other);
            merged_success.fill_missing_from(other);
            differs
        })
    }

    /// Copies the receipt and the hash from `later` if this success lacks them.
    pub fn fill_missing_from(&mut self, later: &Self) {
        if self.receipt.is_none() {
            self.receipt.clone_from(&later.receipt);
        }
        if self.hash.is_lost() {
            self.hash.clone_from(&later.hash);
        }
    }
}

/// Ignores one trailing newline of a string receipt: a command's output ends with one, but an
/// operator's copy of that output does not.
fn compute_fingerprint(receipt: JsonRef) -> Fingerprint {
    let text = receipt.string();
    match text.as_deref().and_then(|text| text.strip_suffix('\n')) {
        Some(line) => Fingerprint::from_json(Json::from_value(line).as_json_ref()),
        None => Fingerprint::from_json(receipt),
    }
}

impl Record {
    /// Whether the record's receipt has the same fingerprint as `receipt`.
    pub(crate) fn has_receipt(&self, receipt: JsonRef) -> bool {
        self.receipt().map(compute_fingerprint) == Some(compute_fingerprint(receipt))
    }
}
