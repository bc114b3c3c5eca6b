//! A reference to a journal that stays valid across a fork and a change of directory.

use std::path::{self, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::lazy_journal::LazyJournal;
use crate::error::{Error, Result};
use crate::journal::Journal;
use crate::store::{Location, Options, PerProcess};

/// A journal's name and options. Each process opens the journal at its first use.
pub struct JournalHandle {
    name: PathBuf,
    options: Options,
    lazy_journal: PerProcess<OnceLock<Arc<LazyJournal>>>,
}

impl JournalHandle {
    /// Opens nothing. `name` is a URL or a path. A path is made absolute, so that a change of the
    /// working directory cannot select another journal.
    pub fn new(name: PathBuf, options: Options) -> Result<Self> {
        let name = match Location::of(&name) {
            Location::Path(path) => {
                path::absolute(&path).map_err(Error::io("resolve the path", path.display()))?
            }
            _ => name,
        };
        Ok(Self {
            name,
            options,
            lazy_journal: PerProcess::default(),
        })
    }

    /// The absolute path, or the URL with its password. For messages, use [`Self::to_location`].
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// The options that the journal is opened with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The journal's location, which displays without a password.
    pub fn to_location(&self) -> Location {
        Location::of(&self.name)
    }

    /// Returns the journal. Blocks to open it, unless this process has done so already.
    pub fn open(&self) -> Result<&Journal> {
        self.get_lazy_journal().open()
    }

    pub(super) fn get_lazy_journal(&self) -> &Arc<LazyJournal> {
        self.lazy_journal
            .get()
            .get_or_init(|| Arc::new(LazyJournal::new(self.to_location(), self.options)))
    }
}
