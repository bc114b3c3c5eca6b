//! Opens, locks and scans one file of a journal.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::Ordering;

use crc32fast::Hasher;

use super::error::StoreError;
use super::file_set::FileSet;
use super::lock::{self, LockMode, LockedFile};
use super::path::JournalPath;
use super::shard::Shard;
use crate::error::{Error, ParseError, Result};
use crate::model::{RecordRef, Summary};
use crate::store::input::Input;
use crate::store::scan::{
    self, Extractor, ScanResult, Shape, Source, TruncatedTail, WindowSizes, parallel,
};
use crate::store::{Batch, ProgressMeter, Scope};

pub struct JournalFile<'a> {
    pub files: &'a FileSet,
    pub shard: Option<Shard>,
    file: LockedFile,
    /// Read under the lock, so the length includes no partial write.
    pub metadata: Metadata,
}

impl<'a> JournalFile<'a> {
    pub fn new(
        files: &'a FileSet,
        shard: Option<Shard>,
        file: LockedFile,
        metadata: Metadata,
    ) -> Self {
        Self {
            files,
            shard,
            file,
            metadata,
        }
    }

    /// Opens the file, and waits for its lock for up to `lock_timeout`.
    pub fn open(files: &'a FileSet, shard: Option<Shard>, mode: LockMode) -> Result<Self> {
        let Some(path) = files.get_path(shard) else {
            return Self::from_stdin(files, mode);
        };
        let open_result = lock::open(&path, mode, &files.options);
        Self::from_open_result(files, shard, mode, open_result)
    }

    /// Opens the file for appending. Returns `None` if its lock is not available.
    pub fn try_open_for_write(files: &'a FileSet, shard: Option<Shard>) -> Result<Option<Self>> {
        let Some(path) = files.get_path(shard) else {
            return Err(StoreError::NotWritable.into_error(files));
        };
        let open_result = lock::try_open(&path, LockMode::Write).transpose();
        open_result
            .map(|open_result| Self::from_open_result(files, shard, LockMode::Write, open_result))
            .transpose()
    }

