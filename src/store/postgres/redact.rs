//! Replaces records with their redacted text. Each operation is updated in one transaction.
//!
//! Only an overrule waits for a redaction, because it may copy an earlier record's receipt. An
//! overrule that has already read that receipt finds that the key's last token has changed, and
//! reads again.

use std::collections::HashSet;

use tokio_postgres::types::Type;

use super::database::Database;
use super::rows::StoredRow;
use super::scan::{RowBatch, ScanSource};
use super::statistics::drop_statistics;
use crate::error::Result;
use crate::model::{FoldedId, OperationId};
use crate::store::{Redaction, Scope, Selection};

/// The id of an advisory lock that a redaction takes exclusively and overrules take shared. The
/// value is arbitrary.
pub const REDACTION_LOCK_ID: i64 = 0x6964_656d_706f_7465;

/// Matching on the old token prevents updating a different record that has the same position after
/// a failover.
const UPDATE_ROWS: &str = "update idempotency_check.records
    set record = coalesce(new.record, records.record), token = new.new_token
    from unnest($1, $2, $3, $4, $5) new (key, position, token, new_token, record)
    where (select pg_advisory_xact_lock($6)) is not null
        and (records.key, records.position, records.token) = (new.key, new.position, new.token)";

pub fn redact_journal(database: &Database, selection: Selection) -> Result<Redaction> {
    let mut total = Redaction::default();
    match selection {
        Selection::Ids(ids) => {
            for id in ids {
                let records = redact_operation(database, id)?;
                total.operations += u64::from(records > 0);
                total.records += records;
            }
        }
        // A record that is appended during the scan is not redacted, because its operation is no
        // longer old.
        Selection::Filter(select_ids) => {
            database.scan_batches(ScanSource::Journal(Scope::All), |batch| {
                let ids = select_ids(batch)?;
                let changed_rows = redact_batch(batch, &ids)?;
                total.operations += changed_rows.operations;
                total.records += changed_rows.records;
                Ok(())
            })?
        }
    }
    drop_statistics(database)
        .map_err(|error| error.with_hint("the records themselves are redacted"))?;
    Ok(total)
}

/// Repeats until a pass finds no new row. Returns the number of changed records.
fn redact_operation(database: &Database, id: &OperationId) -> Result<u64> {
    let (mut previous_row_count, mut changed_count) = (0, 0);
    loop {
        let rows = database.read_rows(&FoldedId::from_id(id.as_str()))?;
        if rows.len() == previous_row_count {
            return Ok(changed_count);
        }
        previous_row_count = rows.len();
        changed_count += redact_batch(&RowBatch { database, rows }, [id])?.records;
    }
}

fn redact_batch<'a>(
    batch: &RowBatch,
    ids: impl IntoIterator<Item = &'a OperationId>,
) -> Result<Redaction> {
    let database = batch.database;
    let ids: HashSet<&str> = ids.into_iter().map(OperationId::as_str).collect();
    let (mut updates, mut changed_ids) = (Vec::<RowUpdate>::new(), HashSet::new());
    batch.for_each_row(|row, record| {
        let mut text = None;
        if let Some(&id) = ids.get(&*record.id) {
            text = record
                .to_redacted_text()
                .map_err(|error| database.locate_error(row, error))?;
            changed_ids.extend(text.is_some().then_some(id));
        }
        // After a key's first changed row, every later row gets a new token, so that the key's last
        // token changes.
        if text.is_some() || updates.last().is_some_and(|update| update.key == row.key) {
            updates.push(RowUpdate::new(row, database.generate_token()?, text));
        }
        Ok(())
    })?;
    if !updates.is_empty() {
        send_updates(database, &updates)?;
    }
    Ok(Redaction {
        operations: changed_ids.len() as u64,
        records: updates
            .iter()
            .filter(|update| update.text.is_some())
            .count() as u64,
        ..Redaction::default()
    })
}

struct RowUpdate {
    key: Vec<u8>,
    position: i32,
    token: i64,
    generate_token: i64,
    /// The redacted text, or `None` to change only the token.
    text: Option<String>,
}

impl RowUpdate {
    fn new(row: &StoredRow, generate_token: i64, text: Option<String>) -> Self {
        Self {
            key: row.key.into(),
            position: row.version.position,
            token: row.version.token,
            generate_token,
            text,
        }
    }
}

fn send_updates(database: &Database, updates: &[RowUpdate]) -> Result<()> {
    let keys = Vec::from_iter(updates.iter().map(|update| &update.key));
    let positions = Vec::from_iter(updates.iter().map(|update| update.position));
    let tokens = Vec::from_iter(updates.iter().map(|update| update.token));
    let new_tokens = Vec::from_iter(updates.iter().map(|update| update.generate_token));
    let texts = Vec::from_iter(updates.iter().map(|update| &update.text));
    let parameters = [
        (&keys as _, Type::BYTEA_ARRAY),
        (&positions as _, Type::INT4_ARRAY),
        (&tokens as _, Type::INT8_ARRAY),
        (&new_tokens as _, Type::INT8_ARRAY),
        (&texts as _, Type::TEXT_ARRAY),
        (&REDACTION_LOCK_ID as _, Type::INT8),
    ];
    let update_result = database.transact(UPDATE_ROWS, &parameters, &database.start_deadline());
    update_result.map(drop)
}
