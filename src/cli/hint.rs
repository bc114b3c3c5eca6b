//! The hints that name a command. The lower layers do not depend on the command line.

use crate::error::Error;

/// Appends the command that addresses `error`, if there is one. Call it once, before printing.
#[must_use]
pub fn add_command_hint(error: Error) -> Error {
    let hint = match error.code() {
        "envelope-not-object" | "envelope-field-missing" => {
            "`idempotency-check seal ID PAYLOAD` builds an envelope"
        }
        "journal-missing" => "for a first use, run `idempotency-check init JOURNAL` once, by hand",
        "journal-blank" => {
            "for a first use, remove the file and run `idempotency-check init JOURNAL`"
        }
        "record-truncated" => "run `idempotency-check repair JOURNAL`",
        "lost-operations-unknown" => {
            "pass --id for each operation, and --nothing-was-running if none of them is in this file"
        }
        "server-not-accepted" => {
            "run `idempotency-check repair URL`, with `--id ID` for each operation begun since the \
             last commit that reached this server, finished or not, or with `--nothing-was-lost`"
        }
        "fsync-off" | "timeline-unreadable" => {
            "if the service keeps every commit by other means, pass `--trust-server` to \
             `idempotency-check init`, `migrate` or `repair`"
        }
        _ => return error,
    };
    error.with_hint(hint)
}
