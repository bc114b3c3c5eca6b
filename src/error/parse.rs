//! Parse and validation errors, before a file name is attached.

use super::diagnostic::Error;
use crate::text::limits::{Limit, MAX_DEPTH, MAX_ID_BYTES};
use crate::text::quote::Quoted;

/// A [`ParseError`] and its byte offset in the parsed text.
#[derive(Debug, PartialEq)]
pub struct ParseErrorAt {
    pub offset: usize,
    // Boxed so that the parsers' results stay small.
    pub error: Box<ParseError>,
}

impl ParseErrorAt {
    /// Adds `byte_count` to the offset, which makes the offset relative to an enclosing text.
    pub fn shift_by(mut self, byte_count: usize) -> Self {
        self.offset += byte_count;
        self
    }

    /// Replaces a generic syntax error with a specific one if `text` has a git conflict marker or
    /// UTF-16 data at the error's offset.
    pub fn refine_syntax_error(self, text: &[u8]) -> ParseError {
        match (*self.error, &text[self.offset..]) {
            (ParseError::Syntax(_), [marker @ (b'<' | b'=' | b'>' | b'|'), rest @ ..])
                if rest.starts_with(&[*marker; 6]) =>
            {
                ParseError::ConflictMarker
            }
            (ParseError::Syntax(_), [0, 1..=0x7f, 0, ..]) => ParseError::Utf16,
            (error, _) => error,
        }
    }

    /// Whether the input ended prematurely, so that more input could resolve the error.
    pub fn is_truncated(&self) -> bool {
        *self.error == ParseError::Truncated
    }
}

