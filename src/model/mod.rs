//! The validated domain types. Higher layers use these types instead of raw strings.

mod action;
mod attempt;
mod author;
mod checksum;
mod envelope;
pub mod failure_fields;
mod fields;
mod fragment;
mod hash;
mod id;
mod id_pattern;
mod key;
mod metadata;
mod namespace;
mod outcome;
mod receipt;
mod record;
mod redaction;
mod status;
pub mod stored_text;
mod summary;
mod template;
mod time;
mod worker;

pub use attempt::Attempt;
pub use author::Author;
pub use envelope::Envelope;
pub use fields::{DEADLINE_FIELD, DECLINE_FIELD, NOT_STARTED_FIELD, RecordMetadata, RecordRef};
pub use fragment::Fragment;
pub use hash::PayloadHash;
pub use id::{FoldedId, OperationId};
pub use id_pattern::{IdPattern, matches_wildcard};
pub use key::IdempotencyKey;
pub use metadata::strip_metadata;
pub use namespace::Namespace;
pub use outcome::Outcome;
pub use receipt::{Fingerprint, Receipt, ReceiptForm};
pub use record::{NewRecord, Record};
pub use status::Status;
pub use summary::{Success, Summary};
pub use template::Template;
pub use time::{
    MAX_CLOCK_SKEW, add_saturating, format_time, format_time_millis, parse_duration, parse_time,
};
pub use worker::Worker;