    fn from_open_result(
        files: &'a FileSet,
        shard: Option<Shard>,
        mode: LockMode,
        open_result: io::Result<(LockedFile, Metadata)>,
    ) -> Result<Self> {
        let get_label = || files.get_label(shard);
        match open_result {
            Ok((_, metadata)) if metadata.is_file() && metadata.len() == 0 => Err(match shard {
                Some(_) => StoreError::MissingShard.into_error(get_label()),
                None if files.is_reserved() => StoreError::Reserved.into_error(files),
                None => Error::in_file(files)(ParseError::BlankJournal),
            }),
            Ok((_, metadata)) if !metadata.is_file() && mode == LockMode::Write => {
                Err(StoreError::NotWritable.into_error(get_label()))
            }
            Ok((file, metadata)) => Ok(Self::new(files, shard, file, metadata)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(files.diagnose_missing(shard)),
            Err(error) => Err(lock::convert_error(error, get_label(), &files.options)),
        }
    }

    fn from_stdin(files: &'a FileSet, mode: LockMode) -> Result<Self> {
        if mode == LockMode::Write {
            return Err(StoreError::NotWritable.into_error(files));
        }
        if files.stdin_was_read.swap(true, Ordering::Relaxed) {
            return Err(StoreError::StdinConsumed.into_error(files));
        }
        let file = Input::Stdin.open()?;
        let metadata = file.metadata().map_err(Error::io("open", files))?;
        Ok(Self::new(
            files,
            None,
            LockedFile::new_unlocked(file),
            metadata,
        ))
    }

    pub fn unlock(&mut self) {
        self.file.unlock();
    }

    pub fn into_lock(self) -> LockedFile {
        self.file
    }

    pub fn as_file(&self) -> &File {
        &self.file
    }

    pub fn len(&self) -> u64 {
        self.metadata.len()
    }

    pub fn label(&self) -> Input {
        self.files.get_label(self.shard)
    }

    /// For `map_err`: like [`Error::io`], with this file's label.
    pub fn io_error(&self, action: &'static str) -> impl FnOnce(io::Error) -> Error {
        move |error| Error::io(action, self.label())(error)
    }

    /// Returns `false` for a pipe and for standard input, which are read-only snapshots.
    pub fn is_file(&self) -> bool {
        self.metadata.is_file() && self.files.path.is_some()
    }

    /// Like [`FileSet::ensure_active`], but also fails if this file has been unlinked, because
    /// other processes then write to a different file.
    pub fn ensure_active(&self) -> Result<Option<JournalPath>> {
        if self.is_file() && self.metadata.nlink() == 0 {
            return Err(StoreError::Unlinked.into_error(self.label()));
        }
        self.files.ensure_active()
    }

    /// Resolves symbolic links, so that a rename replaces the file and not a link to it.
    pub fn resolve_path(&self) -> Result<JournalPath> {
        let path = JournalPath::new(&self.files.get_path(self.shard).unwrap_or_default());
        path.canonicalize()
            .map_err(self.io_error("resolve the path"))
    }

    /// Scans every record. Fails if a record is corrupt or in the wrong shard, because a decision
    /// could miss that record. Sets `truncated_tail` if a truncated last line is the only error.
    pub fn scan_and_validate<T: Send>(
        &self,
        truncated_tail: &mut Option<TruncatedTail>,
        extract: impl Extractor<T>,
        sink: impl FnMut(Range<u64>, T) -> Result<()>,
    ) -> Result<Shape> {
        let extract = |record: &RecordRef| match self.files.get_shard(&record.id) {
            Some(expected_shard)
                if Some(expected_shard) != self.shard && record.has_valid_checksum() =>
            {
                Err(ParseError::WrongShard {
                    id: record.id.to_string(),
                    file: expected_shard.file_name(),
                })
            }
            _ => extract(record),
        };
        let scan_result = self.scan(None, None, truncated_tail, extract, sink)?;
        scan_result.corruption.map_or(Ok(scan_result.shape), Err)
    }

    /// Scans from the end of the `previous` scan, or from the start, up to the length in
    /// `self.metadata`.
    pub fn scan<T: Send>(
        &self,
        previous: Option<ScanResult>,
        checksum: Option<&mut Hasher>,
        truncated_tail: &mut Option<TruncatedTail>,
        extract: impl Extractor<T>,
        sink: impl FnMut(Range<u64>, T) -> Result<()>,
    ) -> Result<ScanResult> {
        let (files, size, mut file) = (self.files, self.len(), self.as_file());
        let start = previous.as_ref().map_or(0, |scan| scan.end.offset);
        let mut length = u64::MAX;
        if self.is_file() {
            file.seek(SeekFrom::Start(start))
                .map_err(self.io_error("read"))?;
            length = size - start;
        }
        // A directory journal reports progress in files, not in bytes.
        let progress_total = if files.is_directory { 0 } else { size - start };
        let source = Source {
            reader: &mut file.take(length),
            name: &self.label().to_string(),
            size,
            limit: files.document_limit,
            meter: ProgressMeter::new(&files.options, progress_total),
            window_sizes: WindowSizes::DEFAULT,
            checksum,
            truncated_tail,
        };
        match scan::scan(source, previous, extract, sink)? {
            scanned if self.is_file() && scanned.end.offset != size => {
                Err(StoreError::ModifiedDuringRead.into_error(self.label()))
            }
            scanned => Ok(scanned),
        }
    }

    /// Adds the line endings that `text` needs to be a separate line at `offset`, and preserves
    /// CRLF.
    pub fn format_line(&self, text: &str, offset: u64) -> Result<String> {
        let mut preceding_bytes = *b"\n\n";
        let buffer = &mut preceding_bytes[2 - offset.min(2) as usize..];
        let result = self.file.read_exact_at(buffer, offset.saturating_sub(2));
        result.map_err(self.io_error("read"))?;
        Ok(match &preceding_bytes {
            b"\r\n" => [text, "\r\n"].concat(),
            [_, b'\n' | b'\r'] => [text, "\n"].concat(),
            _ => ["\n", text, "\n"].concat(),
        })
    }

    /// Returns a reader from offset 0 that does not move the file position, which a scan uses.
    pub fn reader(&self) -> PositionalReader<'_> {
        PositionalReader {
            file: self.as_file(),
            offset: 0,
        }
    }
}

/// Calls `visit_file` for every file, on several threads. Each file is unlocked before the call.
pub fn map_files<T: Send>(
    files: &FileSet,
    visit_file: impl Fn(JournalFile) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let shards = files.list_shards();
    let meter = ProgressMeter::new(&files.options, shards.len() as u64);
    parallel::try_map(&shards, parallel::get_thread_count(), |&shard| {
        let mut file = JournalFile::open(files, shard, LockMode::Shared)?;
        file.unlock();
        visit_file(file).inspect(|_| meter.advance(1))
    })
}

/// The operations in one file. With `Scope::Unfinished`, the summaries omit receipts, so they may not
/// reveal a duplicate.
pub struct FileBatch<'a> {
    pub file: &'a JournalFile<'a>,
    pub scope: Scope,
}

impl Batch for FileBatch<'_> {
    fn visit_summaries(&mut self, sink: &mut dyn FnMut(Summary)) -> Result<()> {
        let extract = |record: &RecordRef| match self.scope {
            Scope::All => Ok(Some(Summary::from_record_ref(record))),
            Scope::Unfinished => Ok(Some(Summary::without_receipt(record))),
        };
        let scan_result = self
            .file
            .scan_and_validate(&mut None, extract, |_, summary| {
                sink(summary);
                Ok(())
            });
        scan_result.map(drop)
    }
}

pub struct PositionalReader<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for PositionalReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
