//! A blocking driver that runs a closure under a guard.

use std::panic::{self, AssertUnwindSafe};
use std::thread;

use super::lookup::Lookup;
use super::steps::{Guard, Step};
use crate::decision::{Answer, Refusal};
use crate::error::Result;
use crate::journal::Stored;
use crate::model::Outcome;

/// The result of [`Guard::run`].
#[derive(Debug)]
#[must_use = "the action may have failed, or not have run"]
#[allow(
    clippy::large_enum_variant,
    reason = "callers match on the `Answer` itself"
)]
pub enum Run {
    /// This call ran the action.
    Ran {
        /// The outcome that the action returned.
        outcome: Outcome,
        /// The result of storing `outcome`. After an error, the journal retries in the background.
        stored: Result<Stored>,
    },
    /// The action did not run. The answer has the receipt of an earlier success, or the reason.
    Skipped(Answer),
}

impl Guard {
    /// Runs `action`, unless it has run or may have run. After an `Err`, `action` has not been called.
    ///
    /// `action` gets the answer to its claim, which has the attempt and its key. If `action` panics,
    /// the guard stores an `unknown` and resumes the panic.
    pub fn run(mut self, action: impl FnOnce(&Answer) -> Outcome) -> Result<Run> {
        self.options.has_lookup = false;
        self.run_steps(action, |_| Lookup::Unknown)
    }

    /// Like [`Self::run`], but if the operation is in doubt, first calls `find` with the answer that
    /// has the in-doubt attempt and its key. If the lookup releases the operation, `action` runs.
    pub fn run_with_lookup(
        mut self,
        action: impl FnOnce(&Answer) -> Outcome,
        find: impl FnMut(&Answer) -> Lookup,
    ) -> Result<Run> {
        self.options.has_lookup = true;
        self.run_steps(action, find)
    }

    fn run_steps(
        mut self,
        action: impl FnOnce(&Answer) -> Outcome,
        mut find: impl FnMut(&Answer) -> Lookup,
    ) -> Result<Run> {
        loop {
            let step = self.claim()?;
            let answer = self
                .answer()
                .ok_or_else(|| self.build_refusal_error(Refusal::NoClaim))?;
            match step {
                Step::Pause(delay) => thread::sleep(delay),
                Step::LookUp => {
                    let lookup = find(answer);
                    // The settlement is not needed, because the next `claim` reads the journal again.
                    let _ = self.settle(lookup)?;
                }
                Step::Stop => return Ok(Run::Skipped(answer.clone())),
                Step::Run => {
                    let result = panic::catch_unwind(AssertUnwindSafe(|| action(answer)));
                    let outcome = result.unwrap_or_else(|panic_payload| {
                        // If this write fails, the journal retries it in the background.
                        let _ = self.finish(&Outcome::unknown("the action panicked"));
                        panic::resume_unwind(panic_payload)
                    });
                    let stored = self.finish(&outcome);
                    return Ok(Run::Ran { outcome, stored });
                }
            }
        }
    }
}
