//! The state machine of one operation: its status after each record, and its open claims.

use std::cmp::Ordering;
use std::time::SystemTime;

use super::refusal::Refusal;
use crate::json::Json;
use crate::model::{Attempt, Author, Record, RecordMetadata, Status, Worker};

/// Limits the claims kept before the newest. Another program's log may hold any number of claims,
/// and each outcome searches them linearly.
const MAX_EARLIER_CLAIMS: usize = 64;

#[derive(Clone, Debug)]
pub struct OperationState {
    /// `NotApplied` only if the operation is released. `Started` and `Unknown` mean in doubt,
    /// unless `record_count` is 0.
    pub status: Status,
    /// The highest attempt number in any record.
    pub current_attempt: Attempt,
    pub record_count: u64,
    /// Since the last release, there was a claim while the operation was in doubt, an
    /// [`Event::VetoedSuccess`], an [`Event::StaleOverrule`] or an [`Event::StaleDecline`].
    pub has_overlapping_attempts: bool,
    /// Since the last release, the action may have run without an attempt number of its own: a
    /// merge put two claims on one number, or a hook reported a call that had no claim.
    has_untracked_execution: bool,
    /// The release of an action that never started does not count, because its retry is still due.
    is_last_release_by_lookup: bool,
    /// An [`Event::BlockedRepeat`] follows the last overrule.
    pub is_repeat_blocked: bool,
    /// The claims since the last release, oldest first. Only a merge leaves more than one.
    claims: Vec<OpenClaim>,
}

/// A claim that no release has followed.
#[derive(Clone, Debug)]
pub struct OpenClaim {
    pub attempt: Attempt,
    /// The claim's worker has stored an outcome, or an `unknown` was stored on its behalf.
    pub has_reported: bool,
    pub deadline: Option<SystemTime>,
    worker_json: Option<Json>,
    claimed_at: Option<SystemTime>,
}

impl OpenClaim {
    pub fn parse_worker(&self) -> Option<Worker> {
        let json = self.worker_json.as_ref()?;
        Some(Worker::from_json(json.as_json_ref(), self.claimed_at))
    }

    pub fn worker_json(&self) -> Option<&Json> {
        self.worker_json.as_ref()
    }
}

/// The effect of one record on its operation, given the earlier records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Claim,
    Success,
    /// An `unknown`, or a `not-applied` that does not account for every earlier record.
    UnknownOutcome,
    /// A record that states a success but has a failure indicator. Treated as `unknown`.
    VetoedSuccess,
    /// A `not-applied` that accounts for every earlier record.
    Release,
    /// A `succeeded` overrule, which replaces the earlier successes.
    OverruleToSuccess,
    /// A `not-applied` overrule, which cancels the earlier successes and releases the operation.
    OverruleToRelease,
    /// A `not-applied` overrule with a stale `records_seen` or attempt, as after a merge. It
    /// cancels the earlier successes, and is treated as `unknown`.
    StaleOverrule,
    /// A decline that is stale like a `StaleOverrule`, or that follows a success. It cancels
    /// nothing, and is treated as `unknown`.
    StaleDecline,
    /// An `unknown` that shows that the action was still running after its deadline.
    Overrun,
    /// An `unknown` after a success, which shows that a repeat was due and could not run.
    BlockedRepeat,
}

impl Event {
    pub fn is_release(self) -> bool {
        matches!(self, Self::Release | Self::OverruleToRelease)
    }

    pub fn cancels_earlier_successes(self) -> bool {
        matches!(
            self,
            Self::OverruleToSuccess | Self::OverruleToRelease | Self::StaleOverrule
        )
    }
}

impl OperationState {
    pub const EMPTY: Self = Self {
        status: Status::Unknown,
        current_attempt: Attempt::FIRST,
        record_count: 0,
        has_overlapping_attempts: false,
        has_untracked_execution: false,
        is_last_release_by_lookup: false,
        is_repeat_blocked: false,
        claims: Vec::new(),
    };

    /// Folds the records of one operation.
    pub fn from_records(records: &[Record]) -> Self {
        let mut state = Self::EMPTY;
        for record in records {
            state.apply(&record.metadata);
        }
        state
    }

    /// Advances the state by the operation's next record, and returns that record's effect.
    pub fn apply(&mut self, record: &RecordMetadata) -> Event {
        let event = self.classify_record(record);
        match event {
            Event::Claim => {
                self.has_overlapping_attempts |= self.is_in_doubt();
                self.has_untracked_execution |=
                    self.record_count > 0 && record.attempt <= self.current_attempt;
            }
            Event::VetoedSuccess | Event::StaleOverrule | Event::StaleDecline => {
                self.has_overlapping_attempts = true
            }
            Event::Release | Event::OverruleToRelease => {
                self.has_overlapping_attempts = false;
                self.has_untracked_execution = false;
                if !record.is_not_started {
                    self.is_last_release_by_lookup = record.author == Author::Lookup;
                }
            }
            Event::UnknownOutcome => {
                self.has_untracked_execution |=
                    record.status == Status::Unknown && record.author != Author::Worker;
            }
            Event::BlockedRepeat => self.is_repeat_blocked = true,
            Event::Success | Event::OverruleToSuccess | Event::Overrun => {}
        }
        self.is_repeat_blocked &= !event.cancels_earlier_successes();
        self.status = match (self.status, event) {
            (_, Event::Success | Event::OverruleToSuccess) => Status::Succeeded,
            (_, Event::OverruleToRelease) => Status::NotApplied,
            (_, Event::StaleOverrule) => Status::Unknown,
            (Status::Succeeded, _) | (_, Event::BlockedRepeat) => Status::Succeeded,
            (_, Event::Claim) => Status::Started,
            (_, Event::Release) => Status::NotApplied,
            (
                _,
                Event::UnknownOutcome | Event::VetoedSuccess | Event::StaleDecline | Event::Overrun,
            ) => Status::Unknown,
        };
        self.update_claims(record);
        self.current_attempt = self.current_attempt.max(record.attempt);
        self.record_count += 1;
        event
    }

