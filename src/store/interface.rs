//! The [`Store`] trait, and the types in its signatures.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::migration::RetiredJournal;
use super::repair::{Repair, RepairRequest};
use crate::error::{Error, Result};
use crate::model::{OperationId, Record, Summary};

/// The storage of a journal. `Display` gives the journal's name for messages.
pub trait Store: Display + Send + Sync {
    /// Passes `sink` the records of every id that has the same folded id as `id`, oldest first.
    fn read(&self, id: &OperationId, sink: &mut dyn FnMut(Record)) -> Result<ReadIntegrity>;

    /// Passes `transaction` the records that [`Self::read`] would, and performs the [`Write`] that
    /// it returns. No other record of `id` can be appended between the read and the write. When
    /// this returns `Ok`, the write is durable.
    fn append(&self, id: &OperationId, transaction: &mut dyn AppendTransaction) -> Result<()>;

    /// Passes the records in `scope` to `visit_batch`, which may run on any thread.
    fn scan(&self, scope: Scope, visit_batch: &BatchFn<()>) -> Result<()>;

    /// Checks, without reading records, whether a new operation could be answered with `execute`.
    fn check_readiness(&self) -> Result<Readiness>;

    /// Replaces each record of the selected operations with its redacted text.
    fn redact(&self, selection: Selection) -> Result<Redaction>;

    /// Validates every record, and stores placeholder records for those that may be lost.
    fn repair(&self, request: &RepairRequest) -> Result<Repair>;

    /// Fails if a migration could not finish, and changes nothing. `target` is the path of the new
    /// journal, if that journal is file-based.
    fn ensure_migratable(&self, target: Option<&Path>) -> Result<()>;

    /// Stops this journal from accepting writes and from allowing any action.
    fn retire(&self) -> Result<Box<dyn RetiredJournal>>;

    /// Whether only one machine can use the journal, so that a hostname identifies that machine.
    fn is_local(&self) -> bool;
}

/// Whether the records that a store has read may be incomplete.
#[derive(Debug, Default)]
pub struct ReadIntegrity {
    /// Set if a record is corrupt. That record may belong to any operation.
    pub corruption: Option<Error>,
    /// Set if newer records may be lost, or may exist elsewhere. The records that were read can
    /// prove that an operation ran, but not that it did not run.
    pub possible_data_loss: Option<Error>,
    /// Whether the store guessed the records instead of reading them. It writes only if the guess
    /// is correct, and otherwise calls [`AppendTransaction::decide`] again.
    pub is_guess: bool,
}

impl ReadIntegrity {
    /// Fails if the operation may have a record that was not read.
    pub fn ensure_complete(self) -> Result<()> {
        self.corruption
            .or(self.possible_data_loss)
            .map_or(Ok(()), Err)
    }
}

/// The result of [`Store::check_readiness`].
#[derive(Debug, Default)]
pub struct Readiness {
    /// The error that currently blocks every action.
    pub problem: Option<Error>,
    /// Maintenance that an operator should do, although actions can run.
    pub advice: Option<String>,
}

/// Returns whether the records leave any operation unfinished. A store only indexes the result.
pub type UnfinishedPredicate = fn(&[Record]) -> bool;

/// The callbacks of [`Store::append`].
pub trait AppendTransaction {
    fn visit_record(&mut self, record: Record);

    /// Decides what to write, and discards the visited records, so that the store can retry by
    /// calling `visit_record` and `decide` again.
    fn decide(&mut self, integrity: ReadIntegrity) -> Result<Write>;
}

/// What [`Store::append`] must make durable before it returns.
pub enum Write {
    Nothing,
    /// The existing records. The answer depends on one whose writer may have crashed before
    /// syncing it.
    Sync,
    Record(Box<Record>),
}

/// The operations that [`Store::scan`] must visit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    /// The store may omit operations that are not unfinished.
    Unfinished,
}

/// A subset of a journal's operations, each with all of its records.
pub trait Batch {
    /// Passes `sink` the summary of each record. Each operation's records come oldest first.
    fn visit_summaries(&mut self, sink: &mut dyn FnMut(Summary)) -> Result<()>;
}

pub type BatchFn<'a, T> = dyn Fn(&mut dyn Batch) -> Result<T> + Sync + 'a;

/// The operations that [`Store::redact`] redacts.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    Ids(&'a [OperationId]),
    /// The ids that the callback returns for each batch. Only the records in that batch are
    /// redacted, never one that is appended later.
    Filter(&'a BatchFn<'a, HashSet<OperationId>>),
}

/// The result of a redaction.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Redaction {
    /// The number of operations that were changed.
    pub operations: u64,
    /// The number of records that were changed.
    pub records: u64,
    /// Backups and temporary copies next to the journal. They were not changed, and may still
    /// contain the redacted data.
    pub copies: Vec<PathBuf>,
}
