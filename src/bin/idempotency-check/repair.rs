//! `repair`.

use clap::ValueHint;
use idempotency_check::cli::messages::format_count;
use idempotency_check::cli::quote::DisplayPath;
use idempotency_check::cli::streams::{print_line, print_stderr};
use idempotency_check::{Error, Input, Journal, Location, OperationId, Options, Result};

use super::create::ServerArgs;

#[derive(clap::Args)]
pub struct Repair {
    /// The journal to validate, and to repair if its last line is truncated
    #[arg(value_hint = ValueHint::AnyPath)]
    journal: Location,
    /// An operation that may have lost a record, and is to be marked in doubt; repeatable
    #[arg(long, value_name = "ID")]
    id: Vec<OperationId>,
    /// A file of such operations, one id per line; - for standard input
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    id_file: Option<Input>,
    /// For files: confirm that no other operation was in flight
    #[arg(long)]
    nothing_was_running: bool,
    /// For PostgreSQL: confirm that every commit reached this server
    #[arg(long, conflicts_with_all = ["id", "id_file", "nothing_was_running"])]
    nothing_was_lost: bool,
    #[command(flatten)]
    server_args: ServerArgs,
}

impl Repair {
    pub fn run(mut self, options: &Options) -> Result<()> {
        let options = self.server_args.apply_to_options(*options, &self.journal)?;
        if let Some(file) = &self.id_file {
            self.id.extend(OperationId::read_list(file)?);
        }
        self.validate_flags()?;
        let is_list_complete = self.nothing_was_running || self.nothing_was_lost;
        let journal = Journal::open_with(&self.journal, &options)?;
        let report = journal.repair(&self.id, is_list_complete)?;
        if !report.kept.is_empty() || report.accepted_server {
            let description = describe_repair(&report, options.trust_server);
            return print_line(format_args!("{journal}: {description}"));
        }

        if !self.id.is_empty() {
            print_stderr("warning: no line is truncated, so --id put no operation in doubt");
        }
        let records = format_count(report.records, "record");
        let change = if report.installed_checks {
            "the newer checks are installed"
        } else {
            "unchanged"
        };
        print_line(format_args!("{journal}: valid, with {records}; {change}"))
    }

    /// Returns an error if a `--nothing-was-*` flag does not apply to this kind of journal.
    fn validate_flags(&self) -> Result<()> {
        let is_database = matches!(self.journal, Location::Url(_));
        let message = if is_database && self.nothing_was_running {
            "a database can also lose operations that had finished; give --id for each, or --nothing-was-lost"
        } else if !is_database && self.nothing_was_lost {
            "--nothing-was-lost is only for a database"
        } else {
            return Ok(());
        };
        Err(Error::invalid_input("wrong-repair-option", message).with_context(&self.journal))
    }
}

/// Returns a summary line, followed by a line for each backup file and each affected operation.
fn describe_repair(report: &idempotency_check::Repair, is_server_trusted: bool) -> String {
    let summary = match (report.accepted_server, is_server_trusted) {
        (false, _) => "repaired",
        (true, false) => {
            "this server is accepted; a later failover or restore needs another repair"
        }
        (true, true) => {
            "this server is trusted; a later failover or point-in-time restore will not be detected"
        }
    };
    let mut lines = vec![summary.to_owned()];
    for backup_path in &report.kept {
        lines.push(format!(
            "The removed bytes are in {}",
            DisplayPath(backup_path)
        ));
    }
    for id in &report.in_doubt {
        lines.push(format!("Operation {id} is in doubt; reconcile it"));
    }
    for id in &report.succeeded {
        lines.push(format!(
            "Operation {id} keeps its success; if an operator had overruled it, repeat the overrule"
        ));
    }
    lines.join("\n")
}
