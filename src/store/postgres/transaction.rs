//! Runs statements and transactions, and converts their failures into errors.

use std::thread;
use std::time::Duration;

use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use super::client::{Connection, Deadline, Parameters};
use super::database::Database;
use crate::error::Result;

/// Every other query queues behind a pending exclusive lock, so each attempt to take that lock
/// times out quickly.
const EXCLUSIVE_LOCK_TIMEOUT: Duration = Duration::from_millis(250);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(500);

impl Database {
    /// Runs `statement` in its own transaction. It must be idempotent, because transient failures
    /// are retried.
    pub(super) fn transact(
        &self,
        statement: &str,
        parameters: Parameters,
        deadline: &Deadline,
    ) -> Result<Vec<Row>> {
        let run_statement =
            |connection: &mut Connection| connection.transact(statement, parameters, deadline);
        self.pool
            .run_with_retries(deadline, run_statement)
            .map_err(self.to_error())
    }

    /// Runs `body` once in a transaction, and commits if it succeeds. Each statement gets the full
    /// timeout.
    pub(super) fn run_in_transaction<T>(
        &self,
        body: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let mut lease = self
            .pool
            .begin(&self.start_deadline())
            .map_err(self.to_error())?;
        let value = body(&mut lease)?;
        lease
            .commit(&self.start_deadline())
            .map_err(self.to_error())?;
        lease.return_to_pool();
        Ok(value)
    }

    pub(super) fn execute(&self, connection: &mut Connection, statements: &str) -> Result<()> {
        connection
            .execute(statements, &self.start_deadline())
            .map_err(self.to_error())
    }

    pub(super) fn query(
        &self,
        connection: &mut Connection,
        statement: &str,
        parameters: Parameters,
    ) -> Result<Vec<Row>> {
        let rows = connection.query(statement, parameters, &self.start_deadline());
        rows.map_err(self.to_error())
    }

    /// Takes an `access exclusive` lock on the `records` table until the transaction ends.
    pub(super) fn lock_exclusively(&self, connection: &mut Connection) -> Result<()> {
        let deadline = self.start_deadline();
        // The weaker lock comes first: it blocks no reader or writer, so it can wait long enough
        // for the server to cancel an autovacuum.
        let take_weak_lock = format!(
            "lock table idempotency_check.records in share update exclusive mode;
             set local lock_timeout = {};
             savepoint unlocked",
            EXCLUSIVE_LOCK_TIMEOUT.as_millis()
        );
        self.execute(connection, &take_weak_lock)?;
        let take_exclusive_lock = "rollback to unlocked;
            lock table idempotency_check.records in access exclusive mode";
        loop {
            match connection.execute(take_exclusive_lock, &self.start_deadline()) {
                Err(failure)
                    if failure.code() == Some(&SqlState::LOCK_NOT_AVAILABLE)
                        && deadline.remaining() > LOCK_RETRY_INTERVAL =>
                {
                    thread::sleep(LOCK_RETRY_INTERVAL);
                    deadline.check_interrupt().map_err(self.to_error())?;
                }
                result => return result.map_err(self.to_error()),
            }
        }
    }
}
