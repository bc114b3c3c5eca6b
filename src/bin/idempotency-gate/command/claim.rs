//! Opens the journal and claims the operation, with a lookup if the operation is in doubt.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use idempotency_check::{Answer, Attempt, Error, Guard, Journal, Lookup, Result, Settlement, Step};

use super::child::AttemptContext;
use super::lookup::{InconclusiveLookup, LookupCommand};
use super::signals;
use crate::arguments::Arguments;

/// True until the claim is decided. A signal interrupts a wait for the journal only until then, so
/// that the outcome of a command that has run is still stored.
static IS_INTERRUPTIBLE: AtomicBool = AtomicBool::new(true);

pub enum ClaimResult {
    Granted,
    /// The command must not run. The guard's answer gives the reason. The value is the attempt that
    /// a lookup left in doubt, if there was one.
    Denied(Option<(Attempt, InconclusiveLookup)>),
}

pub fn open_journal(arguments: &Arguments) -> Result<Journal> {
    let mut options = arguments.to_journal_options();
    options.interrupted =
        || IS_INTERRUPTIBLE.load(Relaxed) && signals::poll_stop_signal().is_some();
    Journal::open_with(&arguments.journal, &options)
}

/// Performs each [`Step`] of `guard` until the claim is granted or denied.
pub fn claim_operation(
    guard: &mut Guard,
    lookup_command: Option<&LookupCommand>,
) -> Result<ClaimResult> {
    let mut inconclusive_lookup = None;
    let result = loop {
        match (guard.claim()?, lookup_command) {
            (Step::Run, _) => break ClaimResult::Granted,
            (Step::Stop, _) | (Step::LookUp, None) => {
                break ClaimResult::Denied(inconclusive_lookup);
            }
            (Step::Pause(duration), _) => thread::sleep(duration),
            (Step::LookUp, Some(lookup_command)) => {
                let context = get_attempt_context(guard)?;
                let result = lookup_command.look_up_attempt(&context);
                inconclusive_lookup =
                    settle_lookup(guard, result)?.map(|lookup| (context.attempt, lookup));
            }
        }
        signals::ensure_not_interrupted()?;
    };
    IS_INTERRUPTIBLE.store(false, Relaxed);
    Ok(result)
}

/// Passes `result` to `guard`. Returns `None` if that resolved the attempt.
fn settle_lookup(
    guard: &mut Guard,
    result: Result<Lookup, InconclusiveLookup>,
) -> Result<Option<InconclusiveLookup>> {
    let lookup = match result {
        Ok(lookup) => lookup,
        Err(inconclusive) => return guard.settle(Lookup::Unknown).map(|_| Some(inconclusive)),
    };
    // A pending result can still succeed. The reason for a refused release has its own advice.
    let is_transient = matches!(&lookup, Lookup::Found(outcome) if !outcome.is_success());
    Ok(match guard.settle(lookup)? {
        Settlement::InDoubt(reason) => Some(InconclusiveLookup {
            reason,
            is_transient,
        }),
        Settlement::Succeeded(_) | Settlement::Released(_) => None,
    })
}

pub fn get_answer(guard: &Guard) -> Result<&Answer> {
    let answer = guard.answer();
    answer.ok_or_else(|| Error::invalid_input("internal", "the claim has no answer"))
}

/// Returns the attempt that `guard` has claimed, or has found to be in doubt.
pub fn get_attempt_context(guard: &Guard) -> Result<AttemptContext> {
    let answer = get_answer(guard)?;
    let attempt = answer
        .attempt
        .ok_or_else(|| Error::invalid_input("internal", "the answer has no attempt"))?;
    Ok(AttemptContext {
        id: answer.operation_id.clone(),
        attempt,
        key: answer.key.clone(),
    })
}
