//! `--reconcile`: looks up every matching in-doubt operation, and runs no action.

use std::fmt::Display;
use std::time::SystemTime;

use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::messages::{format_count, warn_if_duplicate};
use idempotency_check::cli::quote::quote_if_ambiguous;
use idempotency_check::cli::streams::{print_error, print_line, print_stderr};
use idempotency_check::{
    Error, ErrorKind, Filter, IdPattern, Journal, Lookup, OperationId, Result, Settlement,
};

use super::child::AttemptContext;
use super::claim::open_journal;
use super::lookup::LookupCommand;
use super::signals;
use crate::arguments::Arguments;

/// Every lookup is treated as if it began at `start_time`, so all lookups can read one export of the
/// provider's data that was made before the gate started.
pub fn reconcile_operations(
    pattern: &IdPattern,
    arguments: &Arguments,
    start_time: SystemTime,
) -> Exit {
    let result = Reconciliation::new(pattern, arguments, start_time).and_then(Reconciliation::run);
    let exit = result.unwrap_or_else(|error| {
        print_error("idempotency-gate", error);
        Exit::Error
    });
    signals::reraise_sigint();
    exit
}

struct Reconciliation {
    journal: Journal,
    /// Selects the in-doubt operations whose id matches the pattern.
    filter: Filter,
    lookup_command: LookupCommand,
    start_time: SystemTime,
    succeeded_count: usize,
    released_count: usize,
    /// The number of operations that another caller resolved during this run.
    concurrently_resolved_count: usize,
}

impl Reconciliation {
    fn new(pattern: &IdPattern, arguments: &Arguments, start_time: SystemTime) -> Result<Self> {
        signals::block_signals()?;
        arguments.ensure_criterion()?;
        let mut filter = Filter::default();
        filter.unresolved = true;
        filter.id = Some(pattern.clone());
        Ok(Self {
            journal: open_journal(arguments)?,
            filter,
            lookup_command: LookupCommand::from_arguments(arguments).ok_or_else(|| {
                Error::invalid_input("lookup-required", "--reconcile needs --find")
            })?,
            start_time,
            succeeded_count: 0,
            released_count: 0,
            concurrently_resolved_count: 0,
        })
    }

    fn run(mut self) -> Result<Exit> {
        let ids = self.list_in_doubt_ids()?;
        // The summary is printed even if an error stopped the lookups.
        let reconcile_result = self.reconcile_all(&ids);
        let resolved_count =
            self.succeeded_count + self.released_count + self.concurrently_resolved_count;
        let remaining_count = ids.len() - resolved_count;
        let print_result = self.print_summary(ids.len(), remaining_count);
        reconcile_result.and(print_result)?;
        if ids.is_empty() {
            self.warn_of_unmatched_operations()?;
        }

        // A journal that has lost records may have lost in-doubt operations too.
        match self.journal.problem()? {
            None if remaining_count == 0 => return Ok(Exit::Success),
            None => {}
            Some(problem) => print_error("idempotency-gate", problem),
        }
        Ok(Exit::Reconcile)
    }

    fn print_summary(&self, total_count: usize, remaining_count: usize) -> Result<()> {
        let concurrent_clause = match self.concurrently_resolved_count {
            0 => String::new(),
            count => format!(" {count} resolved concurrently,"),
        };
        print_line(format_args!(
            "{}: {} succeeded, {} released,{concurrent_clause} {remaining_count} left",
            format_count(total_count as u64, "in-doubt operation"),
            self.succeeded_count,
            self.released_count,
        ))
    }

    /// Warns of in-doubt operations that the pattern does not match, because a mistyped pattern would
    /// suggest that no operation is in doubt.
    fn warn_of_unmatched_operations(&self) -> Result<()> {
        let mut filter = self.filter.clone();
        filter.id = None;
        let unmatched_count = self.journal.list(&filter, |_, _| ())?.len();
        if unmatched_count > 0 {
            print_stderr(format_args!(
                "idempotency-gate: the journal has {} with other ids; in --reconcile, only * is a wildcard",
                format_count(unmatched_count as u64, "in-doubt operation")
            ));
        }
        Ok(())
    }

    /// Returns the ids that match `filter`, sorted.
    fn list_in_doubt_ids(&self) -> Result<Vec<OperationId>> {
        self.journal.list(&self.filter, |id, _| id.clone())
    }

    fn reconcile_all(&mut self, ids: &[OperationId]) -> Result<()> {
        let mut skipped_ids = Vec::new();
        for id in ids {
            match self.reconcile_operation(id) {
                Ok(Some(settlement)) => self.report_settlement(id, settlement)?,
                Ok(None) => skipped_ids.push(id),
                // An error in one operation's records does not affect the other operations.
                Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Refused) => {
                    self.report_settlement(id, Settlement::InDoubt(error.message().into()))?;
                }
                Err(error) => return Err(error),
            }
            signals::ensure_not_interrupted()?;
        }
        if skipped_ids.is_empty() {
            return Ok(());
        }
        let in_doubt_ids = self.list_in_doubt_ids()?;
        for id in skipped_ids {
            if in_doubt_ids.binary_search(id).is_ok() {
                print_status(id, "in doubt: Its worker was still running.")?;
            } else {
                self.concurrently_resolved_count += 1;
                print_status(id, "resolved concurrently")?;
            }
        }
        Ok(())
    }

    /// Returns `None` if the operation's worker is running, or the operation is no longer in doubt.
    fn reconcile_operation(&self, id: &OperationId) -> Result<Option<Settlement>> {
        let Some(in_doubt_attempt) = self.journal.doubt(id, self.start_time)? else {
            return Ok(None);
        };
        if in_doubt_attempt.is_repeat_blocked() {
            return in_doubt_attempt.settle(Lookup::Unknown).map(Some);
        }
        let context = AttemptContext {
            id: id.clone(),
            attempt: in_doubt_attempt.attempt(),
            key: in_doubt_attempt.key().cloned(),
        };
        match self.lookup_command.look_up_attempt(&context) {
            Ok(lookup) => in_doubt_attempt.settle(lookup).map(Some),
            Err(inconclusive) => Ok(Some(Settlement::InDoubt(inconclusive.reason))),
        }
    }

    /// Counts `settlement` for the summary, and prints it.
    fn report_settlement(&mut self, id: &OperationId, settlement: Settlement) -> Result<()> {
        match settlement {
            Settlement::Succeeded(stored) => {
                self.succeeded_count += 1;
                warn_if_duplicate(&self.journal, id, &stored);
                print_status(id, "succeeded")
            }
            Settlement::Released(_) => {
                self.released_count += 1;
                print_status(id, "released, and may run again")
            }
            Settlement::InDoubt(reason) => print_status(id, format_args!("in doubt: {reason}")),
        }
    }
}

fn print_status(id: &OperationId, status: impl Display) -> Result<()> {
    print_line(format_args!(
        "{}: {status}",
        quote_if_ambiguous(id.as_str())
    ))
}
