//! Creates an empty journal.

use std::path::Path;

use super::error::StoreError;
use super::file_set::FileSet;
use super::journal_file::map_files;
use super::path::JournalPath;
use super::staging::StagedFiles;
use crate::error::Result;
use crate::model::RecordRef;
use crate::store::{Options, StagedJournal};

/// Creates an empty journal at `name`. Returns `false` if a valid journal already exists there.
pub fn init(name: &Path, options: &Options) -> Result<bool> {
    let path = JournalPath::from_journal_path(name)?;
    let parent_lock = path.lock_parent(options)?;
    if path.is_available()? {
        let mut staged_files = StagedFiles::begin(name, options)?;
        staged_files.finish(None)?;
        staged_files.rename()?;
        return path.sync_parent().map(|()| true);
    }
    // A migration locks the journal and then the parent directory. Waiting for the journal's lock
    // while holding `parent_lock` could deadlock with it.
    drop(parent_lock);

    // Reading a pipe or a device could block indefinitely.
    if !path.as_path().is_file() && !path.as_path().is_dir() {
        return Err(StoreError::Exists.into_error(path));
    }
    let listing = path.as_path().read_dir();
    let is_empty_directory = listing.is_ok_and(|mut entries| entries.next().is_none());
    let files = FileSet::open(name, options)?;
    if is_empty_directory && !files.is_reserved() {
        return Err(StoreError::EmptyDirectory(path.to_string()).into_error(path));
    }
    let validation_result = map_files(&files, |file| {
        file.ensure_active()?;
        file.scan_and_validate(&mut None, |_: &RecordRef| Ok(None), |_, ()| Ok(()))
    });
    validation_result.map(|_| false).map_err(|error| {
        error.with_hint("nothing was changed; a new journal needs a path that does not exist yet")
    })
}
