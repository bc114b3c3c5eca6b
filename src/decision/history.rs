//! Folds an operation's records into the data that the rules need.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::expired_attempts::ExpiredAttempts;
use super::key_generations::KeyGenerations;
use super::state::{Event, OperationState};
use super::termination::TerminationEvidence;
use crate::json::Json;
use crate::model::{
    Attempt, Author, Envelope, FoldedId, IdempotencyKey, OperationId, PayloadHash, Record, Status,
    Worker,
};

/// The fold of one operation's records. Its size grows only with each success, each change of
/// hash, each expired attempt, and each claim that names a tool call or an action.
#[derive(Clone, Debug)]
pub struct History {
    pub state: OperationState,
    /// The last record that is not an [`Event::BlockedRepeat`].
    pub last_record: Record,
    /// The successes that no overrule has cancelled: an overrule first, then the others, oldest first.
    pub successes: Vec<Record>,
    /// Each record whose successor has another hash or action, oldest first.
    superseded_records: Vec<Record>,
    /// How many of `superseded_records` are the last release or precede it.
    released_count: usize,
    is_last_record_release: bool,
    pub last_released_attempt: Option<Attempt>,
    /// The attempt of the last `not-applied` overrule that cancelled a success.
    pub last_cancelled_attempt: Option<Attempt>,
    /// Every claim, oldest first.
    claim_ranges: Vec<ClaimRange>,
    /// The action of each attempt whose claim names one.
    actions: BTreeMap<Attempt, Box<str>>,
    /// The payloads that claims stored because of `keep_payload`.
    stored_payloads: Vec<(PayloadHash, Json)>,
    /// The last claim before `last_record`.
    previous_claim: Option<Record>,
    /// Whether the attempt of the last claim is known to have stopped.
    pub termination: TerminationEvidence,
    pub expired_attempts: ExpiredAttempts,
    /// The last `unknown` since the last claim that holds the action's result as its receipt.
    pub unconfirmed_result: Option<Record>,
    /// The lowest attempt with an `unknown` or with a release that has a `by`, since the last
    /// overrule that released the operation. Such an attempt may have had an effect.
    first_uncertain_attempt: Option<Attempt>,
    /// The attempts whose success a lookup stored. An operator's overrule clears the set.
    lookup_successes: BTreeSet<Attempt>,
    pub key_generations: KeyGenerations,
}

/// The claims of consecutive attempts that have the same hash, tool call and kind of worker.
#[derive(Clone, Debug)]
pub struct ClaimRange {
    pub attempts: RangeInclusive<Attempt>,
    pub hash: PayloadHash,
    call_id: Option<Box<str>>,
    /// The worker is a tool call, which has no process.
    is_tool_call: bool,
}

impl History {
    /// Creates an empty history. `first_record` only initializes `last_record`, so the caller must
    /// still push it.
    fn new(first_record: &Record) -> Self {
        Self {
            state: OperationState::EMPTY,
            last_record: first_record.clone(),
            successes: Vec::new(),
            superseded_records: Vec::new(),
            released_count: 0,
            is_last_record_release: false,
            last_released_attempt: None,
            last_cancelled_attempt: None,
            claim_ranges: Vec::new(),
            actions: BTreeMap::new(),
            stored_payloads: Vec::new(),
            previous_claim: None,
            termination: TerminationEvidence::Unreported,
            expired_attempts: ExpiredAttempts::default(),
            unconfirmed_result: None,
            first_uncertain_attempt: None,
            lookup_successes: BTreeSet::new(),
            key_generations: KeyGenerations::default(),
        }
    }

    fn push(&mut self, mut record: Record) {
        let event = self.state.apply(&record.metadata);
        self.key_generations.apply(&record, event);
        // The record only informs an operator, so it must not delay or prevent a later repeat.
        if event == Event::BlockedRepeat {
            return;
        }
        if record.status() == Status::Started {
            self.track_claim(&record);
        } else if record.action.is_none() {
            record.action = self.get_action(record.attempt()).map(Into::into);
        }
        let previous = mem::replace(&mut self.last_record, record);
        let record = &self.last_record;
        if (&previous.hash, &previous.action) != (&record.hash, &record.action) {
            self.superseded_records.push(previous.clone());
            self.released_count += usize::from(self.is_last_record_release);
        }
        if previous.status() == Status::Started {
            self.previous_claim = Some(previous);
        }

        self.is_last_record_release = event.is_release();
        if event.is_release() {
            self.released_count = self.superseded_records.len();
            self.last_released_attempt = Some(record.attempt());
        }
        if event.cancels_earlier_successes() && !self.successes.is_empty() {
            if record.status() == Status::NotApplied {
                self.last_cancelled_attempt =
                    self.last_cancelled_attempt.max(Some(record.attempt()));
            }
            self.successes.clear();
        }
        match (record.status(), record.metadata.is_overrule) {
            (Status::Succeeded, true) => self.successes.insert(0, record.clone()),
            (Status::Succeeded, false) => self.successes.push(record.clone()),
            _ => {}
        }
        self.track_termination(event);
        self.track_uncertainty(event);
        self.track_lookup_success(event);
    }

