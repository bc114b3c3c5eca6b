//! The proxy's messages for an operator. They go to standard error, which an MCP client copies to
//! the server's log and does not show to the model.

use std::fmt::Display;

use idempotency_check::Error;
use idempotency_check::cli::streams::{print_error, print_stderr};

const PROGRAM_NAME: &str = "idempotency-gate";

pub fn log_message(message: impl Display) {
    print_stderr(format_args!("{PROGRAM_NAME}: {message}"));
}

/// Logs `error` with its hints, including the command that addresses the error.
pub fn log_error(error: Error) {
    print_error(PROGRAM_NAME, error);
}
