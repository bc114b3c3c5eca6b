//! Reads one operation's records: indexed records by their offsets, and newer records by a scan.

use std::fs::Metadata;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::SystemTime;

use super::error::StoreError;
use super::journal_file::JournalFile;
use super::offsets::{IdHash, Offsets};
use super::path::JournalPath;
use super::shard::Shard;
use crate::error::Result;
use crate::json::Parser;
use crate::model::{FoldedId, Record, RecordRef};
use crate::store::scan::{ScanResult, Shape};

/// A writer reads a file of up to this size under its lock, instead of locking the file twice.
const MAX_LOCKED_SCAN_BYTES: u64 = 1 << 20;
const CHECKSUM_BUFFER_BYTES: u64 = 64 << 10;

/// Whether the current call has validated a file's index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    Unknown,
    /// This call has already validated the index against the whole file, without holding the lock.
    JustValidated,
}

/// The in-memory indexes of one handle.
pub struct IndexCache {
    /// One slot for each file.
    slots: Vec<Mutex<Slot>>,
    /// The first id that the handle read.
    first_id: OnceLock<FoldedId>,
}

type Slot = Option<Box<Index>>;

impl IndexCache {
    pub fn new(file_count: usize) -> Self {
        Self {
            slots: (0..file_count).map(|_| Mutex::default()).collect(),
            first_id: OnceLock::new(),
        }
    }

    /// Unlocks `file`, and passes `sink` the records whose folded id is `id`, oldest first.
    pub fn unlock_and_read(
        &self,
        file: &mut JournalFile,
        id: &FoldedId,
        sink: &mut dyn FnMut(Record),
    ) -> Result<ScanResult> {
        // The slot is locked before the file is unlocked, so that no other thread can have
        // indexed records beyond `file.len()`.
        let mut slot = self.lock_slot(file);
        file.unlock();
        slot.take_if(|index| !index.is_valid(id, file));
        self.read_records(file, &mut slot, id, sink)
    }

    /// Like [`Self::unlock_and_read`], but `file` stays locked.
    pub fn read_locked(
        &self,
        file: &JournalFile,
        id: &FoldedId,
        freshness: Freshness,
        sink: &mut dyn FnMut(Record),
    ) -> Result<ScanResult> {
        let mut slot = self.lock_slot(file);
        slot.take_if(|index| match freshness {
            Freshness::Unknown => !index.is_valid(id, file),
            Freshness::JustValidated => {
                !index.covers_id(id) || !index.is_consistent_with_append(file)
            }
        });
        self.read_records(file, &mut slot, id, sink)
    }

    /// Whether reading `id` may need a scan that is too long to do under the file lock.
    pub fn needs_long_scan(&self, file: &JournalFile, id: &FoldedId) -> bool {
        let is_current = |index: &Index| {
            index.covers_id(id) && index.fingerprint == Fingerprint::from_metadata(&file.metadata)
        };
        file.len() > MAX_LOCKED_SCAN_BYTES
            && !self.lock_slot(file).as_deref().is_some_and(is_current)
    }

    /// Makes the directory entry of `journal_path` durable before the handle's first write to `file`.
    /// A crash that lost the entry would also lose the record.
    pub fn sync_directory_entry(
        &self,
        file: &JournalFile,
        journal_path: &JournalPath,
    ) -> Result<()> {
        if let Some(index) = self.lock_slot(file).as_mut()
            && !index.is_directory_entry_synced
        {
            journal_path.sync_parent_if_locked()?;
            index.is_directory_entry_synced = true;
        }
        Ok(())
    }

    /// Keeps the index valid after this handle's own appends. `file` must still be locked.
    pub fn update_fingerprint(&self, file: &JournalFile) {
        if let (Some(index), Ok(metadata)) =
            (self.lock_slot(file).as_mut(), file.as_file().metadata())
        {
            index.fingerprint = Fingerprint::from_metadata(&metadata);
        }
    }

    fn read_records(
        &self,
        file: &JournalFile,
        slot: &mut Slot,
        id: &FoldedId,
        sink: &mut dyn FnMut(Record),
    ) -> Result<ScanResult> {
        // The index is moved out of `slot`, so that an error cannot leave it partly updated.
        let mut index = slot.take().unwrap_or_else(|| {
            // A handle that reads only one id, as the command line does, indexes no other id.
            let is_first_id = self.first_id.get_or_init(|| id.clone()) == id;
            Box::new(Index::new(is_first_id.then(|| id.clone())))
        });
        index.read_indexed_records(file, IdHash::from_id(id), sink)?;
        let scan_result = index.scan_new_records(file, id, sink)?;
        *slot = file.is_file().then_some(index);
        Ok(scan_result)
    }

