//! Zero-copy parsing and validation of a record's fields.

use std::borrow::Cow;
use std::time::SystemTime;

use super::attempt::Attempt;
use super::author::Author;
use super::checksum;
use super::failure_fields::{
    has_matching_field, is_failure, is_unsuccessful_status, receipt_means_success,
};
use super::hash::PayloadHash;
use super::id::{self, OperationId};
use super::receipt::Receipt;
use super::status::Status;
use super::time::parse_time;
use crate::error::{ParseError, ParseErrorAt};
use crate::json::{Json, JsonRef, Parser};
use crate::text::limits;

pub const DEADLINE_FIELD: &str = "deadline";
pub const DECLINE_FIELD: &str = "decline";
pub const NOT_STARTED_FIELD: &str = "not_started";

/// The interpreted fields of a record that the decision table uses.
#[derive(Clone, Debug)]
pub struct RecordMetadata {
    pub status: Status,
    /// True if the record declares a success, but also has a failure indicator.
    pub is_vetoed_success: bool,
    pub attempt: Attempt,
    /// False if the record has no valid `attempt` field, so `attempt` defaults to 1.
    pub has_explicit_attempt: bool,
    /// The number of records that the writer had read. An invalid or duplicate field becomes
    /// `u64::MAX`, which equals no real count.
    pub records_seen: Option<u64>,
    /// True if the record is an overrule, which revokes the preceding successes.
    pub is_overrule: bool,
    /// True if the overrule is a decline, which changes the key and revokes nothing.
    pub is_decline: bool,
    /// True if the record releases a claim whose action never started.
    pub is_not_started: bool,
    pub author: Author,
    /// The `worker` field, if the record is a claim.
    pub worker: Option<Json>,
    /// The `at` field, if the record is a claim that has a `worker`.
    pub claimed_at: Option<SystemTime>,
    /// The `deadline` field, if the record is a claim that has a `worker` and a checksum. A
    /// third-party writer may use that field name for unrelated data.
    pub deadline: Option<SystemTime>,
}

/// A validated record that borrows the journal's text. A scan creates one for every record and
/// discards most, so parsing does only the work that validation requires.
pub struct RecordRef<'a> {
    pub id: Cow<'a, str>,
    pub text: JsonRef<'a>,
    hash: Cow<'a, str>,
    attempt: Option<Attempt>,
    fields: RecordFields<'a>,
}

impl<'a> RecordRef<'a> {
    #[inline]
    pub fn parse(parser: &mut Parser<'a>) -> Result<Self, ParseErrorAt> {
        let is_object = parser.peek() == Some(b'{');
        let start_offset = parser.offset();
        if !is_object {
            parser.parse_value()?;
            return Err(ParseError::RecordNotAnObject.at(start_offset));
        }
        let mut fields = RecordFields::default();
        let text = parser.parse_object(|key, value| fields.set_field(&key, value))?;
        fields
            .validate(text)
            .map_err(|error| error.at(start_offset))
    }

    /// Returns false only if the record has a checksum and the checksum does not match.
    #[inline]
    pub fn has_valid_checksum(&self) -> bool {
        self.fields.checksum.is_none_or(|stored| {
            let status = self.status_field().and_then(JsonRef::string);
            let attempt = self.attempt.unwrap_or(Attempt::FIRST);
            let computed_checksum = checksum::compute_checksum(
                &self.id,
                &self.hash,
                &status.unwrap_or_default(),
                attempt,
            );
            checksum::parse_checksum(stored) == Some(computed_checksum)
        })
    }

    pub fn to_operation_id(&self) -> OperationId {
        OperationId((*self.id).into())
    }

    pub fn hash(&self) -> PayloadHash {
        PayloadHash::from_declared(&*self.hash)
    }

    pub fn at(&self) -> Option<JsonRef<'a>> {
        self.fields.at
    }

    pub fn note(&self) -> Option<JsonRef<'a>> {
        self.fields.note.and_then(JsonRef::non_null)
    }

    pub fn payload(&self) -> Option<JsonRef<'a>> {
        self.fields.payload
    }

    pub fn receipt(&self) -> Option<JsonRef<'a>> {
        self.fields.receipt.and_then(JsonRef::non_null)
    }

    /// Returns the `action` field of a claim or of a record with a checksum. In other records, a
    /// third-party writer may use that field name for unrelated data.
    pub fn action(&self, status: Status) -> Option<Cow<'a, str>> {
        let is_trusted = status == Status::Started || self.has_checksum();
        self.fields.action.filter(|_| is_trusted)?.string()
    }

    /// Returns the id of the tool call that made the claim.
    pub fn call(&self) -> Option<Cow<'a, str>> {
        self.fields.call_id?.string()
    }

    pub fn has_checksum(&self) -> bool {
        self.fields.checksum.is_some()
    }

    /// Returns the status field with the highest precedence.
    pub fn status_field(&self) -> Option<JsonRef<'a>> {
        self.status_fields().next()
    }

    pub fn status_fields(&self) -> impl Iterator<Item = JsonRef<'a>> {
        self.fields.statuses.into_iter().flatten()
    }

    pub fn to_metadata(&self) -> RecordMetadata {
        let receipt = self.fields.receipt;
        let declared_status = self.status_field().map(Status::from_json);
        let mut secondary_statuses = self.status_fields().skip(1).filter_map(JsonRef::non_null);
        let declares_success = match declared_status {
            Some(status) => status == Status::Succeeded,
            None => {
                receipt.is_some_and(receipt_means_success)
                    && !has_matching_field(self.text, is_unsuccessful_status)
            }
        };
        let is_vetoed_success = declares_success
            && (self.fields.has_failure_indicator
                || secondary_statuses.any(|value| is_failure("status", value))
                || (declared_status.is_none()
                    && receipt.is_some_and(|receipt| has_matching_field(receipt, is_failure))));
        let status = match declared_status {
            _ if declares_success && !is_vetoed_success => Status::Succeeded,
            Some(Status::Started) => Status::Started,
            Some(Status::NotApplied)
                if secondary_statuses
                    .all(|value| Status::from_json(value) == Status::NotApplied) =>
            {
                Status::NotApplied
            }
            _ => Status::Unknown,
        };
        let worker = self.fields.worker.filter(|_| status == Status::Started);
        RecordMetadata {
            status,
            is_vetoed_success,
            attempt: self.attempt.unwrap_or(Attempt::FIRST),
            has_explicit_attempt: self.attempt.is_some(),
            records_seen: self.fields.records_seen,
            is_overrule: self.fields.is_overrule
                && matches!(status, Status::Succeeded | Status::NotApplied),
            is_decline: self.fields.is_decline && status == Status::NotApplied,
            is_not_started: self.fields.is_not_started,
            author: self.fields.author,
            worker: worker.map(JsonRef::to_json),
            claimed_at: worker.and(self.fields.at).and_then(parse_time),
            deadline: worker
                .and(self.fields.checksum)
                .and(self.fields.deadline)
                .and_then(parse_time),
        }
    }
}

