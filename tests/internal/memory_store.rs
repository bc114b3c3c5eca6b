//! An in-memory store with fault injection, fast enough for a model check of the real `Journal`. Like
//! the PostgreSQL store, `append` first guesses that the operation has no records.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::journal::RetryMode;
use crate::store::{
    AppendTransaction, BatchFn, ReadIntegrity, Readiness, Redaction, Repair, RepairRequest,
    RetiredJournal, Scope, Selection, Store, Write,
};
use crate::{Error, ErrorKind, Journal, OperationId, Options, Record, Result};

#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<Content>>);

#[derive(Default)]
pub struct Content {
    pub records: Vec<Record>,
    pub next_failure: Option<WriteFailure>,
}

impl Content {
    fn find_records(&self, id: &OperationId) -> impl Iterator<Item = Record> {
        self.records
            .iter()
            .filter(move |record| record.id == *id)
            .cloned()
    }
}

/// The point at which a write fails. The caller gets the same error for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WriteFailure {
    BeforeCommit,
    AfterCommit,
}

impl MemoryStore {
    pub fn open_journal(&self) -> Journal {
        Journal::from_store(
            Box::new(self.clone()),
            &Options::default(),
            RetryMode::Manual,
        )
    }

    pub fn fail_next_write(&self, failure: WriteFailure) {
        self.lock_content().next_failure = Some(failure);
    }

    pub fn lock_content(&self) -> MutexGuard<'_, Content> {
        self.0.lock().unwrap()
    }
}

impl Store for MemoryStore {
    fn read(&self, id: &OperationId, sink: &mut dyn FnMut(Record)) -> Result<ReadIntegrity> {
        self.lock_content().find_records(id).for_each(sink);
        Ok(ReadIntegrity::default())
    }

    fn append(&self, id: &OperationId, transaction: &mut dyn AppendTransaction) -> Result<()> {
        let mut content = self.lock_content();
        let guess = ReadIntegrity {
            is_guess: true,
            ..ReadIntegrity::default()
        };
        let write = match transaction.decide(guess) {
            Ok(write @ Write::Record(_)) if content.find_records(id).next().is_none() => write,
            _ => {
                content
                    .find_records(id)
                    .for_each(|record| transaction.visit_record(record));
                transaction.decide(ReadIntegrity::default())?
            }
        };
        let Write::Record(record) = write else {
            return Ok(());
        };
        let failure = content.next_failure.take();
        if failure != Some(WriteFailure::BeforeCommit) {
            content.records.push(*record);
        }
        failure.map_or(Ok(()), |_| {
            Err(Error::new(ErrorKind::MayBeStored, "injected write failure"))
        })
    }

    fn scan(&self, _: Scope, _: &BatchFn<()>) -> Result<()> {
        unreachable!("a guard does not call this method")
    }

    fn check_readiness(&self) -> Result<Readiness> {
        Ok(Readiness::default())
    }

    fn redact(&self, _: Selection) -> Result<Redaction> {
        unreachable!("a guard does not call this method")
    }

    fn repair(&self, _: &RepairRequest) -> Result<Repair> {
        unreachable!("a guard does not call this method")
    }

    fn ensure_migratable(&self, _: Option<&Path>) -> Result<()> {
        unreachable!("a guard does not call this method")
    }

    fn retire(&self) -> Result<Box<dyn RetiredJournal>> {
        unreachable!("a guard does not call this method")
    }

    fn is_local(&self) -> bool {
        true
    }
}

impl fmt::Display for MemoryStore {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("memory")
    }
}
