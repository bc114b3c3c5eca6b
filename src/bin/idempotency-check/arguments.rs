//! The subcommands. clap generates the help and completions from these definitions.

use std::time::Duration;

use clap::{Parser, Subcommand};
use idempotency_check::cli::operands::parse_seconds;

use super::{check, create, envelope, history, hook, list, record, redact, repair, status};

const EXAMPLE_AND_EXIT_CODES: &str = "\
Example:
  idempotency-check init receipts/    # once, by hand
  idempotency-check claim --id invoice-1042:send --arg to=a receipts/
  # on exit 0, and only then, run the action; afterwards:
  idempotency-check record --id invoice-1042:send --attempt 1 receipts/ succeeded

To claim, run and record a command in one step, see `idempotency-gate --help`.

Exit codes of check and claim:
   0  execute        the action may run
  10  reuse-receipt  the action has succeeded; use the stored receipt
  11  reconcile      the action may have run; check the provider, then use resolve
  12  block          the payload or the id conflicts with the journal
   2  an error; do not run the action";

/// Expands to the two usage lines of a subcommand that takes either ENVELOPE or `--id`.
macro_rules! format_usage {
    ($subcommand:literal $(, $last_operand:literal)?) => {
        concat!(
            "idempotency-check ", $subcommand, " [OPTIONS] <ENVELOPE> <JOURNAL>", $($last_operand,)?
            "\n       idempotency-check ", $subcommand, " [OPTIONS] --id <ID> <JOURNAL>", $($last_operand)?
        )
    };
}

/// Decides whether an action that may be a retry can run now. It never runs the action.
#[derive(Parser)]
#[command(
    version = idempotency_check::cli::VERSION,
    override_usage = "idempotency-check [check] <ENVELOPE> <JOURNAL>\n       idempotency-check <COMMAND> ...",
    after_help = EXAMPLE_AND_EXIT_CODES
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// How long to wait for the journal's lock [default: 30; for hook, 5]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = parse_seconds, display_order = 100)]
    pub lock_timeout: Option<Duration>,
}

// With `defer`, clap builds the arguments of only the selected subcommand, which shortens start-up.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Decide whether the action may run, without writing to the journal
    #[command(after_help = EXAMPLE_AND_EXIT_CODES, override_usage = format_usage!("check"))]
    Check(check::Check),
    /// Decide and, on execute, atomically store the claim of a new attempt
    #[command(after_help = EXAMPLE_AND_EXIT_CODES, override_usage = format_usage!("claim"))]
    Claim(check::Claim),
    /// Store the outcome of your attempt
    #[command(override_usage = format_usage!("record", " <OUTCOME>"))]
    Record(record::Record),
    /// Store the outcome of an in-doubt operation, after checking the provider
    Resolve(record::Resolve),
    /// Print an envelope for a payload
    Seal(envelope::Seal),
    /// Print the hash of an envelope's payload
    Hash(envelope::Hash),
    /// Create an empty journal; run it once, by hand
    Init(create::Init),
    /// Count the unfinished and in-doubt operations, and exit 11 if no action can run
    Status(status::Status),
    /// Show every operation
    List(list::List),
    /// Show every record of one operation
    History(history::History),
    /// Move every record to a new journal of any kind
    Migrate(create::Migrate),
    /// Validate every record, and repair a truncated last line, or a database after a failover
    Repair(repair::Repair),
    /// Erase receipts, payloads and notes; every decision stays the same
    Redact(redact::Redact),
    /// Guard a tool call of an agent harness, whose event is on standard input
    Hook(hook::Hook),
    /// Print a completion script
    Completions {
        /// The shell to generate the script for
        shell: clap_complete::Shell,
    },
}
