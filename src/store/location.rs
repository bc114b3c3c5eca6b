//! The location of a journal, and the choice of the store that serves that location.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::store::file::{self, FileStore, StagedFiles};
use crate::store::input::Input;
#[cfg(feature = "postgres")]
use crate::store::postgres::{Database, PostgresStore, StagedDatabase};
use crate::store::{Options, StagedJournal, Store, UnfinishedPredicate};
use crate::text::quote::{DisplayPath, redact_password};

/// The location of a journal. `Display` redacts any password. It converts from a command-line
/// argument, where `-` means standard input.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    /// A snapshot on standard input.
    Stdin,
    /// A file or a directory.
    Path(PathBuf),
    /// A PostgreSQL database.
    Url(String),
}

#[cfg_attr(
    not(feature = "postgres"),
    expect(
        unused_variables,
        reason = "only the PostgreSQL store uses `is_any_unfinished`"
    )
)]
impl Location {
    /// Parses `name` as a database URL if it starts with `postgresql://` or `postgres://`, and
    /// otherwise as a path.
    pub fn of(name: &Path) -> Self {
        let text = name.to_string_lossy();
        if text.starts_with("postgresql://") || text.starts_with("postgres://") {
            Self::Url(text.into())
        } else {
            Self::Path(name.into())
        }
    }

    pub(crate) fn open(
        &self,
        options: &Options,
        is_any_unfinished: UnfinishedPredicate,
    ) -> Result<Box<dyn Store>> {
        match self {
            Self::Stdin => Ok(Box::new(FileStore::from_stdin(options))),
            Self::Path(path) => Ok(Box::new(FileStore::open(
                reject_connection_string(path)?,
                options,
            )?)),
            #[cfg(feature = "postgres")]
            Self::Url(url) => {
                let database = Database::new(url, options, is_any_unfinished)?;
                Ok(Box::new(PostgresStore::open(database)?))
            }
            #[cfg(not(feature = "postgres"))]
            Self::Url(_) => Err(self.build_unsupported_error()),
        }
    }

    /// Creates an empty journal. Returns `false` if a valid journal already exists.
    pub(crate) fn init(
        &self,
        options: &Options,
        is_any_unfinished: UnfinishedPredicate,
    ) -> Result<bool> {
        match self {
            Self::Path(path) => file::init(reject_connection_string(path)?, options),
            #[cfg(feature = "postgres")]
            Self::Url(url) => Database::new(url, options, is_any_unfinished)?.init(),
            _ => Err(self.build_unsupported_error()),
        }
    }

    /// Reserves this location as the target of a migration.
    pub(crate) fn stage(
        &self,
        options: &Options,
        is_any_unfinished: UnfinishedPredicate,
    ) -> Result<Box<dyn StagedJournal>> {
        match self {
            Self::Path(path) => Ok(Box::new(StagedFiles::reserve(
                reject_connection_string(path)?,
                options,
            )?)),
            #[cfg(feature = "postgres")]
            Self::Url(url) => {
                let database = Database::new(url, options, is_any_unfinished)?;
                Ok(Box::new(StagedDatabase::reserve(database)?))
            }
            _ => Err(self.build_unsupported_error()),
        }
    }

    pub(crate) fn as_path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            _ => None,
        }
    }

    fn build_unsupported_error(&self) -> Error {
        Error::new(ErrorKind::Unusable, "this build has no PostgreSQL support")
            .with_code("postgres-unsupported")
            .with_hint("install with pip, or with `cargo install --features postgres`")
            .with_context(self)
    }
}

/// Rejects a connection string that is not a `postgresql://` URL. Treating it as a path would give
/// each machine a separate journal.
fn reject_connection_string(path: &Path) -> Result<&Path> {
    let text = path.to_string_lossy().to_ascii_lowercase();
    let patterns = ["://", "postgres:/", "postgresql:/", "host=", "dbname="];
    let has_password = matches!(redact_password(&text), Cow::Owned(_));
    if (has_password || patterns.iter().any(|pattern| text.contains(pattern))) && !path.exists() {
        return Err(Error::new(
            ErrorKind::Unusable,
            "expected a path or a postgresql:// URL",
        )
        .with_code("invalid-journal-location")
        .with_hint(
            "write a database as postgresql://USER@HOST:PORT/DATABASE, and pass it as a string",
        )
        .with_context(DisplayPath(path)));
    }
    Ok(path)
}

impl From<OsString> for Location {
    fn from(argument: OsString) -> Self {
        match Input::from(argument) {
            Input::Stdin => Self::Stdin,
            Input::File(name) => Self::of(&name),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stdin => Input::Stdin.fmt(f),
            Self::Path(path) => DisplayPath(path).fmt(f),
            Self::Url(url) => DisplayPath(Path::new(url)).fmt(f),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
