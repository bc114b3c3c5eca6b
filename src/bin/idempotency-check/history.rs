//! `history`: every record of one operation, oldest first.

use clap::ValueHint;
use idempotency_check::cli::timeline::{RecordKind, classify_record, get_deadline};
use idempotency_check::{
    Attempt, Error, Journal, Location, OperationId, Options, Record, Result, Worker,
    running_workers,
};

use super::output::{cell, table};

const HEADER: [&str; 6] = ["STATUS", "AGE", "ATTEMPT", "WORKER", "HASH", "DETAILS"];

#[derive(clap::Args)]
pub struct History {
    /// The operation to show
    operation_id: OperationId,
    /// The journal's path or PostgreSQL URL; - for standard input
    #[arg(value_hint = ValueHint::AnyPath)]
    journal: Location,
    /// Print each record as stored, one per line
    #[arg(long)]
    json: bool,
}

impl History {
    pub fn run(self, options: &Options) -> Result<()> {
        let id = &self.operation_id;
        let journal = Journal::open_with(&self.journal, options)?;
        let records = journal.history(id)?;
        if records.is_empty() {
            return Err(Error::invalid_input(
                "operation-not-found",
                format_args!("{journal}: operation {id} is not in the journal"),
            )
            .with_hint("compare the id with those that `list` shows"));
        }
        if self.json {
            let lines = records
                .into_iter()
                .map(|record| record.as_json().compact().to_string());
            return table::print_json_lines(&Vec::from_iter(lines));
        }
        let live_workers = running_workers(&records);
        let rows = records
            .iter()
            .map(|record| format_row(record, &live_workers));
        table::print_table(&HEADER, &Vec::from_iter(rows))
    }
}

fn format_row(record: &Record, live_workers: &[(Attempt, Worker)]) -> String {
    let is_running = record
        .worker()
        .is_some_and(|worker| live_workers.contains(&(record.attempt(), worker)));
    let kind = classify_record(record);
    let status = match kind {
        Some(kind) => kind.word(),
        None if is_running => "running",
        None => record.status().word(),
    };
    table::join_cells(&[
        status,
        &cell::format_age(record.time()),
        &record.attempt().to_string(),
        &cell::format_worker(record.worker()),
        &cell::format_hash(record.payload_hash()),
        &format_details(record, kind),
    ])
}

/// Formats the fields of `record` as `NAME=VALUE`, except for internal fields and those that another
/// column shows.
fn format_details(record: &Record, kind: Option<RecordKind>) -> String {
    let fields = record
        .as_json()
        .fields()
        .filter(|(name, value)| match &**name {
            "operation_id" | "payload_hash" | "attempt" | "record_crc32" | "records_seen" => false,
            "status" => value.plain() != record.status().word(),
            "overrule" | "decline" => kind != Some(RecordKind::Decline),
            "worker" => record.worker().is_none_or(|worker| worker.user.is_empty()),
            _ => true,
        });
    let details = fields.map(|(name, value)| {
        let detail = cell::format_text(&format!("{name}={}", value.compact()));
        match get_deadline(record).filter(|_| name == "deadline") {
            Some(deadline) => format!("{detail} ({})", cell::format_relative_time(deadline)),
            None => detail,
        }
    });
    Vec::from_iter(details).join(" ")
}
