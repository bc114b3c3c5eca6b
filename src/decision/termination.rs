//! Whether the journal shows that an attempt has stopped sending requests.

use super::state::Event;
use crate::model::stored_text::PLACEHOLDER_NOTE;
use crate::model::{Attempt, Author, Record, Status};

/// The flag of an `unknown` that was stored while a process of its attempt may have been running.
pub const LIVED_ON_FIELD: &str = "lived_on";

/// What the records after a claim show about the termination of its attempt. A lookup may release
/// the attempt with `Reported`, and with `Unreported` once the claim's deadline is long past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TerminationEvidence {
    /// No report follows the claim.
    Unreported,
    /// The action was still running after its deadline, and the worker has not reported since.
    Overrun,
    /// The worker stored an `unknown` or a release, so it had stopped by the time of that record.
    Reported,
    /// An `unknown` has `lived_on`: a process of the command, or a guard on whose behalf the record
    /// was stored, may have been running at that time.
    SurvivingProcess,
    /// An unknown outcome cannot be attributed to the worker. The record comes from a repair, a
    /// merge or an earlier attempt, or is redacted.
    Unattributable,
}

impl TerminationEvidence {
    /// Updates the evidence with `record`, which follows the claim of `attempt`.
    /// `SurvivingProcess` and `Unattributable` are final.
    pub fn apply(&mut self, attempt: Attempt, record: &Record, event: Event) {
        *self = match event {
            _ if matches!(self, Self::SurvivingProcess | Self::Unattributable) => return,
            Event::Overrun if record.attempt() == attempt => Self::Overrun,
            _ if event.is_release() && record.metadata.author.is_worker() => Self::Reported,
            Event::UnknownOutcome if record.attempt() == attempt => Self::from_unknown(record),
            Event::UnknownOutcome
            | Event::VetoedSuccess
            | Event::StaleOverrule
            | Event::StaleDecline
            | Event::Overrun => Self::Unattributable,
            _ => return,
        };
    }

    /// Returns what an unknown outcome shows about the termination of its own attempt.
    pub fn from_unknown(record: &Record) -> Self {
        // Only the note distinguishes a repair's record from a worker's, and redaction erases notes.
        let may_be_placeholder = record.is_redacted()
            || record.get_string_field("note").as_deref() == Some(PLACEHOLDER_NOTE);
        let is_worker_report = record.status() == Status::Unknown
            && record.metadata.author == Author::Worker
            && !may_be_placeholder;
        if !is_worker_report {
            Self::Unattributable
        } else if record.has_flag(LIVED_ON_FIELD) {
            Self::SurvivingProcess
        } else {
            Self::Reported
        }
    }
}
