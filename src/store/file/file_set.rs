//! The files that make up one journal, and the mapping from an id to its file.
//!
//! An `Option<Shard>` identifies a file. `None` is the only file of a single-file journal.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::{fmt, io};

use super::error::StoreError;
use super::migration_marker;
use super::path::JournalPath;
use super::shard::Shard;
use crate::error::{Error, Result};
use crate::model::FoldedId;
use crate::store::{Input, Options};
use crate::text::limits::{self, Limit};

pub struct FileSet {
    /// `None` for standard input.
    pub path: Option<JournalPath>,
    /// The journal's name in messages. During a migration, this is the name before the rename.
    pub label: Input,
    pub is_directory: bool,
    pub options: Options,
    /// The size limit of a JSON document. `None` during a migration, so that an oversized document
    /// can still be migrated.
    pub document_limit: Option<Limit>,
    /// Prevents a second read of standard input, which would start mid-stream and miss records.
    pub stdin_was_read: AtomicBool,
}

impl FileSet {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let path = JournalPath::new(path);
        let metadata = path.as_path().metadata();
        let is_directory = metadata.as_ref().is_ok_and(|metadata| metadata.is_dir());
        let files = Self::new(Some(path), is_directory, options);
        match metadata {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(files.diagnose_missing(None))
            }
            _ => Ok(files),
        }
    }

    pub fn new(path: Option<JournalPath>, is_directory: bool, &options: &Options) -> Self {
        let to_label = |path: &JournalPath| Input::File(path.as_path().into());
        Self {
            label: path.as_ref().map_or(Input::Stdin, to_label),
            path,
            is_directory,
            options,
            document_limit: Some(limits::DOCUMENT),
            stdin_was_read: false.into(),
        }
    }

    pub fn count_files(&self) -> usize {
        if self.is_directory {
            Shard::all().count()
        } else {
            1
        }
    }

    pub fn list_shards(&self) -> Vec<Option<Shard>> {
        if self.is_directory {
            Shard::all().map(Some).collect()
        } else {
            vec![None]
        }
    }

    pub fn get_shard(&self, id: &str) -> Option<Shard> {
        self.is_directory
            .then(|| Shard::from_id(&FoldedId::from_id(id)))
    }

    pub fn get_shard_by_folded_id(&self, id: &FoldedId) -> Option<Shard> {
        self.is_directory.then(|| Shard::from_id(id))
    }

    pub fn get_path(&self, shard: Option<Shard>) -> Option<PathBuf> {
        Some(join_shard(self.path.as_ref()?.as_path(), shard))
    }

    pub fn get_label(&self, shard: Option<Shard>) -> Input {
        match &self.label {
            Input::File(journal) => Input::File(join_shard(journal, shard)),
            Input::Stdin => Input::Stdin,
        }
    }

    /// Fails if the journal is readable but cannot prove that an operation has not run, such as a
    /// retired journal or a temporary copy. Returns its resolved path, or `None` for standard input.
    pub fn ensure_active(&self) -> Result<Option<JournalPath>> {
        let Some(path) = &self.path else {
            return Ok(None);
        };
        // `canonicalize` may fail for a pipe, and for a directory that a migration has just renamed.
        // The latter is safe, because that migration waits for the caller's file lock.
        let canonical_path = if path.is_direct_name() {
            None
        } else {
            path.canonicalize().ok()
        };
        let path = canonical_path
            .unwrap_or_else(|| path.clone())
            .ensure_journal_name()?;
        if self.is_directory {
            migration_marker::ensure_unmarked(&path)?;
        }
        Ok(Some(path))
    }

    /// Returns the most specific error for a file that does not exist.
    pub fn diagnose_missing(&self, shard: Option<Shard>) -> Error {
        match self.path.as_ref().map(JournalPath::follow_symlink) {
            Some(path) if !path.exists() && path.to_retired_path().exists() => {
                path.to_migrated_error()
            }
            _ if self.is_reserved() => StoreError::Reserved.into_error(self),
            Some(path) if path.as_path().is_dir() => {
                StoreError::MissingShard.into_error(self.get_label(shard))
            }
            _ => StoreError::Missing.into_error(self),
        }
    }

    /// Whether the path is the target of an unfinished migration, which reserves it as an empty
    /// file or directory and builds the journal at the staging path.
    pub fn is_reserved(&self) -> bool {
        matches!(&self.path, Some(path) if path.exists() && path.to_staging_path().exists())
    }
}

impl fmt::Display for FileSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.label.fmt(f)
    }
}

fn join_shard(journal: &Path, shard: Option<Shard>) -> PathBuf {
    shard.map_or_else(|| journal.into(), |shard| journal.join(shard.file_name()))
}
