//! Streams the journal's rows in key order, with one batch in memory at a time.

use std::mem;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::client::Connection;
use super::database::Database;
use super::rows::StoredRow;
use crate::error::{Error, Result};
use crate::model::{Record, RecordRef, Summary};
use crate::store::{Batch, ProgressMeter, Scope};

/// The approximate size of the records in one batch, for scans and for bulk inserts.
pub const BATCH_BYTES: usize = 1 << 20;
const MAX_KEYS_PER_INSERT: usize = 10_000;

/// Matches the sentinel row that marks the `doubts` table as complete. Version 0.2 used the empty
/// key for it.
const IS_SENTINEL_ROW: &str = r"key = '' or (key > '\xfe' and key < '\xff')";

#[derive(Clone, Copy)]
pub enum ScanSource {
    Journal(Scope),
    Retired,
}

/// A batch that contains every row of each of its keys.
pub struct RowBatch<'a> {
    pub database: &'a Database,
    pub rows: Vec<Row>,
}

impl RowBatch<'_> {
    /// Calls `visit_row` for each row. Fails at a corrupt row, because a decision could miss its
    /// operation.
    pub fn for_each_row(
        &self,
        mut visit_row: impl FnMut(&StoredRow, &RecordRef) -> Result<()>,
    ) -> Result<()> {
        let mut previous: Option<StoredRow> = None;
        for row in &self.rows {
            let row = self.database.decode_row(row)?;
            let record = self.database.parse_record(&row)?;
            let position = previous
                .filter(|previous| previous.key == row.key)
                .map_or(0, |previous| previous.version.position);
            self.database.ensure_intact(&row, &record, position)?;
            visit_row(&row, &record)?;
            previous = Some(row);
        }
        Ok(())
    }

    fn find_unfinished_keys(&self) -> Result<Vec<Vec<u8>>> {
        let mut records_by_key = Vec::<(Vec<u8>, Vec<Record>)>::new();
        self.for_each_row(|row, record| {
            match records_by_key.last_mut() {
                Some((key, records)) if key == row.key => {
                    records.push(Record::from_record_ref(record))
                }
                _ => records_by_key.push((row.key.into(), vec![Record::from_record_ref(record)])),
            }
            Ok(())
        })?;
        records_by_key.retain(|(_, records)| (self.database.is_any_unfinished)(records));
        Ok(records_by_key.into_iter().map(|(key, _)| key).collect())
    }
}

impl Batch for RowBatch<'_> {
    fn visit_summaries(&mut self, sink: &mut dyn FnMut(Summary)) -> Result<()> {
        self.for_each_row(|_, record| {
            sink(Summary::from_record_ref(record));
            Ok(())
        })
    }
}

impl Database {
    /// Calls `visit_batch` for each batch. All batches come from one snapshot, and the scan blocks
    /// no writer.
    pub(super) fn scan_batches(
        &self,
        source: ScanSource,
        visit_batch: impl FnMut(&mut RowBatch) -> Result<()>,
    ) -> Result<()> {
        if let ScanSource::Journal(_) = source {
            self.query_fitness()?;
        }
        self.run_in_transaction(|connection| {
            self.scan_in_transaction(connection, source, visit_batch)
        })
    }

    /// Validates every record, adds the missing keys to the `doubts` table, and returns the record
    /// count. An extra key in that table is harmless, so writers are not blocked.
    pub(super) fn rebuild_unfinished_index(&self, connection: &mut Connection) -> Result<u64> {
        let (mut record_count, mut keys) = (0, Vec::new());
        self.scan_in_transaction(connection, ScanSource::Journal(Scope::All), |batch| {
            record_count += batch.rows.len() as u64;
            keys.extend(batch.find_unfinished_keys()?);
            Ok(())
        })?;
        let insert_keys =
            "insert into idempotency_check.doubts select unnest($1) on conflict do nothing";
        for keys in keys.chunks(MAX_KEYS_PER_INSERT) {
            self.query(connection, insert_keys, &[(&keys, Type::BYTEA_ARRAY)])?;
        }
        // The sentinel key is random, so that it does not conflict if another journal's rows are
        // loaded into the table.
        let insert_sentinel = format!(
            r"insert into idempotency_check.doubts select '\xfe'::bytea || uuid_send(gen_random_uuid())
              where not exists (select from idempotency_check.doubts where {IS_SENTINEL_ROW})"
        );
        self.execute(connection, &insert_sentinel)?;
        Ok(record_count)
    }

    fn scan_in_transaction(
        &self,
        connection: &mut Connection,
        source: ScanSource,
        mut visit_batch: impl FnMut(&mut RowBatch) -> Result<()>,
    ) -> Result<()> {
        let (query, estimated_row_count) = self.build_scan_query(connection, source)?;
        let meter = ProgressMeter::new(&self.options, estimated_row_count);
        let mut emit_batch = |rows: Vec<Row>| {
            self.options
                .check_interrupt()
                .map_err(Error::io("read", self))?;
            meter.advance(rows.len() as u64);
            visit_batch(&mut RowBatch {
                database: self,
                rows,
            })
        };
        let (mut rows, mut batch_bytes) = (Vec::new(), 0);
        let to_error = &self.to_error();
        let stream = connection.stream(&query, &self.start_deadline());
        for row in stream.map_err(to_error)? {
            let row = row.map_err(to_error)?;
            let next_row = self.decode_row(&row)?;
            if let Some(last) = rows.last().filter(|_| batch_bytes >= BATCH_BYTES)
                && self.decode_row(last)?.key != next_row.key
            {
                emit_batch(mem::take(&mut rows))?;
                batch_bytes = 0;
            }
            batch_bytes += next_row.text.len();
            rows.push(row);
        }
        emit_batch(rows)
    }

    /// Returns the scan's query, and its estimated row count or 0.
    fn build_scan_query(
        &self,
        connection: &mut Connection,
        source: ScanSource,
    ) -> Result<(String, u64)> {
        let schema = match source {
            ScanSource::Journal(_) => "idempotency_check",
            ScanSource::Retired => "idempotency_check_migrated",
        };
        let statistics_query = format!(
            "select exists (select from {schema}.doubts where {IS_SENTINEL_ROW}), reltuples::bigint
             from pg_class where oid = '{schema}.records'::regclass"
        );
        let statistics = self.query(connection, &statistics_query, &[])?;
        let (is_index_complete, estimated_row_count): (bool, i64) = (
            self.get_scalar(&statistics, 0)?,
            self.get_scalar(&statistics, 1)?,
        );
        let select_rows = format!("select key, position, token, record from {schema}.records");
        Ok(match source {
            // `offset 0` prevents the planner from choosing a join that scans all of `records`.
            ScanSource::Journal(Scope::Unfinished) if is_index_complete => (
                format!(
                    "select found.* from {schema}.doubts, lateral ({select_rows} where key = doubts.key offset 0) found
                     where doubts.key > '' order by doubts.key, position"
                ),
                0,
            ),
            _ => (
                format!("{select_rows} where key > '' order by key, position"),
                estimated_row_count.try_into().unwrap_or(0),
            ),
        })
    }
}
