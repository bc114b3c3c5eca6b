//! `record` and `resolve`.

use clap::ValueHint;
use clap::builder::{PossibleValue, PossibleValuesParser};
use idempotency_check::cli::messages::warn_if_duplicate;
use idempotency_check::cli::operands::parse_non_blank;
use idempotency_check::cli::streams::{print_json, print_stderr};
use idempotency_check::cli::suggestion::{add_recovery_hint, warn_if_repeat_blocked};
use idempotency_check::{
    Attempt, AttemptRef, Error, Input, Journal, Location, OperationId, Options, Outcome, Receipt,
    ResolveOptions, Result, Stored,
};

use super::payload::PayloadArgs;

#[rustfmt::skip]
const OUTCOMES: [(&str, &str); 3] = [
    ("succeeded", "The action took effect"),
    ("not-applied", "The attempt had no effect and can no longer have one, so the action may run again"),
    ("unknown", "Anything else, such as a timeout or an error"),
];

fn build_outcome_parser(outcomes: &'static [(&str, &str)]) -> PossibleValuesParser {
    let to_possible_value = |&(name, help)| PossibleValue::new(name).help(help);
    outcomes.iter().map(to_possible_value).into()
}

#[derive(clap::Args)]
pub struct Record {
    /// The envelope that was claimed; - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    envelope: Input,
    #[command(flatten)]
    payload_args: PayloadArgs,
    #[command(flatten)]
    outcome_args: OutcomeArgs,
    /// The attempt's outcome
    #[arg(value_parser = build_outcome_parser(&OUTCOMES))]
    outcome: String,
    /// Text to store with the outcome
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
}

impl Record {
    pub fn run(self, options: &Options) -> Result<()> {
        let outcome_args = &self.outcome_args;
        let envelope;
        let (id, attempt) = match &self.payload_args.id {
            Some(id) if !self.payload_args.has_payload() => {
                let message = "--id requires --attempt N or a payload";
                let attempt = outcome_args
                    .attempt
                    .ok_or_else(|| Error::invalid_input("attempt-or-payload-required", message))?;
                (id, AttemptRef::Id(id, attempt))
            }
            _ => {
                let receipt_input = outcome_args.get_receipt_input();
                envelope = self
                    .payload_args
                    .load_envelope(&self.envelope, receipt_input)?;
                let attempt = AttemptRef::Envelope(&envelope, outcome_args.attempt);
                (envelope.id(), attempt)
            }
        };
        let outcome = outcome_args.build_outcome(&self.outcome, self.note.as_deref())?;
        let journal = Journal::open_with(&outcome_args.journal, options)?;
        let stored = journal.record(attempt, &outcome).map_err(|error| {
            let mut resolve_options = ResolveOptions::default();
            resolve_options.attempt = outcome_args.attempt;
            add_recovery_hint(error, id, &resolve_options, &outcome_args.journal)
        })?;
        if stored.receipt_dropped {
            print_stderr(format_args!(
                "warning: {journal}: there was no space for the receipt, so the success of {id} is \
                 stored without it; free some space, then repeat this command"
            ));
        }
        print_record(&journal, id, &stored)
    }
}

#[derive(clap::Args)]
pub struct Resolve {
    /// The unfinished operation
    operation_id: OperationId,
    #[command(flatten)]
    outcome_args: OutcomeArgs,
    /// The outcome that the provider's records show
    #[arg(value_parser = build_outcome_parser(&OUTCOMES[..2]))]
    outcome: String,
    /// Your evidence: what you checked, and the result
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = parse_non_blank)]
    note: String,
    /// The operator's name [default: SUDO_USER, or else the login name]
    #[arg(long, value_name = "NAME", value_parser = parse_non_blank)]
    by: Option<String>,
    /// Overrule a success: to let the action run again, correct its receipt, or resolve a duplicate or a blocked repeat
    #[arg(long, requires = "attempt")]
    overrule: bool,
    /// With not-applied: confirm that a worker of unknown liveness has exited
    #[arg(long)]
    worker_ended: bool,
    /// With not-applied: the provider declined the attempt, so the next attempt gets a new key
    #[arg(long)]
    new_key: bool,
    /// With succeeded: use the result that was stored with the unknown outcome as the receipt
    #[arg(long, group = "receipt_source", conflicts_with = "overrule")]
    keep_result: bool,
}

