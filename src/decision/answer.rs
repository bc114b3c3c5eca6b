//! The answer that a caller gets: a decision, its evidence and its message.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use serde::{Serialize, Serializer};

use super::history::Histories;
use super::message;
use super::reason::{Decision, Reason};
use super::repeat::RepeatBlocker;
use super::table::{MatchedRule, match_rule};
use crate::error::ParseError;
use crate::json::{Json, JsonRef, Object};
use crate::model::{
    Attempt, DEADLINE_FIELD, Envelope, Fingerprint, IdempotencyKey, OperationId, PayloadHash,
    Record, format_time, format_time_millis,
};

/// Applies the decision table to `records`, which the caller has fetched, oldest first.
///
/// `records` must include every record of the envelope's id and of similar ids; other records are
/// ignored. The function reserves nothing, and cannot check that `records` is complete and current.
/// For a journal, use [`Journal::claim`](crate::Journal::claim), which decides and claims atomically.
pub fn decide(envelope: &Envelope, records: impl Into<Histories>) -> Answer {
    Answer::new(envelope, match_rule(envelope, &records.into()))
}

/// A decision with its evidence. An `Answer` serializes to the same object as [`Self::to_json`].
#[derive(Clone, Debug)]
#[must_use = "only an `Execute` allows the action"]
#[non_exhaustive]
pub struct Answer {
    /// Whether the action may run.
    pub decision: Decision,
    /// The rule of the decision table that matched.
    pub reason: Reason,
    /// The next step, as text. The text names no file, so the same records give the same answer.
    pub message: String,
    /// The envelope's id.
    pub operation_id: OperationId,
    /// The hash that was computed from the envelope's payload.
    pub payload_hash: PayloadHash,
    /// The attempt that is in doubt, or that was just claimed.
    pub attempt: Option<Attempt>,
    /// The idempotency key of `attempt`, for the provider. A claim of the proxy or the hook has none.
    pub key: Option<IdempotencyKey>,
    /// The deadline of `attempt`, if its claim had a [timeout](crate::ClaimOptions::timeout).
    pub deadline: Option<SystemTime>,
    /// If a lookup found no effect but began too early, the time from which a lookup can release
    /// the operation.
    pub retry_at: Option<SystemTime>,
    /// The worker of the in-doubt attempt is alive. `false` does not prove that it has exited.
    pub running: bool,
    /// For [`Reason::AlreadySucceeded`], the success. For [`Reason::PayloadConflict`], the record with
    /// another payload. For an in-doubt operation, its last record.
    pub record: Option<Record>,
    /// For [`Reason::AlreadySucceeded`], the receipt; JSON `null` if the success has none.
    pub receipt: Option<Json>,
    /// For [`Reason::InvalidPayloadHash`], the hash that the envelope declared.
    pub declared_hash: Option<PayloadHash>,
    /// For [`Reason::PayloadConflict`], the hash in the journal.
    pub recorded_hash: Option<PayloadHash>,
    /// For [`Reason::PayloadConflict`], the top-level fields that differ, if a claim stored the payload.
    pub differs: Option<Vec<String>>,
    /// For [`Reason::SimilarOperationId`], the id in the journal.
    pub recorded_id: Option<OperationId>,
    /// For [`Reason::OtherAction`], the action name in the journal.
    pub recorded_action: Option<String>,
    /// The names of the envelope's unrecognized fields.
    pub ignored_fields: Vec<String>,
    /// For [`Reason::NotApplied`], the attempt that was released.
    released_attempt: Option<Attempt>,
    /// For a `reconcile`, the number of records that the operation had.
    pub(crate) records_seen: u64,
    /// For a `reconcile`, a worker has not reported and is not known to have exited, so waiting
    /// can change the answer.
    pub(crate) may_be_running: bool,
    /// The operation is in doubt, and no worker is known to be alive.
    pub(crate) is_idle: bool,
    /// For a `reconcile`, the operation has succeeded, and a repeat that is due cannot run.
    pub(crate) is_repeat_blocked: bool,
}

