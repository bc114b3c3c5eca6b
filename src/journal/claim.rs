//! `check` and `claim`. Both apply the decision table, and `claim` also reserves the attempt.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::handle::Journal;
use super::report::build_record;
use super::workers::{self, Claimant};
use crate::decision::{
    Answer, Decision, Histories, REPEAT_AFTER_FIELD, Refusal, RepeatDecision, decide, decide_repeat,
};
use crate::error::{Error, Result};
use crate::json::Json;
use crate::model::{
    Attempt, DEADLINE_FIELD, Envelope, IdempotencyKey, NewRecord, Outcome, Receipt, Record, Status,
    Worker, add_saturating, format_time_millis,
};
use crate::store::{ReadIntegrity, Write};

const MIN_POLL_DELAY: Duration = Duration::from_millis(1);
const MAX_POLL_DELAY: Duration = Duration::from_millis(100);

/// The options of [`Journal::claim_with`] and of a [`Guard`](crate::Guard).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClaimOptions {
    /// Free text that is stored with the claim.
    pub note: Option<String>,
    /// Stores the payload with the claim, so that a conflict can list the fields that differ. The
    /// size and depth limits of a receipt apply.
    pub keep_payload: bool,
    /// How long to poll while another attempt has no outcome and its worker may be running. No
    /// lock is held between polls, and an attempt that is past its deadline is not awaited.
    pub wait: Duration,
    /// Lets the operation run again, with any payload, once its success is this old. An in-doubt
    /// attempt and another action's success never expire. If a repeat is due but cannot run, as after
    /// a duplicate, the decision is [`Decision::Reconcile`].
    pub repeat_after: Option<Duration>,
    /// Bounds the attempt: the claim stores [`Answer::deadline`], and the action must send nothing
    /// after that time. A lookup can then release a [`Guard`](crate::Guard)'s attempt even if its
    /// worker is on another host and never reports.
    pub timeout: Option<Duration>,
    /// For a [`Guard`](crate::Guard): its driver can search the provider, and gets
    /// [`Step::LookUp`](crate::Step::LookUp) if the operation is in doubt.
    pub has_lookup: bool,
    /// The worker that will run the action.
    pub claimant: Claimant,
}

impl ClaimOptions {
    /// Returns the delay before the next poll, or `None` if `answer` is final or `wait` has elapsed
    /// since `started_at`.
    pub(crate) fn get_poll_delay(&self, answer: &Answer, started_at: Instant) -> Option<Duration> {
        let elapsed = started_at.elapsed();
        let remaining = self.wait.checked_sub(elapsed)?;
        // The delay grows with `elapsed`, because most actions finish quickly.
        let delay = (elapsed / 4).clamp(MIN_POLL_DELAY, MAX_POLL_DELAY);
        answer.may_be_running.then(|| delay.min(remaining))
    }
}

impl Journal {
    /// Decides without reserving the attempt, so two callers can both get [`Decision::Execute`].
    pub fn check(&self, envelope: &Envelope) -> Result<Answer> {
        let (histories, integrity) = self.read_histories(&envelope.id)?;
        self.build_answer(envelope, &histories, integrity)
    }

    /// Decides and, on [`Decision::Execute`], stores a claim in the same atomic step.
    ///
    /// Use this for an action that runs elsewhere, and pass its outcome to [`Self::record`]. To run
    /// an action in this process, use a [`Guard`](crate::Guard).
    pub fn claim(&self, envelope: &Envelope) -> Result<Answer> {
        self.claim_with(envelope, &ClaimOptions::default())
    }

    /// Like [`Self::claim`], with options.
    pub fn claim_with(&self, envelope: &Envelope, options: &ClaimOptions) -> Result<Answer> {
        let started_at = Instant::now();
        loop {
            let answer =
                self.claim_once(envelope, options, &|| options.claimant.describe_worker())?;
            let Some(delay) = options.get_poll_delay(&answer, started_at) else {
                return Ok(answer);
            };
            thread::sleep(delay);
            self.options()
                .check_interrupt()
                .map_err(Error::io("wait", self))?;
        }
    }

    /// Whether a claim with this `repeat_after` would not replay the stored success. Nothing is stored.
    #[doc(hidden)]
    pub fn is_repeat_due(
        &self,
        envelope: &Envelope,
        repeat_after: Option<Duration>,
    ) -> Result<bool> {
        let Some(min_age) = repeat_after else {
            return Ok(false);
        };
        let (histories, _) = self.read_histories(&envelope.id)?;
        Ok(decide_repeat(envelope, min_age, SystemTime::now(), &histories).is_some())
    }

