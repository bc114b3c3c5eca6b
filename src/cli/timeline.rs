//! The facts about an operation's records that an operator cannot read from their statuses.

use std::time::SystemTime;

use crate::model::{Author, Record, Status};

/// A record whose status alone would mislead an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordKind {
    /// A release that changes the key. It is stored as an overrule, but cancels no success.
    Decline,
    /// An `unknown` for an action that was still running after its deadline.
    Overrun,
    /// An `unknown` for a repeat that was due and could not run.
    BlockedRepeat,
}

impl RecordKind {
    /// The word that `history` shows in place of the status.
    pub fn word(self) -> &'static str {
        match self {
            Self::Decline => "declined",
            Self::Overrun => "overrun",
            Self::BlockedRepeat => "repeat-blocked",
        }
    }
}

/// Returns `None` if the status of `record` describes it.
pub fn classify_record(record: &Record) -> Option<RecordKind> {
    match (record.status(), record.metadata.author) {
        _ if record.metadata.is_decline => Some(RecordKind::Decline),
        (Status::Unknown, Author::Overrun) => Some(RecordKind::Overrun),
        (Status::Unknown, Author::Repeat) => Some(RecordKind::BlockedRepeat),
        _ => None,
    }
}

/// Returns the deadline of `record`, if it is a claim with a timeout.
pub fn get_deadline(record: &Record) -> Option<SystemTime> {
    record.metadata.deadline
}
