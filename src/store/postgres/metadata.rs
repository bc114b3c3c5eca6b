//! The metadata row, which ties the journal to one table on one server timeline.
//!
//! The row has the empty key and a random negative position. If another journal's rows are loaded
//! into the table, the primary keys therefore do not conflict, and the two metadata rows reveal the
//! load. Version 0.2 stored its metadata row at position 0.

use tokio_postgres::types::Type;

use super::client::Connection;
use super::database::Database;
use super::error::DatabaseError;
use super::fitness::Fitness;
use crate::error::Result;

/// An SQL expression whose value changes when the journal is copied, restored from a dump, or
/// upgraded to another major version of PostgreSQL.
const TABLE_IDENTITY: &str = "concat_ws(
        '/',
        (pg_control_system()).system_identifier,
        (select oid from pg_database where datname = current_database()),
        'idempotency_check.records'::regclass::oid
    )";
/// An SQL expression whose value changes when the server is promoted, or recovered from a WAL
/// archive.
const TIMELINE_ID: &str = "left(pg_walfile_name(pg_current_wal_lsn()), 8)";

const INSERT_METADATA: &str = "insert into idempotency_check.records
    values ('', -1 - floor(random() * 2e9)::integer, txid_current() % (1::bigint << 32), $1)";

/// The JSON text of a metadata row, which identifies a table and a timeline.
pub struct ClusterIdentity(String);

/// The current state of the metadata row.
pub struct Metadata {
    pub fitness: Fitness,
    /// Whether version 0.2 wrote the row. Its SQL function `fitness` does not detect a data-only
    /// restore.
    pub is_outdated: bool,
    /// Whether version 0.2 wrote the row with `trust_server`.
    pub was_trusted: bool,
    /// The row's `xmin`, which changes whenever the row is written.
    version: Option<String>,
}

impl Database {
    /// `connection` must be in a transaction, as for every method in this file.
    pub(super) fn read_metadata(&self, connection: &mut Connection) -> Result<Metadata> {
        let query = "select idempotency_check.fitness(), bool_or(position = 0) is true,
                bool_or(record::json ->> 'history' = 'trusted') is true,
                string_agg(xmin::text, ',' order by position)
            from idempotency_check.records where key = ''";
        let rows = self.query(connection, query, &[])?;
        Ok(Metadata {
            fitness: self.parse_fitness_column(&rows)?,
            is_outdated: self.get_scalar(&rows, 1)?,
            was_trusted: self.get_scalar(&rows, 2)?,
            version: self.get_scalar(&rows, 3)?,
        })
    }

    /// Returns the identity of the current server and table. Storing it makes the server
    /// [`Fitness::Fit`].
    pub(super) fn query_identity(
        &self,
        connection: &mut Connection,
        is_trusted: bool,
    ) -> Result<ClusterIdentity> {
        let timeline = if is_trusted {
            "trusted".into()
        } else {
            self.query_timeline(connection)?
        };
        let rows = self.query(connection, &format!("select {TABLE_IDENTITY}"), &[])?;
        let table: &str = self.get_scalar(&rows, 0)?;
        let identity = serde_json::json!({"format": 1, "table": table, "timeline": timeline});
        Ok(ClusterIdentity(identity.to_string()))
    }

    /// Inserts the metadata row, which must not exist, and installs the SQL function `fitness` that
    /// checks it.
    pub(super) fn insert_metadata(
        &self,
        connection: &mut Connection,
        identity: &ClusterIdentity,
    ) -> Result<()> {
        // `create or replace` preserves the `execute` privileges on the function.
        let create_function = format!(
            include_str!("fitness.sql"),
            table = TABLE_IDENTITY,
            timeline = TIMELINE_ID
        );
        self.execute(connection, &create_function)?;
        let insert_result = self.query(connection, INSERT_METADATA, &[(&identity.0, Type::TEXT)]);
        insert_result.map(drop)
    }

    /// Replaces the metadata row. Fails if the row has changed since `previous` was read, as after
    /// another restore.
    pub(super) fn replace_metadata(
        &self,
        previous: &Metadata,
        identity: &ClusterIdentity,
    ) -> Result<()> {
        self.run_in_transaction(|connection| {
            // This lock mode blocks a concurrent repair and `truncate`, but not readers or writers.
            let lock_table = "lock table idempotency_check.records in share update exclusive mode";
            self.execute(connection, lock_table)?;
            if self.read_metadata(connection)?.version != previous.version {
                return Err(DatabaseError::ConcurrentRepair.into_error(self));
            }
            // Dropping `history` makes a repair by version 0.2 fail, instead of appearing to accept
            // the server.
            let delete_metadata = "delete from idempotency_check.records where key = '';
                drop function if exists idempotency_check.history";
            self.execute(connection, delete_metadata)?;
            self.insert_metadata(connection, identity)
        })
    }

    fn query_timeline(&self, connection: &mut Connection) -> Result<String> {
        let query = format!("select {TIMELINE_ID}, current_setting('fsync') = 'on'");
        let rows = match connection.query(&query, &[], &self.start_deadline()) {
            Err(failure) if failure.is_rollback() => {
                return Err(DatabaseError::TimelineUnreadable(failure).into_error(self));
            }
            rows => rows.map_err(self.to_error())?,
        };
        if !self.get_scalar::<bool>(&rows, 1)? {
            self.ensure_fit(Fitness::NoFsync)?;
        }
        self.get_scalar(&rows, 0)
    }
}