    fn track_termination(&mut self, event: Event) {
        let (record, Some(claim)) = (&self.last_record, &self.previous_claim) else {
            return;
        };
        let is_late_record = self
            .expired_attempts
            .apply(record, event, claim, self.termination);
        if !is_late_record {
            self.termination.apply(claim.attempt(), record, event);
        }
    }

    fn track_uncertainty(&mut self, event: Event) {
        let record = &self.last_record;
        let is_unknown = record.status() == Status::Unknown;
        if event == Event::OverruleToRelease {
            self.first_uncertain_attempt = None;
        } else if is_unknown
            || (event == Event::Release && record.metadata.author != Author::Worker)
        {
            let earliest_attempt = self.first_uncertain_attempt.get_or_insert(record.attempt());
            *earliest_attempt = record.attempt().min(*earliest_attempt);
        }
        let is_current = record.attempt() == self.state.current_attempt;
        if is_unknown && is_current && record.receipt().is_some() {
            self.unconfirmed_result = Some(record.clone());
        }
    }

    fn track_lookup_success(&mut self, event: Event) {
        let record = &self.last_record;
        let author = record.metadata.author;
        if event == Event::Success
            && author == Author::Lookup
            && !self.has_uncertain_attempt_before(record.attempt())
        {
            self.lookup_successes.insert(record.attempt());
        } else if record.metadata.is_overrule
            && !record.metadata.is_decline
            && author != Author::Repeat
        {
            self.lookup_successes.clear();
        }
    }

    fn track_claim(&mut self, claim: &Record) {
        self.termination = TerminationEvidence::Unreported;
        self.unconfirmed_result = None;
        let attempt = claim.attempt();
        let worker = claim.metadata.worker.as_ref();
        let is_tool_call = worker.is_some_and(Worker::is_tool_call);
        match self.claim_ranges.last_mut() {
            Some(range)
                if range.attempts.end().next() == Ok(attempt)
                    && (&range.hash, &range.call_id) == (&claim.hash, &claim.call_id)
                    && range.is_tool_call == is_tool_call =>
            {
                range.attempts = *range.attempts.start()..=attempt;
            }
            _ => self.claim_ranges.push(ClaimRange {
                attempts: attempt..=attempt,
                hash: claim.hash.clone(),
                call_id: claim.call_id.clone(),
                is_tool_call,
            }),
        }
        match &claim.action {
            Some(action) => self.actions.insert(attempt, action.clone()),
            None => self.actions.remove(&attempt),
        };
        let last_stored_hash = self.stored_payloads.last().map(|(hash, _)| hash);
        if let Some(payload) = claim.payload()
            && last_stored_hash != Some(&claim.hash)
        {
            self.stored_payloads
                .push((claim.hash.clone(), payload.to_json()));
        }
    }

    /// Returns the first success with `hash` that has a receipt, or else the first with `hash`.
    pub fn find_success(&self, hash: &PayloadHash) -> Option<&Record> {
        let successes = self.successes.iter().filter(|record| record.hash == *hash);
        successes.min_by_key(|record| record.receipt().is_none())
    }

    /// The records that can block a call: `successes`, and the records after the last release. Of
    /// consecutive records with the same hash and action, only the last is returned.
    pub fn effective_records(&self) -> impl Iterator<Item = &Record> {
        let last_record = (!self.is_last_record_release).then_some(&self.last_record);
        let unreleased_records = self.superseded_records.iter().skip(self.released_count);
        self.successes
            .iter()
            .chain(unreleased_records)
            .chain(last_record)
    }

    /// Returns the claim of the current attempt. There is none if that claim was lost, and a
    /// repair stored a placeholder for it.
    pub fn get_current_claim(&self) -> Option<&Record> {
        let last_claim = match self.last_record.status() {
            Status::Started => Some(&self.last_record),
            _ => self.previous_claim.as_ref(),
        };
        last_claim.filter(|claim| claim.attempt() == self.state.current_attempt)
    }

    /// Whether the worker of the last claim has an `unknown` with the flag `lived_on`.
    pub fn has_surviving_process(&self) -> bool {
        self.termination == TerminationEvidence::SurvivingProcess
    }

    pub fn get_current_key(&self) -> Option<IdempotencyKey> {
        self.get_current_claim()?.key()
    }

