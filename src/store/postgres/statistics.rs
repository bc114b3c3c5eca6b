//! Excludes records from the planner's statistics, because `pg_stats` would still show them after a
//! redaction.

use super::database::Database;
use crate::error::Result;

pub const DISABLE_STATISTICS: &str =
    "alter table idempotency_check.records alter record set statistics 0";

/// Disables and deletes the statistics of the `record` column, which version 0.2 left enabled.
pub fn drop_statistics(database: &Database) -> Result<()> {
    let is_enabled_query = "select from pg_attribute
        where attrelid = 'idempotency_check.records'::regclass and attname = 'record'
            and attstattarget is distinct from 0";
    let has_statistics_query = "select from pg_stats
        where (schemaname, tablename, attname) = ('idempotency_check', 'records', 'record')";
    database.run_in_transaction(|connection| {
        if !database
            .query(connection, is_enabled_query, &[])?
            .is_empty()
        {
            database.execute(connection, DISABLE_STATISTICS)?;
        }
        if !database
            .query(connection, has_statistics_query, &[])?
            .is_empty()
        {
            database.lock_exclusively(connection)?;
            // Altering the column's type is the only way for a table's owner to delete its
            // statistics. The type is unchanged, so no row is rewritten.
            let delete_statistics = "alter table idempotency_check.records alter record type text";
            database.execute(connection, delete_statistics)?;
        }
        Ok(())
    })
}