    /// Decides and claims without polling. `describe_worker` is called only if the claim is granted.
    pub(crate) fn claim_once(
        &self,
        envelope: &Envelope,
        options: &ClaimOptions,
        describe_worker: &dyn Fn() -> Worker,
    ) -> Result<Answer> {
        if options.keep_payload {
            Receipt::check_limits(envelope.payload.as_json_ref())
                .map_err(Error::in_file("the stored payload"))?;
        }
        let mut repeat_after = options.repeat_after;
        loop {
            let answer = self.append(&envelope.id, |histories, integrity| {
                if let Some(min_age) = repeat_after
                    && let Some(repeat) =
                        decide_repeat(envelope, min_age, SystemTime::now(), histories)
                {
                    // An incomplete journal is an error here. Replaying the expired receipt instead
                    // would report a success for an action that did not run.
                    integrity.ensure_complete()?;
                    self.ensure_call_is_new(envelope, options, histories)?;
                    return prepare_repeat_write(envelope, min_age, repeat, histories);
                }
                let mut answer = self.build_answer(envelope, histories, integrity)?;
                let Some(attempt) = answer.grant_claim().map_err(Error::in_file(self))? else {
                    return Ok((Write::Nothing, Some(answer)));
                };
                self.ensure_call_is_new(envelope, options, histories)?;
                let uses_key = options.claimant.uses_idempotency_key();
                answer.key = uses_key.then(|| histories.derive_next_key(envelope));
                let key = answer.key.as_ref();
                let claim =
                    self.build_claim(envelope, attempt, key, options, &describe_worker())?;
                answer.deadline = claim.metadata.deadline;
                Ok((Write::Record(claim.into()), Some(answer)))
            })?;
            match answer {
                Some(answer) => return Ok(answer),
                // The overrule has released the operation. Concurrent repeats now claim as usual, and
                // only one of them is granted the attempt.
                None => repeat_after = None,
            }
        }
    }

    fn ensure_call_is_new(
        &self,
        envelope: &Envelope,
        options: &ClaimOptions,
        histories: &Histories,
    ) -> Result<()> {
        let call_id = options.claimant.call_id();
        if call_id.is_some() && histories.find_tool_call_claim(envelope, call_id).is_some() {
            return Err(self.build_refusal_error(&envelope.id, Refusal::CallAlreadyClaimed));
        }
        Ok(())
    }

    /// Applies the decision table, checks the read's `integrity`, and adds the workers' liveness.
    fn build_answer(
        &self,
        envelope: &Envelope,
        histories: &Histories,
        integrity: ReadIntegrity,
    ) -> Result<Answer> {
        let mut answer = decide(envelope, histories.clone());
        ensure_answer_is_reliable(&answer, integrity)?;
        let state = histories.get_state(&envelope.id);
        let activity = workers::get_activity(state, self.store().is_local());
        (answer.running, answer.is_idle) = (activity.is_running, activity.is_idle);
        answer.may_be_running = activity.may_be_running && answer.decision == Decision::Reconcile;
        Ok(answer)
    }

    fn build_claim(
        &self,
        envelope: &Envelope,
        attempt: Attempt,
        key: Option<&IdempotencyKey>,
        options: &ClaimOptions,
        worker: &Worker,
    ) -> Result<Record> {
        let repeat_after = options
            .repeat_after
            .map(|min_age| humantime::format_duration(min_age).to_string());
        let payload = options.keep_payload.then_some(&envelope.payload);
        let now = SystemTime::now();
        let deadline = options.timeout.map(|timeout| add_saturating(now, timeout));
        let record = NewRecord::new(&envelope.id, &envelope.hash, Status::Started, attempt, now);
        let record = record.finish(|object| {
            object
                .with_value("action", envelope.action_name())
                .with_value(IdempotencyKey::FIELD, key.map(IdempotencyKey::as_str))
                .with_json("worker", Some(worker.to_json().as_json_ref()))
                .with_value(DEADLINE_FIELD, deadline.map(format_time_millis))
                .with_value(REPEAT_AFTER_FIELD, repeat_after)
                .with_value("call", options.claimant.call_id())
                .with_value("note", options.note.as_deref())
                .with_json("payload", payload.map(Json::as_json_ref))
        });
        record.map_err(Error::in_file(self))
    }
}

/// Returns the write for a repeat that is due, and the final answer if that repeat cannot run.
fn prepare_repeat_write(
    envelope: &Envelope,
    min_age: Duration,
    repeat: RepeatDecision,
    histories: &Histories,
) -> Result<(Write, Option<Answer>)> {
    let (fields, outcome, answer) = match repeat {
        RepeatDecision::Release(fields) => {
            let min_age = humantime::format_duration(min_age);
            let note = format!("the action may be repeated after {min_age}");
            (Some(fields), Outcome::not_applied(note), None)
        }
        RepeatDecision::Blocked {
            blocker,
            record_to_store,
        } => (
            record_to_store,
            Outcome::unknown(format!("a repeat is due, but {blocker}")),
            Answer::from_blocked_repeat(envelope, histories, blocker),
        ),
    };
    let write = match fields {
        Some(fields) => Write::Record(build_record(&envelope.id, &fields, &outcome, None)?.into()),
        None => Write::Nothing,
    };
    Ok((write, answer))
}

/// Fails if corrupted or lost records could make `answer` wrong. A corrupted id can hide an attempt,
/// which makes an `execute` unsafe, or can assign a success to an operation that never ran.
fn ensure_answer_is_reliable(answer: &Answer, integrity: ReadIntegrity) -> Result<()> {
    let is_corrupted = |record: &Record| Record::parse(record.as_json().as_str()).is_err();
    let problem = match answer.decision {
        Decision::Execute => integrity.corruption.or(integrity.possible_data_loss),
        Decision::ReuseReceipt => {
            let success = answer.record.as_ref();
            integrity
                .corruption
                .filter(|_| success.is_some_and(is_corrupted))
        }
        Decision::Reconcile | Decision::Block => None,
    };
    problem.map_or(Ok(()), Err)
}
