//! Reads the rows of one key, parses them into records, and checks their integrity.

use std::io;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::client::Deadline;
use super::database::Database;
use super::error::DatabaseError;
use super::fitness::Fitness;
use crate::error::{Error, ParseError, Result};
use crate::json::Parser;
use crate::model::{FoldedId, Record, RecordRef};
use crate::store::ReadIntegrity;
use crate::text::quote::Quoted;

const READ_QUERY: &str = "select reply.* from idempotency_check.read($1, $2) reply";
/// An SQL condition that is always true. It writes, so that its transaction's commit waits for the
/// disk and the synchronous standbys.
pub const SYNC_CONDITION: &str = "(select idempotency_check.sync())";

/// Identifies one row of a key. The random `token` distinguishes it from any other row that has had
/// the same `position`, on this server or before a failover. The default value precedes the first
/// row.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RowVersion {
    pub position: i32,
    pub token: i64,
}

/// One row of the `records` table. Every query for rows returns these four columns first.
pub struct StoredRow<'a> {
    pub key: &'a [u8],
    pub version: RowVersion,
    pub text: &'a str,
}

/// The records of one key at one point in time.
#[derive(Clone)]
pub struct Snapshot {
    pub records: Vec<Record>,
    pub versions: Vec<RowVersion>,
    pub fitness: Fitness,
    pub corruption: Option<Error>,
}

impl Snapshot {
    pub fn empty() -> Self {
        Self {
            records: Vec::new(),
            versions: Vec::new(),
            fitness: Fitness::Fit,
            corruption: None,
        }
    }

    pub fn last_version(&self) -> RowVersion {
        self.versions.last().copied().unwrap_or_default()
    }
}

/// The result of the SQL functions `read` and `append`: the rows of a key, and the `status` from
/// the trailing row, which is `stored` or a [`Fitness`].
pub struct Reply {
    pub rows: Vec<Row>,
    pub status: String,
}

impl Database {
    pub(super) fn read_snapshot(&self, key: &FoldedId, deadline: &Deadline) -> Result<Snapshot> {
        self.build_snapshot(&self.query_key(READ_QUERY, key, deadline)?)
    }

    /// Like [`Self::read_snapshot`], but also waits until the returned records are durable.
    pub(super) fn read_durable_snapshot(
        &self,
        key: &FoldedId,
        deadline: &Deadline,
    ) -> Result<Snapshot> {
        self.build_snapshot(&self.query_key(
            &format!("{READ_QUERY} where {SYNC_CONDITION}"),
            key,
            deadline,
        )?)
    }

    pub(super) fn read_rows(&self, key: &FoldedId) -> Result<Vec<Row>> {
        let reply = self.query_key(READ_QUERY, key, &self.start_deadline())?;
        self.parse_fitness(&reply.status).map(|_| reply.rows)
    }

    fn query_key(&self, statement: &str, key: &FoldedId, deadline: &Deadline) -> Result<Reply> {
        let token = self.generate_token()?;
        let parameters = [
            (&key.as_bytes() as _, Type::BYTEA),
            (&token as _, Type::INT8),
        ];
        self.parse_reply(self.transact(statement, &parameters, deadline)?, key, token)
    }

    /// Reads the operating system's generator on every call, because a forked child would repeat
    /// the output of a userspace generator.
    pub(super) fn generate_token(&self) -> Result<i64> {
        let random = getrandom::u64().map_err(io::Error::other);
        random
            .map(u64::cast_signed)
            .map_err(Error::io("get a random number", self))
    }

    /// Splits off the trailing row. Fails unless that row echoes `key` and `token`, which proves
    /// that the reply belongs to this request.
    pub(super) fn parse_reply(
        &self,
        mut rows: Vec<Row>,
        key: &FoldedId,
        token: i64,
    ) -> Result<Reply> {
        match rows.pop() {
            Some(trailing_row)
                if (
                    self.get_column(&trailing_row, 0)?,
                    self.get_column(&trailing_row, 4)?,
                ) == (key.as_bytes(), token) =>
            {
                let status = self.get_column(&trailing_row, 5)?;
                Ok(Reply { rows, status })
            }
            _ => Err(DatabaseError::UnexpectedReply.into_error(self)),
        }
    }

    pub(super) fn build_snapshot(&self, reply: &Reply) -> Result<Snapshot> {
        let mut snapshot = Snapshot {
            fitness: self.parse_fitness(&reply.status)?,
            ..Snapshot::empty()
        };
        for row in &reply.rows {
            let row = self.decode_row(row)?;
            let record = self.parse_record(&row)?;
            if snapshot.corruption.is_none() {
                snapshot.corruption = self
                    .ensure_intact(&row, &record, snapshot.last_version().position)
                    .err();
            }
            if belongs_to_key(row.key, &record) {
                snapshot.records.push(Record::from_record_ref(&record));
            }
            snapshot.versions.push(row.version);
        }
        Ok(snapshot)
    }

    pub(super) fn get_integrity(&self, snapshot: &Snapshot) -> ReadIntegrity {
        ReadIntegrity {
            corruption: snapshot.corruption.clone(),
            possible_data_loss: self.ensure_fit(snapshot.fitness).err(),
            is_guess: false,
        }
    }

    pub(super) fn decode_row<'a>(&self, row: &'a Row) -> Result<StoredRow<'a>> {
        Ok(StoredRow {
            key: self.get_column(row, 0)?,
            version: RowVersion {
                position: self.get_column(row, 1)?,
                token: self.get_column(row, 2)?,
            },
            text: self.get_column(row, 3)?,
        })
    }

    pub(super) fn parse_record<'a>(&self, row: &StoredRow<'a>) -> Result<RecordRef<'a>> {
        Parser::parse_complete(row.text, RecordRef::parse)
            .map_err(|error_at| self.locate_error(row, *error_at.error))
    }

    /// Fails if the row is corrupt or follows a gap. `previous_position` is the position of the
    /// key's preceding row, or 0.
    pub(super) fn ensure_intact(
        &self,
        row: &StoredRow,
        record: &RecordRef,
        previous_position: i32,
    ) -> Result<()> {
        let build_error = |code, message| {
            Error::invalid_input(code, message).with_hint("restore the row from a backup")
        };
        let error = if row.version.position.checked_sub(1) != Some(previous_position) {
            build_error("row-missing", "the preceding row is missing")
        } else if !record.has_valid_checksum() {
            ParseError::ChecksumMismatch.into()
        } else if !belongs_to_key(row.key, record) {
            build_error("wrong-row-key", "the record belongs under another key")
        } else {
            return Ok(());
        };
        Err(self.locate_error(row, error))
    }

    /// Adds the key and position of `row` to `error`.
    pub(super) fn locate_error(&self, row: &StoredRow, error: impl Into<Error>) -> Error {
        let (key, position) = (String::from_utf8_lossy(row.key), row.version.position);
        let location = format_args!("{self}: key {}, position {position}", Quoted(&key));
        error.into().with_context(location)
    }
}

fn belongs_to_key(key: &[u8], record: &RecordRef) -> bool {
    FoldedId::from_id(&record.id).as_bytes() == key
}
