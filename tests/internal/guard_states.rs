//! A model check of the real `Guard`: its driver calls its methods in every order, while writes fail
//! and other callers use the journal.

use std::collections::{HashSet, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use super::memory_store::{MemoryStore, WriteFailure};
use super::samples;
use crate::{
    AttemptRef, ClaimOptions, Envelope, Guard, Journal, Lookup, Outcome, ResolveOptions, Status,
    Step,
};

const MAX_RECORDS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Event {
    Claim,
    MarkReturned,
    ReportSuccess,
    ReportUnknown,
    ReportNotApplied,
    LookupFindsEffect,
    /// The journal retries the guard's failed writes.
    Flush,
    FailNextWrite(WriteFailure),
    /// This event and the next two belong to a concurrent call of the same action in this process.
    ConcurrentClaim,
    ConcurrentNotApplied,
    ConcurrentUnknown,
    /// Another thread of this process calls `Journal::record`.
    RecordNotApplied,
    /// Another thread of this process calls `Journal::resolve`.
    ResolveNotApplied,
}

#[rustfmt::skip]
const EVENTS: [Event; 14] = {
    use Event::*;
    [
        Claim, MarkReturned, ReportSuccess, ReportUnknown, ReportNotApplied, LookupFindsEffect, Flush,
        FailNextWrite(WriteFailure::BeforeCommit), FailNextWrite(WriteFailure::AfterCommit),
        ConcurrentClaim, ConcurrentNotApplied, ConcurrentUnknown, RecordNotApplied, ResolveNotApplied,
    ]
};

/// The actual state of one guard's action, whatever the journal says.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct ActionState {
    run_count: u8,
    has_returned: bool,
    /// The driver has called `Guard::finish`.
    has_finished: bool,
}

impl ActionState {
    fn is_running(self) -> bool {
        self.run_count > 0 && !self.has_finished
    }
}

struct Simulation {
    store: MemoryStore,
    /// The handle of `guard`, which owns its retry queue.
    journal: Journal,
    /// The events whose writes are in that retry queue.
    queued_events: Vec<Event>,
    envelope: Envelope,
    guard: Guard,
    concurrent_guard: Guard,
    action: ActionState,
    concurrent_action: ActionState,
}

impl Simulation {
    /// Replays `path` from an empty journal, because a `Guard` cannot be cloned.
    fn from_path(path: &[Event], wait: Duration) -> Self {
        let store = MemoryStore::default();
        let envelope = Envelope::parse(&samples::build_envelope("pay", 100)).unwrap();
        let options = ClaimOptions {
            wait,
            has_lookup: true,
            ..ClaimOptions::default()
        };
        let create_guard =
            |journal: &Journal| Guard::new(journal, envelope.clone(), options.clone());
        let journal = store.open_journal();
        let mut simulation = Self {
            guard: create_guard(&journal),
            concurrent_guard: create_guard(&store.open_journal()),
            journal,
            queued_events: Vec::new(),
            store,
            envelope,
            action: ActionState::default(),
            concurrent_action: ActionState::default(),
        };
        for &event in path {
            simulation.apply_and_check(event, path);
        }
        simulation
    }

    fn apply_and_check(&mut self, event: Event, path: &[Event]) {
        let records_before = self.list_records();
        let (action_before, concurrent_action_before) = (self.action, self.concurrent_action);
        self.apply_event(event);

        assert!(self.action.run_count <= 1, "the action ran twice: {path:?}");
        assert!(
            !(self.action.is_running() && self.concurrent_action.is_running()),
            "two calls ran concurrently: {path:?}"
        );
        let had_run = action_before.run_count > 0;
        let was_concurrent_running = concurrent_action_before.is_running();
        let new_record = self.list_records().get(records_before.len()).copied();
        match (event, new_record.map(|(status, _)| status)) {
            (Event::ReportNotApplied, Some(Status::NotApplied)) => {
                assert!(
                    had_run && !action_before.has_returned && !was_concurrent_running,
                    "{path:?}"
                );
            }
            (_, Some(Status::NotApplied)) => {
                assert!(!action_before.is_running(), "{path:?}");
                assert!(
                    event == Event::ConcurrentNotApplied || !was_concurrent_running,
                    "{path:?}"
                );
            }
            (Event::LookupFindsEffect, Some(_)) => {
                let current_attempt = records_before.iter().map(|&(_, attempt)| attempt).max();
                let lookup_attempt = self
                    .guard
                    .answer()
                    .and_then(|answer| Some(answer.attempt?.get()));
                assert!(
                    !had_run && lookup_attempt == current_attempt && !was_concurrent_running,
                    "{path:?}"
                );
            }
            (Event::ReportSuccess | Event::ReportUnknown | Event::ReportNotApplied, Some(_)) => {
                assert!(had_run, "{path:?}")
            }
            _ => {}
        }
        let advises_retry = self.guard.advice().contains("tried again");
        assert!(!(advises_retry && self.action.has_returned), "{path:?}");
    }

