//! The one path by which every reporter's outcome is decided and stored.

use std::error::Error as _;
use std::io;
use std::time::SystemTime;

use super::handle::Journal;
use super::{user, workers};
use crate::decision::{
    Histories, LIVED_ON_FIELD, RecordFields, Refusal, Report, Reporter, WriteDecision,
    decide_outcome,
};
use crate::error::{Error, ErrorKind, Result};
use crate::json::JsonRef;
use crate::model::{
    Author, DECLINE_FIELD, NOT_STARTED_FIELD, NewRecord, OperationId, Outcome, ReceiptForm, Record,
    Status,
};
use crate::store::{ReadIntegrity, Write};

/// An outcome that is on disk.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stored {
    /// The new record, or the existing record that holds the same outcome.
    pub record: Record,
    /// The new record is a success, and the successes now differ: the action may have run twice.
    pub duplicate: bool,
    /// Nothing was written, and the stored success does not have the receipt that was given.
    pub receipt_differs: bool,
    /// The journal had no capacity for the receipt, so the record is stored without it.
    pub receipt_dropped: bool,
}

impl Stored {
    pub(crate) fn new(record: Record) -> Self {
        Self {
            record,
            duplicate: false,
            receipt_differs: false,
            receipt_dropped: false,
        }
    }
}

impl Journal {
    /// Stores the outcome of an action that has run. A refused release becomes an `unknown`, so
    /// that the worker still counts as having reported.
    pub(crate) fn store_run_outcome(&self, report: Report) -> Result<Stored> {
        let result = self.store_report(report);
        match result.as_ref().err().and_then(find_refusal) {
            Some(refusal) if report.outcome.status() == Status::NotApplied => {
                let outcome = &report.outcome.to_unknown(refusal);
                self.store_report(Report { outcome, ..report })
            }
            _ => result,
        }
    }

    /// Stores `report` if the rules accept it. If the journal has no capacity for the receipt, the
    /// outcome is stored without it. An operator gets the error instead, and can retry.
    pub(crate) fn store_report(&self, report: Report) -> Result<Stored> {
        let id = report.reporter.operation_id();
        let is_earlier_write = |record: &Record| report.is_stored_as(record);
        let decide_write = |histories: &Histories, integrity, earlier_write| match earlier_write {
            // The earlier write may have failed before its sync.
            Some(record) => Ok((Write::Sync, Stored::new(record))),
            None => self.prepare_write(&report, histories, integrity),
        };
        let result = self.append_with_search(id, &is_earlier_write, decide_write);
        let may_drop_receipt =
            report.outcome.receipt().is_some() && !matches!(report.reporter, Reporter::Operator(_));
        match result {
            Err(error) if may_drop_receipt && is_capacity_error(&error) => {
                let outcome = &report.outcome.without_receipt();
                Ok(Stored {
                    receipt_dropped: true,
                    ..self.store_report(Report { outcome, ..report })?
                })
            }
            result => result,
        }
    }

    fn prepare_write(
        &self,
        report: &Report,
        histories: &Histories,
        integrity: ReadIntegrity,
    ) -> Result<(Write, Stored)> {
        let (id, outcome) = (report.reporter.operation_id(), report.outcome);
        // No success depends on liveness, so a success reads nothing from `/proc`.
        let observations = match outcome.status() {
            Status::Succeeded => Vec::new(),
            _ => workers::observe_workers(histories.get_state(id), self.store().is_local()),
        };
        let decision = decide_outcome(report, histories, &observations);
        match decision.map_err(|refusal| self.build_refusal_error(id, refusal))? {
            WriteDecision::AlreadyStored(record) => {
                let receipt = outcome.receipt().and_then(JsonRef::non_null);
                let mut stored = Stored::new(record.clone());
                stored.receipt_differs = outcome.is_success()
                    && receipt.is_some_and(|receipt| !record.has_receipt(receipt));
                Ok((Write::Sync, stored))
            }
            WriteDecision::Store(fields) => {
                // The lost records may include a success, so a release could cause a second effect.
                if let (Status::NotApplied, Some(error)) =
                    (outcome.status(), integrity.possible_data_loss)
                {
                    return Err(error);
                }
                let record = build_record(id, &fields, outcome, report.operator_name)?;
                let mut stored = Stored::new(record.clone());
                stored.duplicate = fields.is_duplicate;
                Ok((Write::Record(record.into()), stored))
            }
        }
    }
}

/// The refusal that caused `error`, if the rules refused the write.
pub fn find_refusal(error: &Error) -> Option<&Refusal> {
    error.source()?.downcast_ref()
}

/// `Invalid` counts, because a record and a JSON document each have a size limit.
fn is_capacity_error(error: &Error) -> bool {
    use io::ErrorKind::{FileTooLarge, OutOfMemory, QuotaExceeded, StorageFull};
    matches!(
        error.kind(),
        ErrorKind::Invalid
            | ErrorKind::Io(FileTooLarge | OutOfMemory | QuotaExceeded | StorageFull)
    )
}

/// Builds the record of an outcome, with the current time. `operator_name` defaults to the login name.
pub fn build_record(
    id: &OperationId,
    fields: &RecordFields,
    outcome: &Outcome,
    operator_name: Option<&str>,
) -> Result<Record> {
    let (receipt, form) = match fields.receipt_source {
        Some(record) => (record.receipt(), record.receipt_form()),
        None => (outcome.receipt(), outcome.form()),
    };
    let is_redacted = fields.receipt_source.is_some_and(Record::is_redacted);
    let author = match fields.author {
        Author::Operator => Some(operator_name.map_or_else(user::get_operator_name, Into::into)),
        author => author.to_reserved_name().map(str::to_owned),
    };
    // Every version changes the key after an overrule, so a decline is stored as one.
    let is_overrule = fields.is_overrule || fields.is_decline;
    let now = SystemTime::now();
    let record = NewRecord::new(id, fields.hash, outcome.status(), fields.attempt, now);
    let record = record.finish(|object| {
        object
            .with_value("action", fields.action)
            .with_value("overrule", is_overrule.then_some(true))
            .with_value(DECLINE_FIELD, fields.is_decline.then_some(true))
            .with_value(NOT_STARTED_FIELD, outcome.is_not_started().then_some(true))
            .with_value("records_seen", fields.records_seen)
            .with_json("receipt", receipt)
            .with_value(ReceiptForm::KEY, form.to_field_value())
            .with_value("note", outcome.note())
            .with_value("by", author)
            .with_value(LIVED_ON_FIELD, fields.lived_on.then_some(true))
            .with_value("redacted", is_redacted.then_some(true))
    });
    record.map_err(Error::in_file(format_args!("operation {id}")))
}