/// The reason that a text failed parsing or validation.
#[derive(Debug, thiserror::Error, PartialEq)]
pub enum ParseError {
    #[error("the text is not UTF-8")]
    NotUtf8,
    #[error("invalid JSON: {0}")]
    Syntax(String),
    #[error("the JSON text is truncated")]
    Truncated,
    #[error("expected JSON, but the text is blank")]
    Blank,
    #[error("unexpected text after the JSON value")]
    TrailingText,
    #[error("too large: {0}")]
    TooLarge(Limit),
    #[error("the JSON is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("the key {} occurs twice in one object", Quoted(.0))]
    DuplicateKey(String),
    #[error("a string contains half of a surrogate pair")]
    LoneSurrogate,
    #[error("a number exceeds the range of a double")]
    NumberOutOfRange,
    #[error("{0} is not a string")]
    NotAString(&'static str),
    #[error("{0} is null")]
    Null(&'static str),
    #[error("the file contains git conflict markers")]
    ConflictMarker,
    #[error("the text at this position is UTF-16")]
    Utf16,
    #[error("the operation id is blank")]
    BlankId,
    #[error("the operation id is longer than {MAX_ID_BYTES} bytes")]
    LongId,
    #[error("the envelope is not a JSON object")]
    EnvelopeNotAnObject,
    #[error("the envelope has no {0}")]
    MissingEnvelopeField(&'static str),
    #[error("the envelope has no payload_hash string; the payload's hash is {0}")]
    MissingEnvelopeHash(String),
    #[error("expected an envelope, but this looks like a journal")]
    JournalAsEnvelope,
    #[error("the journal is blank, so it cannot show that an action has not run")]
    BlankJournal,
    #[error("the record is not a JSON object")]
    RecordNotAnObject,
    #[error("the record has no {0}")]
    MissingRecordField(&'static str),
    #[error("expected a record, but this looks like an envelope")]
    EnvelopeAsRecord,
    #[error("the attempt number reaches the limit of 2^64 - 1")]
    AttemptTooLarge,
    #[error("receipts is not an array")]
    ReceiptsNotAnArray,
    #[error("an operation_id is outside receipts, where it would be ignored")]
    RecordOutsideReceipts,
    #[error("journal_format is not 1, the only format that this version reads")]
    UnknownFormat,
    #[error("the record has further records in receipts, which would be ignored")]
    NestedReceipts,
    #[error("the field {} indicates a failed request, so receipts may be incomplete", Quoted(.0))]
    FailedExport(String),
    #[error("the field {} indicates that this is one page of several", Quoted(.0))]
    PaginatedExport(String),
    #[error("the record does not match its checksum, so an operation may be missing")]
    ChecksumMismatch,
    #[error("the last record is truncated, as after a power loss")]
    RecordTruncated,
    #[error("the record of {} belongs in {file}", Quoted(id))]
    WrongShard { id: String, file: String },
}

impl ParseError {
    fn get_code_and_hint(&self) -> (&'static str, &'static str) {
        match self {
            Self::NotUtf8 => (
                "not-utf8",
                "save the file as UTF-8, not as UTF-16 or Latin-1",
            ),
            Self::Syntax(..) => (
                "json-syntax",
                "JSON allows no comments, code fences, trailing commas or NaN",
            ),
            Self::Truncated => (
                "json-truncated",
                "supply the complete text, or restore the file from a backup",
            ),
            Self::Blank => ("json-blank", "check the step that produced the text"),
            Self::TrailingText => ("json-trailing-text", "keep one value only"),
            Self::TooLarge(limit) => ("too-large", limit.get_hint()),
            Self::TooDeep => ("json-too-deep", "flatten the value"),
            Self::DuplicateKey(..) => ("duplicate-key", "remove one of the two fields"),
            Self::LoneSurrogate => ("lone-surrogate", "write the complete character"),
            Self::NumberOutOfRange => ("number-out-of-range", "write the number as a string"),
            Self::NotAString(..) => ("not-a-string", "put the value in double quotes"),
            Self::Null(..) => (
                "null-field",
                "restore the value, which was lost or never stored",
            ),
            Self::ConflictMarker => (
                "conflict-marker",
                "delete only the marker lines, and keep the records of both sides",
            ),
            Self::Utf16 => (
                "utf16",
                "save that part as UTF-8; Windows PowerShell writes UTF-16 by default",
            ),
            Self::BlankId => ("blank-id", "name the intent, as in invoice-1042:send"),
            Self::LongId => ("id-too-long", "shorten the id"),
            Self::EnvelopeNotAnObject => (
                "envelope-not-object",
                "expected the fields operation_id, payload and payload_hash",
            ),
            Self::MissingEnvelopeField(..) => (
                "envelope-field-missing",
                "expected the fields operation_id, payload and payload_hash",
            ),
            Self::MissingEnvelopeHash(..) => (
                "envelope-hash-missing",
                "add that hash as the field payload_hash",
            ),
            Self::JournalAsEnvelope => {
                ("journal-as-envelope", "ENVELOPE comes first, then JOURNAL")
            }
            Self::BlankJournal => ("journal-blank", "restore the journal from a backup"),
            Self::RecordNotAnObject => (
                "record-not-object",
                "correct the record, or check that this file is the journal",
            ),
            Self::MissingRecordField(..) => (
                "record-field-missing",
                "expected `[…]`, `{\"receipts\": […]}` or one record on each line; correct the record, or check that this file is the journal",
            ),
            Self::EnvelopeAsRecord => ("envelope-as-record", "check which file is the journal"),
            Self::AttemptTooLarge => ("attempt-too-large", "correct the attempt number"),
            Self::ReceiptsNotAnArray => (
                "receipts-not-array",
                "correct the field, or check that this file is the journal",
            ),
            Self::RecordOutsideReceipts => {
                ("record-outside-receipts", "move that record into receipts")
            }
            Self::UnknownFormat => (
                "unknown-format",
                "correct the field, or upgrade idempotency-check",
            ),
            Self::NestedReceipts => (
                "nested-receipts",
                "remove the outer operation_id, or move the inner records out",
            ),
            Self::FailedExport(..) => ("export-failed", "export the receipts again"),
            Self::PaginatedExport(..) => {
                ("export-paginated", "concatenate the receipts of all pages")
            }
            Self::ChecksumMismatch => (
                "checksum-mismatch",
                "restore the record or, after a deliberate edit, remove its field record_crc32",
            ),
            Self::RecordTruncated => (
                "record-truncated",
                "repair the journal; do not delete the partial record",
            ),
            Self::WrongShard { .. } => ("wrong-shard", "move the record to that file"),
        }
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        let (code, hint) = error.get_code_and_hint();
        Self::invalid_input(code, error).with_hint(hint)
    }
}

impl ParseError {
    /// Attaches the byte offset of the error.
    #[cold]
    pub fn at(self, offset: usize) -> ParseErrorAt {
        let error = Box::new(self);
        ParseErrorAt { offset, error }
    }
}

impl Limit {
    pub fn ensure_within(self, size: u64) -> Result<(), ParseError> {
        if size > self.bytes as u64 {
            Err(ParseError::TooLarge(self))
        } else {
            Ok(())
        }
    }
}
