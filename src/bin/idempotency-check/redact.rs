//! `redact`.

use std::time::Duration;

use clap::{ArgGroup, ValueHint};
use idempotency_check::cli::messages::format_count;
use idempotency_check::cli::operands::parse_duration;
use idempotency_check::cli::quote::DisplayPath;
use idempotency_check::cli::streams::{print_line, print_stderr};
use idempotency_check::{Journal, Location, OperationId, Options, Result};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("selection").required(true))]
pub struct Redact {
    /// The journal to redact
    #[arg(value_hint = ValueHint::AnyPath)]
    journal: Location,
    /// An operation to redact, in any state; repeatable
    #[arg(long, value_name = "ID", group = "selection")]
    id: Vec<OperationId>,
    /// Redact every operation whose last record is this old, as in 90d, unless it is in doubt or a duplicate
    #[arg(long, value_name = "DURATION", group = "selection", value_parser = parse_duration)]
    older_than: Option<Duration>,
}

impl Redact {
    pub fn run(self, options: &Options) -> Result<()> {
        let journal = Journal::open_with(&self.journal, options)?;
        let redaction = match self.older_than {
            Some(min_age) => journal.redact_older_than(min_age)?,
            None => journal.redact(&self.id)?,
        };
        for copy in &redaction.copies {
            print_stderr(format_args!(
                "warning: {} was not changed, and may hold the same data",
                DisplayPath(copy)
            ));
        }
        let records = format_count(redaction.records, "record");
        let operations = format_count(redaction.operations, "operation");
        print_line(format_args!(
            "{journal}: redacted {records} of {operations}"
        ))
    }
}
