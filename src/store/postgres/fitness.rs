//! Detects whether a server may have lost commits. Such a server can prove that an operation ran,
//! but not that it did not run.

use tokio_postgres::Row;

use super::database::Database;
use super::error::DatabaseError;
use crate::error::Result;

/// A result of the SQL function `fitness`. Only `Fit` rules out lost commits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fitness {
    Fit,
    Standby,
    Unlogged,
    /// The table or the timeline differs from the one that `init` or `repair` accepted.
    NotAccepted,
    NoFsync,
}

impl Fitness {
    pub const QUERY: &str = "select idempotency_check.fitness()";
    const ALL: [Self; 5] = [
        Self::Fit,
        Self::Standby,
        Self::Unlogged,
        Self::NotAccepted,
        Self::NoFsync,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fit => "fit",
            Self::Standby => "standby",
            Self::Unlogged => "unlogged",
            Self::NotAccepted => "other-history",
            Self::NoFsync => "no-fsync",
        }
    }

    fn to_database_error(self) -> Option<DatabaseError> {
        match self {
            Self::Fit => None,
            Self::Standby => Some(DatabaseError::Standby),
            Self::Unlogged => Some(DatabaseError::Unlogged),
            Self::NotAccepted => Some(DatabaseError::NotAccepted),
            Self::NoFsync => Some(DatabaseError::NoFsync),
        }
    }
}

impl Database {
    /// Fails if the database contains no journal.
    pub(super) fn query_fitness(&self) -> Result<Fitness> {
        self.parse_fitness_column(&self.transact(Fitness::QUERY, &[], &self.start_deadline())?)
    }

    pub(super) fn parse_fitness(&self, text: &str) -> Result<Fitness> {
        match Fitness::ALL
            .into_iter()
            .find(|fitness| fitness.as_str() == text)
        {
            Some(fitness) => Ok(fitness),
            None if text == "emptied" => Err(DatabaseError::Incomplete.into_error(self)),
            None => Err(DatabaseError::UnexpectedReply.into_error(self)),
        }
    }

    /// Parses the first column of a one-row result, such as that of [`Fitness::QUERY`].
    pub(super) fn parse_fitness_column(&self, rows: &[Row]) -> Result<Fitness> {
        self.parse_fitness(self.get_scalar(rows, 0)?)
    }

    pub(super) fn ensure_fit(&self, fitness: Fitness) -> Result<()> {
        match fitness.to_database_error() {
            Some(error) => Err(error.into_error(self)),
            None => Ok(()),
        }
    }
}
