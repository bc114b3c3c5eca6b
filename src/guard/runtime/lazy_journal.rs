//! A journal that one process opens at its first use.

use std::sync::{Mutex, Once, OnceLock};
use std::time::Instant;

use super::process_state::ProcessState;
use super::sync::lock_ignoring_poison;
use crate::error::{Error, Result};
use crate::journal::Journal;
use crate::store::{Location, Options};

pub struct LazyJournal {
    /// The process that created this value.
    pub process: &'static ProcessState,
    location: Location,
    options: Options,
    journal: OnceLock<Journal>,
    /// The time and the error of the last failure in [`Self::open_single_flight`], which holds this
    /// lock while it opens the journal.
    last_failure: Mutex<Option<(Instant, Error)>>,
    flush_registration: Once,
}

impl LazyJournal {
    pub fn new(location: Location, options: Options) -> Self {
        Self {
            process: ProcessState::get_current(),
            location,
            options,
            journal: OnceLock::new(),
            last_failure: Mutex::default(),
            flush_registration: Once::new(),
        }
    }

    /// Concurrent first callers each open the journal, and all get the one that was opened first.
    pub fn open(&self) -> Result<&Journal> {
        if let Some(journal) = self.journal.get() {
            return Ok(journal);
        }
        let journal = Journal::open_with(&self.location, &self.options)?;
        Ok(self.journal.get_or_init(|| journal))
    }

    /// Like [`Self::open`], but concurrent callers share one attempt and its error. Otherwise
    /// hundreds of pool threads would each connect to the database.
    ///
    /// The wait for another thread's attempt cannot be interrupted, so only the pool uses this.
    pub fn open_single_flight(&self) -> Result<&Journal> {
        if let Some(journal) = self.journal.get() {
            return Ok(journal);
        }
        let wait_started_at = Instant::now();
        let mut last_failure = lock_ignoring_poison(&self.last_failure);
        match &*last_failure {
            Some((failed_at, error)) if *failed_at > wait_started_at => Err(error.clone()),
            _ => self
                .open()
                .inspect_err(|error| *last_failure = Some((Instant::now(), error.clone()))),
        }
    }

    pub fn is_interrupted(&self) -> bool {
        (self.options.interrupted)()
    }

    /// Makes [`flush_before_exit`](super::flush_before_exit) flush the journal, if it is open.
    pub fn register_for_flush(&self) {
        if let Some(journal) = self.journal.get() {
            self.flush_registration
                .call_once(|| self.process.add_journal_to_flush(journal.clone()));
        }
    }
}
