//! Creates a journal's schema in one transaction.

use tokio_postgres::error::SqlState;

use super::client::Connection;
use super::database::{Database, SCHEMAS_QUERY};
use super::error::DatabaseError;
use super::scan::ScanSource;
use super::statistics;
use crate::error::Result;
use crate::store::Scope;

impl Database {
    /// Creates an empty journal. Returns `false` if a valid journal already exists.
    pub fn init(&self) -> Result<bool> {
        let Some(mut connection) = self.create_schema()? else {
            self.ensure_fit(self.query_fitness()?)?;
            let source = ScanSource::Journal(Scope::All);
            return self
                .scan_batches(source, |batch| batch.for_each_row(|_, _| Ok(())))
                .map(|()| false);
        };
        self.create_tables(&mut connection)?;
        self.rebuild_unfinished_index(&mut connection)?;
        connection
            .commit(&self.start_deadline())
            .map_err(self.to_error())?;
        Ok(true)
    }

    /// Creates the empty schema, and returns the connection with the transaction still open.
    /// Returns `None` if the schema exists.
    pub(super) fn create_schema(&self) -> Result<Option<Connection>> {
        // This check comes first, so that `init` on an existing journal needs no `create`
        // privilege.
        if let (true, _) = self.query_schemas()? {
            return Ok(None);
        }
        let (deadline, to_error) = (self.start_deadline(), &self.to_error());
        let mut connection = self.pool.begin(&deadline).map_err(to_error)?.detach();
        let duplicate_codes = [SqlState::DUPLICATE_SCHEMA, SqlState::UNIQUE_VIOLATION];
        match connection.execute("create schema idempotency_check", &deadline) {
            Err(failure)
                if failure
                    .code()
                    .is_some_and(|code| duplicate_codes.contains(code)) =>
            {
                return Ok(None);
            }
            created => created.map_err(to_error)?,
        }
        // The retired schema is checked after `create schema`, because a migration may just have
        // renamed the active one. With an empty journal in its place, callers would repeat every
        // action.
        let query = format!("{SCHEMAS_QUERY}, getdatabaseencoding() = 'UTF8'");
        let rows = self.query(&mut connection, &query, &[])?;
        match (self.get_scalar(&rows, 1)?, self.get_scalar(&rows, 2)?) {
            (true, _) => Err(DatabaseError::Migrated.into_error(self)),
            (_, false) => Err(DatabaseError::NotUtf8.into_error(self)),
            _ => Ok(Some(connection)),
        }
    }

    pub(super) fn create_tables(&self, connection: &mut Connection) -> Result<()> {
        self.execute(connection, include_str!("schema.sql"))?;
        self.execute(connection, statistics::DISABLE_STATISTICS)?;
        let server_identity = self.query_identity(connection, self.options.trust_server)?;
        self.insert_metadata(connection, &server_identity)
    }
}
