//! The journal's methods that Python calls outside a guard.

use std::ffi::OsStr;
use std::path::PathBuf;

use idempotency_check::cli::hint::add_command_hint;
use idempotency_check::runtime::JournalHandle;
use idempotency_check::{
    Attempt, AttemptRef, Error, ErrorKind, Filter, Journal, OperationId, Options, Outcome, Receipt,
    ResolveOptions, Result,
};
use pyo3::prelude::*;

use crate::errors::{to_journal_error, to_value_error};
use crate::interpreter::{poll_signals, run_without_gil};
use crate::values::{ClaimOptions, Envelope, Stored, parse_optional_seconds, parse_seconds};

#[pyclass(frozen, module = "idempotency_check._native")]
pub struct Handle(pub JournalHandle);

#[pymethods]
impl Handle {
    /// The journal is opened at its first use.
    #[new]
    fn new(name: PathBuf, lock_timeout: f64) -> PyResult<Self> {
        let mut options = Options::default();
        options.lock_timeout = parse_seconds("lock_timeout", lock_timeout)?;
        options.interrupted = poll_signals;
        let handle = JournalHandle::new(name, options);
        handle.map(Self).map_err(to_journal_error)
    }

    /// The name is a `str`, because a `pathlib.Path` would collapse the `//` of a URL.
    fn __getnewargs__(&self) -> (&OsStr, f64) {
        let lock_timeout = self.0.options().lock_timeout;
        (self.0.name().as_os_str(), lock_timeout.as_secs_f64())
    }

    fn __str__(&self) -> String {
        self.0.to_location().to_string()
    }

    fn init(&self, py: Python) -> PyResult<bool> {
        run_without_gil(py, || Journal::init(self.0.name(), self.0.options()))
    }

    fn open(&self, py: Python) -> PyResult<()> {
        self.run_with_journal(py, |_| Ok(()))
    }

    fn check(&self, py: Python, envelope: &Envelope) -> PyResult<String> {
        self.run_with_journal(py, |journal| {
            Ok(journal.check(&envelope.0)?.to_json().to_string())
        })
    }

    fn claim(&self, py: Python, envelope: &Envelope, options: &ClaimOptions) -> PyResult<String> {
        let answer =
            self.run_with_journal(py, |journal| journal.claim_with(&envelope.0, &options.0))?;
        Ok(answer.to_json().to_string())
    }

    fn record(
        &self,
        py: Python,
        id: &str,
        attempt: Option<i128>,
        outcome: OutcomeParts,
    ) -> PyResult<Stored> {
        let id = parse_id(id)?;
        self.run_with_journal(py, |journal| {
            let attempt = attempt.ok_or_else(|| {
                make_invalid_error("`attempt` must be the claimed attempt's number, not None")
            })?;
            let attempt = AttemptRef::Id(&id, parse_attempt(attempt)?);
            journal
                .record(attempt, &parse_outcome(outcome)?)
                .map(Stored)
        })
    }

    /// `flags` are `overrule`, `worker_ended`, `keep_result` and `new_key`.
    fn resolve(
        &self,
        py: Python,
        id: &str,
        attempt: Option<i128>,
        outcome: OutcomeParts,
        by: Option<String>,
        flags: (bool, bool, bool, bool),
    ) -> PyResult<Stored> {
        let id = parse_id(id)?;
        self.run_with_journal(py, |journal| {
            let mut options = ResolveOptions::default();
            options.attempt = attempt.map(parse_attempt).transpose()?;
            options.by = by;
            (
                options.overrule,
                options.worker_ended,
                options.keep_result,
                options.new_key,
            ) = flags;
            journal
                .resolve(&id, &parse_outcome(outcome)?, &options)
                .map(Stored)
        })
    }

    /// Returns the counts of redacted operations and records, and the paths of unredacted copies.
    fn redact(
        &self,
        py: Python,
        ids: Vec<String>,
        older_than: Option<f64>,
    ) -> PyResult<(u64, u64, Vec<PathBuf>)> {
        let ids: Vec<_> = ids.iter().map(|id| parse_id(id)).collect::<PyResult<_>>()?;
        let older_than = parse_optional_seconds("older_than", older_than)?;
        let redaction = self.run_with_journal(py, |journal| match (&ids[..], older_than) {
            ([], Some(min_age)) => journal.redact_older_than(min_age),
            ([_, ..], None) => journal.redact(&ids),
            _ => Err(make_invalid_error(
                "`redact` requires exactly one of `ids` and `older_than`",
            )),
        })?;
        Ok((redaction.operations, redaction.records, redaction.copies))
    }

    fn get_history(&self, py: Python, id: &str) -> PyResult<Vec<String>> {
        let id = parse_id(id)?;
        let records = self.run_with_journal(py, |journal| journal.history(&id))?;
        let texts = records.iter().map(|record| record.as_json().to_string());
        Ok(texts.collect())
    }

    fn list_operations(
        &self,
        py: Python,
        unresolved: bool,
        unfinished: bool,
        older_than: Option<f64>,
        id: Option<&str>,
        status: Option<&str>,
    ) -> PyResult<Vec<String>> {
        let mut filter = Filter::default();
        filter.unresolved = unresolved;
        filter.unfinished = unfinished;
        filter.older_than = parse_optional_seconds("older_than", older_than)?;
        filter.id = id.map(str::parse).transpose().map_err(to_value_error)?;
        filter.status = status.map(str::parse).transpose().map_err(to_value_error)?;
        self.run_with_journal(py, |journal| {
            journal.list(&filter, |id, operation| operation.to_json(id).to_string())
        })
    }

    fn get_status(&self, py: Python) -> PyResult<String> {
        let mut health = self.run_with_journal(py, Journal::status)?;
        health.problem = health.problem.map(add_command_hint);
        Ok(health.to_json().to_string())
    }
}

impl Handle {
    /// Opens the journal if necessary and calls `operation`, both without the GIL.
    pub fn run_with_journal<T: Send>(
        &self,
        py: Python,
        operation: impl FnOnce(&Journal) -> Result<T> + Send,
    ) -> PyResult<T> {
        run_without_gil(py, || operation(self.0.open()?))
    }
}

/// An outcome's status, receipt and note.
type OutcomeParts = (String, Option<String>, Option<String>);

fn parse_outcome((status, receipt, note): OutcomeParts) -> Result<Outcome> {
    let receipt = receipt.as_deref().map(Receipt::parse).transpose()?;
    let outcome = Outcome::parse(&status, receipt)?;
    Ok(match note {
        Some(note) => outcome.with_note(note),
        None => outcome,
    })
}

pub fn parse_id(id: &str) -> PyResult<OperationId> {
    id.parse().map_err(to_value_error)
}

fn parse_attempt(number: i128) -> Result<Attempt> {
    number.to_string().parse()
}

fn make_invalid_error(message: &str) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
