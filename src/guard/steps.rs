//! The state machine of one guarded call. The bindings, the gate and the MCP proxy are its drivers.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{io, mem};

use super::lookup::{Doubt, Lookup, Settlement};
use crate::decision::{
    Answer, Decision, GUARD_FAILED_ADVICE, MAY_HAVE_RUN, NO_EFFECT, OVERRUN_DELAY, Refusal, Report,
    Reporter,
};
use crate::error::{Error, ErrorKind, Result};
use crate::journal::{
    ClaimOptions, Claimant, Journal, PendingWrite, Stored, Survivors, has_passed, process,
};
use crate::model::{Attempt, Envelope, Outcome, Status, Worker, add_saturating};

/// Guards one call of one action. A guard claims the attempt, waits for a concurrent call, requests
/// a lookup of an in-doubt attempt, and stores the outcome. While the action runs, only the guard can
/// release the attempt; another thread of the same process cannot.
///
/// [`Self::run`] performs all the steps for a closure. A driver that must not block, such as an
/// event loop, performs the steps itself:
///
/// ```
/// use idempotency_check::{Envelope, Guard, Journal, Lookup, Outcome, Step};
/// # let directory = tempfile::tempdir().unwrap();
/// # let path = directory.path().join("receipts.jsonl");
/// # Journal::init(&path, &Default::default())?;
/// # let journal = Journal::open(&path)?;
/// # let send = || Outcome::succeeded();
/// # let search = || Lookup::Unknown;
///
/// let envelope = Envelope::seal("invoice-1042:send".parse()?, r#"{"to": "a"}"#)?;
/// let mut guard = Guard::new(&journal, envelope, Default::default());
/// loop {
///     match guard.claim()? {
///         Step::Pause(delay) => std::thread::sleep(delay),
///         Step::LookUp => drop(guard.settle(search())?),
///         Step::Run => drop(guard.finish(&send())?),
///         Step::Stop => break,
///     }
/// }
/// # assert_eq!(journal.history(guard.envelope().id())?.len(), 2);
/// # Ok::<(), idempotency_check::Error>(())
/// ```
#[derive(Debug)]
pub struct Guard {
    journal: Journal,
    envelope: Envelope,
    pub(super) options: ClaimOptions,
    /// The start of the `ClaimOptions::wait` timeout.
    wait_started_at: Instant,
    answer: Option<Answer>,
    /// The attempt to look up, from [`Step::LookUp`] until [`Self::settle`].
    pending_lookup: Option<Doubt>,
    /// The reason why the lookup left the operation in doubt. It is appended to `Answer::message`.
    lookup_message: Option<String>,
    retry_at: Option<SystemTime>,
    /// The write that the journal's background thread performs if the action overruns its deadline.
    queued_overrun: Option<Arc<PendingWrite>>,
    phase: Phase,
    has_requested_lookup: bool,
    /// [`Self::finish`] has attempted a write, so a further write may be a duplicate.
    has_reported: bool,
    may_have_survivors: bool,
    /// The process that holds the claim. A forked child has a copy of the guard, and no claim.
    owner_pid: Option<u32>,
}

/// The next step for the driver of a [`Guard`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Step {
    /// Run the action, once. Then call [`Guard::finish`].
    Run,
    /// Another attempt may still be running. Call [`Guard::claim`] again after this delay.
    Pause(Duration),
    /// Search the provider for the attempt in [`Guard::answer`], call [`Guard::settle`], and claim
    /// again. This step occurs at most once, and only with [`ClaimOptions::has_lookup`].
    LookUp,
    /// Do not run the action. [`Guard::answer`] has the receipt or the reason.
    Stop,
}

/// A guard only ever moves to a later variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The guard is new, or waits for a concurrent call or a lookup.
    Claiming,
    /// The answer is final, and the action must not run.
    Stopped,
    /// The guard's claim is stored.
    Running,
    /// The guard's `not-applied` is stored.
    Released,
    /// The action has returned or has an unknown outcome, so the guard may no longer release it.
    Returned,
}

impl Guard {
    /// The text for an LLM after a failure that occurred before the guard was created.
    pub const NOT_CLEARED: &str = GUARD_FAILED_ADVICE;
    /// The advice for an LLM after a failure, when it is unknown whether the action ran.
    pub const MAY_HAVE_RUN: &str = MAY_HAVE_RUN;

    #[doc(hidden)]
    pub const OVERRUN_DELAY: Duration = OVERRUN_DELAY;

    /// Creates a guard without accessing the journal. The [`ClaimOptions::wait`] timeout starts now.
    pub fn new(journal: &Journal, envelope: Envelope, options: ClaimOptions) -> Self {
        Self {
            journal: journal.clone(),
            envelope,
            options,
            wait_started_at: Instant::now(),
            answer: None,
            pending_lookup: None,
            lookup_message: None,
            retry_at: None,
            queued_overrun: None,
            phase: Phase::Claiming,
            has_requested_lookup: false,
            has_reported: false,
            may_have_survivors: false,
            owner_pid: None,
        }
    }

