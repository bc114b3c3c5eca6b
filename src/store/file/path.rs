//! A journal's path, the sibling paths derived from it, and its parent directory.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::error::StoreError;
use super::lock::{self, LockMode, LockedFile};
use super::shard::Shard;
use crate::error::{Error, Result};
use crate::store::Options;
use crate::text::quote::DisplayPath;

pub const RETIRED_SUFFIX: &str = ".migrated";
const STAGING_SUFFIX: &str = ".staging";
const REPLACEMENT_SUFFIX: &str = ".replacement";
const BACKUP_INFIX: &str = ".cut-";

/// Whether `name` is that of a retired journal, a repair backup or a temporary copy. All of them
/// can contain records.
pub fn is_copy_name(name: &str) -> bool {
    (name.ends_with(RETIRED_SUFFIX) && name != RETIRED_SUFFIX)
        || is_backup(name)
        || is_temporary(name)
}

/// Whether `name` has the suffix that [`JournalPath::to_backup_path`] adds.
fn is_backup(name: &str) -> bool {
    let suffix = name
        .rsplit_once(BACKUP_INFIX)
        .and_then(|(_, suffix)| suffix.split_once('-'));
    suffix.is_some_and(|(offset, checksum)| {
        offset.parse::<u64>().is_ok() && hex::decode_to_slice(checksum, &mut [0; 4]).is_ok()
    })
}

fn is_temporary(name: &str) -> bool {
    name.starts_with('.') && (name.ends_with(STAGING_SUFFIX) || name.ends_with(REPLACEMENT_SUFFIX))
}

/// A path without a trailing slash, so that it refers to a symbolic link itself and can take a
/// suffix.
#[derive(Clone, Debug)]
pub struct JournalPath(PathBuf);

impl JournalPath {
    pub fn new(path: &Path) -> Self {
        Self(path.components().as_path().to_owned())
    }

    /// Validates the path of a journal that will be created or renamed.
    pub fn from_journal_path(path: &Path) -> Result<Self> {
        if path.file_name().is_none() || path == Path::new("-") {
            return Err(StoreError::InvalidName.into_error(Self::new(path)));
        }
        Self::new(path).ensure_journal_name()
    }

    pub fn as_path(&self) -> &Path {
        &self.0
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// Returns `false` for a symbolic link, and for a path such as `.` that does not end in a file
    /// name.
    pub fn is_direct_name(&self) -> bool {
        self.0.file_name().is_some() && !self.0.is_symlink()
    }

    pub fn canonicalize(&self) -> io::Result<Self> {
        fs::canonicalize(&self.0).map(Self)
    }

    pub fn to_migrated_error(&self) -> Error {
        StoreError::Migrated(self.to_string()).into_error(self)
    }

    /// Returns the path to which a migration renames the source journal.
    pub fn to_retired_path(&self) -> Self {
        self.to_sibling_path("", RETIRED_SUFFIX)
    }

    /// Returns the path at which a new journal is built. The name is fixed, so that killed
    /// processes leave at most one such copy.
    pub fn to_staging_path(&self) -> Self {
        self.to_sibling_path(".", STAGING_SUFFIX)
    }

    /// Returns the path at which this file's replacement is built, under the file's lock.
    pub fn to_replacement_path(&self) -> Self {
        self.to_sibling_path(".", REPLACEMENT_SUFFIX)
    }

    /// Returns the path at which a repair saves the bytes that it removes from this file.
    pub fn to_backup_path(&self, offset: u64, checksum: u32) -> Self {
        self.to_sibling_path("", &format!("{BACKUP_INFIX}{offset}-{checksum:08x}"))
    }

    /// Returns the target if this path is a symbolic link, even a dangling one, and otherwise this
    /// path.
    pub fn follow_symlink(&self) -> Self {
        fs::read_link(&self.0).map_or_else(
            |_| self.clone(),
            |target| Self::new(&self.parent().join(target)),
        )
    }

    /// Whether the path exists, even as a dangling link. A failed `lstat` is an error, because a
    /// path that is wrongly reported as unused would be overwritten.
    pub fn is_taken(&self) -> Result<bool> {
        match self.0.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(Error::io("read metadata", self)(error)),
            Ok(_) => Ok(true),
        }
    }

