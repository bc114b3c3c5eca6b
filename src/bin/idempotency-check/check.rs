//! `check` and `claim`.

use std::time::Duration;

use clap::ValueHint;
use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::operands::parse_seconds;
use idempotency_check::cli::streams::{print_json, print_line, print_stderr, stderr_is_terminal};
use idempotency_check::cli::suggestion;
use idempotency_check::{
    Answer, ClaimOptions, Claimant, Decision, Envelope, Input, Journal, Json, Location, Options,
    Result,
};

use super::payload::PayloadArgs;

#[rustfmt::skip]
const ANSWER_FIELDS: [&str; 20] = [
    "decision", "reason", "message", "operation_id", "payload_hash", "attempt", "key", "deadline", "running",
    "record", "record.at", "record.note", "record.receipt", "receipt", "declared_hash", "recorded_hash",
    "differs", "recorded_id", "recorded_action", "ignored_fields",
];

#[derive(clap::Args)]
pub struct Check {
    /// A JSON file with operation_id, payload_hash and payload; - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    envelope: Input,
    /// The journal's path or PostgreSQL URL; for check, - is standard input
    #[arg(value_hint = ValueHint::AnyPath)]
    journal: Location,
    #[command(flatten)]
    payload_args: PayloadArgs,
    /// Print only this field of the answer
    #[arg(long, value_name = "NAME", value_parser = ANSWER_FIELDS)]
    field: Option<String>,
}

#[derive(clap::Args)]
pub struct Claim {
    #[command(flatten)]
    check: Check,
    /// Text to store with the claim
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
    /// How long to wait for the outcome of a concurrent attempt
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    wait: Option<Duration>,
    /// Store the payload with the claim, so that a conflict can name the fields that differ
    #[arg(long)]
    keep_payload: bool,
}

impl Claim {
    pub fn run(self, options: &Options) -> Result<Exit> {
        let (envelope, journal) = self.check.load_inputs(options)?;
        let mut claim_options = ClaimOptions::default();
        claim_options.note = self.note;
        claim_options.keep_payload = self.keep_payload;
        claim_options.wait = self.wait.unwrap_or_default();
        claim_options.claimant = Claimant::ParentProcess;
        let answer = journal.claim_with(&envelope, &claim_options)?;
        self.check
            .print_answer(&answer)
            .map_err(|error| match answer.decision {
                Decision::Execute => error.may_be_stored(),
                _ => error,
            })
    }
}

impl Check {
    pub fn run(self, options: &Options) -> Result<Exit> {
        let (envelope, journal) = self.load_inputs(options)?;
        self.print_answer(&journal.check(&envelope)?)
    }

    fn load_inputs(&self, options: &Options) -> Result<(Envelope, Journal)> {
        let journal_input = (self.journal == Location::Stdin).then_some(&Input::Stdin);
        let envelope = self
            .payload_args
            .load_envelope(&self.envelope, journal_input)?;
        Ok((envelope, Journal::open_with(&self.journal, options)?))
    }

    /// Prints `answer`, or only its `--field`, and returns the exit code of its decision.
    fn print_answer(&self, answer: &Answer) -> Result<Exit> {
        if let Some(name) = &self.field {
            if let Some(value) = get_answer_field(answer, name) {
                print_line(value.plain())?;
            }
            if matches!(answer.decision, Decision::Reconcile | Decision::Block) {
                print_stderr(&answer.message);
            }
        } else {
            print_json(&answer.to_json())?;
        }
        if stderr_is_terminal() {
            suggestion::print_resolve_commands(answer, &self.journal);
        }
        Ok(answer.decision.into())
    }
}

/// Returns the field `name` of `answer`. A `record.*` field that is `null` counts as absent.
fn get_answer_field(answer: &Answer, name: &str) -> Option<Json> {
    let Some(record_field) = name.strip_prefix("record.") else {
        return answer.to_json().field(name);
    };
    let value = answer.record.as_ref()?.as_json().field(record_field);
    value.filter(|value| !value.is_null())
}
