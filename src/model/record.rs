//! Journal records: the parsed form, and the builder for new records.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use super::attempt::Attempt;
use super::checksum;
use super::fields::{RecordMetadata, RecordRef};
use super::hash::PayloadHash;
use super::id::OperationId;
use super::key::IdempotencyKey;
use super::receipt::ReceiptForm;
use super::redaction;
use super::status::Status;
use super::time::{format_time, parse_time};
use super::worker::Worker;
use crate::error::parse_named;
use crate::error::{ParseError, ParseErrorAt, Result};
use crate::json::{Json, JsonRef, Object, Parser, Span};
use crate::text::limits;

/// One entry of a journal.
#[derive(Clone, Debug)]
pub struct Record {
    pub(crate) id: OperationId,
    pub(crate) hash: PayloadHash,
    pub(crate) metadata: RecordMetadata,
    /// The name of the function or tool. If the record has none, the history copies the name from
    /// the attempt's claim.
    pub(crate) action: Option<Box<str>>,
    /// The id of the tool call that made this claim.
    pub(crate) call_id: Option<Box<str>>,
    text: Json,
    status_field: Option<Span>,
    receipt: Option<Span>,
    payload: Option<Span>,
}

impl Record {
    /// Parses one record for [`decide`](crate::decide). A checksum mismatch is an error.
    pub fn parse(json: &str) -> Result<Self> {
        parse_named(
            "record",
            json.as_bytes(),
            limits::ANY_JSON,
            Self::parse_and_verify,
        )
    }

    fn parse_and_verify(text: &str) -> Result<Self, ParseErrorAt> {
        match Parser::parse_complete(text, RecordRef::parse)? {
            record if record.has_valid_checksum() => Ok(Self::from_record_ref(&record)),
            record => Err(ParseError::ChecksumMismatch.at(record.text.offset_in(text))),
        }
    }

    pub(crate) fn from_record_ref(record: &RecordRef) -> Self {
        let to_span = |field: JsonRef| field.span_in(record.text);
        let metadata = record.to_metadata();
        Self {
            id: record.to_operation_id(),
            hash: record.hash(),
            action: record.action(metadata.status).map(Into::into),
            call_id: record.call().map(Into::into),
            metadata,
            text: record.text.to_json(),
            status_field: record.status_field().map(to_span),
            receipt: record.receipt().map(to_span),
            payload: record.payload().map(to_span),
        }
    }

    /// The record's JSON text, as stored.
    pub fn as_json(&self) -> &Json {
        &self.text
    }

    /// The record's `payload_hash` field.
    pub fn payload_hash(&self) -> &PayloadHash {
        &self.hash
    }

    /// The attempt that the record belongs to. The default is 1.
    pub fn attempt(&self) -> Attempt {
        self.metadata.attempt
    }

    /// The effective status, after synonyms and failure indicators are interpreted.
    pub fn status(&self) -> Status {
        self.metadata.status
    }

    /// Returns the status field as written, or the effective status if the record has no such
    /// field.
    pub(crate) fn get_raw_status(&self) -> Cow<'_, str> {
        match &self.status_field {
            Some(span) => self.text.get_span(span).plain(),
            None => Cow::Borrowed(self.status().word()),
        }
    }

    /// The worker that made the claim, or `None` if the record is not a claim or has no `worker`.
    pub fn worker(&self) -> Option<Worker> {
        self.metadata
            .worker
            .as_ref()
            .map(|worker| Worker::from_json(worker.as_json_ref(), self.metadata.claimed_at))
    }

    /// The record's `at` field, or `None` if that is not an RFC 3339 timestamp.
    pub fn time(&self) -> Option<SystemTime> {
        self.text.as_json_ref().field("at").and_then(parse_time)
    }

    /// Returns an upper bound on the write time: `at` plus one second, because `at` is truncated to
    /// seconds.
    pub(crate) fn get_max_write_time(&self) -> Option<SystemTime> {
        self.time()?.checked_add(Duration::from_secs(1))
    }

    /// Returns the stored idempotency key. A record without a checksum has none, because a
    /// third-party writer may use the field name `key` for unrelated data.
    pub(crate) fn key(&self) -> Option<IdempotencyKey> {
        self.text.as_json_ref().field(checksum::KEY)?;
        Some(IdempotencyKey::from_stored(
            &self.get_string_field(IdempotencyKey::FIELD)?,
        ))
    }

    pub(crate) fn get_string_field(&self, key: &str) -> Option<Cow<'_, str>> {
        self.text.as_json_ref().field(key)?.string()
    }

    pub(crate) fn has_flag(&self, key: &str) -> bool {
        let flag = self.text.as_json_ref().field(key);
        flag.is_some_and(JsonRef::is_true)
    }

    pub(crate) fn receipt(&self) -> Option<JsonRef<'_>> {
        self.receipt.as_ref().map(|span| self.text.get_span(span))
    }

    pub(crate) fn payload(&self) -> Option<JsonRef<'_>> {
        self.payload.as_ref().map(|span| self.text.get_span(span))
    }

    /// How the record's receipt relates to the action's result.
    pub fn receipt_form(&self) -> ReceiptForm {
        ReceiptForm::from_record(self.text.as_json_ref())
    }

    /// Whether the record's receipt, payload and note have been erased.
    pub fn is_redacted(&self) -> bool {
        self.has_flag(redaction::REDACTED_KEY)
    }
}

/// A builder for a record that is about to be written.
pub struct NewRecord(Object);

impl NewRecord {
    pub fn new(
        id: &OperationId,
        hash: &PayloadHash,
        status: Status,
        attempt: Attempt,
        now: SystemTime,
    ) -> Self {
        let hash = hash.normalized();
        let checksum = checksum::compute_checksum(id.as_str(), &hash, status.word(), attempt);
        let object = Object::default()
            .with_value("operation_id", id.as_str())
            .with_value("payload_hash", hash)
            .with_value("status", status.word())
            .with_value("attempt", attempt.get())
            .with_value("at", format_time(now))
            .with_value(checksum::KEY, format!("{checksum:08x}"));
        Self(object)
    }

    /// Applies `add_fields`, then parses the resulting text, so that an unreadable record is never
    /// written.
    pub fn finish(self, add_fields: impl FnOnce(Object) -> Object) -> Result<Record, ParseError> {
        Record::parse_and_verify(add_fields(self.0).finish().as_str())
            .map_err(|located| *located.error)
    }
}