impl Answer {
    pub(super) fn new(envelope: &Envelope, rule: MatchedRule) -> Self {
        let mut answer = Self {
            decision: rule.to_reason().to_decision(),
            reason: rule.to_reason(),
            message: message::describe_decision(rule),
            operation_id: envelope.id.clone(),
            payload_hash: envelope.hash.clone(),
            attempt: None,
            key: None,
            deadline: None,
            retry_at: None,
            running: false,
            record: None,
            receipt: None,
            declared_hash: None,
            recorded_hash: None,
            differs: None,
            recorded_id: None,
            recorded_action: None,
            ignored_fields: envelope.ignored_fields.clone(),
            released_attempt: None,
            records_seen: 0,
            may_be_running: false,
            is_idle: false,
            is_repeat_blocked: false,
        };
        match rule {
            MatchedRule::InvalidPayloadHash => {
                answer.declared_hash = Some(envelope.declared_hash.clone());
            }
            MatchedRule::AlreadySucceeded(record) => {
                answer.record = Some(record.clone());
                answer.receipt = Some(record.receipt().unwrap_or(JsonRef::NULL).to_json());
            }
            MatchedRule::PayloadConflict(record, history) => {
                answer.differs = history
                    .find_stored_payload(&record.hash)
                    .and_then(|payload| find_differing_fields([payload, &envelope.payload]));
                answer.record = Some(record.clone());
                answer.recorded_hash = Some(record.hash.clone());
            }
            MatchedRule::NoOutcome(history) | MatchedRule::OutcomeUnknown(history) => {
                answer.record = Some(history.last_record.clone());
                answer.attempt = Some(history.state.current_attempt);
                answer.key = history.get_current_key();
                answer.deadline = history
                    .get_current_claim()
                    .and_then(|claim| claim.metadata.deadline);
                answer.records_seen = history.state.record_count;
            }
            MatchedRule::SimilarOperationId(id) => answer.recorded_id = Some(id.clone()),
            MatchedRule::OtherAction(action) => answer.recorded_action = Some(action.into()),
            MatchedRule::NotApplied(attempt) => answer.released_attempt = Some(attempt),
            MatchedRule::InvisibleCharacter(..) | MatchedRule::NewOperation => {}
        }
        answer
    }

    /// The `reconcile` for a repeat that is due and cannot run. No lookup can resolve it.
    pub(crate) fn from_blocked_repeat(
        envelope: &Envelope,
        histories: &Histories,
        blocker: RepeatBlocker,
    ) -> Option<Self> {
        let rule = MatchedRule::OutcomeUnknown(histories.get(&envelope.id)?);
        Some(Self {
            message: message::describe_blocked_repeat(blocker),
            is_repeat_blocked: true,
            ..Self::new(envelope, rule)
        })
    }

    /// Converts an `execute` into the answer to a granted claim, and returns the new attempt.
    /// Returns `None` for any other decision.
    pub(crate) fn grant_claim(&mut self) -> Result<Option<Attempt>, ParseError> {
        if self.decision != Decision::Execute {
            return Ok(None);
        }
        let attempt = self
            .released_attempt
            .map_or(Ok(Attempt::FIRST), Attempt::next)?;
        (self.attempt, self.message) = (Some(attempt), message::describe_granted_claim(attempt));
        Ok(self.attempt)
    }

    /// Whether the answer is `reconcile` and no worker is known to be alive, so a lookup may run.
    #[doc(hidden)]
    pub fn is_idle_in_doubt(&self) -> bool {
        self.decision == Decision::Reconcile && self.is_idle
    }

    /// Returns the JSON object that the command line prints. Numbers keep their exact digits.
    pub fn to_json(&self) -> Json {
        let format_hash = |hash: &Option<PayloadHash>| hash.as_ref().map(PayloadHash::to_string);
        let ignored_fields = Some(&*self.ignored_fields).filter(|names| !names.is_empty());
        Object::default()
            .with_value("decision", self.decision.word())
            .with_value("reason", self.reason.word())
            .with_value("message", &*self.message)
            .with_value("operation_id", self.operation_id.as_str())
            .with_value("payload_hash", self.payload_hash.to_string())
            .with_value("attempt", self.attempt.map(Attempt::get))
            .with_value(
                IdempotencyKey::FIELD,
                self.key.as_ref().map(IdempotencyKey::as_str),
            )
            .with_value(DEADLINE_FIELD, self.deadline.map(format_time_millis))
            .with_value("retry_at", self.retry_at.map(format_time))
            .with_value("running", self.running.then_some(true))
            .with_json(
                "record",
                self.record
                    .as_ref()
                    .map(|record| record.as_json().as_json_ref()),
            )
            .with_json("receipt", self.receipt.as_ref().map(Json::as_json_ref))
            .with_value("declared_hash", format_hash(&self.declared_hash))
            .with_value("recorded_hash", format_hash(&self.recorded_hash))
            .with_value("differs", self.differs.as_deref())
            .with_value(
                "recorded_id",
                self.recorded_id.as_ref().map(|id| id.as_str()),
            )
            .with_value("recorded_action", self.recorded_action.as_deref())
            .with_value("ignored_fields", ignored_fields)
            .finish()
    }
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

/// Returns the top-level fields in which two payloads differ, or `None` unless both are objects.
fn find_differing_fields(payloads: [&Json; 2]) -> Option<Vec<String>> {
    let [left, right] = payloads.map(|payload| {
        let fields = payload.as_json_ref().fields().into_iter();
        let fingerprints = fields.map(|(key, value)| (key, Fingerprint::from_json(value)));
        payload
            .is_object()
            .then(|| BTreeMap::from_iter(fingerprints))
    });
    let (left, right) = (left?, right?);
    let keys = BTreeSet::from_iter(left.keys().chain(right.keys())).into_iter();
    let differing_keys = keys.filter(|&key| left.get(key) != right.get(key));
    Some(differing_keys.map(|key| key.to_string()).collect())
}
