//! The transitions of the search. Each one that writes asks the real rules what to store.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::super::samples;
use super::state::{ExtraField, Line, Lookup, Phase, State, Worker};
use crate::decision::{
    Absence, LIVED_ON_FIELD, Liveness, MarkerSearch, Observation, ReleaseBlocker, RepeatDecision,
    Report, Reporter, WriteDecision, decide_absence, decide_outcome, decide_overrun, decide_repeat,
};
use crate::model::stored_text::PLACEHOLDER_NOTE;
use crate::model::{Author, DEADLINE_FIELD, DECLINE_FIELD, MAX_CLOCK_SKEW, NewRecord, format_time};
use crate::{Attempt, Decision, Envelope, Histories, Outcome, Record, Status, decide};

const TICK: Duration = MAX_CLOCK_SKEW;

/// Returns the time `age_ticks` before the model's fixed present.
fn compute_past_time(age_ticks: u8) -> SystemTime {
    SystemTime::UNIX_EPOCH + TICK * u32::from(100 - age_ticks)
}

fn build_guard_worker() -> crate::Worker {
    crate::Worker {
        pid: Some(7),
        is_guard: true,
        ..crate::Worker::default()
    }
}

/// The optional transitions. One search with all of them would take minutes.
#[derive(Clone, Copy, Default)]
pub struct Features {
    pub has_deadlines: bool,
    pub has_declines: bool,
    pub has_repeats: bool,
    pub has_merges: bool,
}

pub struct Model {
    features: Features,
    envelope: Envelope,
    record_cache: RefCell<HashMap<Line, Record>>,
    /// How often the rules returned `ReleaseBlocker::WorkerDied`.
    pub dead_guard_count: Cell<usize>,
}

impl Model {
    pub fn new(features: Features) -> Self {
        Self {
            features,
            envelope: Envelope::parse(&samples::build_envelope("pay", 100)).unwrap(),
            record_cache: RefCell::default(),
            dead_guard_count: Cell::default(),
        }
    }

    fn build_record(&self, line: Line) -> Record {
        let (id, hash) = (&self.envelope.id, &self.envelope.hash);
        let time = compute_past_time(line.age_ticks);
        let operator_name = (line.author == Author::Operator).then_some("operator");
        let record = NewRecord::new(id, hash, line.status, line.attempt, time).finish(|object| {
            let object = object
                .with_value("records_seen", line.records_seen)
                .with_value("by", line.author.to_reserved_name().or(operator_name))
                .with_value("overrule", line.is_overrule)
                .with_value(DECLINE_FIELD, line.is_decline);
            match line.extra_field {
                ExtraField::None => object,
                ExtraField::Key(generation) => object.with_value("key", generation.to_string()),
                ExtraField::KeyAndDeadline(generation) => object
                    .with_value("key", generation.to_string())
                    .with_json("worker", Some(build_guard_worker().to_json().as_json_ref()))
                    .with_value(DEADLINE_FIELD, format_time(time + TICK)),
                ExtraField::LivedOn => object.with_value(LIVED_ON_FIELD, true),
                ExtraField::PlaceholderNote => object.with_value("note", PLACEHOLDER_NOTE),
            }
        });
        record.unwrap()
    }

    fn build_histories(&self, state: &State) -> Histories {
        let mut cache = self.record_cache.borrow_mut();
        let get_record = |&line: &Line| {
            cache
                .entry(line)
                .or_insert_with(|| self.build_record(line))
                .clone()
        };
        state.journal.iter().map(get_record).into()
    }

    pub fn list_successors(&self, state: &State) -> Vec<State> {
        let histories = &self.build_histories(state);
        let mut successors = vec![state.advance_clock()];
        for index in 0..state.workers.len() {
            successors.extend(self.list_worker_successors(state, index, histories));
        }
        successors.extend(self.complete_lookup(state, histories));
        successors.extend(self.repeat_action(state, histories));

        let mut answer = decide(&self.envelope, histories.clone());
        if let Some(attempt) = answer.grant_claim().unwrap() {
            successors.extend(self.list_claims(state, attempt, histories));
        }
        if let (Decision::Reconcile, Some(attempt)) = (answer.decision, answer.attempt) {
            let key_generation = state.get_last_key_generation();
            let has_key = |worker: &Worker| {
                worker.key_generation.is_some() && worker.key_generation == key_generation
            };
            let lookup = Some(Lookup {
                attempt,
                records_seen: answer.records_seen,
                is_found: state.find_workers_with_effect().any(has_key),
                age_ticks: 0,
            });
            successors.push(State {
                lookup,
                ..state.clone()
            });
        }
        successors.extend(self.resolve_as_operator(state, histories));
        if self.features.has_merges && !state.is_merged && !state.journal.is_empty() {
            // The merged copy has its own claim, or a repair's placeholder for a lost claim.
            let merges = [
                state.with_claim(Attempt::FIRST, self.build_key_field(0)),
                state.with_unknown(Attempt::FIRST, ExtraField::PlaceholderNote),
            ];
            successors.extend(merges.map(|merged_state| State {
                is_merged: true,
                ..merged_state
            }));
        }
        successors
    }