impl Resolve {
    pub fn run(self, options: &Options) -> Result<()> {
        let (id, outcome_args) = (&self.operation_id, &self.outcome_args);
        let mut resolve_options = ResolveOptions::default();
        resolve_options.attempt = outcome_args.attempt;
        resolve_options.by = self.by;
        resolve_options.overrule = self.overrule;
        resolve_options.worker_ended = self.worker_ended;
        resolve_options.new_key = self.new_key;
        resolve_options.keep_result = self.keep_result;

        let outcome = outcome_args.build_outcome(&self.outcome, Some(&self.note))?;
        let journal = Journal::open_with(&outcome_args.journal, options)?;
        let stored = journal
            .resolve(id, &outcome, &resolve_options)
            .map_err(|error| {
                add_recovery_hint(error, id, &resolve_options, &outcome_args.journal)
            })?;
        if stored.receipt_differs {
            let difference = if stored.record.is_redacted() {
                "whose receipt was erased"
            } else {
                "with another receipt"
            };
            print_stderr(format_args!(
                "warning: {journal}: operation {id} already has a success, {difference}, so nothing \
                 was stored; to correct the receipt, see docs/recovery.md"
            ));
        }
        // The outcome is stored, so a failure of this read must not fail the command.
        if outcome.is_success()
            && let Ok(history) = journal.history(id)
        {
            warn_if_repeat_blocked(id, &history, &outcome_args.journal);
        }
        print_record(&journal, id, &stored)
    }
}

// The arguments that `record` and `resolve` share.
#[derive(clap::Args)]
struct OutcomeArgs {
    /// The journal that holds the operation
    #[arg(value_hint = ValueHint::AnyPath)]
    journal: Location,
    /// The attempt that ended; required for not-applied, and for --id without a payload
    #[arg(long, value_name = "N")]
    attempt: Option<Attempt>,
    /// With succeeded: the receipt, as JSON
    #[arg(
        long,
        value_name = "JSON",
        group = "receipt_source",
        allow_hyphen_values = true
    )]
    receipt: Option<String>,
    /// With succeeded: a JSON file that holds the receipt; - for standard input
    #[arg(long, value_name = "FILE", group = "receipt_source", value_hint = ValueHint::FilePath)]
    receipt_file: Option<Input>,
    /// With succeeded: the receipt, stored as a string
    #[arg(
        long,
        value_name = "TEXT",
        group = "receipt_source",
        allow_hyphen_values = true
    )]
    receipt_text: Option<String>,
    /// With succeeded: a file whose text is the receipt; - for standard input
    #[arg(long, value_name = "FILE", group = "receipt_source", value_hint = ValueHint::FilePath)]
    receipt_text_file: Option<Input>,
}

impl OutcomeArgs {
    fn get_receipt_input(&self) -> Option<&Input> {
        self.receipt_file
            .as_ref()
            .or(self.receipt_text_file.as_ref())
    }

    fn build_outcome(&self, status: &str, note: Option<&str>) -> Result<Outcome> {
        let outcome = Outcome::parse(status, self.load_receipt().transpose()?)?;
        Ok(note.into_iter().fold(outcome, Outcome::with_note))
    }

    /// Returns `None` if no receipt option was given.
    fn load_receipt(&self) -> Option<Result<Receipt>> {
        let add_context = |error: Error| {
            let hint = "for a receipt that is plain text, use --receipt-text";
            error.with_context("invalid --receipt").with_hint(hint)
        };
        let parse_json = |json| Receipt::parse(json).map_err(add_context);
        let from_file = self.receipt_file.as_ref().map(Receipt::read);
        from_file
            .or_else(|| self.receipt_text_file.as_ref().map(Receipt::read_text))
            .or_else(|| self.receipt.as_deref().map(parse_json))
            .or_else(|| self.receipt_text.as_deref().map(Receipt::text))
    }
}

fn print_record(journal: &Journal, id: &OperationId, stored: &Stored) -> Result<()> {
    warn_if_duplicate(journal, id, stored);
    print_json(stored.record.as_json()).map_err(Error::may_be_stored)
}