    fn apply_event(&mut self, event: Event) {
        let had_run = self.action.run_count > 0;
        let was_failure_pending = self.store.lock_content().next_failure.is_some();
        self.call_library(event);

        let has_write_failed =
            was_failure_pending && self.store.lock_content().next_failure.is_none();
        let is_report = matches!(
            event,
            Event::ReportSuccess | Event::ReportUnknown | Event::ReportNotApplied
        );
        if has_write_failed && (is_report || event == Event::Claim) {
            self.queued_events.push(event);
        } else if !has_write_failed && event == Event::Flush {
            // A claim that the flush does not find stays queued, but can release no other claim.
            self.queued_events.clear();
        }
        let implies_return = matches!(
            event,
            Event::MarkReturned | Event::ReportSuccess | Event::ReportUnknown
        );
        self.action.has_returned |= had_run && implies_return;
        self.action.has_finished |= had_run && is_report;
        self.concurrent_action.has_finished |= self.concurrent_action.run_count > 0
            && matches!(
                event,
                Event::ConcurrentNotApplied | Event::ConcurrentUnknown
            );
    }

    fn call_library(&mut self, event: Event) {
        let other_journal = self.store.open_journal();
        let current_attempt = self
            .store
            .lock_content()
            .records
            .iter()
            .map(|record| record.attempt())
            .max();
        let (unknown, not_applied) = (
            Outcome::unknown("timeout"),
            Outcome::not_applied("declined"),
        );
        let count_runs = |guard: &mut Guard| u8::from(guard.claim().ok() == Some(Step::Run));
        match event {
            Event::Claim => self.action.run_count += count_runs(&mut self.guard),
            Event::MarkReturned => self.guard.returned(),
            Event::ReportSuccess => drop(self.guard.finish(&Outcome::succeeded())),
            Event::ReportUnknown => drop(self.guard.finish(&unknown)),
            Event::ReportNotApplied => drop(self.guard.finish(&not_applied)),
            Event::LookupFindsEffect => {
                drop(self.guard.settle(Lookup::Found(Outcome::succeeded())))
            }
            Event::Flush => _ = self.journal.flush(),
            Event::FailNextWrite(failure) => self.store.fail_next_write(failure),
            Event::ConcurrentClaim => {
                self.concurrent_action.run_count += count_runs(&mut self.concurrent_guard)
            }
            Event::ConcurrentNotApplied => drop(self.concurrent_guard.finish(&not_applied)),
            Event::ConcurrentUnknown => drop(self.concurrent_guard.finish(&unknown)),
            Event::RecordNotApplied => {
                let attempt = AttemptRef::Envelope(&self.envelope, current_attempt);
                drop(other_journal.record(attempt, &not_applied));
            }
            Event::ResolveNotApplied => {
                let options = ResolveOptions {
                    attempt: current_attempt,
                    ..ResolveOptions::default()
                };
                drop(other_journal.resolve(self.envelope.id(), &not_applied, &options));
            }
        }
    }

    /// Returns the status and the attempt of each record.
    fn list_records(&self) -> Vec<(Status, u64)> {
        let content = self.store.lock_content();
        Vec::from_iter(
            content
                .records
                .iter()
                .map(|record| (record.status(), record.attempt().get())),
        )
    }

    /// Returns all the state that can affect a later event.
    fn to_state_key(&self) -> impl Hash + Eq + use<> {
        // A guard's private state is visible only in its `Debug` output, from the field `phase` on.
        let get_guard_state = |guard: &Guard| {
            let debug_output = format!("{guard:?}");
            let (_, private_state) = debug_output.rsplit_once("phase: ").unwrap();
            let answer = guard
                .answer()
                .map(|answer| (answer.reason.word(), answer.attempt, answer.running));
            (private_state.to_owned(), answer)
        };
        let next_failure = self.store.lock_content().next_failure;
        (
            self.list_records(),
            next_failure,
            self.queued_events.clone(),
            get_guard_state(&self.guard),
            get_guard_state(&self.concurrent_guard),
            self.action,
            self.concurrent_action,
        )
    }
}

#[test]
fn no_path_runs_the_action_twice_or_releases_after_it_has_returned() {
    for wait in [Duration::ZERO, Duration::MAX] {
        let (mut pending_paths, mut visited) = (VecDeque::from([Vec::new()]), HashSet::new());
        let mut journals = HashSet::new();
        while let Some(path) = pending_paths.pop_front() {
            let simulation = Simulation::from_path(&path, wait);
            if simulation.list_records().len() < MAX_RECORDS
                && simulation.queued_events.len() < 2
                && visited.insert(simulation.to_state_key())
            {
                journals.insert(simulation.list_records());
                pending_paths.extend(EVENTS.map(|event| [&path[..], &[event]].concat()));
            }
        }
        use Status::*;
        let successful_retry = vec![(Started, 1), (NotApplied, 1), (Started, 2), (Succeeded, 2)];
        assert!(journals.contains(&successful_retry) && visited.len() > 500);
        println!("{} states", visited.len());
    }
}