    fn build_key_field(&self, generation: u64) -> ExtraField {
        match self.features.has_deadlines {
            true => ExtraField::KeyAndDeadline(generation),
            false => ExtraField::Key(generation),
        }
    }

    /// Asserts that the granted claim is safe, and that its key follows from the last release.
    fn list_claims(&self, state: &State, attempt: Attempt, histories: &Histories) -> Vec<State> {
        let is_safe = !state.has_effect() && !state.has_request_in_flight();
        assert!(is_safe, "a wrong execute: {state:#?}");
        let Some(history) = histories.get(&self.envelope.id) else {
            let fields = [self.build_key_field(0), ExtraField::None];
            return fields.map(|field| state.with_claim(attempt, field)).into();
        };
        let generation = history.key_generations.get_generation(&self.envelope.hash);
        let lines = state.journal.iter().rev();
        let mut releases = lines
            .take_while(|line| line.status != Status::Started)
            .filter(|line| line.status == Status::NotApplied);
        if let (Some(last_generation), false) = (state.get_last_key_generation(), state.is_merged) {
            if releases.clone().any(|line| line.is_overrule) {
                assert!(generation > last_generation, "a declined key: {state:#?}");
            } else if releases.all(|line| line.author != Author::Worker) {
                assert_eq!(generation, last_generation, "a changed key: {state:#?}");
            }
        }
        vec![state.with_claim(attempt, self.build_key_field(generation))]
    }

    fn repeat_action(&self, state: &State, histories: &Histories) -> Option<State> {
        let now = compute_past_time(0);
        let decision = decide_repeat(&self.envelope, Duration::ZERO, now, histories);
        let (status, fields) = match decision.filter(|_| self.features.has_repeats)? {
            RepeatDecision::Release(fields) => (Status::NotApplied, fields),
            RepeatDecision::Blocked {
                record_to_store, ..
            } => (Status::Unknown, record_to_store?),
        };
        Some(state.with_line(Line::from_fields(status, &fields, ExtraField::None)))
    }

    /// Returns the outcomes that are true of an action that has stopped.
    fn list_true_outcomes(&self, has_effect: bool) -> Vec<Outcome> {
        match (has_effect, self.features.has_declines) {
            (true, _) => vec![Outcome::succeeded()],
            (false, true) => vec![Outcome::not_applied(""), Outcome::declined("")],
            (false, false) => vec![Outcome::not_applied("")],
        }
    }

    /// Returns the state after `report`, which is `state` if the rules store nothing.
    fn apply_report(
        state: &State,
        report: &Report,
        extra_field: ExtraField,
        histories: &Histories,
    ) -> State {
        let Ok(WriteDecision::Store(fields)) = decide_outcome(report, histories, &[]) else {
            return state.clone();
        };
        let has_succeeded =
            histories.get_state(report.reporter.operation_id()).status == Status::Succeeded;
        assert!(
            !(fields.is_decline && has_succeeded),
            "a decline cancels a success: {state:#?}"
        );
        assert_eq!(fields.is_decline, report.outcome.is_declined());
        state.with_line(Line::from_fields(
            report.outcome.status(),
            &fields,
            extra_field,
        ))
    }

    fn list_worker_successors(
        &self,
        state: &State,
        index: usize,
        histories: &Histories,
    ) -> Vec<State> {
        let worker = state.workers[index];
        let with_worker = |mut next: State, worker| {
            next.workers[index] = worker;
            next
        };
        let mut successors = Vec::new();
        if worker.can_take_effect() {
            let has_effect = true;
            successors.push(with_worker(
                state.clone(),
                Worker {
                    has_effect,
                    ..worker
                },
            ));
        }
        let overrun = decide_overrun(&self.envelope.id, worker.attempt, histories);
        let with_overrun = overrun.map(|fields| {
            state.with_line(Line::from_fields(
                Status::Unknown,
                &fields,
                ExtraField::None,
            ))
        });
        if worker.phase == Phase::BeforeDeadline(0) {
            // The action continues, whether or not the rules store the overrun.
            let (next, phase) = (
                with_overrun.unwrap_or_else(|| state.clone()),
                Phase::Running,
            );
            successors.push(with_worker(next, Worker { phase, ..worker }));
        } else if worker.can_report && !worker.is_running() {
            // A frozen guard wakes, and stores its overrun before its report.
            successors.extend(with_overrun);
        }
        if !worker.can_report {
            return successors;
        }

        let exit_with = |phase| Worker {
            phase,
            can_report: false,
            ..worker
        };
        let stopped_phase = if worker.is_running() {
            Phase::Stopped(0)
        } else {
            worker.phase
        };
        // The worker is killed before it reports.
        successors.push(with_worker(state.clone(), exit_with(stopped_phase)));
        let true_outcomes = self.list_true_outcomes(worker.has_effect).into_iter();
        let mut reports = Vec::from_iter(
            true_outcomes.map(|outcome| (outcome, ExtraField::None, Phase::DRAINED)),
        );
        reports.push((Outcome::unknown(""), ExtraField::None, stopped_phase));
        if worker.is_running() {
            reports.push((Outcome::unknown(""), ExtraField::LivedOn, Phase::Orphaned));
        }
        for (outcome, extra_field, phase) in reports {
            let report = Report::new(
                Reporter::Guard(&self.envelope),
                &outcome,
                Some(worker.attempt),
            );
            let next = Self::apply_report(state, &report, extra_field, histories);
            successors.push(with_worker(next, exit_with(phase)));
        }
        successors
    }

