//! The file-based store: a JSON document, a JSON Lines file, or a directory of 1,024 JSON Lines
//! shards.
//!
//! `flock` is not fair, so readers that held the lock while reading would starve a writer. A reader
//! therefore holds the lock only to get the file's length. The bytes before that length never
//! change: a failed append is rolled back under its own lock, and every other change replaces the
//! file.

mod error;
mod file_set;
mod fork;
mod free_space;
mod group;
mod index;
mod init;
mod journal_file;
mod lock;
mod migration_marker;
mod offsets;
mod path;
mod queue;
mod redact;
mod repair;
mod replacement;
mod retire;
mod shard;
mod staging;

use std::fmt;
use std::path::Path;

use self::file_set::FileSet;
pub use self::fork::{ForkPause, pause_for_fork};
use self::free_space::ensure_free_space;
use self::index::IndexCache;
pub use self::init::init;
use self::journal_file::{FileBatch, JournalFile, map_files};
use self::lock::LockMode;
use self::queue::WriteQueues;
pub use self::staging::StagedFiles;
use crate::error::Result;
use crate::model::{FoldedId, OperationId, Record};
use crate::store::{
    AppendTransaction, BatchFn, Options, ReadIntegrity, Readiness, Redaction, Repair,
    RepairRequest, RetiredJournal, Scope, Selection, Store,
};

pub struct FileStore {
    files: FileSet,
    indexes: IndexCache,
    queues: WriteQueues,
}

impl FileStore {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        FileSet::open(path, options).map(Self::new)
    }

    pub fn from_stdin(options: &Options) -> Self {
        Self::new(FileSet::new(None, false, options))
    }

    fn new(files: FileSet) -> Self {
        Self {
            indexes: IndexCache::new(files.count_files()),
            queues: WriteQueues::new(files.count_files()),
            files,
        }
    }
}

impl Store for FileStore {
    fn read(&self, id: &OperationId, sink: &mut dyn FnMut(Record)) -> Result<ReadIntegrity> {
        let id = FoldedId::from_id(id.as_str());
        let shard = self.files.get_shard_by_folded_id(&id);
        let mut file = JournalFile::open(&self.files, shard, LockMode::Shared)?;
        let scan_result = self.indexes.unlock_and_read(&mut file, &id, sink)?;
        Ok(ReadIntegrity {
            corruption: scan_result.corruption,
            possible_data_loss: file.ensure_active().err(),
            is_guess: false,
        })
    }

    fn append(&self, id: &OperationId, transaction: &mut dyn AppendTransaction) -> Result<()> {
        let id = FoldedId::from_id(id.as_str());
        self.queues
            .append(&self.files, &self.indexes, &id, transaction)
    }

    fn scan(&self, scope: Scope, visit_batch: &BatchFn<()>) -> Result<()> {
        map_files(&self.files, |file| {
            visit_batch(&mut FileBatch { file: &file, scope })
        })?;
        Ok(())
    }

    fn check_readiness(&self) -> Result<Readiness> {
        let files = &self.files;
        let active_path = if files.path.is_some() && !files.is_directory {
            JournalFile::open(files, None, LockMode::Shared)?.ensure_active()
        } else {
            files.ensure_active()
        };
        let result = active_path.and_then(|path| path.as_ref().map_or(Ok(()), ensure_free_space));
        Ok(Readiness {
            problem: result.err(),
            advice: None,
        })
    }

    fn redact(&self, selection: Selection) -> Result<Redaction> {
        redact::redact_journal(&self.files, selection)
    }

    fn repair(&self, request: &RepairRequest) -> Result<Repair> {
        repair::repair_journal(self, &self.files, request)
    }

    fn ensure_migratable(&self, target: Option<&Path>) -> Result<()> {
        retire::ensure_migratable(&self.files, target)
    }

    fn retire(&self) -> Result<Box<dyn RetiredJournal>> {
        Ok(Box::new(retire::retire_journal(&self.files)?))
    }

    fn is_local(&self) -> bool {
        true
    }
}

impl fmt::Display for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.files.fmt(f)
    }
}