    fn lock_slot(&self, file: &JournalFile) -> MutexGuard<'_, Slot> {
        let slot = &self.slots[file.shard.map_or(0, Shard::index)];
        slot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The record offsets of one file, as of its last complete scan.
struct Index {
    last_scan: Option<ScanResult>,
    offsets: Offsets,
    /// The only id that `offsets` covers, or `None` if it covers every id.
    single_id: Option<FoldedId>,
    /// The last state of the file that is known to start with the scanned bytes.
    fingerprint: Fingerprint,
    /// The checksum of the scanned bytes. A single-id index skips this cost, and is rebuilt when
    /// the file changes.
    checksum: Option<crc32fast::Hasher>,
    is_directory_entry_synced: bool,
}

impl Index {
    fn new(single_id: Option<FoldedId>) -> Self {
        Self {
            last_scan: None,
            offsets: Offsets::default(),
            checksum: single_id.is_none().then(crc32fast::Hasher::new),
            single_id,
            fingerprint: Fingerprint::default(),
            is_directory_entry_synced: false,
        }
    }

    fn covers_id(&self, id: &FoldedId) -> bool {
        self.single_id
            .as_ref()
            .is_none_or(|single_id| single_id == id)
    }

    /// Whether the index covers `id` and matches `file`. A file that has grown may also have been
    /// overwritten, as by a restore, and only the checksum of the scanned bytes can detect that.
    fn is_valid(&self, id: &FoldedId, file: &JournalFile) -> bool {
        self.covers_id(id)
            && (self.fingerprint == Fingerprint::from_metadata(&file.metadata)
                || (self.is_consistent_with_append(file)
                    && self.has_unchanged_prefix(file).unwrap_or(false)))
    }

    fn is_consistent_with_append(&self, file: &JournalFile) -> bool {
        let (indexed, current) = (self.fingerprint, Fingerprint::from_metadata(&file.metadata));
        let is_lines =
            matches!(&self.last_scan, Some(last_scan) if last_scan.shape == Shape::Lines);
        indexed == current
            || (is_lines && indexed.identity == current.identity && indexed.length < current.length)
    }

    fn has_unchanged_prefix(&self, file: &JournalFile) -> io::Result<bool> {
        let (Some(last_scan), Some(expected)) = (&self.last_scan, &self.checksum) else {
            return Ok(false);
        };
        let length = last_scan.end.offset;
        let capacity = length.min(CHECKSUM_BUFFER_BYTES) as usize;
        let mut reader = BufReader::with_capacity(capacity, file.reader().take(length));
        let mut actual = crc32fast::Hasher::new();
        while let bytes @ [_, ..] = reader.fill_buf()? {
            actual.update(bytes);
            let length = bytes.len();
            reader.consume(length);
        }
        Ok(actual.finalize() == expected.clone().finalize())
    }

    fn read_indexed_records(
        &self,
        file: &JournalFile,
        id_hash: IdHash,
        sink: &mut dyn FnMut(Record),
    ) -> Result<()> {
        let mut bytes = Vec::new();
        for (offset, length) in self.offsets.get_ranges(id_hash) {
            bytes.resize(length, 0);
            file.as_file()
                .read_exact_at(&mut bytes, offset)
                .map_err(file.io_error("read"))?;

            let text = str::from_utf8(&bytes).unwrap_or_default();
            match Parser::parse_complete(text, RecordRef::parse) {
                Ok(record) if IdHash::from_id(&FoldedId::from_id(&record.id)) == id_hash => {
                    sink(Record::from_record_ref(&record));
                }
                _ => return Err(StoreError::ModifiedDuringRead.into_error(file.label())),
            }
        }
        Ok(())
    }

    fn scan_new_records(
        &mut self,
        file: &JournalFile,
        id: &FoldedId,
        sink: &mut dyn FnMut(Record),
    ) -> Result<ScanResult> {
        let scan_result = match self.last_scan.take() {
            Some(unchanged) if unchanged.end.offset == file.len() => unchanged,
            previous => {
                let requested_hash = IdHash::from_id(id);
                let extract = |record: &RecordRef| {
                    Ok(if id.matches(&record.id) {
                        Some((
                            requested_hash,
                            Some(Box::new(Record::from_record_ref(record))),
                        ))
                    } else if self.single_id.is_some() {
                        None
                    } else {
                        Some((IdHash::from_id(&FoldedId::from_id(&record.id)), None))
                    })
                };
                let checksum = self.checksum.as_mut();
                file.scan(
                    previous,
                    checksum,
                    &mut None,
                    extract,
                    |range, (id_hash, record)| {
                        record.into_iter().for_each(|record| sink(*record));
                        self.offsets
                            .add(id_hash, range)
                            .map_err(file.io_error("read"))
                    },
                )?
            }
        };
        self.fingerprint = Fingerprint::from_metadata(&file.metadata);
        Ok(self.last_scan.insert(scan_result).clone())
    }
}

/// File metadata that changes with every write.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Fingerprint {
    /// The device, inode and creation time. The creation time is needed because inode numbers are
    /// reused.
    identity: (u64, u64, Option<SystemTime>),
    length: u64,
    change_time: (i64, i64),
}

impl Fingerprint {
    fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            identity: (metadata.dev(), metadata.ino(), metadata.created().ok()),
            length: metadata.len(),
            change_time: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}
