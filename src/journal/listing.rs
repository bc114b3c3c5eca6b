//! The read-only queries: `history`, `list` and `status`.

use std::str::FromStr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;

use super::clock::age;
use super::handle::Journal;
use super::workers;
use crate::decision::Operation;
use crate::error::{Error, Result};
use crate::json::{Json, Object};
use crate::model::{IdPattern, OperationId, Record, Status, format_time};
use crate::store::{Batch, Scope};

/// Selects the operations that [`Journal::list`] returns. The default selects all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Selects the operations in doubt. A database finds them without reading the others.
    pub unresolved: bool,
    /// Selects the [unfinished](Operation::is_unfinished) operations, as quickly as `unresolved`.
    pub unfinished: bool,
    /// Selects the operations that may have run twice. With `unresolved` or `unfinished`, both sets
    /// are selected.
    pub duplicates: bool,
    /// Selects the operations whose last record is at least this old, or of unknown age. With
    /// `unfinished`, an unfinished operation's age counts from [`Operation::unfinished_since`].
    pub older_than: Option<Duration>,
    /// Selects the operations whose id matches the pattern.
    pub id: Option<IdPattern>,
    /// Selects the operations with this status.
    pub status: Option<StatusFilter>,
}

/// A status to filter by, parsed from one of [`Self::WORDS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusFilter {
    /// The operation's [status](Operation::status).
    Is(Status),
    /// The operation's worker is alive.
    Running,
    /// The action may have run twice.
    Duplicate,
}

impl StatusFilter {
    /// The status names that a listing shows.
    pub const WORDS: [&str; 6] = [
        "succeeded",
        "not-applied",
        "unknown",
        "started",
        "running",
        "duplicate",
    ];

    fn matches(self, operation: &Operation) -> bool {
        match self {
            Self::Is(status) => operation.status() == status,
            Self::Running => operation.is_running(),
            Self::Duplicate => operation.is_duplicate(),
        }
    }
}

impl FromStr for StatusFilter {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        match word {
            "running" => Ok(Self::Running),
            "duplicate" => Ok(Self::Duplicate),
            _ if Self::WORDS.contains(&word) => Ok(Self::Is(Status::from_word(word))),
            _ => {
                let message = format!(
                    "invalid status {word:?}; expected one of: {}",
                    Self::WORDS.join(", ")
                );
                Err(Error::invalid_input("invalid-status", message))
            }
        }
    }
}

impl Filter {
    fn to_scope(&self) -> Scope {
        use StatusFilter::{Is, Running};
        let implies_in_doubt = matches!(
            self.status,
            Some(Running | Is(Status::Started | Status::Unknown))
        );
        if implies_in_doubt || ((self.unresolved || self.unfinished) && !self.duplicates) {
            Scope::Unfinished
        } else {
            Scope::All
        }
    }

    /// Applies every filter except `status`, which needs the worker's liveness from `/proc`.
    fn matches_except_status(&self, id: &OperationId, operation: &Operation) -> bool {
        let is_selected_as_unfinished = self.unfinished && operation.is_unfinished();
        let matches_category = !(self.unresolved || self.unfinished || self.duplicates)
            || is_selected_as_unfinished
            || (self.unresolved && operation.is_in_doubt())
            || (self.duplicates && operation.is_duplicate());
        let is_old_enough = |min_age| {
            let time = match is_selected_as_unfinished {
                true => operation.unfinished_since(),
                false => operation.time(),
            };
            time.and_then(age).is_none_or(|age| age >= min_age)
        };
        matches_category
            && self.id.as_ref().is_none_or(|pattern| pattern.matches(id))
            && self.older_than.is_none_or(is_old_enough)
    }
}

/// The result of [`Journal::status`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// The number of operations in doubt, including the running ones.
    pub in_doubt: u64,
    /// The number of in-doubt operations whose worker is alive.
    pub running: u64,
    /// The earliest time of an in-doubt operation's last record.
    pub oldest_doubt: Option<SystemTime>,
    /// The number of [unfinished](Operation::is_unfinished) operations.
    pub unfinished: u64,
    /// The earliest [`Operation::unfinished_since`].
    pub oldest_unfinished: Option<SystemTime>,
    /// The error that prevents the journal from answering `execute`.
    pub problem: Option<Error>,
    /// A recommendation for an operator that does not prevent actions from running.
    pub advice: Option<String>,
}

