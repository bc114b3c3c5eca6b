//! A model check of the pure rules over every interleaving of workers, in-flight requests, a lookup,
//! an operator, deadlines, overruns, declines, a repeat, a merge and the clock.
//!
//! One tick is five minutes. A request can take effect until the second tick after its worker has
//! stopped, so the lookup's delay is one tick. The lookup searches by key, and misses an attempt
//! without a key. The provider ignores the key, so every wrong release would repeat the effect.
//!
//! The model assumes what the manual states for a timeout: a guard that passes its deadline either
//! tries to store an overrun, or sends nothing more.

mod state;
mod transitions;

use std::collections::HashSet;

use self::state::{ExtraField, Line, Lookup, State};
use self::transitions::{Features, Model};
use crate::decision::ReleaseBlocker;
use crate::model::Author;
use crate::{Attempt, Status};

/// A record in a path that a search must reach: its status, its author, and whether it is an overrule.
type Step = (Status, Author, bool);

const CLAIM: Step = (Status::Started, Author::Worker, false);
const UNKNOWN: Step = (Status::Unknown, Author::Worker, false);
const OVERRUN: Step = (Status::Unknown, Author::Overrun, false);
const ABSENCE: Step = (Status::NotApplied, Author::Lookup, false);

/// Visits every state with fewer than `max_records` records. The transitions assert the invariants.
/// The search is meaningful only if some journal contains each of `expected_paths`.
fn search_states(features: Features, max_records: usize, expected_paths: &[&[Step]]) {
    let (model, mut visited) = (Model::new(features), HashSet::new());
    let mut pending = vec![State::default()];
    while let Some(state) = pending.pop() {
        if state.journal.len() < max_records && visited.insert(state.clone()) {
            let successors = model.list_successors(&state).into_iter();
            pending.extend(successors.map(State::into_normal_form));
        }
    }
    for &path in expected_paths {
        let to_step = |line: &Line| (line.status, line.author, line.is_overrule);
        let is_path = |lines: &[Line]| lines.iter().map(to_step).eq(path.iter().copied());
        let has_path = |state: &State| state.journal.windows(path.len()).any(is_path);
        assert!(visited.iter().any(has_path), "unreached: {path:?}");
    }
    assert!(model.dead_guard_count.get() > 0);
    println!("{} states", visited.len());
}

#[test]
fn no_claim_is_granted_while_the_effect_exists_or_a_request_is_in_flight() {
    let features = Features {
        has_repeats: true,
        has_merges: true,
        ..Features::default()
    };
    search_states(
        features,
        7,
        &[
            &[ABSENCE, CLAIM],
            &[(Status::NotApplied, Author::Repeat, true), CLAIM],
            &[(Status::NotApplied, Author::Operator, false), CLAIM],
            &[(Status::Unknown, Author::Repeat, false)],
        ],
    );
}

#[test]
fn no_deadline_or_decline_grants_a_claim_while_a_request_is_in_flight() {
    let features = Features {
        has_deadlines: true,
        has_declines: true,
        ..Features::default()
    };
    search_states(
        features,
        7,
        &[
            &[CLAIM, ABSENCE, CLAIM],
            &[CLAIM, OVERRUN, UNKNOWN, ABSENCE, CLAIM],
            &[
                CLAIM,
                OVERRUN,
                (Status::NotApplied, Author::Worker, false),
                CLAIM,
            ],
            &[CLAIM, ABSENCE, OVERRUN, UNKNOWN, ABSENCE],
            // A frozen worker reports after the next claim, and a lookup still releases that claim.
            &[CLAIM, ABSENCE, CLAIM, UNKNOWN, UNKNOWN, ABSENCE],
            &[(Status::NotApplied, Author::Worker, true), CLAIM],
            &[(Status::NotApplied, Author::Lookup, true), CLAIM],
            &[ABSENCE, (Status::NotApplied, Author::Operator, true), CLAIM],
            &[
                ABSENCE,
                (Status::NotApplied, Author::Operator, false),
                CLAIM,
            ],
        ],
    );
}

#[test]
fn no_deadline_or_decline_grants_a_wrong_claim_after_a_merge_or_a_repeat() {
    let features = Features {
        has_deadlines: true,
        has_declines: true,
        has_repeats: true,
        has_merges: true,
    };
    search_states(features, 5, &[&[CLAIM, ABSENCE, CLAIM], &[OVERRUN, CLAIM]]);
}

/// A clock that is set back makes a newer attempt look old, so only `records_seen` detects it.
#[test]
fn an_absence_does_not_release_an_attempt_that_started_during_the_lookup() {
    let (first_attempt, second_attempt) = (Attempt::FIRST, Attempt::FIRST.next().unwrap());
    let state = State::default()
        .with_claim(first_attempt, ExtraField::Key(0))
        .with_unknown(first_attempt, ExtraField::None)
        .with_line(Line {
            records_seen: Some(2),
            author: Author::Operator,
            ..Line::new(Status::NotApplied, first_attempt, ExtraField::None)
        })
        .with_claim(second_attempt, ExtraField::Key(0))
        .with_unknown(second_attempt, ExtraField::None)
        .advance_clock()
        .advance_clock();
    let model = Model::new(Features::default());
    let find_blocker = |records_seen| {
        let lookup = Lookup {
            attempt: first_attempt,
            records_seen,
            is_found: false,
            age_ticks: 0,
        };
        model.decide_absence(&state, lookup, false, &[]).err()
    };
    assert_eq!(find_blocker(2), Some(ReleaseBlocker::HistoryChanged));
    assert_eq!(find_blocker(5), None);
}
