//! Suggests commands that an operator can paste into a shell. Text for an LLM never includes them.

use std::borrow::Cow;
use std::path::Path;

use super::streams::print_stderr;
use crate::decision::OperationState;
use crate::model::Author;
use crate::text::quote::{quote_for_shell, redact_password};
use crate::{Answer, Attempt, Decision, Error, Location, OperationId, Record, ResolveOptions};

/// Prints the `resolve` commands for a `reconcile` answer. Their `--note` is empty, so they fail
/// until the operator fills it in.
pub fn print_resolve_commands(answer: &Answer, journal: &Location) {
    let (Decision::Reconcile, Some(attempt)) = (answer.decision, answer.attempt) else {
        return;
    };
    if *journal == Location::Stdin {
        return;
    }
    let operands = format_operands(&answer.operation_id, journal);
    let commands = if answer.is_repeat_blocked {
        format_overrule_commands(attempt, &operands)
    } else {
        format_resolve_commands(answer, attempt, &operands)
    };
    print_stderr(format_args!(
        "\nTo show the operation's records:\n  idempotency-check history {operands}\n{commands}"
    ));
}

/// Prints a warning, with the commands that end the block, if `history` has a blocked repeat.
pub fn warn_if_repeat_blocked(id: &OperationId, history: &[Record], journal: &Location) {
    let state = OperationState::from_records(history);
    if state.is_repeat_blocked {
        print_stderr(format_args!(
            "warning: {journal}: operation {id} has a blocked repeat, which only an overrule ends.\n{}",
            format_overrule_commands(state.current_attempt, &format_operands(id, journal))
        ));
    }
}

fn format_resolve_commands(answer: &Answer, attempt: Attempt, operands: &str) -> String {
    let last_author = answer.record.as_ref().map(|record| record.metadata.author);
    let precondition = if last_author == Some(Author::Overrun) {
        format!("Attempt {attempt} overran its deadline. Stop its worker, then")
    } else {
        format!("Once attempt {attempt} has ended,")
    };
    format!(
        "{precondition} check the provider, and put your evidence in --note.\n\
         If the attempt took effect (add --receipt-text if you found a receipt):\n  \
         idempotency-check resolve --note '' {operands} succeeded\n\
         If the attempt had no effect, and can no longer have one (add --new-key if it was declined):\n  \
         idempotency-check resolve --note '' --attempt {attempt} {operands} not-applied"
    )
}

fn format_overrule_commands(attempt: Attempt, operands: &str) -> String {
    let overrule = format!("idempotency-check resolve --note '' --overrule --attempt {attempt}");
    format!(
        "Once every attempt has ended, check the provider, and put your evidence in --note.\n\
         To confirm the last run, so that the interval starts again now:\n  \
         {overrule} {operands} succeeded\n\
         To let the action run at the next call:\n  \
         {overrule} {operands} not-applied"
    )
}

/// Appends a hint with the command that recovers from `error`, if there is one. `options` are
/// those of the refused command.
pub fn add_recovery_hint(
    error: Error,
    id: &OperationId,
    options: &ResolveOptions,
    journal: &Location,
) -> Error {
    let operands = format_operands(id, journal);
    let format_release = |attempt| {
        let mut flags = String::new();
        if options.overrule || error.code() == "already-succeeded" {
            flags += " --overrule";
        }
        if options.worker_ended || error.code() == "worker-liveness-unknown" {
            flags += " --worker-ended";
        }
        if options.new_key {
            flags += " --new-key";
        }
        format!("resolve --note ''{flags} --attempt {attempt} {operands} not-applied")
    };
    let id_option = format!("--id={}", quote_for_shell(id.as_str()));
    let journal = quote_for_shell(get_journal_operand(journal));
    let (condition, command) = match (error.code(), options.attempt) {
        ("payload-hash-lost", _) => (
            "With the payload that retries will send in FILE",
            format!("record {id_option} --payload-file FILE -- {journal} succeeded"),
        ),
        ("worker-alive", Some(attempt)) => (
            "Only if the worker has abandoned the attempt",
            format!("record {id_option} --attempt {attempt} -- {journal} unknown"),
        ),
        ("worker-liveness-unknown", Some(attempt)) => (
            "Once the worker has exited, with your evidence in --note",
            format_release(attempt),
        ),
        ("overlapping-attempts", Some(attempt)) => (
            "If no attempt took effect, with your evidence in --note",
            format_release(attempt),
        ),
        ("already-succeeded", Some(attempt)) => (
            "If you know that the action never took effect, with the reason in --note",
            format_release(attempt),
        ),
        ("attempt-required" | "attempt-stale", _) => {
            ("To see the attempts", format!("history {operands}"))
        }
        _ => return error,
    };
    error.with_hint(format_args!("{condition}:\n  idempotency-check {command}"))
}

/// Returns `ID JOURNAL`, quoted for a shell. The result may start with `--`, so options must precede it.
fn format_operands(id: &OperationId, journal: &Location) -> String {
    let journal = get_journal_operand(journal);
    let id = id.as_str();
    let has_leading_hyphen = id.starts_with('-') || journal.to_string_lossy().starts_with('-');
    let separator = if has_leading_hyphen { "-- " } else { "" };
    format!(
        "{separator}{} {}",
        quote_for_shell(id),
        quote_for_shell(journal)
    )
}

/// Returns the argument that names `journal`, or a placeholder if there is no safe one.
fn get_journal_operand(journal: &Location) -> &Path {
    match journal {
        Location::Path(path) => path.components().as_path(),
        Location::Url(url) if matches!(redact_password(url), Cow::Borrowed(_)) => Path::new(url),
        // A redacted URL would not connect, and redaction may also have removed its `sslmode`.
        Location::Url(_) | Location::Stdin => Path::new("JOURNAL"),
    }
}