    /// Whether a lookup has stored a success that only `attempt` can have caused. After an
    /// uncertain earlier attempt, the lookup may have found that attempt's effect instead.
    pub fn has_lookup_success(&self, attempt: Attempt) -> bool {
        self.lookup_successes.contains(&attempt) && !self.has_uncertain_attempt_before(attempt)
    }

    fn has_uncertain_attempt_before(&self, attempt: Attempt) -> bool {
        self.first_uncertain_attempt
            .is_some_and(|uncertain_attempt| uncertain_attempt < attempt)
    }

    /// Whether any record of the operation has `hash`, even one before a release.
    pub fn contains_hash(&self, hash: &PayloadHash) -> bool {
        self.superseded_records
            .iter()
            .chain([&self.last_record])
            .any(|record| record.hash == *hash)
    }

    /// Returns the hashes with which `attempt` was claimed. Only a merge leaves more than one.
    pub fn get_claimed_hashes(&self, attempt: Attempt) -> impl Iterator<Item = &PayloadHash> {
        self.claim_ranges
            .iter()
            .filter(move |range| range.attempts.contains(&attempt))
            .map(|range| &range.hash)
    }

    /// Like [`Self::get_claimed_hashes`], but empty once every worker of `attempt` has reported.
    /// `attempt` defaults to the current attempt.
    pub fn get_unreported_hashes(
        &self,
        attempt: Option<Attempt>,
    ) -> impl Iterator<Item = &PayloadHash> {
        let attempt = attempt.unwrap_or(self.state.current_attempt);
        let is_unreported = self.state.has_unreported_claim(attempt);
        self.get_claimed_hashes(attempt)
            .filter(move |_| is_unreported)
    }

    pub fn get_action(&self, attempt: Attempt) -> Option<&str> {
        self.actions.get(&attempt).map(|action| &**action)
    }

    pub fn find_stored_payload(&self, hash: &PayloadHash) -> Option<&Json> {
        self.stored_payloads
            .iter()
            .find_map(|(stored_hash, payload)| (stored_hash == hash).then_some(payload))
    }
}

/// Records, grouped by operation. Any collection or iterator of [`Record`]s converts into `Histories`.
#[derive(Clone, Debug, Default)]
pub struct Histories(Arc<BTreeMap<OperationId, History>>);

impl Histories {
    /// Appends `record` to its operation's history. Records must be pushed oldest first.
    pub(crate) fn push(&mut self, record: Record) {
        let entry = Arc::make_mut(&mut self.0).entry(record.id.clone());
        entry.or_insert_with(|| History::new(&record)).push(record);
    }

    pub(crate) fn get(&self, id: &OperationId) -> Option<&History> {
        self.0.get(id)
    }

    pub(crate) fn get_state(&self, id: &OperationId) -> &OperationState {
        static EMPTY_STATE: OperationState = OperationState::EMPTY;
        self.get(id).map_or(&EMPTY_STATE, |history| &history.state)
    }

    /// Returns the idempotency key for the next attempt of `envelope`.
    pub(crate) fn derive_next_key(&self, envelope: &Envelope) -> IdempotencyKey {
        let generation = self.get(&envelope.id).map_or(0, |history| {
            history.key_generations.get_generation(&envelope.hash)
        });
        IdempotencyKey::derive(&envelope.id, &envelope.hash, generation)
    }

    /// Returns the last claim for the tool call `call_id`. A call without an id is matched by the
    /// payload hash of `envelope`.
    pub(crate) fn find_tool_call_claim(
        &self,
        envelope: &Envelope,
        call_id: Option<&str>,
    ) -> Option<&ClaimRange> {
        self.get(&envelope.id)?.claim_ranges.iter().rfind(|range| {
            range.call_id.as_deref() == call_id
                && (call_id.is_some() || range.hash == envelope.hash)
                && range.is_tool_call
        })
    }

    /// Returns the other operations whose ids differ from `id` only in case, white space or
    /// Unicode form.
    pub(super) fn find_similar_histories(
        &self,
        id: &OperationId,
    ) -> impl Iterator<Item = &History> {
        let folded_id = FoldedId::from_id(id.as_str());
        self.0.values().filter(move |history| {
            let other_id = &history.last_record.id;
            other_id != id && folded_id.matches(other_id.as_str())
        })
    }
}

impl<I: IntoIterator<Item = Record>> From<I> for Histories {
    fn from(records: I) -> Self {
        let mut histories = Self::default();
        for record in records {
            histories.push(record);
        }
        histories
    }
}

/// Whether `records` leave at least one of their operations unfinished.
pub fn is_any_unfinished(records: &[Record]) -> bool {
    let mut states = BTreeMap::new();
    for record in records {
        let state = states.entry(&record.id).or_insert(OperationState::EMPTY);
        state.apply(&record.metadata);
    }
    states.values().any(OperationState::is_unfinished)
}