    /// Tries to claim the next attempt. After [`Step::Run`] or [`Step::Stop`], every further call
    /// returns `Stop`.
    ///
    /// After an error, the action must not run. If the claim was stored despite the error, the journal
    /// releases it in the background. With [`ClaimOptions::timeout`], the error `deadline-passed` means
    /// that storing the claim used up the timeout.
    pub fn claim(&mut self) -> Result<Step> {
        if self.phase != Phase::Claiming {
            return Ok(Step::Stop);
        }
        let answer = self.store_claim()?;
        let step = if answer.decision == Decision::Execute {
            (self.phase, self.owner_pid) = (Phase::Running, Some(std::process::id()));
            Step::Run
        } else if let Some(delay) = self.options.get_poll_delay(&answer, self.wait_started_at) {
            Step::Pause(delay)
        } else {
            self.request_lookup_or_stop(&answer)
        };
        self.set_answer(answer);
        if step == Step::Run
            && let Err(error) = self.watch_deadline()
        {
            // If this write fails, the attempt stays in doubt until a retry stores the release.
            let _ = self.finish(&Outcome::not_started(format!(
                "not started: {}",
                error.message()
            )));
            return Err(error);
        }
        Ok(step)
    }

    /// Queues the overrun of the granted attempt, if that attempt has a deadline.
    fn watch_deadline(&mut self) -> Result<()> {
        self.ensure_before_deadline()?;
        let answer = self.answer.as_ref();
        let attempt_and_deadline = answer.and_then(|answer| answer.attempt.zip(answer.deadline));
        if let Some((attempt, deadline)) = attempt_and_deadline
            && self.can_retry_in_background()
        {
            let due_at = add_saturating(deadline, OVERRUN_DELAY);
            let overrun = self
                .journal
                .enqueue_overrun(&self.envelope, attempt, due_at);
            self.queued_overrun = Some(overrun.ok_or_else(|| {
                Error::new(
                    ErrorKind::Unusable,
                    "cannot start the thread that watches deadlines",
                )
            })?);
        }
        Ok(())
    }

    /// Fails if the granted attempt is past its deadline. A driver that can be delayed after
    /// [`Step::Run`] calls this immediately before the action, and releases the attempt on an error.
    #[doc(hidden)]
    pub fn ensure_before_deadline(&self) -> Result<()> {
        let deadline = self.answer.as_ref().and_then(|answer| answer.deadline);
        if !(self.is_running() && deadline.is_some_and(has_passed)) {
            return Ok(());
        }
        let kind = ErrorKind::Io(io::ErrorKind::TimedOut);
        Err(
            Error::new(kind, "the deadline passed before the action could start")
                .with_code("deadline-passed")
                .with_hint("retry, and raise the timeout if this recurs"),
        )
    }

    /// Stores that the action is still running [`Self::OVERRUN_DELAY`] after its deadline. Only the
    /// gate calls this, because it has no background thread.
    #[doc(hidden)]
    pub fn report_overrun(&self) -> Result<()> {
        self.journal
            .store_overrun(&self.envelope.id, self.get_claimed_attempt()?)
    }

    fn get_claimed_attempt(&self) -> Result<Attempt> {
        let attempt = self.answer.as_ref().and_then(|answer| answer.attempt);
        let attempt = attempt.filter(|_| self.owner_pid == Some(std::process::id()));
        attempt.ok_or_else(|| self.build_refusal_error(Refusal::NoClaim))
    }

    /// Like [`Self::claim`], for a driver that only reconciles an in-doubt attempt. This method neither
    /// claims nor waits, so the step is [`Step::LookUp`] or [`Step::Stop`].
    pub fn check(&mut self) -> Result<Step> {
        if self.phase != Phase::Claiming {
            return Ok(Step::Stop);
        }
        let answer = self.journal.check(&self.envelope)?;
        let step = self.request_lookup_or_stop(&answer);
        self.set_answer(answer);
        Ok(step)
    }

    fn store_claim(&self) -> Result<Answer> {
        // The token is set only once a claim is built, and stays the same if the store decides again.
        let token = OnceCell::new();
        let generate_token = || format!("{:016x}", process::generate_nonce());
        let describe_worker = || Worker {
            is_guard: true,
            token: Some(token.get_or_init(generate_token).clone()),
            ..self.options.claimant.describe_worker()
        };
        let answer = self
            .journal
            .claim_once(&self.envelope, &self.options, &describe_worker);
        if let (Err(error), Some(token)) = (&answer, token.into_inner())
            && error.kind() == ErrorKind::MayBeStored
            && self.can_retry_in_background()
        {
            self.journal.enqueue_lost_claim(&self.envelope, token);
        }
        answer
    }

