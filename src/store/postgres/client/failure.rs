//! The failures of a request, and whether each can be retried.

use std::error::Error as _;
use std::{io, iter};

use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::text::quote::quote_if_ambiguous;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The URL, an environment variable or a file that they name is invalid. The message contains
    /// no password.
    #[error("{0}")]
    Settings(String),
    /// No session was established, as during a server restart or with a wrong address.
    #[error("cannot connect: {0}")]
    Unreachable(io::Error),
    /// The TLS handshake or the authentication failed on the client side.
    #[error("cannot connect: {0}")]
    Handshake(String),
    #[error("server error: {}", quote_if_ambiguous(.0.message()))]
    Server(Box<DbError>),
    #[error("the connection was lost: {0}")]
    ConnectionLost(String),
    #[error("the server did not respond within the lock timeout")]
    Timeout,
    #[error("the lock timeout expired while waiting for a pooled connection")]
    PoolTimeout,
    #[error("the wait was interrupted")]
    Interrupted,
}

impl Failure {
    /// Classifies an error that occurred before the session was established.
    pub fn from_login_error(error: tokio_postgres::Error) -> Self {
        let cause = error
            .source()
            .and_then(|source| source.downcast_ref::<io::Error>());
        // rustls reports a rejected certificate as `InvalidData`.
        let is_network_error =
            cause.is_some_and(|cause| cause.kind() != io::ErrorKind::InvalidData);
        match error.as_db_error() {
            Some(server_error) => Self::Server(server_error.clone().into()),
            None if is_network_error || error.is_closed() => {
                Self::Unreachable(io::Error::other(format_error_chain(&error)))
            }
            None => Self::Handshake(format_error_chain(&error)),
        }
    }

    pub fn code(&self) -> Option<&SqlState> {
        match self {
            Self::Server(error) => Some(error.code()),
            _ => None,
        }
    }

    /// Whether a retry of the same request may succeed.
    pub fn is_transient(&self) -> bool {
        const TRANSIENT_CODES: [SqlState; 8] = [
            SqlState::ADMIN_SHUTDOWN,
            SqlState::CRASH_SHUTDOWN,
            SqlState::CANNOT_CONNECT_NOW,
            SqlState::TOO_MANY_CONNECTIONS,
            SqlState::IDLE_SESSION_TIMEOUT,
            SqlState::QUERY_CANCELED,
            SqlState::T_R_DEADLOCK_DETECTED,
            SqlState::T_R_SERIALIZATION_FAILURE,
        ];
        matches!(self, Self::ConnectionLost(_))
            || self.may_be_wrong_address()
            || self
                .code()
                .is_some_and(|code| TRANSIENT_CODES.contains(code))
    }

    /// Whether the call's deadline has expired, or the caller has interrupted it.
    pub fn is_timeout_or_interrupt(&self) -> bool {
        matches!(self, Self::Timeout | Self::PoolTimeout | Self::Interrupted)
    }

    /// Whether the server is down or the address is wrong. PgBouncer uses one SQLSTATE of class 08
    /// for an unavailable server, an unknown database and a wrong password. A wrong password must
    /// not be retried, because repeated attempts can get the client's address banned.
    pub fn may_be_wrong_address(&self) -> bool {
        match self {
            Self::Server(error) => {
                error.code().code().starts_with("08") && !error.message().contains("authentication")
            }
            other => matches!(other, Self::Unreachable(_)),
        }
    }

    /// Whether connecting with the other TLS mode may succeed. The server returns
    /// `INVALID_AUTHORIZATION_SPECIFICATION` when no line of `pg_hba.conf` matches the connection.
    pub fn may_depend_on_tls(&self) -> bool {
        matches!(self, Self::Handshake(_))
            || self.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
    }

    /// Whether the server aborted only the transaction, so that the connection can be reused.
    pub fn is_session_usable(&self) -> bool {
        matches!(self, Self::Server(error) if error.parsed_severity() == Some(Severity::Error))
    }

    /// Whether the failed transaction is known to have been rolled back.
    pub fn is_rollback(&self) -> bool {
        self.is_session_usable() && !self.is_transient()
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(server_error) => Self::Server(server_error.clone().into()),
            None => Self::ConnectionLost(format_error_chain(&error)),
        }
    }
}

fn format_error_chain(error: &dyn std::error::Error) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}
