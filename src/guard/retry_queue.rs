//! Retries the writes that guards could not store, until the journal is available again. The same
//! thread stores overruns, so a call with a timeout needs no thread of its own.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crate::decision::{OpenClaim, Report, Reporter, decide_overrun};
use crate::error::{ErrorKind, Result};
use crate::journal::{DeferredWrite, Journal, PendingWrite, RetryMode, build_record, has_passed};
use crate::model::{Attempt, Envelope, OperationId, Outcome};
use crate::store::Write;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long to poll for a claim that is not in the journal, since its commit may be delayed.
const LOST_CLAIM_TIMEOUT: Duration = Duration::from_secs(60);

impl Journal {
    /// Retries the outcomes that guards could not store, and returns the number still queued.
    ///
    /// A background thread retries them periodically, so call this only before the process exits.
    /// The flush stops at the first failure.
    pub fn flush(&self) -> usize {
        let queue = self.pending_writes();
        for pending in queue.to_vec() {
            match self.retry_write(&pending) {
                Ok(true) => queue.remove(&pending),
                Ok(false) => {}
                Err(error) if error.kind() == ErrorKind::Refused => queue.remove(&pending),
                Err(_) => {
                    // The fault may be in this operation's file, so the next flush tries the
                    // other writes first.
                    queue.move_to_back(&pending);
                    break;
                }
            }
        }
        queue.count_outcomes()
    }

    pub(super) fn enqueue_outcome(&self, envelope: &Envelope, attempt: Attempt, outcome: &Outcome) {
        self.enqueue_write(envelope, DeferredWrite::Outcome(attempt, outcome.clone()));
    }

    /// Queues a release of the claim with `token`, in case the failed write stored that claim.
    pub(super) fn enqueue_lost_claim(&self, envelope: &Envelope, token: String) {
        let absent_since = OnceLock::new();
        self.enqueue_write(
            envelope,
            DeferredWrite::Claim {
                token,
                absent_since,
            },
        );
    }

    /// Queues the overrun of `attempt`. Returns `None` if no thread could be started to store it.
    pub(super) fn enqueue_overrun(
        &self,
        envelope: &Envelope,
        attempt: Attempt,
        due_at: SystemTime,
    ) -> Option<Arc<PendingWrite>> {
        let pending = self.enqueue_write(envelope, DeferredWrite::Overrun { attempt, due_at });
        if self.retry_mode() == RetryMode::Background && !self.pending_writes().has_retry_thread() {
            self.pending_writes().remove(&pending);
            return None;
        }
        Some(pending)
    }

    /// Stores that the action of `attempt` is still running, unless its worker has reported.
    pub(super) fn store_overrun(&self, id: &OperationId, attempt: Attempt) -> Result<()> {
        let outcome = Outcome::unknown("the action is still running after its deadline");
        self.append(id, |histories, _| {
            match decide_overrun(id, attempt, histories) {
                Some(fields) => {
                    let record = build_record(id, &fields, &outcome, None)?;
                    Ok((Write::Record(record.into()), ()))
                }
                None => Ok((Write::Nothing, ())),
            }
        })
    }

    fn enqueue_write(&self, envelope: &Envelope, write: DeferredWrite) -> Arc<PendingWrite> {
        self.pending_writes().push(envelope, write, || {
            let journal = self.clone();
            let builder = thread::Builder::new().name("idempotency-check".into());
            self.retry_mode() == RetryMode::Background
                && builder.spawn(move || journal.retry_until_empty()).is_ok()
        })
    }

    fn retry_until_empty(&self) {
        loop {
            thread::sleep(RETRY_INTERVAL);
            self.flush();
            if self.pending_writes().unregister_thread_if_empty() {
                return;
            }
        }
    }

    /// Returns false if the write needs another retry.
    fn retry_write(&self, pending: &PendingWrite) -> Result<bool> {
        let envelope = &pending.envelope;
        let store_outcome = |attempt, outcome| {
            let report = Report::new(Reporter::Guard(envelope), outcome, Some(attempt));
            let is_retry = true;
            self.store_run_outcome(Report { is_retry, ..report })
                .map(|_| true)
        };
        let (token, absent_since) = match &pending.write {
            DeferredWrite::Outcome(attempt, outcome) => return store_outcome(*attempt, outcome),
            DeferredWrite::Overrun { due_at, .. } if !has_passed(*due_at) => return Ok(false),
            DeferredWrite::Overrun { attempt, .. } => {
                return self.store_overrun(&envelope.id, *attempt).map(|()| true);
            }
            DeferredWrite::Claim {
                token,
                absent_since,
            } => (token, absent_since),
        };
        let (histories, _) = self.read_histories(&envelope.id)?;
        let has_token = |claim: &&OpenClaim| {
            claim
                .parse_worker()
                .is_some_and(|worker| worker.token.as_ref() == Some(token))
        };
        let release = Outcome::not_started("the reply to its claim was lost, so it never ran");
        match histories
            .get_state(&envelope.id)
            .unreported_claims()
            .find(has_token)
        {
            Some(claim) => store_outcome(claim.attempt, &release),
            None => Ok(absent_since.get_or_init(Instant::now).elapsed() >= LOST_CLAIM_TIMEOUT),
        }
    }
}