impl Health {
    /// Returns the JSON object that `status --json` prints.
    pub fn to_json(&self) -> Json {
        let to_json = |time: Option<SystemTime>| Json::from_value(time.map(format_time));
        Object::default()
            .with_value("in_doubt", self.in_doubt)
            .with_value("running", self.running)
            .with_json(
                "oldest_doubt",
                Some(to_json(self.oldest_doubt).as_json_ref()),
            )
            .with_value("unfinished", self.unfinished)
            .with_json(
                "oldest_unfinished",
                Some(to_json(self.oldest_unfinished).as_json_ref()),
            )
            .with_value("can_execute", self.problem.is_none())
            .with_value("problem", self.problem.as_ref().map(Error::to_string))
            .with_value("advice", self.advice.as_deref())
            .finish()
    }
}

impl Journal {
    /// Returns every record of one operation, oldest first. An unknown id has no records. A checksum
    /// mismatch is an error.
    pub fn history(&self, id: &OperationId) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let mut collect_record =
            |record: Record| records.extend((record.id == *id).then_some(record));
        let integrity = self.store().read(id, &mut collect_record)?;
        integrity.corruption.map_or(Ok(records), Err)
    }

    /// Returns the result of `build_row` for each operation that matches `filter`, in order of id.
    /// `build_row` runs on several threads. An operation that does not match stays in memory only
    /// while its file is read.
    pub fn list<T: Send>(
        &self,
        filter: &Filter,
        build_row: impl Fn(&OperationId, &Operation) -> T + Sync,
    ) -> Result<Vec<T>> {
        let (batches, is_local) = (Mutex::new(Vec::new()), self.store().is_local());
        self.store().scan(filter.to_scope(), &|batch| {
            let mut rows = Vec::new();
            for (id, mut operation) in fold_operations(batch)? {
                if !filter.matches_except_status(&id, &operation) {
                    continue;
                }
                operation.is_running = workers::get_activity(&operation.state, is_local).is_running;
                if filter
                    .status
                    .is_none_or(|status| status.matches(&operation))
                {
                    let row = build_row(&id, &operation);
                    rows.push((id, row));
                }
            }
            batches
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(rows);
            Ok(())
        })?;
        let batches = batches.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut rows = Vec::from_iter(batches.into_iter().flatten());
        rows.sort_unstable_by(|(left_id, _), (right_id, _)| left_id.cmp(right_id));
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }

    /// Counts the in-doubt and the unfinished operations, and reports whether actions can run.
    pub fn status(&self) -> Result<Health> {
        let filter = Filter {
            unfinished: true,
            ..Filter::default()
        };
        let unfinished = self.list(&filter, |_, operation| operation.clone())?;
        let in_doubt = || {
            unfinished
                .iter()
                .filter(|operation| operation.is_in_doubt())
        };
        let readiness = self.store().check_readiness()?;
        Ok(Health {
            in_doubt: in_doubt().count() as u64,
            running: in_doubt()
                .filter(|operation| operation.is_running())
                .count() as u64,
            oldest_doubt: in_doubt().filter_map(Operation::time).min(),
            unfinished: unfinished.len() as u64,
            oldest_unfinished: unfinished
                .iter()
                .filter_map(Operation::unfinished_since)
                .min(),
            problem: readiness.problem.or_else(|| self.get_rollback_error()),
            advice: readiness.advice,
        })
    }

    /// Returns [`Health::problem`] without reading any records.
    pub fn problem(&self) -> Result<Option<Error>> {
        let problem = self.store().check_readiness()?.problem;
        Ok(problem.or_else(|| self.get_rollback_error()))
    }
}

/// Folds the records of `batch` by operation. Unlike a `HashMap`, an `IndexMap` stores large entries
/// densely, and grows without rehashing.
pub(crate) fn fold_operations(batch: &mut dyn Batch) -> Result<IndexMap<OperationId, Operation>> {
    let mut operations = IndexMap::<_, Operation>::new();
    batch.visit_summaries(&mut |record| match operations.get_mut(&record.id) {
        Some(operation) => operation.push(record),
        None => operations.extend([Operation::new(record)]),
    })?;
    Ok(operations)
}