    /// Stores the result of the pending lookup, as `Doubt::settle` does.
    fn complete_lookup(&self, state: &State, histories: &Histories) -> Vec<State> {
        let Some(lookup) = state.lookup else {
            return Vec::new();
        };
        let state = State {
            lookup: None,
            ..state.clone()
        };
        if lookup.is_found {
            let (reporter, success) = (Reporter::Lookup(&self.envelope.id), Outcome::succeeded());
            let report = Report::new(reporter, &success, Some(lookup.attempt));
            let next = Self::apply_report(&state, &report, ExtraField::None, histories);
            let is_stored = next.journal.len() > state.journal.len();
            assert!(
                !is_stored || state.has_effect(),
                "a false success: {state:#?}"
            );
            return vec![next];
        }
        let mut successors = Vec::new();
        for observation in self.list_observations(&state, lookup.attempt, histories) {
            for outcome in self.list_true_outcomes(false) {
                match self.decide_absence(
                    &state,
                    lookup,
                    outcome.is_declined(),
                    observation.as_slice(),
                ) {
                    Ok(release) => successors.push(state.with_line(release)),
                    Err(ReleaseBlocker::WorkerDied) => {
                        self.dead_guard_count.update(|count| count + 1);
                        successors.push(state.with_unknown(lookup.attempt, ExtraField::None));
                    }
                    Err(_) => {}
                }
            }
        }
        successors
    }

    /// Returns the release that `lookup` may store, for a lookup that found no effect.
    pub fn decide_absence(
        &self,
        state: &State,
        lookup: Lookup,
        is_decline: bool,
        observations: &[Observation],
    ) -> Result<Line, ReleaseBlocker> {
        let absence = Absence {
            delay: TICK,
            lookup_started_at: compute_past_time(lookup.age_ticks),
            records_seen: lookup.records_seen,
            is_from_another_host: false,
            is_decline,
        };
        let histories = self.build_histories(state);
        let fields = decide_absence(&self.envelope.id, &absence, &histories, observations)?;
        assert_eq!(fields.is_decline, is_decline);
        Ok(Line::from_fields(
            Status::NotApplied,
            &fields,
            ExtraField::None,
        ))
    }

    /// Returns each observation that a lookup can make of the guard of `attempt`. No process is
    /// ever known to be alive, as on another host, so the records alone must prevent a release.
    fn list_observations(
        &self,
        state: &State,
        attempt: Attempt,
        histories: &Histories,
    ) -> Vec<Option<Observation>> {
        if !histories
            .get_state(&self.envelope.id)
            .has_unreported_claim(attempt)
        {
            return vec![None];
        }
        let observe = |liveness| {
            Some(Observation {
                attempt,
                worker: build_guard_worker(),
                has_reported: false,
                liveness,
                is_caller: false,
                command_search: MarkerSearch::NotFound,
                server_search: MarkerSearch::NotFound,
            })
        };
        let is_alive = |worker: &Worker| worker.attempt == attempt && worker.can_report;
        match state.workers.iter().any(is_alive) {
            true => vec![observe(Liveness::Unknown)],
            false => vec![observe(Liveness::Unknown), observe(Liveness::Exited)],
        }
    }

    /// An operator waits until no request is in flight, and then reports the provider's true state
    /// for an unfinished operation.
    fn resolve_as_operator(&self, state: &State, histories: &Histories) -> Vec<State> {
        let operation = histories.get_state(&self.envelope.id);
        if !operation.is_unfinished() || state.has_request_in_flight() {
            return Vec::new();
        }
        let resolve = |outcome: Outcome| {
            let reporter = Reporter::Operator(&self.envelope.id);
            let report = Report::new(reporter, &outcome, Some(operation.current_attempt));
            Self::apply_report(state, &report, ExtraField::None, histories)
        };
        let outcomes = self.list_true_outcomes(state.has_effect());
        outcomes.into_iter().map(resolve).collect()
    }
}
