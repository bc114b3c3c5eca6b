//! A handle to a database: its connection pool, and the conversion of replies and failures.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::FromSql;

use super::client::{Deadline, Failure, Pool};
use super::error::{DatabaseError, convert_failure};
use crate::error::{Error, Result};
use crate::store::{Options, UnfinishedPredicate};
use crate::text::quote::DisplayPath;

/// Returns two booleans: whether the active schema exists, and whether the retired schema exists.
pub const SCHEMAS_QUERY: &str =
    "select exists (select from pg_namespace where nspname = 'idempotency_check'),
    exists (select from pg_namespace where nspname = 'idempotency_check_migrated')";

/// Clones share the connection pool.
#[derive(Clone)]
pub struct Database {
    /// The URL, with its password redacted.
    name: String,
    pub(super) options: Options,
    pub(super) is_any_unfinished: UnfinishedPredicate,
    pub(super) pool: Arc<Pool>,
}

impl Database {
    /// Reads the connection settings, without connecting.
    pub fn new(
        url: &str,
        &options: &Options,
        is_any_unfinished: UnfinishedPredicate,
    ) -> Result<Self> {
        let name = DisplayPath(Path::new(url)).to_string();
        let pool = Pool::new(url).map_err(|failure| convert_failure(&name, failure))?;
        Ok(Self {
            name,
            options,
            is_any_unfinished,
            pool: pool.into(),
        })
    }

    pub(super) fn start_deadline(&self) -> Deadline {
        Deadline::start(&self.options)
    }

    /// For `map_err`: converts a [`Failure`] with [`Self::diagnose_failure`].
    pub(super) fn to_error(&self) -> impl Fn(Failure) -> Error {
        |failure| self.diagnose_failure(failure)
    }

    /// If a schema, table or function is undefined, queries the server to tell whether the journal
    /// is missing, migrated or incomplete.
    fn diagnose_failure(&self, failure: Failure) -> Error {
        const UNDEFINED_OBJECT_CODES: [SqlState; 3] = [
            SqlState::INVALID_SCHEMA_NAME,
            SqlState::UNDEFINED_TABLE,
            SqlState::UNDEFINED_FUNCTION,
        ];
        let is_undefined = failure
            .code()
            .is_some_and(|code| UNDEFINED_OBJECT_CODES.contains(code));
        match is_undefined.then(|| self.query_schemas()) {
            Some(Ok((false, false))) => DatabaseError::Missing.into_error(self),
            Some(Ok((false, true))) => DatabaseError::Migrated.into_error(self),
            Some(Ok((true, _))) => DatabaseError::Incomplete
                .into_error(self)
                .with_source(failure),
            _ => convert_failure(self, failure),
        }
    }

    /// Runs [`SCHEMAS_QUERY`].
    pub(super) fn query_schemas(&self) -> Result<(bool, bool)> {
        let deadline = self.start_deadline();
        let rows = self.pool.run_with_retries(&deadline, |connection| {
            connection.transact(SCHEMAS_QUERY, &[], &deadline)
        });
        let rows = rows.map_err(|failure| convert_failure(self, failure))?;
        Ok((self.get_scalar(&rows, 0)?, self.get_scalar(&rows, 1)?))
    }

    pub(super) fn get_column<'a, T: FromSql<'a>>(&self, row: &'a Row, index: usize) -> Result<T> {
        row.try_get(index)
            .map_err(|_| DatabaseError::UnexpectedReply.into_error(self))
    }

    /// Returns column `index` of a result that must have exactly one row.
    pub(super) fn get_scalar<'a, T: FromSql<'a>>(
        &self,
        rows: &'a [Row],
        index: usize,
    ) -> Result<T> {
        match rows {
            [row] => self.get_column(row, index),
            _ => Err(DatabaseError::UnexpectedReply.into_error(self)),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}
