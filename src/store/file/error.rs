//! Errors about a journal's path or files, as opposed to the records in them.

use std::fmt::Display;

use crate::error::{Error, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the journal does not exist")]
    Missing,
    #[error("this file of a directory journal is missing or blank")]
    MissingShard,
    #[error("the journal was migrated, and renamed to {0}.migrated")]
    Migrated(String),
    #[error("a name that ends in .migrated marks a retired journal")]
    Retired,
    #[error("the name is reserved by a migration")]
    Reserved,
    #[error("the directory contains the file .migrated, so the journal was migrated")]
    HasMigrationMarker,
    #[error(
        "the file was deleted, replaced or migrated, and is reachable only through a mount or an open descriptor"
    )]
    Unlinked,
    #[error("the journal is a mount point, so it cannot be replaced or renamed")]
    MountPoint,
    #[error("the file was edited while it was being read")]
    ModifiedDuringRead,
    #[error(
        "the path is an empty directory, and a journal's directory must not exist yet, as in {0}/receipts/"
    )]
    EmptyDirectory(String),
    #[error("the name belongs to a journal's temporary copy")]
    Temporary,
    #[error("the path is one file of a directory journal")]
    ShardAsJournal,
    #[error("timed out after {0} s waiting for the file lock")]
    LockTimeout(f64),
    #[error("a write needs a journal that is a regular file or a directory")]
    NotWritable,
    #[error("a journal on standard input can be read only once")]
    StdinConsumed,
    #[error("the file has other hard links, which would keep the old records")]
    HardLinked,
    #[error("a journal that is a symbolic link or has hard links cannot be migrated")]
    LinkedSource,
    #[error("the path already exists, and is never overwritten")]
    Exists,
    #[error("the path cannot be a journal's name")]
    InvalidName,
}

impl StoreError {
    fn get_code_and_hint(&self) -> (&'static str, &'static str) {
        match self {
            Self::Missing => (
                "journal-missing",
                "check the path and the order of the arguments; if the journal was lost, restore it",
            ),
            Self::MissingShard => (
                "shard-missing",
                "check that the directory is the journal; if so, restore the file",
            ),
            Self::Migrated(..) => (
                "journal-migrated",
                "use the new journal; if the migration did not finish, see docs/recovery.md",
            ),
            Self::Retired => (
                "journal-migrated",
                "use the journal that it was migrated to",
            ),
            Self::Reserved => (
                "journal-reserved",
                "wait for the migration, or see \"A migration that was killed\" in docs/recovery.md",
            ),
            Self::HasMigrationMarker => ("journal-migrated", "mount and use the new journal"),
            Self::Unlinked => (
                "journal-unlinked",
                "use the journal that replaced it; mount a journal's directory, not its file",
            ),
            Self::MountPoint => (
                "journal-is-mount-point",
                "mount the parent directory, or work from outside the mount",
            ),
            Self::ModifiedDuringRead => (
                "journal-modified",
                "stop the process that edits the file, then retry",
            ),
            Self::EmptyDirectory(..) => (
                "empty-directory",
                "name a new directory inside the existing one",
            ),
            Self::Temporary => ("temporary-file", "name the journal itself"),
            Self::ShardAsJournal => ("shard-as-journal", "name the directory"),
            Self::LockTimeout(..) => ("lock-timeout", "retry, or raise the lock timeout"),
            Self::NotWritable => ("journal-not-writable", "pass the journal's path"),
            Self::StdinConsumed => ("stdin-consumed", "pass the journal's path"),
            Self::HardLinked => (
                "journal-hard-linked",
                "remove the other links, or use symbolic links",
            ),
            Self::LinkedSource => (
                "source-is-link",
                "pass the real path, and remove any other hard links",
            ),
            Self::Exists => (
                "target-exists",
                "choose another name, or move the existing file",
            ),
            Self::InvalidName => (
                "invalid-journal-name",
                "pass a path that ends in a file name and is outside any other journal",
            ),
        }
    }

    /// Converts to an [`Error`] whose context is `file`.
    pub fn into_error(self, file: impl Display) -> Error {
        let kind = match self {
            Self::LockTimeout(_) => ErrorKind::LockTimeout,
            _ => ErrorKind::Unusable,
        };
        let (code, hint) = self.get_code_and_hint();
        Error::new(kind, self)
            .with_code(code)
            .with_hint(hint)
            .with_context(file)
    }
}
