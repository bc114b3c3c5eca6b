//! The format of the gate's messages about one operation.

use std::fmt::Display;

use idempotency_check::OperationId;
use idempotency_check::cli::quote::quote_if_ambiguous;
use idempotency_check::cli::streams::print_stderr;

/// Writes "idempotency-gate: `id`: `message`" to standard error.
pub fn print_message(id: &OperationId, message: impl Display) {
    let id = quote_if_ambiguous(id.as_str());
    print_stderr(format_args!("idempotency-gate: {id}: {message}"));
}