#[derive(Default)]
struct RecordFields<'a> {
    id: Option<JsonRef<'a>>,
    hash: Option<JsonRef<'a>>,
    /// `status`, `state` and `outcome`, in order of precedence.
    statuses: [Option<JsonRef<'a>>; 3],
    attempt: Option<JsonRef<'a>>,
    receipt: Option<JsonRef<'a>>,
    at: Option<JsonRef<'a>>,
    checksum: Option<JsonRef<'a>>,
    worker: Option<JsonRef<'a>>,
    records_seen: Option<u64>,
    payload: Option<JsonRef<'a>>,
    action: Option<JsonRef<'a>>,
    call_id: Option<JsonRef<'a>>,
    note: Option<JsonRef<'a>>,
    is_overrule: bool,
    is_decline: bool,
    is_not_started: bool,
    author: Author,
    deadline: Option<JsonRef<'a>>,
    /// True if a field that is not listed above is a failure indicator.
    has_failure_indicator: bool,
}

impl<'a> RecordFields<'a> {
    #[inline]
    fn set_field(&mut self, key: &str, value: JsonRef<'a>) -> Result<(), ParseError> {
        match key {
            "operation_id" => return value.assign_once(&mut self.id, key),
            "payload_hash" => return value.assign_once(&mut self.hash, key),
            "status" => return value.assign_once(&mut self.statuses[0], key),
            "state" => return value.assign_once(&mut self.statuses[1], key),
            "outcome" => return value.assign_once(&mut self.statuses[2], key),
            "attempt" => return value.assign_once(&mut self.attempt, key),
            "receipt" => return value.assign_once(&mut self.receipt, key),
            "at" => self.at = Some(value),
            checksum::KEY => self.checksum = value.non_null(),
            "worker" => self.worker = Some(value),
            "payload" => self.payload = Some(value),
            _ => return self.set_uncommon_field(key, value),
        }
        Ok(())
    }

    fn set_uncommon_field(&mut self, key: &str, value: JsonRef<'a>) -> Result<(), ParseError> {
        match key {
            "receipts" if value.contains_key("operation_id") => {
                return Err(ParseError::NestedReceipts);
            }
            "records_seen" if !value.is_null() => {
                let count = value
                    .parse_unsigned_integer()
                    .filter(|_| self.records_seen.is_none());
                self.records_seen = Some(count.flatten().unwrap_or(u64::MAX));
            }
            "action" => self.action = Some(value),
            "call" => self.call_id = Some(value),
            "note" => self.note = Some(value),
            "overrule" => self.is_overrule = value.is_true(),
            DECLINE_FIELD => self.is_decline = value.is_true(),
            NOT_STARTED_FIELD => self.is_not_started = value.is_true(),
            "by" => self.author = Author::from_json(value),
            DEADLINE_FIELD => self.deadline = Some(value),
            _ => self.has_failure_indicator |= is_failure(key, value),
        }
        Ok(())
    }

    #[inline]
    fn validate(self, text: JsonRef<'a>) -> Result<RecordRef<'a>, ParseError> {
        if text.as_str().len() > limits::RECORD.bytes {
            // Escape sequences in a string receipt do not count toward the limit.
            let escape_bytes = self
                .receipt
                .and_then(|receipt| Some(receipt.as_str().len() - receipt.string()?.len()));
            limits::RECORD
                .ensure_within((text.as_str().len() - escape_bytes.unwrap_or(0)) as u64)?;
        }
        let require_string = |field: Option<JsonRef<'a>>, name| match field {
            Some(value) => value.string_field(name),
            None => Err(ParseError::MissingRecordField(name)),
        };
        let id = require_string(self.id, "operation_id")?;
        id::validate_id(&id)?;
        let hash = require_string(self.hash, "payload_hash")?;
        match self.receipt {
            Some(receipt) => Receipt::check_limits(receipt)?,
            None if self.statuses.into_iter().flatten().any(JsonRef::is_string) => {}
            None if self.payload.is_some() => return Err(ParseError::EnvelopeAsRecord),
            None => return Err(ParseError::MissingRecordField("status string or receipt")),
        }
        Ok(RecordRef {
            id,
            text,
            hash,
            attempt: self.attempt.map_or(Ok(None), Attempt::from_json)?,
            fields: self,
        })
    }
}
