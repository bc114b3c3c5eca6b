//! The PostgreSQL store, which many machines can share.
//!
//! Writes use optimistic concurrency, so no lock is held during a decision. A writer sends the
//! version of the last record that it read, and the server appends only if that record is still the
//! last. `schema.sql` has the server's side of this protocol, and `delivery.rs` chooses between a
//! group commit and a separate commit.
//!
//! A *key* in this module is the `key` column, which holds a folded id.

mod append;
mod claim_cache;
mod client;
mod create;
mod database;
mod delivery;
mod error;
mod fitness;
mod group_commit;
mod key_limit;
mod metadata;
mod migration;
mod queue;
mod redact;
mod repair;
mod request;
mod rows;
mod scan;
mod statistics;
mod transaction;

use std::fmt;
use std::path::Path;

use self::append::Appender;
pub use self::database::Database;
use self::migration::RetiredDatabase;
pub use self::migration::StagedDatabase;
use self::scan::ScanSource;
use crate::error::Result;
use crate::model::{FoldedId, OperationId, Record};
use crate::store::{
    AppendTransaction, BatchFn, ReadIntegrity, Readiness, Redaction, Repair, RepairRequest,
    RetiredJournal, Scope, Selection, Store,
};

pub struct PostgresStore {
    database: Database,
    appender: Appender,
}

impl PostgresStore {
    /// Fails unless `database` contains a journal.
    pub fn open(database: Database) -> Result<Self> {
        database.query_fitness()?;
        Ok(Self {
            database,
            appender: Appender::default(),
        })
    }
}

impl Store for PostgresStore {
    fn read(&self, id: &OperationId, sink: &mut dyn FnMut(Record)) -> Result<ReadIntegrity> {
        let (database, key) = (&self.database, FoldedId::from_id(id.as_str()));
        let snapshot = database.read_snapshot(&key, &database.start_deadline())?;
        let integrity = database.get_integrity(&snapshot);
        snapshot.records.into_iter().for_each(sink);
        Ok(integrity)
    }

    fn append(&self, id: &OperationId, transaction: &mut dyn AppendTransaction) -> Result<()> {
        let key = FoldedId::from_id(id.as_str());
        self.appender.append(&self.database, &key, transaction)
    }

    fn scan(&self, scope: Scope, visit_batch: &BatchFn<()>) -> Result<()> {
        self.database
            .scan_batches(ScanSource::Journal(scope), |batch| visit_batch(batch))
    }

    fn check_readiness(&self) -> Result<Readiness> {
        let database = &self.database;
        let metadata =
            database.run_in_transaction(|connection| database.read_metadata(connection))?;
        let advice = "this journal lacks the checks that detect a data-only restore; install them with \
                      `idempotency-check repair URL`, as the role that ran init";
        Ok(Readiness {
            problem: database.ensure_fit(metadata.fitness).err(),
            advice: metadata.is_outdated.then(|| format!("{self}: {advice}")),
        })
    }

    fn redact(&self, selection: Selection) -> Result<Redaction> {
        redact::redact_journal(&self.database, selection)
    }

    fn repair(&self, request: &RepairRequest) -> Result<Repair> {
        repair::repair_journal(self, &self.database, request)
    }

    /// Rejects a server that may have lost commits, because the migrated copy would not show that
    /// risk.
    fn ensure_migratable(&self, _: Option<&Path>) -> Result<()> {
        self.database.ensure_fit(self.database.query_fitness()?)
    }

    fn retire(&self) -> Result<Box<dyn RetiredJournal>> {
        Ok(Box::new(RetiredDatabase::retire(&self.database)?))
    }

    fn is_local(&self) -> bool {
        false
    }
}

impl fmt::Display for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.database.fmt(f)
    }
}
