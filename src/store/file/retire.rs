//! Retires the source journal of a migration: renames it, and then exports its records.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::error::StoreError;
use super::file_set::FileSet;
use super::journal_file::JournalFile;
use super::lock::{LockMode, LockedFile};
use super::migration_marker::{remove_marker, write_marker};
use super::path::JournalPath;
use super::replacement::replace_range;
use crate::error::{Error, Result};
use crate::model::RecordRef;
use crate::store::{Access, JournalAccess, Options, ProgressMeter, RetiredJournal, StagedJournal};

pub fn ensure_migratable(files: &FileSet, target: Option<&Path>) -> Result<()> {
    let source = get_journal_path(files)?;
    for shard in files.list_shards() {
        // Any other link to the records would remain usable after the rename.
        let is_linked = |metadata: Metadata| {
            metadata.is_symlink() || (metadata.is_file() && metadata.nlink() > 1)
        };
        let path = files.get_path(shard).unwrap_or_default();
        if source.as_path().is_symlink() || path.symlink_metadata().is_ok_and(is_linked) {
            return Err(StoreError::LinkedSource.into_error(files));
        }
        if path.exists() && !path.is_file() {
            return Err(StoreError::NotWritable.into_error(files.get_label(shard)));
        }
    }
    // This fails with a reader's error if the journal is missing or only reserved.
    open_first_file(files)?.ensure_active()?;

    let Some(target) = target.map(JournalPath::new) else {
        return Ok(());
    };
    match (
        JournalPath::new(target.parent()).canonicalize(),
        source.canonicalize(),
    ) {
        (Ok(target_parent), Ok(source))
            if target_parent.as_path().starts_with(source.as_path()) =>
        {
            Err(StoreError::InvalidName.into_error(target))
        }
        _ => Ok(()),
    }
}

pub struct RetiredFiles {
    /// The journal at its retired path.
    files: FileSet,
    original_path: JournalPath,
    _file_lock: Option<LockedFile>,
}

pub fn retire_journal(files: &FileSet) -> Result<RetiredFiles> {
    let original_path = get_journal_path(files)?;
    // A single file stays locked for the whole migration. A concurrent writer of a JSON document
    // would rename its replacement to the original path, and a writer that uses a mount would not
    // notice the rename.
    let file_lock = (!files.is_directory).then(|| open_first_file(files));
    let file_lock = file_lock.transpose()?.map(JournalFile::into_lock);
    rename_without_overwrite(
        &original_path,
        &original_path.to_retired_path(),
        &files.options,
    )?;
    Ok(RetiredFiles {
        files: FileSet {
            label: files.label.clone(),
            document_limit: None,
            ..FileSet::new(
                Some(original_path.to_retired_path()),
                files.is_directory,
                &files.options,
            )
        },
        original_path,
        _file_lock: file_lock,
    })
}

impl RetiredJournal for RetiredFiles {
    fn export(&mut self, target: &mut dyn StagedJournal) -> Result<u64> {
        let (files, retired_path) = (&self.files, self.original_path.to_retired_path());
        // The rename must be durable before the target is. Otherwise a crash could leave both
        // journals usable.
        self.original_path.sync_parent()?;
        if files.is_directory {
            write_marker(&retired_path, &self.original_path)?;
        }
        let record_count = copy_records(files, target)?;

        let first_file = open_first_file(files)?;
        let journal_metadata = fs::metadata(retired_path.as_path())
            .map_err(Error::io("read metadata", &retired_path))?;
        target.finish(Some(JournalAccess {
            file: Access::from_metadata(&first_file.metadata),
            directory: files
                .is_directory
                .then(|| Access::from_metadata(&journal_metadata)),
        }))?;
        if !files.is_directory {
            // A bind mount of a file follows the inode. Copying the records to a new inode unlinks
            // the old one, which `ensure_active` detects.
            replace_range(&first_file, 0..0, "")?;
        }
        Ok(record_count)
    }

    fn restore(&mut self) -> Result<()> {
        rename_without_overwrite(
            &self.original_path.to_retired_path(),
            &self.original_path,
            &self.files.options,
        )?;
        self.original_path.sync_parent()?;
        if self.files.is_directory {
            remove_marker(&self.original_path)?;
        }
        Ok(())
    }
}

/// Copies every record to `target`, and returns the record count. Locking each file waits for a
/// writer that locked it before the rename. A later writer fails, because it finds either no file
/// or the migration marker.
fn copy_records(files: &FileSet, target: &mut dyn StagedJournal) -> Result<u64> {
    let extract = |record: &RecordRef| Ok(Some((record.to_operation_id(), record.text.compact())));
    let (shards, mut record_count) = (files.list_shards(), 0);
    let meter = ProgressMeter::new(&files.options, shards.len() as u64);
    for shard in shards {
        let file = JournalFile::open(files, shard, LockMode::Shared)?;
        file.scan_and_validate(&mut None, extract, |_, (id, text)| {
            record_count += 1;
            target.push(id.as_str(), text.as_str())
        })?;
        meter.advance(1);
    }
    Ok(record_count)
}

fn get_journal_path(files: &FileSet) -> Result<JournalPath> {
    JournalPath::from_journal_path(&files.get_path(None).unwrap_or_default())
}

fn open_first_file(files: &FileSet) -> Result<JournalFile<'_>> {
    JournalFile::open(files, files.list_shards()[0], LockMode::Shared)
}

fn rename_without_overwrite(from: &JournalPath, to: &JournalPath, options: &Options) -> Result<()> {
    let _parent_lock = to.lock_parent(options)?;
    if to.is_taken()? {
        return Err(StoreError::Exists.into_error(to));
    }
    fs::rename(from.as_path(), to.as_path()).map_err(|error| match error.kind() {
        ErrorKind::ResourceBusy => StoreError::MountPoint.into_error(from),
        _ => Error::io("rename", from)(error),
    })
}