    /// Whether a new journal can be created at this path. The result is valid only while the parent
    /// directory is locked.
    pub fn is_available(&self) -> Result<bool> {
        // With an empty journal at a retired journal's path, callers that still use that path would
        // repeat every action.
        if self.to_retired_path().is_taken()? {
            return Err(self.to_migrated_error());
        }
        self.is_taken().map(|is_taken| !is_taken)
    }

    /// Rejects a retired journal, a temporary copy and a single shard. Their records are readable,
    /// but cannot prove that an operation has not run.
    pub fn ensure_journal_name(self) -> Result<Self> {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        if name.ends_with(RETIRED_SUFFIX) {
            Err(StoreError::Retired.into_error(self))
        } else if is_temporary(&name) {
            Err(StoreError::Temporary.into_error(self))
        } else if Shard::is_shard_path(&self.0) {
            Err(StoreError::ShardAsJournal.into_error(self))
        } else {
            Ok(self)
        }
    }

    /// Removes the file or directory, without following a symbolic link.
    pub fn remove_if_exists(&self) -> io::Result<()> {
        match self.0.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(&self.0),
            Ok(_) => fs::remove_file(&self.0),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Creates a file that only its owner can access. Fails if the path exists.
    pub fn create_file(&self) -> io::Result<File> {
        let mut options = File::options();
        options.write(true).create_new(true).mode(0o600);
        options.open(&self.0)
    }

    /// Replaces anything at this path with a file that contains `bytes` and that only its owner can
    /// access. Syncs the file and its parent directory.
    pub fn write_durably(&self, bytes: &[u8]) -> Result<()> {
        let write_file = || {
            self.remove_if_exists()?;
            let mut file = self.create_file()?;
            file.write_all(bytes)?;
            file.sync_all()
        };
        write_file().map_err(Error::io("write", self))?;
        self.sync_parent()
    }

    pub fn parent(&self) -> &Path {
        let parent = self.0.parent().filter(|parent| *parent != Path::new(""));
        parent.unwrap_or(Path::new("."))
    }

    /// Locks the parent directory. `init` and `migrate` hold this lock to create or rename a
    /// journal, so a path that is unused stays unused while the lock is held.
    pub fn lock_parent(&self, options: &Options) -> Result<LockedFile> {
        let directory = self.parent();
        match lock::open(directory, LockMode::Exclusive, options) {
            Ok((locked, _)) => Ok(locked),
            Err(error) => Err(lock::convert_error(error, DisplayPath(directory), options)),
        }
    }

    /// Syncs the parent directory, which makes a creation, rename or removal of this path durable.
    pub fn sync_parent(&self) -> Result<()> {
        let sync_result = File::open(self.parent()).and_then(|directory| directory.sync_all());
        sync_result.map_err(Error::io("sync", DisplayPath(self.parent())))
    }

    /// Syncs the parent directory if another caller holds its lock. `init` and `migrate` hold that
    /// lock until a new journal's directory entry is durable. A writer that opens the journal
    /// earlier must sync the entry itself, or a crash could lose the entry and the writer's record.
    pub fn sync_parent_if_locked(&self) -> Result<()> {
        match File::open(self.parent())
            .map(|directory| LockedFile::new_nested(directory).try_lock_shared())
        {
            Ok(Err(TryLockError::WouldBlock)) => self.sync_parent(),
            _ => Ok(()),
        }
    }

    fn to_sibling_path(&self, prefix: &str, suffix: &str) -> Self {
        let mut name = OsString::from(prefix);
        name.push(self.0.file_name().unwrap_or_default());
        name.push(suffix);
        Self(self.0.with_file_name(name))
    }
}

impl fmt::Display for JournalPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        DisplayPath(&self.0).fmt(f)
    }
}