    fn request_lookup_or_stop(&mut self, answer: &Answer) -> Step {
        let may_request_lookup = self.options.has_lookup && !self.has_requested_lookup;
        self.pending_lookup =
            Doubt::from_answer(&self.journal, answer).filter(|_| may_request_lookup);
        if self.pending_lookup.is_some() {
            self.has_requested_lookup = true;
            return Step::LookUp;
        }
        self.phase = Phase::Stopped;
        Step::Stop
    }

    fn set_answer(&mut self, mut answer: Answer) {
        if let (Decision::Reconcile, Some(lookup_message)) = (answer.decision, &self.lookup_message)
        {
            answer.message = format!("{} {lookup_message}", answer.message);
            answer.retry_at = self.retry_at;
        }
        self.answer = Some(answer);
    }

    /// After [`Step::LookUp`], stores the outcome that `lookup` proves.
    pub fn settle(&mut self, lookup: Lookup) -> Result<Settlement> {
        let (settlement, retry_at) = self
            .pending_lookup
            .take()
            .filter(|_| self.phase == Phase::Claiming)
            .ok_or_else(|| self.build_refusal_error(Refusal::LookupNotRequested))?
            .settle_with_retry_time(lookup)?;
        self.retry_at = retry_at;
        match &settlement {
            Settlement::InDoubt(message) => self.lookup_message = Some(message.clone()),
            // Restart the `wait` timeout: a concurrent call may claim the next attempt.
            Settlement::Released(_) => self.wait_started_at = Instant::now(),
            Settlement::Succeeded(_) => self.options.repeat_after = None,
        }
        Ok(settlement)
    }

    /// Marks the action as returned. Call this before inspecting the action's result. Afterwards,
    /// [`Self::finish`] stores a `not-applied` as `unknown`.
    pub fn returned(&mut self) {
        if self.owner_pid.is_some() {
            self.phase = Phase::Returned;
        }
    }

    /// Sets what the gate knows about the processes of its command. If one may still be running,
    /// [`Self::finish`] stores `lived_on` and releases nothing.
    #[doc(hidden)]
    pub fn set_survivors(&mut self, survivors: Survivors) {
        self.may_have_survivors = match survivors {
            Survivors::None => false,
            Survivors::Possible => !self.options.claimant.has_command_exited(),
            Survivors::Certain => true,
        };
    }

    /// Stores the action's outcome. The driver may call this again if a late response arrives.
    ///
    /// A `not-applied` is stored as `unknown` if the action has returned or the release is refused.
    /// If the write fails, the journal retries it in the background, except for [`Claimant::Gate`],
    /// whose process exits after its call.
    pub fn finish(&mut self, outcome: &Outcome) -> Result<Stored> {
        let attempt = self.get_claimed_attempt()?;
        if let Some(overrun) = self.queued_overrun.take() {
            self.journal.pending_writes().remove(&overrun);
        }
        let unknown_outcome;
        let outcome = match (outcome.status(), self.phase) {
            (Status::NotApplied, Phase::Returned) => {
                unknown_outcome = outcome.to_unknown("the action had returned");
                &unknown_outcome
            }
            _ => outcome,
        };
        if outcome.status() != Status::NotApplied {
            self.returned();
        }

        let stored = self.journal.store_run_outcome(Report {
            is_retry: mem::replace(&mut self.has_reported, true),
            may_have_survivors: self.may_have_survivors,
            ..Report::new(Reporter::Guard(&self.envelope), outcome, Some(attempt))
        });
        match &stored {
            Ok(_) if self.phase == Phase::Returned => {}
            Ok(stored) if stored.record.status() == Status::NotApplied => {
                self.phase = Phase::Released;
            }
            Ok(_) => self.returned(),
            Err(error) if error.kind() != ErrorKind::Refused && self.can_retry_in_background() => {
                self.journal
                    .enqueue_outcome(&self.envelope, attempt, outcome);
            }
            Err(_) => {}
        }
        stored
    }

    /// The gate exits with its command, so it reports a failed write to its caller and does not retry.
    fn can_retry_in_background(&self) -> bool {
        !matches!(self.options.claimant, Claimant::Gate(_))
    }

    /// Returns the text for an LLM whose call produced no result.
    pub fn advice(&self) -> String {
        match (self.phase, &self.answer) {
            (_, None) => GUARD_FAILED_ADVICE.into(),
            (Phase::Claiming | Phase::Stopped, Some(answer)) => answer.advice(),
            (Phase::Running | Phase::Returned, _) => MAY_HAVE_RUN.into(),
            (Phase::Released, _) => NO_EFFECT.into(),
        }
    }

    /// The envelope of the guarded action.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// The last answer to [`Self::claim`] or [`Self::check`], with the attempt and its key.
    pub fn answer(&self) -> Option<&Answer> {
        self.answer.as_ref()
    }

    /// Whether the claim was granted, and the action has neither returned nor been released.
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub(super) fn build_refusal_error(&self, refusal: Refusal) -> Error {
        self.journal.build_refusal_error(&self.envelope.id, refusal)
    }
}
