//! Folds an operation's records into a fixed set of fields. A listing holds one `Operation` for each
//! of up to millions of operations, so no record's full text is kept.

use std::time::SystemTime;

use super::state::{OpenClaim, OperationState};
use crate::json::{Json, JsonRef, Object};
use crate::model::{
    Attempt, DEADLINE_FIELD, OperationId, PayloadHash, Status, Success, Summary, Worker,
    format_time, format_time_millis, parse_time,
};

/// The state of one operation: a row of [`Journal::list`](crate::Journal::list).
#[derive(Clone, Debug)]
pub struct Operation {
    pub(crate) state: OperationState,
    pub(crate) is_running: bool,
    is_duplicate: bool,
    /// The record that the listing shows: the success that a retry gets, or else the last record.
    primary_record: Success,
    /// The `at` of `primary_record`.
    primary_timestamp: Option<Json>,
    /// The optional `at` of the last record. `None` if the last record is `primary_record`.
    last_timestamp: Option<Option<Json>>,
    /// The time of the record that made the operation unfinished.
    unfinished_since: Option<SystemTime>,
    /// The action name of the last attempt.
    action: Option<Box<str>>,
    /// The last note in the operation's records.
    note: Option<Json>,
}

impl Operation {
    /// Starts the fold. The id is returned separately, because it is the key of the caller's map.
    pub(crate) fn new(first_record: Summary) -> (OperationId, Self) {
        let mut state = OperationState::EMPTY;
        state.apply(&first_record.metadata);
        let operation = Self {
            unfinished_since: state
                .is_unfinished()
                .then(|| first_record.parse_time())
                .flatten(),
            state,
            is_running: false,
            is_duplicate: false,
            primary_record: first_record.success,
            primary_timestamp: first_record.at,
            last_timestamp: None,
            action: first_record.action,
            note: first_record.note,
        };
        (first_record.id, operation)
    }

    pub(crate) fn push(&mut self, record: Summary) {
        let had_succeeded = self.state.status == Status::Succeeded;
        let was_unfinished = self.state.is_unfinished();
        let event = self.state.apply(&record.metadata);
        if !self.state.is_unfinished() {
            self.unfinished_since = None;
        } else if !was_unfinished {
            self.unfinished_since = record.parse_time();
        }
        let keeps_earlier_success = had_succeeded && !event.cancels_earlier_successes();
        if !keeps_earlier_success {
            self.is_duplicate = false;
        } else if record.metadata.status == Status::Succeeded {
            self.is_duplicate |= self.primary_record.conflicts_with(&record.success);
            self.primary_record.fill_missing_from(&record.success);
        }
        if keeps_earlier_success && !record.metadata.is_overrule {
            self.last_timestamp = Some(record.at);
        } else {
            self.primary_record = record.success;
            self.primary_timestamp = record.at;
            self.last_timestamp = None;
        }
        if record.action.is_some() || record.metadata.status == Status::Started {
            self.action = record.action;
        }
        self.note = record.note.or(self.note.take());
        if self.state.status == Status::Succeeded {
            self.state.remove_reported_claims();
        }
    }

    /// `NotApplied` if the operation is released; `Started` or `Unknown` if it is in doubt.
    pub fn status(&self) -> Status {
        match self.state.is_repeat_blocked {
            true => Status::Unknown,
            false => self.state.status,
        }
    }

    /// Whether the operation needs to be reconciled, is running now, or has a repeat that cannot run.
    pub fn is_in_doubt(&self) -> bool {
        self.state.is_in_doubt() || self.state.is_repeat_blocked
    }

    /// Whether the operation is in doubt, or was released by a lookup and not claimed since.
    pub fn is_unfinished(&self) -> bool {
        self.state.is_unfinished()
    }

    /// For an unfinished operation, the time of the first claim that led there. A retry does not
    /// reset it. `None` if that record has no valid `at`.
    pub fn unfinished_since(&self) -> Option<SystemTime> {
        self.unfinished_since
    }

    /// The deadline of the in-doubt attempt.
    pub fn deadline(&self) -> Option<SystemTime> {
        self.get_in_doubt_claim()?.deadline
    }

    /// The action name of the last attempt.
    #[doc(hidden)]
    pub fn action(&self) -> Option<&str> {
        self.action.as_deref()
    }

    /// The last note in the operation's records.
    pub fn note(&self) -> Option<&Json> {
        self.note.as_ref()
    }

    /// Whether the worker is alive and has not reported. `false` does not prove that it has exited.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// The worker of the in-doubt attempt.
    pub fn worker(&self) -> Option<Worker> {
        self.get_in_doubt_claim()?.parse_worker()
    }

    fn get_in_doubt_claim(&self) -> Option<&OpenClaim> {
        self.state
            .claims()
            .last()
            .filter(|_| self.state.is_in_doubt())
    }

    /// Whether the successes differ in attempt, hash or receipt, so the action may have run twice.
    pub fn is_duplicate(&self) -> bool {
        self.is_duplicate
    }

    /// The current attempt.
    pub fn attempt(&self) -> Attempt {
        self.state.current_attempt
    }

    /// The hash of the first success that is not overruled, or else of the last record.
    pub fn payload_hash(&self) -> &PayloadHash {
        &self.primary_record.hash
    }

    /// The time of the last record, if its `at` is a valid RFC 3339 timestamp.
    pub fn time(&self) -> Option<SystemTime> {
        let timestamp = self
            .last_timestamp
            .as_ref()
            .unwrap_or(&self.primary_timestamp);
        parse_time(timestamp.as_ref()?.as_json_ref())
    }

    /// Returns the JSON object that `list --json` prints.
    pub fn to_json(&self, id: &OperationId) -> Json {
        let timestamp = self
            .primary_timestamp
            .as_ref()
            .map_or(JsonRef::NULL, Json::as_json_ref);
        let worker = self.get_in_doubt_claim().and_then(OpenClaim::worker_json);
        Object::default()
            .with_value("operation_id", id.as_str())
            .with_value("payload_hash", self.payload_hash().normalized())
            .with_value("status", self.status().word())
            .with_value("attempt", self.attempt().get())
            .with_json("at", Some(timestamp))
            .with_value("duplicate", self.is_duplicate)
            .with_value("running", self.is_running.then_some(true))
            .with_value("unfinished_since", self.unfinished_since.map(format_time))
            .with_value(DEADLINE_FIELD, self.deadline().map(format_time_millis))
            .with_value("action", self.action.as_deref())
            .with_json("worker", worker.map(Json::as_json_ref))
            .with_json("note", self.note.as_ref().map(Json::as_json_ref))
            .finish()
    }
}
