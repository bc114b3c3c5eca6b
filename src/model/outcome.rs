//! The outcome of an attempt.

use super::receipt::{Receipt, ReceiptForm};
use super::status::Status;
use crate::error::{Error, Result};
use crate::json::JsonRef;

/// The final status of an attempt, with the receipt and the note to store. [`judge`](crate::judge)
/// derives an outcome from a result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Outcome {
    status: Status,
    receipt: Option<Receipt>,
    form: ReceiptForm,
    note: Option<String>,
    release_kind: ReleaseKind,
}

/// Determines the idempotency key of the attempt after a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ReleaseKind {
    /// The key changes, unless an earlier attempt with that key was in doubt.
    Ordinary,
    /// Like `Ordinary`, but the action never started, so unfinished work stays unfinished.
    NotStarted,
    /// The key stays.
    RateLimited,
    /// The key changes.
    Declined,
}

impl Outcome {
    /// The action took effect.
    pub fn succeeded() -> Self {
        Self::from_status(Status::Succeeded)
    }

    /// The action may have taken effect, for example after a timeout or an error. `note` gives the
    /// reason.
    pub fn unknown(note: impl Into<String>) -> Self {
        Self::from_status(Status::Unknown).with_note(note)
    }

    /// The action had no effect and can no longer have one, so it may run again. `note` gives the
    /// evidence.
    pub fn not_applied(note: impl Into<String>) -> Self {
        Self::from_status(Status::NotApplied).with_note(note)
    }

    /// The provider has finally refused the request with this idempotency key. The action may run
    /// again, and the next attempt always gets a new key. `note` gives the evidence.
    pub fn declined(note: impl Into<String>) -> Self {
        Self::not_applied(note).into_decline()
    }

    pub(crate) fn into_decline(mut self) -> Self {
        self.release_kind = ReleaseKind::Declined;
        self
    }

    pub(crate) fn is_declined(&self) -> bool {
        self.release_kind == ReleaseKind::Declined
    }

    /// The release of a claim whose action the driver never started.
    #[doc(hidden)]
    pub fn not_started(note: impl Into<String>) -> Self {
        Self {
            release_kind: ReleaseKind::NotStarted,
            ..Self::not_applied(note)
        }
    }

    pub(crate) fn is_not_started(&self) -> bool {
        self.release_kind == ReleaseKind::NotStarted
    }

    /// A release after HTTP 429. The idempotency key is kept, because an earlier request in the
    /// SDK's retry loop may have taken effect.
    pub(crate) fn rate_limited(note: impl Into<String>) -> Self {
        Self {
            release_kind: ReleaseKind::RateLimited,
            ..Self::not_applied(note)
        }
    }

    pub(crate) fn is_rate_limited(&self) -> bool {
        self.release_kind == ReleaseKind::RateLimited
    }

    /// Parses an operator's input. `word` is `succeeded`, `not-applied` or `unknown`, and only
    /// `succeeded` accepts a `receipt`.
    pub fn parse(word: &str, receipt: Option<Receipt>) -> Result<Self> {
        let message = match (word, receipt) {
            ("succeeded", receipt) => {
                return Ok(Self::succeeded().with_receipt(receipt, ReceiptForm::Value));
            }
            ("not-applied", None) => return Ok(Self::from_status(Status::NotApplied)),
            ("unknown", None) => return Ok(Self::from_status(Status::Unknown)),
            (_, Some(_)) => "only succeeded takes a receipt; put other evidence in the note",
            _ => {
                "an outcome is succeeded, not-applied or unknown; a failure or a timeout is unknown"
            }
        };
        Err(Error::invalid_input("invalid-outcome", message))
    }

    fn from_status(status: Status) -> Self {
        Self {
            status,
            receipt: None,
            form: ReceiptForm::Value,
            note: None,
            release_kind: ReleaseKind::Ordinary,
        }
    }

    /// Attaches the action's result. After a success, a retry receives `receipt`. After any other
    /// outcome, `receipt` is evidence for reconciliation.
    pub fn with_receipt(mut self, receipt: Option<Receipt>, form: ReceiptForm) -> Self {
        (self.receipt, self.form) = (receipt, form);
        self
    }

    /// Sets the note that the operation's history shows.
    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.note = Some(note.into());
        self
    }

    /// The status, which is never [`Status::Started`].
    pub fn status(&self) -> Status {
        self.status
    }

    /// Whether the action took effect.
    pub fn is_success(&self) -> bool {
        self.status == Status::Succeeded
    }

    /// The note that the operation's history shows.
    pub fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    pub(crate) fn receipt(&self) -> Option<JsonRef<'_>> {
        self.receipt.as_ref().map(Receipt::as_json_ref)
    }

    pub(crate) fn form(&self) -> ReceiptForm {
        self.form
    }

    pub(crate) fn without_receipt(&self) -> Self {
        Self {
            status: self.status,
            receipt: None,
            // Keep `form`, so that a dropped partial receipt is not mistaken for a function that
            // returned `None`.
            form: self.form,
            note: self.note.clone(),
            release_kind: self.release_kind,
        }
    }

    /// Converts a release into the `unknown` outcome that is stored when `blocker` forbids the
    /// release.
    pub(crate) fn to_unknown(&self, blocker: impl std::fmt::Display) -> Self {
        let original_note = self.note().unwrap_or("it was said to have had no effect");
        Self {
            status: Status::Unknown,
            note: Some(format!("{original_note}, but {blocker}")),
            release_kind: ReleaseKind::Ordinary,
            ..self.clone()
        }
    }
}
