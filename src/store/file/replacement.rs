//! Edits a locked file by renaming a modified copy over it, so that readers never see a partial
//! change.

use std::fs;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use super::error::StoreError;
use super::journal_file::{JournalFile, PositionalReader};
use super::lock::LockedFile;
use super::path::JournalPath;
use crate::error::{Error, Result};
use crate::store::Access;
use crate::store::scan::Insertion;
use crate::text::limits;

const BUFFER_BYTES: usize = 64 << 10;

/// Adds `record` to a JSON document, and syncs. `file` must be locked for writing.
pub fn insert_record(file: &JournalFile, record: &str, insertion: &Insertion) -> Result<()> {
    let text = [&insertion.prefix, record, insertion.suffix].concat();
    limits::DOCUMENT
        .ensure_within(file.len() + text.len() as u64)
        .map_err(Error::in_file(file.label()))?;
    replace_range(file, insertion.offset..insertion.offset, &text)
}

/// Replaces the bytes in `range` with `text`, and syncs. `file` must be locked against writers.
pub fn replace_range(file: &JournalFile, range: Range<u64>, text: &str) -> Result<()> {
    let mut replacement = Replacement::begin(file)?;
    replacement.replace_range(range, text)?;
    replacement.commit()
}

/// A modified copy of a file. Dropping it removes the copy, unless it was committed.
pub struct Replacement<'a> {
    original: &'a JournalFile<'a>,
    path: JournalPath,
    reader: BufReader<PositionalReader<'a>>,
    /// The number of bytes of the original that have been copied or skipped.
    offset: u64,
    copy: BufWriter<LockedFile>,
    is_committed: bool,
}

impl<'a> Replacement<'a> {
    pub fn ensure_no_hard_links(original: &JournalFile) -> Result<()> {
        if original.metadata.nlink() > 1 {
            return Err(StoreError::HardLinked.into_error(original.label()));
        }
        Ok(())
    }

    pub fn begin(original: &'a JournalFile<'a>) -> Result<Self> {
        Self::ensure_no_hard_links(original)?;
        let path = original.resolve_path()?;
        let copy_path = path.to_replacement_path();
        let copy = copy_path
            .remove_if_exists()
            .and_then(|()| copy_path.create_file());
        let copy = copy.map_err(original.io_error("create a replacement in the same directory"))?;
        let replacement = Self {
            original,
            path,
            reader: BufReader::with_capacity(BUFFER_BYTES, original.reader()),
            offset: 0,
            copy: BufWriter::with_capacity(BUFFER_BYTES, LockedFile::new_nested(copy)),
            is_committed: false,
        };
        let copy = replacement.copy.get_ref();
        let access_result = Access::from_metadata(&original.metadata).apply_to(copy);
        access_result.map_err(original.io_error("preserve the owner and mode"))?;
        // The copy stays locked until the rename is synced, so that no reader acts on content that
        // a crash could revert.
        copy.lock().map_err(original.io_error("write"))?;
        Ok(replacement)
    }

    /// Replaces the bytes in `range` with `text`. Ranges must be passed in ascending order.
    pub fn replace_range(&mut self, range: Range<u64>, text: &str) -> Result<()> {
        let mut copy_and_replace = || {
            let unchanged_length = range.start - self.offset;
            io::copy(
                &mut self.reader.by_ref().take(unchanged_length),
                &mut self.copy,
            )?;
            io::copy(
                &mut self.reader.by_ref().take(range.end - range.start),
                &mut io::sink(),
            )?;
            self.offset = range.end;
            self.copy.write_all(text.as_bytes())
        };
        copy_and_replace().map_err(self.original.io_error("write"))
    }

    /// Renames the copy over the original. When this returns `Ok`, the content and the rename are
    /// durable.
    pub fn commit(mut self) -> Result<()> {
        let original = self.original;
        let write_result =
            io::copy(&mut self.reader, &mut self.copy).and_then(|_| self.copy.flush());
        write_result.map_err(original.io_error("write"))?;
        let sync_result = self.copy.get_ref().sync_all();
        sync_result.map_err(|error| original.io_error("sync")(error).may_be_stored())?;

        let rename_result = fs::rename(
            self.path.to_replacement_path().as_path(),
            self.path.as_path(),
        );
        rename_result.map_err(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => StoreError::MountPoint.into_error(original.label()),
            _ => original.io_error("replace")(error),
        })?;
        self.is_committed = true;
        self.path.sync_parent().map_err(Error::may_be_stored)
    }
}

impl Drop for Replacement<'_> {
    fn drop(&mut self) {
        if !self.is_committed {
            // If removal fails, the next replacement of this file removes the copy.
            let _ = self.path.to_replacement_path().remove_if_exists();
        }
    }
}
