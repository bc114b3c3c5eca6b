//! The commands that act on a whole journal: `init`, `migrate`, `repair` and `redact`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::clock::age;
use super::handle::Journal;
use super::listing::fold_operations;
use crate::decision::{Operation, Refusal, build_placeholder, is_any_unfinished};
use crate::error::{ErrorKind, Result};
use crate::model::{Fragment, OperationId, Record};
use crate::store::{Batch, Location, Options, Redaction, Repair, RepairRequest, Selection};

impl Journal {
    /// Creates an empty journal and returns `true`, or returns `false` if a valid journal exists.
    ///
    /// `name` selects the kind: JSON Lines for `.jsonl` or `.ndjson`, one JSON document for `.json`,
    /// a schema for a `postgresql://` URL, and otherwise a directory.
    ///
    /// Call this once, during setup. A call at every start would replace a lost journal with an
    /// empty one, and every action could then run again.
    pub fn init(name: impl AsRef<Path>, options: &Options) -> Result<bool> {
        Location::of(name.as_ref()).init(options, is_any_unfinished)
    }

    /// Moves every record to the new journal `to`, named as for [`Self::init`], and returns the
    /// record count. `from` never allows an action again; a file or a directory is renamed to
    /// `FROM.migrated`.
    pub fn migrate(from: impl AsRef<Path>, to: impl AsRef<Path>, options: &Options) -> Result<u64> {
        let source = Location::of(from.as_ref()).open(options, is_any_unfinished)?;
        let target = Location::of(to.as_ref());
        source.ensure_migratable(target.as_path())?;

        // The source is retired before the export and the target is published last. So the two
        // journals are never both usable, and the export misses no claim.
        let mut staged_journal = target.stage(options, is_any_unfinished)?;
        let mut retired_journal = source.retire()?;
        let result = match retired_journal.export(&mut *staged_journal) {
            Ok(record_count) => match staged_journal.publish() {
                // The target may already be in use, so the source must stay retired.
                Err(error) if error.kind() == ErrorKind::MayBeStored => return Err(error),
                publish_result => publish_result.map(|()| record_count),
            },
            Err(error) => Err(error),
        };
        result.map_err(|error| match retired_journal.restore() {
            Ok(()) => error,
            Err(restore_error) => error.with_hint(format!(
                "the old journal may still be retired: {restore_error}"
            )),
        })
    }

    /// Validates every record, and replaces a truncated last line with an `unknown` for the operation
    /// that the line names and for each of `in_flight_ids`. A repair is crash-safe and idempotent.
    ///
    /// If the line does not show which operations lost records, the caller must name one of
    /// `in_flight_ids` that belongs to that file, or set `nothing_else_was_running`.
    ///
    /// For a database that may have lost commits, `in_flight_ids` lists the operations started since
    /// the last surviving commit, and `nothing_else_was_running` confirms that no others were lost.
    /// Given either, the repair marks those operations as in doubt and accepts the server.
    pub fn repair(
        &self,
        in_flight_ids: &[OperationId],
        nothing_else_was_running: bool,
    ) -> Result<Repair> {
        let succeeded_ids = RefCell::new(BTreeSet::new());
        let build_placeholder_record =
            |id: &OperationId, fragment: &Fragment, records: &[Record]| {
                let placeholder = build_placeholder(id, fragment, records, SystemTime::now())?;
                if placeholder.has_succeeded {
                    succeeded_ids.borrow_mut().insert(id.clone());
                }
                Ok(placeholder.record)
            };
        let mut repair = self.store().repair(&RepairRequest {
            in_flight_ids,
            is_list_complete: nothing_else_was_running,
            build_placeholder: &build_placeholder_record,
        })?;
        let succeeded_ids = succeeded_ids.into_inner();
        repair.in_doubt.retain(|id| !succeeded_ids.contains(id));
        repair.succeeded = Vec::from_iter(succeeded_ids);
        Ok(repair)
    }

    /// Erases the receipts, payloads and notes of the operations `ids`. Ids and hashes are kept, so
    /// no decision changes. If one of `ids` is not in the journal, nothing is erased.
    pub fn redact(&self, ids: &[OperationId]) -> Result<Redaction> {
        for id in ids {
            if self.history(id)?.is_empty() {
                return Err(self.build_refusal_error(id, Refusal::OperationNotFound));
            }
        }
        self.store().redact(Selection::Ids(ids))
    }

    /// Like [`Self::redact`], for the operations whose last record is at least `min_age` old.
    /// Operations that are in doubt, duplicates or of unknown age are skipped, because an operator
    /// may need their records as evidence.
    pub fn redact_older_than(&self, min_age: Duration) -> Result<Redaction> {
        let is_redactable = |operation: &Operation| {
            !operation.is_in_doubt()
                && !operation.is_duplicate()
                && operation
                    .time()
                    .and_then(age)
                    .is_some_and(|age| age >= min_age)
        };
        let select_ids = |batch: &mut dyn Batch| {
            let operations = fold_operations(batch)?.into_iter();
            let selected_operations = operations.filter(|(_, operation)| is_redactable(operation));
            Ok(selected_operations.map(|(id, _)| id).collect())
        };
        self.store().redact(Selection::Filter(&select_ids))
    }
}
