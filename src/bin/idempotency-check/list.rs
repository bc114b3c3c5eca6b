//! `list`: one row per operation, sorted by id.

use std::time::Duration;

use clap::ValueHint;
use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::operands::parse_duration;
use idempotency_check::cli::quote::quote_if_ambiguous;
use idempotency_check::cli::streams::print_error;
use idempotency_check::{
    Filter, IdPattern, Journal, Location, Operation, OperationId, Options, Result, StatusFilter,
};

use super::output::{cell, table};

// The id is the last column, so that it needs no truncation and ends with its line.
const HEADER: [&str; 6] = ["STATUS", "AGE", "ATTEMPT", "WORKER", "NOTE", "OPERATION"];

#[derive(clap::Args)]
pub struct List {
    /// The journal's path or PostgreSQL URL; - for standard input
    #[arg(value_hint = ValueHint::AnyPath)]
    journal: Location,
    /// Only operations in doubt, or released by a lookup and not retried; exit 11 if there are any, or if no action can run
    #[arg(long)]
    unfinished: bool,
    /// Only operations in doubt; exit 11 if there are any, or if no action can run
    #[arg(long)]
    unresolved: bool,
    /// Only operations that may have run twice; exit 11 if there are any. With --unfinished or --unresolved, show both kinds
    #[arg(long)]
    duplicates: bool,
    /// Only operations whose last record is this old, as in 10m or 2h, or of unknown age. With --unfinished, the age counts from the first claim
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Only operations whose id matches; * matches any text, as in 'invoice-*'
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    id: Option<IdPattern>,
    /// Only operations with this status
    #[arg(long, value_name = "WORD", value_parser = StatusFilter::WORDS)]
    status: Option<String>,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self, options: &Options) -> Result<Exit> {
        let mut filter = Filter::default();
        filter.unfinished = self.unfinished;
        filter.unresolved = self.unresolved;
        filter.duplicates = self.duplicates;
        filter.id = self.id;
        filter.older_than = self.older_than;
        filter.status = self.status.as_deref().map(str::parse).transpose()?;

        let journal = Journal::open_with(&self.journal, options)?;
        let rows = journal.list(&filter, |id, operation| {
            if self.json {
                operation.to_json(id).to_string()
            } else {
                format_row(id, operation, &filter)
            }
        })?;
        // A journal that lets no action run gets no new in-doubt operations, so a monitoring query
        // must also report that problem.
        let is_monitoring = filter.unfinished || filter.unresolved || filter.duplicates;
        let problem = if is_monitoring {
            journal.problem()?
        } else {
            None
        };
        if self.json {
            table::print_json_lines(&rows)?;
        } else {
            table::print_table(&HEADER, &rows)?;
        }
        if let Some(problem) = problem {
            print_error("no action can run", problem);
        } else if rows.is_empty() || !is_monitoring {
            return Ok(Exit::Success);
        }
        Ok(Exit::Reconcile)
    }
}

fn format_row(id: &OperationId, operation: &Operation, filter: &Filter) -> String {
    let status = match (operation.is_duplicate(), operation.is_running()) {
        (true, _) => "duplicate",
        (_, true) => "running",
        _ => operation.status().word(),
    };
    // AGE is the age that `--older-than` compares.
    let age_start = if filter.unfinished && operation.is_unfinished() {
        operation.unfinished_since()
    } else {
        operation.time()
    };
    table::join_cells(&[
        status,
        &cell::format_age(age_start),
        &operation.attempt().to_string(),
        &cell::format_worker(operation.worker()),
        &cell::format_note(operation.note()),
        &quote_if_ambiguous(id.as_str()),
    ])
}
