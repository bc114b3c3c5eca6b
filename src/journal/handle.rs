//! The `Journal` handle, and its two accesses to an operation's records: a read and an atomic append.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, mem};

use super::pending::PendingWrites;
use super::rollback::RollbackDetector;
use crate::decision::{Histories, Refusal, is_any_unfinished};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{OperationId, Record};
use crate::store::{AppendTransaction, Location, Options, ReadIntegrity, Store, Write};

/// A journal of any kind, which threads and other processes may use at the same time.
///
/// A handle holds no lock between calls, and resolves its path again in each call. It caches the
/// offsets of records, and parses only what was appended since its last read; clones share that cache.
/// A call that writes returns only once its record is on disk, and a refusal writes nothing.
#[derive(Clone)]
pub struct Journal(Arc<Shared>);

struct Shared {
    store: Box<dyn Store>,
    options: Options,
    rollback_detector: RollbackDetector,
    pending_writes: PendingWrites,
    retry_mode: RetryMode,
}

/// Selects how failed writes are retried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RetryMode {
    /// A background thread retries the writes.
    Background,
    /// Only [`Journal::flush`] retries the writes, so that a model check controls when that happens.
    #[cfg(test)]
    Manual,
}

impl Journal {
    /// Opens an existing journal by its path or its `postgresql://` URL. A missing journal is an
    /// error, and is never treated as empty.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(&Location::of(name.as_ref()), &Options::default())
    }

    /// Like [`Self::open`], with options. A journal on standard input supports one read-only call.
    pub fn open_with(location: &Location, options: &Options) -> Result<Self> {
        let store = location.open(options, is_any_unfinished)?;
        Ok(Self::from_store(store, options, RetryMode::Background))
    }

    pub(crate) fn from_store(
        store: Box<dyn Store>,
        &options: &Options,
        retry_mode: RetryMode,
    ) -> Self {
        Self(Arc::new(Shared {
            store,
            options,
            rollback_detector: RollbackDetector::default(),
            pending_writes: PendingWrites::default(),
            retry_mode,
        }))
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.0.store
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    pub(crate) fn pending_writes(&self) -> &PendingWrites {
        &self.0.pending_writes
    }

    pub(crate) fn retry_mode(&self) -> RetryMode {
        self.0.retry_mode
    }

    /// Reads the records of `id` and of similar ids.
    pub(crate) fn read_histories(&self, id: &OperationId) -> Result<(Histories, ReadIntegrity)> {
        let detector = &self.0.rollback_detector;
        let known_count = detector.get_known_count(id);
        let mut histories = Histories::default();
        let integrity = self
            .store()
            .read(id, &mut |record| histories.push(record))?;
        detector.update_count(id, known_count, histories.get_state(id).record_count);
        Ok((histories, self.add_rollback_error(integrity)))
    }

    /// Reads, decides and writes in one atomic step. The store may call `decide` more than once, so
    /// `decide` must have no side effect. Only its last result is used.
    pub(crate) fn append<T>(
        &self,
        id: &OperationId,
        mut decide: impl FnMut(&Histories, ReadIntegrity) -> Result<(Write, T)>,
    ) -> Result<T> {
        self.append_with_search(id, &|_| false, |histories, integrity, _| {
            decide(histories, integrity)
        })
    }

    /// Like [`Self::append`], but `decide` also gets the last record that satisfies `predicate`,
    /// because `Histories` does not keep every record.
    pub(crate) fn append_with_search<T>(
        &self,
        id: &OperationId,
        predicate: &dyn Fn(&Record) -> bool,
        decide: impl FnMut(&Histories, ReadIntegrity, Option<Record>) -> Result<(Write, T)>,
    ) -> Result<T> {
        let detector = &self.0.rollback_detector;
        let mut transaction = Transaction {
            journal: self,
            id,
            known_count: detector.get_known_count(id),
            histories: Histories::default(),
            predicate,
            last_match: None,
            decide,
            result: None,
        };
        self.store().append(id, &mut transaction)?;
        let (record_count, result) = transaction.result.ok_or_else(|| {
            let message = format!("{self}: the store returned without a decision");
            Error::new(ErrorKind::Unusable, message)
        })?;
        detector.update_count(id, transaction.known_count, record_count);
        Ok(result)
    }

    fn add_rollback_error(&self, mut integrity: ReadIntegrity) -> ReadIntegrity {
        integrity.possible_data_loss = integrity
            .possible_data_loss
            .or_else(|| self.get_rollback_error());
        integrity
    }

    /// Returns an error if the journal has lost records that this handle read earlier.
    pub(crate) fn get_rollback_error(&self) -> Option<Error> {
        self.0.rollback_detector.is_rolled_back().then(|| {
            let message = "records that this process has read were deleted or rolled back";
            Error::new(ErrorKind::Unusable, message)
                .with_code("journal-rolled-back")
                .with_hint(
                    "restore the missing records (see docs/recovery.md), then reopen the journal",
                )
                .with_context(self)
        })
    }

    pub(crate) fn build_refusal_error(&self, id: &OperationId, refusal: Refusal) -> Error {
        Error::from(refusal).with_context(format_args!("{self}: operation {id}"))
    }
}

/// The state of one call of [`Journal::append_with_search`].
struct Transaction<'a, F, T> {
    journal: &'a Journal,
    id: &'a OperationId,
    /// The operation's highest record count that the handle had read before this transaction.
    known_count: u64,
    histories: Histories,
    predicate: &'a dyn Fn(&Record) -> bool,
    last_match: Option<Record>,
    decide: F,
    /// The operation's record count after the write, and the last value that `decide` returned.
    result: Option<(u64, T)>,
}

impl<F: FnMut(&Histories, ReadIntegrity, Option<Record>) -> Result<(Write, T)>, T> AppendTransaction
    for Transaction<'_, F, T>
{
    fn visit_record(&mut self, record: Record) {
        if (self.predicate)(&record) {
            self.last_match = Some(record.clone());
        }
        self.histories.push(record);
    }

    fn decide(&mut self, integrity: ReadIntegrity) -> Result<Write> {
        let (histories, last_match) = (mem::take(&mut self.histories), self.last_match.take());
        let record_count = histories.get_state(self.id).record_count;
        self.result = None;
        if !integrity.is_guess {
            let detector = &self.journal.0.rollback_detector;
            detector.update_count(self.id, self.known_count, record_count);
        } else if record_count < self.known_count {
            // The store has guessed fewer records than this handle has read. A write based on that
            // guess would succeed on a journal that has lost them, so make the store read first.
            return Ok(Write::Nothing);
        }
        let integrity = self.journal.add_rollback_error(integrity);
        let (write, result) = (self.decide)(&histories, integrity, last_match)?;
        let written_count = u64::from(matches!(write, Write::Record(_)));
        self.result = Some((record_count + written_count, result));
        Ok(write)
    }
}

/// Displays the journal's name as error messages show it.
impl fmt::Display for Journal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.store().fmt(formatter)
    }
}

impl fmt::Debug for Journal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Journal({self})")
    }
}
