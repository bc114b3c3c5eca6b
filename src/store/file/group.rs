//! Group commit: several calls append in turn under one file lock, and then share one sync.
//!
//! A member reads the file only up to its length at the time of locking. The member misses none of
//! its records, because no two members write for the same folded id. Therefore no answer and no
//! index depends on an unsynced record of the group, and a failed sync can roll all of them back.

use std::fs::Metadata;
use std::io::Write as _;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::file_set::FileSet;
use super::index::{Freshness, IndexCache};
use super::journal_file::JournalFile;
use super::lock::{Descriptor, LockedFile};
use super::replacement::insert_record;
use super::shard::Shard;
use crate::error::{Error, Result};
use crate::model::FoldedId;
use crate::store::scan::Shape;
use crate::store::{AppendTransaction, ReadIntegrity, Write};

/// A group admits no member after this duration, so that new calls cannot delay its sync
/// indefinitely.
const MAX_OPEN_DURATION: Duration = Duration::from_millis(10);

/// The result of a group's sync, which the members wait for.
pub type CommitResult = Arc<OnceLock<Result<()>>>;

pub struct Group {
    shard: Option<Shard>,
    descriptor: Arc<Descriptor>,
    /// The file's metadata at the time of locking.
    metadata: Metadata,
    start_time: Instant,
    /// The ids of the records that the group has appended.
    written_ids: Vec<FoldedId>,
    /// The end offset of the last complete record.
    end_offset: u64,
    needs_sync: bool,
    /// Set when the file was replaced, or when a write to it failed.
    is_closed: bool,
    commit: CommitResult,
}

impl Group {
    /// `file` must be locked with [`LockMode::Write`](super::lock::LockMode::Write).
    pub fn begin(file: JournalFile) -> Self {
        Self {
            shard: file.shard,
            metadata: file.metadata.clone(),
            start_time: Instant::now(),
            written_ids: Vec::new(),
            end_offset: file.len(),
            needs_sync: false,
            is_closed: false,
            commit: CommitResult::default(),
            descriptor: file.into_lock().into_descriptor(),
        }
    }

    pub fn is_open(&self) -> bool {
        !self.is_closed && self.start_time.elapsed() < MAX_OPEN_DURATION
    }

    pub fn can_admit(&self, files: &FileSet, indexes: &IndexCache, id: &FoldedId) -> bool {
        !self.written_ids.contains(id) && !indexes.needs_long_scan(&self.to_journal_file(files), id)
    }

    /// Runs one member's `transaction`. Returns the commit that the member must wait for, if any.
    pub fn run_transaction(
        &mut self,
        files: &FileSet,
        indexes: &IndexCache,
        id: &FoldedId,
        freshness: Freshness,
        transaction: &mut dyn AppendTransaction,
    ) -> Result<Option<CommitResult>> {
        let file = self.to_journal_file(files);
        let scan_result = indexes.read_locked(&file, id, freshness, &mut |record| {
            transaction.visit_record(record)
        })?;
        if let Some(path) = file.ensure_active()? {
            indexes.sync_directory_entry(&file, &path)?;
        }
        let integrity = ReadIntegrity {
            corruption: scan_result.corruption,
            ..ReadIntegrity::default()
        };
        match (transaction.decide(integrity)?, scan_result.shape) {
            (Write::Nothing, _) => return Ok(None),
            (Write::Sync, Shape::Lines) => {}
            (Write::Record(record), Shape::Lines) => {
                self.append_line(&file, indexes, record.as_json().as_str())?;
                self.written_ids.push(id.clone());
            }
            // A document's content is synced before its rename, so only the directory entry may be
            // unsynced.
            (Write::Sync, Shape::Document(_)) => {
                let sync_result = file.resolve_path()?.sync_parent();
                return sync_result.map(|()| None).map_err(Error::may_be_stored);
            }
            (Write::Record(record), Shape::Document(insertion)) => {
                self.is_closed = true;
                return insert_record(&file, record.as_json().as_str(), &insertion).map(|()| None);
            }
        }
        self.needs_sync = true;
        Ok(Some(Arc::clone(&self.commit)))
    }

    /// Syncs the file if a member needs that, publishes the result to the members, and unlocks the
    /// file.
    pub fn finish(self, files: &FileSet, indexes: &IndexCache) {
        if self.needs_sync {
            let _ = self.sync_once(&self.to_journal_file(files), indexes);
        }
    }

    fn to_journal_file<'a>(&self, files: &'a FileSet) -> JournalFile<'a> {
        let file = LockedFile::from_descriptor(Arc::clone(&self.descriptor));
        JournalFile::new(files, self.shard, file, self.metadata.clone())
    }

    /// Appends one line. If the write fails, only that line is rolled back, and the group's earlier
    /// records are committed.
    fn append_line(
        &mut self,
        file: &JournalFile,
        indexes: &IndexCache,
        record: &str,
    ) -> Result<()> {
        let line = file.format_line(record, self.end_offset)?;
        let Err(error) = file.as_file().write_all(line.as_bytes()) else {
            self.end_offset += line.len() as u64;
            return Ok(());
        };
        self.is_closed = true;
        let error = file.io_error("write")(error);
        if file.as_file().set_len(self.end_offset).is_ok() && self.sync_once(file, indexes).is_ok()
        {
            Err(error)
        } else {
            Err(error.may_be_stored())
        }
    }

    /// Syncs at most once. After a failed sync, the kernel may have discarded the dirty pages, and
    /// a second sync would report success without writing them. The group's records are therefore
    /// truncated away, so that a retry writes them again.
    fn sync_once(&self, file: &JournalFile, indexes: &IndexCache) -> &Result<()> {
        let (raw_file, has_written) = (file.as_file(), !self.written_ids.is_empty());
        self.commit.get_or_init(|| {
            let sync_result = raw_file.sync_data();
            match sync_result {
                Ok(()) if has_written => indexes.update_fingerprint(file),
                Err(_) if has_written => {
                    let rolled_back = raw_file.set_len(file.len());
                    let _ = rolled_back.and_then(|()| raw_file.sync_data());
                }
                _ => {}
            }
            sync_result.map_err(|error| file.io_error("sync")(error).may_be_stored())
        })
    }
}
