//! A request to store an outcome, and the fields of the record that the rules derive from it.

use crate::model::{Attempt, Author, Envelope, OperationId, Outcome, PayloadHash, Record};

/// Who stores an outcome.
#[derive(Clone, Copy)]
pub enum Reporter<'a> {
    /// The worker, with its envelope.
    Worker(&'a Envelope),
    /// The worker, with only the number of its attempt.
    WorkerById(&'a OperationId),
    /// The guard that ran the action. Its outcome counts even if the journal has lost its claim.
    Guard(&'a Envelope),
    /// The hook that runs after a tool call, with the call's id if the harness gives one.
    Hook(&'a Envelope, Option<&'a str>),
    /// An operator who checked the provider.
    Operator(&'a OperationId),
    /// The user's code that searched the provider for the effect of one attempt.
    Lookup(&'a OperationId),
}

impl<'a> Reporter<'a> {
    pub fn operation_id(self) -> &'a OperationId {
        match self {
            Self::Worker(envelope) | Self::Guard(envelope) | Self::Hook(envelope, _) => {
                &envelope.id
            }
            Self::WorkerById(id) | Self::Operator(id) | Self::Lookup(id) => id,
        }
    }

    /// Whether the reporter describes the provider's state, and not an attempt of its own.
    pub fn is_external_observer(self) -> bool {
        matches!(self, Self::Operator(_) | Self::Lookup(_))
    }

    pub(super) fn action_name(self) -> Option<&'a str> {
        match self {
            Self::Worker(envelope) | Self::Guard(envelope) | Self::Hook(envelope, _) => {
                envelope.action_name()
            }
            Self::WorkerById(_) | Self::Operator(_) | Self::Lookup(_) => None,
        }
    }
}

/// A request to store an outcome.
#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub reporter: Reporter<'a>,
    pub outcome: &'a Outcome,
    /// The attempt that the reporter names, if any.
    pub attempt: Option<Attempt>,
    /// The operator's name, if it is not the login name.
    pub operator_name: Option<&'a str>,
    /// The report cancels or replaces the operation's successes.
    pub is_overrule: bool,
    /// An operator has confirmed that the worker's processes have exited.
    pub is_worker_exit_confirmed: bool,
    /// The receipt is the result that was stored with the `unknown`.
    pub keeps_result: bool,
    /// An earlier write may have stored this same report.
    pub is_retry: bool,
    /// The gate cannot rule out that a process of its command is still running.
    pub may_have_survivors: bool,
}

impl<'a> Report<'a> {
    pub fn new(reporter: Reporter<'a>, outcome: &'a Outcome, attempt: Option<Attempt>) -> Self {
        Self {
            reporter,
            outcome,
            attempt,
            operator_name: None,
            is_overrule: false,
            is_worker_exit_confirmed: false,
            keeps_result: false,
            is_retry: false,
            may_have_survivors: false,
        }
    }

    /// Whether an earlier write of this report stored `record`. The record may have lost its
    /// receipt and its note since then.
    pub fn is_stored_as(&self, record: &Record) -> bool {
        let (true, Reporter::Guard(envelope)) = (self.is_retry, self.reporter) else {
            return false;
        };
        let has_same_details = || {
            (record.receipt().is_none() || record.receipt() == self.outcome.receipt())
                && record.get_string_field("note").as_deref() == self.outcome.note()
        };
        let author = match self.outcome.is_rate_limited() {
            true => Author::RateLimit,
            false => Author::Worker,
        };
        (&envelope.id, &envelope.hash) == (&record.id, &record.hash)
            && (record.status(), Some(record.attempt())) == (self.outcome.status(), self.attempt)
            && record.metadata.author == author
            && record.metadata.is_decline == self.outcome.is_declined()
            && (record.is_redacted() || has_same_details())
    }
}

/// The result of a report that the rules accept.
#[derive(Debug)]
pub enum WriteDecision<'a> {
    Store(RecordFields<'a>),
    /// This record already holds the same outcome.
    AlreadyStored(&'a Record),
}

/// The fields of a new record, apart from those of its outcome.
#[derive(Debug)]
pub struct RecordFields<'a> {
    pub hash: &'a PayloadHash,
    pub attempt: Attempt,
    pub action: Option<&'a str>,
    /// For a release or an overrule, the number of records that the decision was based on.
    pub records_seen: Option<u64>,
    pub author: Author,
    /// The record is an `unknown`, and a process of its attempt may still be running.
    pub lived_on: bool,
    /// The record is a success that differs from another success of the operation.
    pub is_duplicate: bool,
    pub is_overrule: bool,
    /// The record is a release that changes the key.
    pub is_decline: bool,
    /// The record whose receipt the new record copies.
    pub receipt_source: Option<&'a Record>,
}

impl<'a> RecordFields<'a> {
    pub fn new(hash: &'a PayloadHash, attempt: Attempt, action: Option<&'a str>) -> Self {
        Self {
            hash,
            attempt,
            action,
            records_seen: None,
            author: Author::Worker,
            lived_on: false,
            is_duplicate: false,
            is_overrule: false,
            is_decline: false,
            receipt_source: None,
        }
    }

    /// The fields of another record for the same attempt as `record`.
    pub fn from_record(record: &'a Record) -> Self {
        Self::new(&record.hash, record.attempt(), record.action.as_deref())
    }
}
