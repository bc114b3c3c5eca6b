//! A database as the target of a migration, and as its source.

use tokio_postgres::types::Type;

use super::client::{Connection, Failure};
use super::database::Database;
use super::error::DatabaseError;
use super::fitness::Fitness;
use super::scan::{BATCH_BYTES, ScanSource};
use crate::error::Result;
use crate::model::FoldedId;
use crate::store::{JournalAccess, RetiredJournal, StagedJournal};

/// Inserts a batch. Each record gets the next position of its key, counting this batch and earlier
/// ones.
const INSERT_RECORDS: &str = "insert into idempotency_check.records (key, position, record)
    select key,
        coalesce((select max(position) from idempotency_check.records where key = new.key), 0)
            + row_number() over (partition by key order by number),
        record
    from unnest($1, $2) with ordinality new (key, record, number)";

/// The target of a migration. A committed empty schema, which `init` and readers both reject,
/// reserves the name. One further transaction creates and fills the tables.
pub struct StagedDatabase {
    // Declared before `reservation` so that it is dropped first: `drop schema` waits for this
    // connection's transaction to end.
    connection: Connection,
    reservation: Reservation,
    keys: Vec<Vec<u8>>,
    records: Vec<String>,
    buffered_bytes: usize,
}

struct Reservation {
    database: Database,
    may_be_in_use: bool,
}

impl StagedDatabase {
    pub fn reserve(database: Database) -> Result<Self> {
        let build_exists_error = || DatabaseError::Exists.into_error(&database);
        let mut connection = database.create_schema()?.ok_or_else(build_exists_error)?;
        let commit_result = connection.commit(&database.start_deadline());
        commit_result.map_err(database.to_error())?;
        let mut staged_database = Self {
            connection,
            reservation: Reservation {
                database,
                may_be_in_use: false,
            },
            keys: Vec::new(),
            records: Vec::new(),
            buffered_bytes: 0,
        };
        let (database, connection) = (
            &staged_database.reservation.database,
            &mut staged_database.connection,
        );
        connection
            .begin(&database.start_deadline())
            .map_err(database.to_error())?;
        // The transaction is idle while the source journal waits for its writers.
        let disable_idle_timeout = "set local idle_in_transaction_session_timeout = 0";
        database.execute(connection, disable_idle_timeout)?;
        database.create_tables(connection)?;
        Ok(staged_database)
    }

    fn flush(&mut self) -> Result<()> {
        let database = &self.reservation.database;
        let columns = [
            (&self.keys as _, Type::BYTEA_ARRAY),
            (&self.records as _, Type::TEXT_ARRAY),
        ];
        let insert_result = database.query(&mut self.connection, INSERT_RECORDS, &columns);
        (self.keys, self.records, self.buffered_bytes) = Default::default();
        insert_result.map(drop)
    }
}

impl StagedJournal for StagedDatabase {
    fn push(&mut self, id: &str, record: &str) -> Result<()> {
        self.keys.push(FoldedId::from_id(id).as_bytes().into());
        self.records.push(record.into());
        self.buffered_bytes += record.len();
        if self.buffered_bytes >= BATCH_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn finish(&mut self, _: Option<JournalAccess>) -> Result<()> {
        self.flush()?;
        let database = &self.reservation.database;
        database
            .rebuild_unfinished_index(&mut self.connection)
            .map(drop)
    }

    fn publish(&mut self) -> Result<()> {
        let database = &self.reservation.database;
        let commit_result = self.connection.commit(&database.start_deadline());
        self.reservation.may_be_in_use = !commit_result.as_ref().is_err_and(Failure::is_rollback);
        let commit_result = commit_result.map_err(database.to_error());
        if !self.reservation.may_be_in_use {
            return commit_result;
        }
        commit_result.map_err(|error| {
            let consequence = "the old journal is retired, and the new one may be in use";
            error.after_write("migration-uncertain", consequence).with_hint(
                "use the new journal if it can be listed; otherwise undo the migration as docs/postgres.md describes",
            )
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !self.may_be_in_use {
            // Without `cascade`, the statement cannot drop a schema that contains a journal. If it
            // fails, the name stays reserved.
            let statement = "drop schema idempotency_check";
            let _ = self
                .database
                .transact(statement, &[], &self.database.start_deadline());
        }
    }
}

/// The source of a migration. Callers find a journal by its schema name, so renaming the schema
/// retires it.
pub struct RetiredDatabase(Database);

impl RetiredDatabase {
    pub fn retire(database: &Database) -> Result<Self> {
        let (deadline, to_error) = (database.start_deadline(), &database.to_error());
        let mut connection = database.pool.begin(&deadline).map_err(to_error)?.detach();
        // A writer that waits for this lock resolves the schema name again afterwards, and then
        // fails.
        database.lock_exclusively(&mut connection)?;
        let fitness = database.query(&mut connection, Fitness::QUERY, &[])?;
        database.ensure_fit(database.parse_fitness_column(&fitness)?)?;
        let rename = "alter schema idempotency_check rename to idempotency_check_migrated";
        database.execute(&mut connection, rename)?;
        // The commit is never retried, because a rename that is found afterwards could be another
        // migration's.
        connection.commit(&database.start_deadline()).map_err(|failure| {
            to_error(failure).with_hint(
                "nothing was copied; if the schema was renamed to idempotency_check_migrated, rename it back",
            )
        })?;
        Ok(Self(database.clone()))
    }
}

impl RetiredJournal for RetiredDatabase {
    fn export(&mut self, target: &mut dyn StagedJournal) -> Result<u64> {
        let mut record_count = 0;
        self.0.scan_batches(ScanSource::Retired, |batch| {
            record_count += batch.rows.len() as u64;
            batch.for_each_row(|_, record| target.push(&record.id, record.text.compact().as_str()))
        })?;
        target.finish(None).map(|()| record_count)
    }

    fn restore(&mut self) -> Result<()> {
        let rename = "alter schema idempotency_check_migrated rename to idempotency_check";
        self.0
            .transact(rename, &[], &self.0.start_deadline())
            .map(drop)
    }
}
