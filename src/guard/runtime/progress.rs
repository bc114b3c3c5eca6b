//! The steps of one guarded call, and the state that they leave for the binding to read.

use std::panic::{self, AssertUnwindSafe};

use super::lazy_journal::LazyJournal;
use crate::error::{Error, ErrorKind, Result};
use crate::guard::lookup::{Lookup, Settlement};
use crate::guard::steps::{Guard, Step};
use crate::journal::{ClaimOptions, Journal, Stored};
use crate::model::{Envelope, Outcome};

/// A step that may block on the journal.
pub enum StepRequest {
    Claim,
    Check,
    Settle(Lookup),
    Finish(Outcome),
    /// Like `Finish`, but does nothing unless [`Progress::needs_outcome`] is set by then.
    Abandon(Outcome),
}

/// [`LazyJournal::open`] or [`LazyJournal::open_single_flight`].
pub type OpenFn = fn(&LazyJournal) -> Result<&Journal>;

pub struct Progress {
    /// The arguments of [`Guard::new`], until a step has opened the journal.
    guard_arguments: Option<(Envelope, ClaimOptions)>,
    pub guard: Option<Guard>,
    /// The result of the last `Claim` or `Check`.
    pub next_step: Result<Step>,
    /// The result of the last write of an outcome.
    pub stored: Option<Result<Stored>>,
    /// The claim was granted, and no step has tried to store its outcome. A binding cannot track
    /// this itself, because a signal or a cancellation can interrupt it between any two statements.
    pub needs_outcome: bool,
}

impl Progress {
    pub fn new(envelope: Envelope, options: ClaimOptions) -> Self {
        Self {
            guard_arguments: Some((envelope, options)),
            guard: None,
            next_step: Ok(Step::Stop),
            stored: None,
            needs_outcome: false,
        }
    }

    /// Converts a panic into an error, so that the task which awaits the step is always woken.
    pub fn run_step(&mut self, request: StepRequest, journal: &LazyJournal, open: OpenFn) {
        let dispatch = || match request {
            StepRequest::Claim => self.decide(Guard::claim, journal, open),
            StepRequest::Check => self.decide(Guard::check, journal, open),
            StepRequest::Settle(lookup) => self.store_lookup(lookup),
            StepRequest::Abandon(_) if !self.needs_outcome => {}
            StepRequest::Finish(outcome) | StepRequest::Abandon(outcome) => {
                self.store_outcome(&outcome);
            }
        };
        if panic::catch_unwind(AssertUnwindSafe(dispatch)).is_err() {
            self.stored = Some(Err(make_panic_error()));
        }
        if self.needs_flush(journal) {
            journal.register_for_flush();
        }
    }

    fn decide(
        &mut self,
        get_step: fn(&mut Guard) -> Result<Step>,
        journal: &LazyJournal,
        open: OpenFn,
    ) {
        // After a panic below, the binding must not act on the previous `next_step`.
        self.next_step = Err(make_panic_error());
        self.next_step = open(journal).and_then(|journal| {
            if let Some((envelope, options)) = self.guard_arguments.take() {
                self.guard = Some(Guard::new(journal, envelope, options));
            }
            let step = get_step(self.guard.as_mut().ok_or_else(make_panic_error)?)?;
            self.needs_outcome = step == Step::Run;
            Ok(step)
        });
    }

    fn store_outcome(&mut self, outcome: &Outcome) {
        self.needs_outcome = false;
        self.stored = self.guard.as_mut().map(|guard| guard.finish(outcome));
    }

    fn store_lookup(&mut self, lookup: Lookup) {
        self.stored = match self.guard.as_mut().map(|guard| guard.settle(lookup)) {
            Some(Ok(Settlement::Succeeded(stored) | Settlement::Released(stored))) => {
                Some(Ok(stored))
            }
            Some(Ok(Settlement::InDoubt(_))) | None => None,
            Some(Err(error)) => Some(Err(error)),
        };
    }

    /// Whether the journal's retry queue may hold a write of this guard. After an interrupt such as
    /// Ctrl-C, only an outcome may delay the exit, and the release of a lost claim may not.
    fn needs_flush(&self, journal: &LazyJournal) -> bool {
        let has_unstored_outcome = matches!(self.stored, Some(Err(_)));
        let has_lost_claim =
            matches!(&self.next_step, Err(error) if error.kind() == ErrorKind::MayBeStored);
        has_unstored_outcome || (has_lost_claim && !journal.is_interrupted())
    }
}

fn make_panic_error() -> Error {
    Error::new(ErrorKind::Unusable, "a step of the guard panicked")
}
