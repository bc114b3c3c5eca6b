//! Handles a command that must not run: replays its stored output, or prints the reason.

use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::messages::describe_payload_conflict;
use idempotency_check::cli::quote::quote_if_ambiguous;
use idempotency_check::cli::streams::{print_line, print_text, stderr_is_terminal};
use idempotency_check::cli::suggestion;
use idempotency_check::{Answer, Attempt, Decision, Json, ReceiptForm, Record, Result};

use super::lookup::InconclusiveLookup;
use super::message::print_message;
use crate::arguments::Arguments;

/// Reports `answer`, which is not `execute`, and returns the exit code.
pub fn skip_command(
    answer: &Answer,
    lookup: Option<(Attempt, InconclusiveLookup)>,
    arguments: &Arguments,
) -> Result<Exit> {
    if let (Decision::ReuseReceipt, Some(success)) = (answer.decision, &answer.record) {
        return replay_output(answer, success, arguments.quiet).map(|()| Exit::Success);
    }
    let reason = describe_refusal(answer, lookup, arguments);
    print_message(&answer.operation_id, format_args!("not run: {reason}"));
    if stderr_is_terminal() {
        suggestion::print_resolve_commands(answer, &arguments.journal);
    }
    Ok(answer.decision.into())
}

fn describe_refusal(
    answer: &Answer,
    lookup: Option<(Attempt, InconclusiveLookup)>,
    arguments: &Arguments,
) -> String {
    // `answer.message` asks for manual resolution, although the next lookup may be conclusive.
    if let Some((attempt, lookup)) = lookup
        && answer.decision == Decision::Reconcile
        && answer.attempt == Some(attempt)
    {
        let advice = match (answer.retry_at, lookup.is_transient) {
            // `lookup.reason` names the time of the retry.
            (Some(_), _) => "",
            (None, true) => {
                " Run the gate again later, or check the provider for the effect and use \
                 `idempotency-check resolve`."
            }
            (None, false) => {
                " To resolve the attempt by hand, check the provider for the effect and use \
                 `idempotency-check resolve`."
            }
        };
        return format!(
            "attempt {attempt} is still in doubt. {}{advice}",
            lookup.reason
        );
    }
    let payload_name = match (&arguments.envelope, &arguments.input[..]) {
        (Some(_), _) => "the envelope's payload",
        (None, []) => "the command line",
        (None, _) => "the command line or an --input",
    };
    let message =
        describe_payload_conflict(answer, payload_name).unwrap_or_else(|| answer.message.clone());
    let Some(fields) = &answer.differs else {
        return message;
    };
    let fields = Vec::from_iter(fields.iter().map(|field| quote_if_ambiguous(field))).join(", ");
    format!("{message} These fields of the payload differ: {fields}.")
}

fn replay_output(answer: &Answer, success: &Record, is_quiet: bool) -> Result<()> {
    let receipt = answer.receipt.as_ref().filter(|receipt| !receipt.is_null());
    // `--quiet` keeps the message if there is no receipt, which would otherwise look like empty output.
    if !is_quiet || receipt.is_none() {
        let time = success.as_json().field("at");
        let time = time.as_ref().map_or("an unknown time".into(), Json::plain);
        // With `by`, a lookup or an operator stored the success, so `at` is later than the action.
        let event = match success.as_json().field("by") {
            Some(_) => "the success was confirmed",
            None => "the command ran",
        };
        let suffix = match receipt {
            Some(_) => "",
            None if success.is_redacted() => ", and its output was redacted",
            None => ", and no output was stored",
        };
        let message = format_args!("skipped: {event} at {time}{suffix}");
        print_message(&answer.operation_id, message);
    }

    match (receipt, success.receipt_form()) {
        (None, _) => Ok(()),
        (Some(output), ReceiptForm::Output) => print_text(&output.plain()),
        (Some(value), _) => print_line(value.plain()),
    }
}
