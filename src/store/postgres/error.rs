//! The messages, codes and hints of the PostgreSQL store's errors.

use std::fmt::Display;
use std::io;

use tokio_postgres::error::SqlState;

use super::client::Failure;
use crate::error::{Error, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("the database has no journal")]
    Missing,
    #[error("the journal was migrated, and its schema is now idempotency_check_migrated")]
    Migrated,
    #[error(
        "the schema idempotency_check is incomplete: a migration is unfinished, or a table was dropped or emptied"
    )]
    Incomplete,
    #[error("the database already has a schema idempotency_check")]
    Exists,
    #[error("the database's encoding is not UTF8")]
    NotUtf8,
    #[error("the server's reply has a form that this version does not know")]
    UnexpectedReply,
    #[error("the server is a standby, which may lack the newest records")]
    Standby,
    #[error("the table is unlogged, so a crash would empty it")]
    Unlogged,
    #[error("the database was promoted, restored or copied, so it may have lost records")]
    NotAccepted,
    #[error("the server runs with fsync=off, so a crash could lose records")]
    NoFsync,
    #[error("cannot read the server's timeline, which would show a failover: {0}")]
    TimelineUnreadable(Failure),
    #[error("the database was restored or repaired during this repair")]
    ConcurrentRepair,
}

impl DatabaseError {
    fn get_code_and_hint(&self) -> (&'static str, &'static str) {
        match self {
            Self::Missing => (
                "journal-missing",
                "check the URL; if the journal was lost, restore it",
            ),
            Self::Migrated => ("journal-migrated", "use the new journal"),
            Self::Incomplete => (
                "schema-incomplete",
                "finish or undo the migration, or restore a backup",
            ),
            Self::Exists => ("target-exists", "use a database without that schema"),
            Self::NotUtf8 => (
                "database-not-utf8",
                "create a database with `createdb --encoding UTF8`",
            ),
            Self::UnexpectedReply => ("unexpected-reply", "upgrade idempotency-check"),
            Self::Standby => ("server-is-standby", "connect to the primary"),
            Self::Unlogged => (
                "table-unlogged",
                "run `alter table idempotency_check.records set logged`",
            ),
            Self::NotAccepted => (
                "server-not-accepted",
                "see \"After a failover or a restore\" in docs/postgres.md",
            ),
            Self::NoFsync => ("fsync-off", "turn fsync on"),
            Self::TimelineUnreadable(..) => (
                "timeline-unreadable",
                "use a server that provides pg_walfile_name",
            ),
            Self::ConcurrentRepair => (
                "concurrent-repair",
                "check the journal's status, then retry",
            ),
        }
    }

    /// Converts to an [`Error`] whose context is `database_name`.
    pub fn into_error(self, database_name: impl Display) -> Error {
        let (code, hint) = self.get_code_and_hint();
        Error::new(ErrorKind::Unusable, self)
            .with_code(code)
            .with_hint(hint)
            .with_context(database_name)
    }
}

/// The kind, code and hint of an error.
type Classification = (ErrorKind, &'static str, Option<&'static str>);

pub fn convert_failure(database_name: impl Display, failure: Failure) -> Error {
    let (kind, code, hint) = classify_failure(&failure);
    let error = Error::new(kind, &failure)
        .with_code(code)
        .with_optional_hint(hint);
    error.with_context(database_name).with_source(failure)
}

fn classify_failure(failure: &Failure) -> Classification {
    use io::ErrorKind::{ConnectionAborted, Interrupted, PermissionDenied};
    match failure {
        Failure::Settings(_) => (ErrorKind::Invalid, "invalid-connection-settings", None),
        Failure::Unreachable(cause) => (
            ErrorKind::Io(cause.kind()),
            "server-unreachable",
            Some("check the address, and that the server is running"),
        ),
        Failure::Handshake(_) => (
            ErrorKind::Io(PermissionDenied),
            "handshake-failed",
            Some("check the password, sslmode and sslrootcert"),
        ),
        Failure::ConnectionLost(_) => (ErrorKind::Io(ConnectionAborted), "connection-lost", None),
        Failure::Timeout => (
            ErrorKind::LockTimeout,
            "server-timeout",
            Some("check the server and the network"),
        ),
        Failure::PoolTimeout => (ErrorKind::LockTimeout, "pool-timeout", None),
        Failure::Interrupted => (ErrorKind::Io(Interrupted), "interrupted", None),
        Failure::Server(error) => classify_sql_state(error.code()),
    }
}

fn classify_sql_state(state: &SqlState) -> Classification {
    use io::ErrorKind::{FileTooLarge, Other, PermissionDenied, StorageFull};
    match *state {
        SqlState::LOCK_NOT_AVAILABLE => (
            ErrorKind::LockTimeout,
            "lock-timeout",
            Some("pg_stat_activity shows the session that holds the lock"),
        ),
        SqlState::INVALID_CATALOG_NAME => (
            ErrorKind::Unusable,
            "database-missing",
            Some("check the URL"),
        ),
        SqlState::READ_ONLY_SQL_TRANSACTION => (
            ErrorKind::Unusable,
            "database-read-only",
            Some("connect to the primary"),
        ),
        SqlState::INVALID_PASSWORD | SqlState::INVALID_AUTHORIZATION_SPECIFICATION => (
            ErrorKind::Io(PermissionDenied),
            "authentication-failed",
            Some("check the user, the password and sslmode"),
        ),
        SqlState::INSUFFICIENT_PRIVILEGE => (
            ErrorKind::Io(PermissionDenied),
            "insufficient-privilege",
            Some(
                "a caller needs the privileges in docs/postgres.md and must see every row; \
                 maintenance needs the role that created the journal",
            ),
        ),
        SqlState::PROGRAM_LIMIT_EXCEEDED
        | SqlState::STRING_DATA_RIGHT_TRUNCATION
        | SqlState::OUT_OF_MEMORY => (ErrorKind::Io(FileTooLarge), "server-limit", None),
        SqlState::DISK_FULL | SqlState::CONFIGURATION_LIMIT_EXCEEDED => (
            ErrorKind::Io(StorageFull),
            "server-disk-full",
            Some("free some disk space, then retry"),
        ),
        _ => (ErrorKind::Io(Other), "server-error", None),
    }
}
