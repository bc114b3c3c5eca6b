//! Converts the library's errors into Python exceptions.

use idempotency_check::cli::hint::add_command_hint;
use idempotency_check::{Error, ErrorKind};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pyo3::import_exception!(idempotency_check._answer, JournalError);

pub fn to_journal_error(error: Error) -> PyErr {
    let kind = match error.kind() {
        ErrorKind::Invalid => "invalid",
        ErrorKind::Refused => "refused",
        ErrorKind::LockTimeout => "lock-timeout",
        ErrorKind::MayBeStored => "may-be-stored",
        ErrorKind::Io(_) => "io",
        _ => "unusable",
    };
    JournalError::new_err((add_command_hint(error).to_string(), kind))
}

/// For an invalid id or payload. Callers would treat a `JournalError` as an outage, and retry.
pub fn to_value_error(error: Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}