    fn classify_record(&self, record: &RecordMetadata) -> Event {
        let saw_all_records = record.records_seen == Some(self.record_count);
        let is_current = record.has_explicit_attempt && record.attempt >= self.current_attempt;
        // Another program's `not-applied` has no `records_seen`. It is accepted only if no attempts
        // overlap, because then it can refer to only one attempt.
        let covers_all_records =
            saw_all_records || (record.records_seen.is_none() && !self.has_overlapping_attempts);
        let has_succeeded = self.status == Status::Succeeded;
        match (record.status, record.is_overrule) {
            (Status::Started, _) => Event::Claim,
            (Status::Succeeded, true) if saw_all_records => Event::OverruleToSuccess,
            (Status::Succeeded, _) => Event::Success,
            (Status::NotApplied, true) if record.is_decline && has_succeeded => Event::StaleDecline,
            (Status::NotApplied, true) if is_current && saw_all_records => Event::OverruleToRelease,
            (Status::NotApplied, true) if record.is_decline => Event::StaleDecline,
            (Status::NotApplied, true) => Event::StaleOverrule,
            (Status::NotApplied, false) if is_current && covers_all_records => Event::Release,
            (Status::Unknown, _) if record.is_vetoed_success => Event::VetoedSuccess,
            (Status::Unknown, _) if record.author == Author::Overrun => Event::Overrun,
            (Status::Unknown, _) if record.author == Author::Repeat && has_succeeded => {
                Event::BlockedRepeat
            }
            (Status::NotApplied | Status::Unknown, _) => Event::UnknownOutcome,
        }
    }

    fn update_claims(&mut self, record: &RecordMetadata) {
        if self.is_released() {
            self.claims = Vec::new();
            return;
        }
        let has_same_attempt = |claim: &&mut OpenClaim| claim.attempt == record.attempt;
        let mut claims = self.claims.iter_mut().rev().filter(has_same_attempt);
        let reported_claim = match record.status {
            Status::Started => return self.push_claim(record),
            // A record with a `by` is not the worker's, so the worker may still be running.
            Status::Succeeded | Status::Unknown if record.author != Author::Worker => None,
            // A `not-applied` refers to the attempt's last claim.
            Status::NotApplied => claims.next(),
            // If a merge left several claims on the attempt, each outcome accounts for one more.
            Status::Succeeded | Status::Unknown => claims.find(|claim| !claim.has_reported),
        };
        if let Some(claim) = reported_claim {
            claim.has_reported = true;
        }
    }

    fn push_claim(&mut self, record: &RecordMetadata) {
        let excess_count = self.claims.len().saturating_sub(MAX_EARLIER_CLAIMS);
        self.claims.drain(..excess_count);
        // A plain `push` would allocate four slots, and a listing holds one such vector for each
        // operation in doubt.
        self.claims.reserve_exact(1);
        self.claims.push(OpenClaim {
            attempt: record.attempt,
            has_reported: false,
            deadline: record.deadline,
            worker_json: record.worker.clone(),
            claimed_at: record.claimed_at,
        });
    }

    /// Removes the claims whose worker has reported. A listing calls this to save memory once the
    /// operation has succeeded, because the listing then shows no worker.
    pub fn remove_reported_claims(&mut self) {
        self.claims.retain(|claim| !claim.has_reported);
        self.claims.shrink_to_fit();
    }

    pub fn is_released(&self) -> bool {
        self.status == Status::NotApplied
    }

    /// Whether the action may have run more than once since the last release. A worker or a lookup
    /// knows about only one execution, so only an operator may release the operation.
    pub fn requires_manual_resolution(&self) -> bool {
        self.has_overlapping_attempts || self.has_untracked_execution
    }

    pub fn is_in_doubt(&self) -> bool {
        self.record_count > 0 && matches!(self.status, Status::Started | Status::Unknown)
    }

    /// Whether the operation is in doubt, awaits a retry after a lookup's release, or has a repeat
    /// that cannot run.
    pub fn is_unfinished(&self) -> bool {
        self.is_in_doubt()
            || self.is_repeat_blocked
            || (self.is_released() && self.is_last_release_by_lookup)
    }

    /// The claims since the last release, oldest first.
    pub fn claims(&self) -> &[OpenClaim] {
        &self.claims
    }

    /// Returns `attempt` if it is the current attempt.
    pub fn ensure_current(&self, attempt: Attempt) -> Result<Attempt, Refusal> {
        match attempt.cmp(&self.current_attempt) {
            Ordering::Greater => Err(Refusal::UnclaimedAttempt(attempt)),
            Ordering::Less => Err(Refusal::StaleAttempt(attempt)),
            Ordering::Equal => Ok(attempt),
        }
    }

    pub fn has_unreported_claim(&self, attempt: Attempt) -> bool {
        self.unreported_claims()
            .any(|claim| claim.attempt == attempt)
    }

    pub fn unreported_claims(&self) -> impl Iterator<Item = &OpenClaim> {
        self.claims.iter().filter(|claim| !claim.has_reported)
    }
}
