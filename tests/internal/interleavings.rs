//! A model check of the pure rules over every interleaving of three workers and an operator.
//!
//! A worker may crash at any step, and any report may arrive late. A `not-applied` is true of the
//! attempt that it names. One success may be stored by mistake, and the operator may overrule it.

use std::collections::HashSet;

use super::rules_model::{Line, Rules, get_current_attempt};
use crate::decision::Reporter;
use crate::{Decision, Status};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Worker {
    Ready,
    /// The worker has claimed this attempt, and can still cause the effect.
    Claimed(u64),
    Reporting(u64, Status),
    Exited,
}

/// An operator's finding that is not yet stored.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Finding {
    Resolve(u64, Status),
    Overrule(u64),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    journal: Vec<Line>,
    workers: [Worker; 3],
    finding: Option<Finding>,
    /// A worker has reported a success without an effect.
    has_false_success: bool,
    effect_count: u8,
}

struct Model {
    rules: Rules,
    /// If false, a `not-applied` counts for whichever attempt is current when it arrives.
    checks_attempt: bool,
}

impl Model {
    fn list_successors(&self, state: &State) -> Vec<State> {
        let (rules, journal) = (&self.rules, &state.journal[..]);
        let current_attempt = get_current_attempt(journal);
        let get_named_attempt = |attempt, status| match status {
            Status::NotApplied if !self.checks_attempt => current_attempt,
            _ => attempt,
        };
        let mut successors = Vec::new();
        let mut add_successor = |mutate_state: &dyn Fn(&mut State)| {
            successors.push(state.clone());
            mutate_state(successors.last_mut().unwrap());
        };

        for (index, &worker) in state.workers.iter().enumerate() {
            add_successor(&|state| state.workers[index] = Worker::Exited);
            match worker {
                Worker::Ready => rules.try_claim(journal).into_iter().for_each(|claim| {
                    add_successor(&|state| {
                        state.journal.push(claim);
                        state.workers[index] = Worker::Claimed(claim.attempt);
                    });
                }),
                Worker::Claimed(attempt) => {
                    let correct_reports = [
                        (1, Status::Succeeded),
                        (1, Status::Unknown),
                        (0, Status::Unknown),
                        (0, Status::NotApplied),
                    ];
                    let false_success =
                        (!state.has_false_success).then_some((0, Status::Succeeded));
                    for (added_effects, status) in correct_reports.into_iter().chain(false_success)
                    {
                        add_successor(&|state| {
                            state.effect_count += added_effects;
                            state.has_false_success |=
                                (added_effects, status) == (0, Status::Succeeded);
                            state.workers[index] = Worker::Reporting(attempt, status);
                        });
                    }
                }
                Worker::Reporting(attempt, status) => add_successor(&|state| {
                    let worker = Reporter::Worker(&rules.envelope);
                    let stored_line = rules.try_report(
                        journal,
                        worker,
                        status,
                        get_named_attempt(attempt, status),
                    );
                    state.journal.extend(stored_line);
                    state.workers[index] = Worker::Exited;
                }),
                Worker::Exited => {}
            }
        }

        if let Some(finding) = state.finding {
            let operator = Reporter::Operator(&rules.envelope.id);
            let stored_line = match finding {
                Finding::Resolve(attempt, status) => rules.try_report(
                    journal,
                    operator,
                    status,
                    get_named_attempt(attempt, status),
                ),
                Finding::Overrule(attempt) => {
                    let attempt = get_named_attempt(attempt, Status::NotApplied);
                    rules.try_overrule(journal, Status::NotApplied, attempt)
                }
            };
            add_successor(&|state| {
                state.journal.extend(stored_line);
                state.finding = None;
            });
        // The operator checks the provider only once the attempt's worker can no longer act.
        } else if !state.workers.contains(&Worker::Claimed(current_attempt)) {
            let finding = match (rules.get_answer(journal).decision, state.effect_count) {
                (Decision::Reconcile, 0) => {
                    Some(Finding::Resolve(current_attempt, Status::NotApplied))
                }
                (Decision::Reconcile, _) => {
                    Some(Finding::Resolve(current_attempt, Status::Succeeded))
                }
                (Decision::ReuseReceipt, 0) => Some(Finding::Overrule(current_attempt)),
                _ => None,
            };
            add_successor(&|state| state.finding = finding);
        }
        successors
    }
}

fn explore_states(checks_attempt: bool) -> HashSet<State> {
    let rules = Rules::new();
    let model = Model {
        rules,
        checks_attempt,
    };
    let mut pending = vec![State {
        journal: Vec::new(),
        workers: [Worker::Ready; 3],
        finding: None,
        has_false_success: false,
        effect_count: 0,
    }];
    let mut visited = HashSet::new();
    while let Some(state) = pending.pop() {
        if visited.insert(state.clone()) {
            pending.extend(model.list_successors(&state));
        }
    }
    visited
}

#[test]
fn the_effect_never_happens_twice() {
    let states = explore_states(true);
    assert_eq!(states.iter().map(|state| state.effect_count).max(), Some(1));
    let is_third_success = |line: &Line| (line.status, line.attempt) == (Status::Succeeded, 3);
    assert!(states.iter().any(|state| {
        state.journal.iter().any(is_third_success)
            && state.journal.iter().any(|line| line.is_overrule)
    }));
    println!("{} states", states.len());
}

#[test]
fn without_the_attempt_check_the_effect_can_happen_twice() {
    assert!(
        explore_states(false)
            .iter()
            .any(|state| state.effect_count > 1)
    );
}
